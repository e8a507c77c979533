"""Matrices as text tables: a grid of gates, or a list of edges, however a spreadsheet saved it."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable
from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from .graph import Graph, quote

Listed = Literal["kept", "cut"] | None
Rows = dict[int, list[str]]  # line number -> cells

GATE_COLUMNS = ("gate", "weight", "value")
COMMENTS = ("# ", "```")  # a bare # may start a spreadsheet's #REF!, which must not be skipped
MAX_LINE = 2**17
OUTPUT = "output"  # as a target: the row gives the gate of the source head itself


class AmbiguousEdges(ValueError):
    """A table lists edges without gates, and nobody has said whether they are the kept or the cut ones."""


class Table(NamedTuple):
    cells: np.ndarray  # [N, N]
    heads: np.ndarray | None = None
    has_gates: bool = True
    is_empty: bool = False


def format_edges(graph: Graph, gates: np.ndarray, heads: np.ndarray | None) -> list[str]:
    """CSV lines. Heads are spelled L8H10, since a spreadsheet would turn 8.10 into 8.1."""
    names = ["L{}H{}".format(*divmod(node, graph.n_heads)) for node in range(graph.n_nodes)]
    lines = ["source,target,gate"]
    lines += [
        f"{names[source]},{names[target]},{gates[source, target]!s}" for source, target in np.argwhere(gates)
    ]
    if heads is not None:
        lines += [f"{names[node]},{OUTPUT},{heads[node]!s}" for node in np.flatnonzero(heads != 1)]
    return lines


def parse_table(graph: Graph, text: str) -> Table:
    rows = _rows(text, limit=2 * graph.n_nodes**2)
    for line, cells in rows.items():
        header = [cell.lower() for cell in cells]
        if "source" in header and "target" in header:
            return _edge_list(graph, header, {later: row for later, row in rows.items() if later > line})
    return Table(_grid(graph, rows))


def _rows(text: str, limit: int) -> Rows:
    """The rows that hold something and are not comments."""
    text = unicodedata.normalize("NFKC", text)  # full-width digits, no-break spaces
    lines = [line for line in text.splitlines() if line.strip() and not line.lstrip('"').startswith(COMMENTS)]
    if max(map(len, lines), default=0) > MAX_LINE:
        raise ValueError(
            f"The table has a line of over {MAX_LINE:,} characters. Put each row on its own line."
        )
    # Commas come after tabs and semicolons, beside which they are decimal commas.
    found = {mark: sum(mark in line for line in lines) for mark in "\t;|, "}
    delimiter = next(
        (mark for mark, count in found.items() if 2 * count > len(lines)), max(found, key=found.__getitem__)
    )
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    rows = {}
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells) and not next(filter(None, cells)).startswith(COMMENTS):
                rows[reader.line_num] = cells
            if len(rows) > limit:
                raise ValueError(f"The table has over {limit:,} rows, far more than this model has edges.")
    except csv.Error as error:
        raise ValueError(f"Line {reader.line_num} is not part of a table: {error}") from error
    return rows


def _number(cell: str) -> float | None:
    text = {"true": "1", "false": "0"}.get(cell.lower(), cell).replace(",", ".").replace("−", "-")
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        return None


def _gate(cell: str, line: int) -> float:
    value = _number(cell)
    if value is None:
        raise ValueError(f"Line {line}: {quote(cell)} is not a gate. Write a number from 0 to 1.")
    return value


def _edge_list(graph: Graph, header: list[str], rows: Rows) -> Table:
    gate_column = next((name for name in GATE_COLUMNS if name in header), None)
    names = ["source", "target", *([gate_column] if gate_column else [])]
    for name in names:
        if header.count(name) > 1:
            raise ValueError(f"The table has more than one column named {name}.")
    columns = [header.index(name) for name in names]
    records = {}
    for line, row in rows.items():
        record = [row[column] if column < len(row) else "" for column in columns]
        if any(row[len(header) :]):
            raise ValueError(f"Line {line} has more cells than the header. Write decimals with a point.")
        if any(record) and [cell.lower() for cell in record] != names:  # tables pasted together repeat it
            records[line] = record
    node = _node_reader(graph, {cell for record in records.values() for cell in record[:2]})

    cells = np.zeros((graph.n_nodes, graph.n_nodes + 1))  # the last column holds the head gates
    cells[:, -1] = 1
    first_seen: dict[tuple[int, int], int] = {}
    for line, (source, target, *gate) in records.items():
        try:
            edge = node(source), -1 if gate and target.lower() == OUTPUT else node(target)
        except ValueError as error:
            raise ValueError(f"Line {line}: {error}") from error
        value = _gate(gate[0], line) if gate else 1
        if first_seen.setdefault(edge, line) != line and cells[edge] != value:
            raise ValueError(
                f"Lines {first_seen[edge]} and {line} give {source} -> {target} different gates."
            )
        cells[edge] = value
    heads = cells[:, -1] if (cells[:, -1] != 1).any() else None
    return Table(cells[:, :-1], heads, gate_column is not None, not records)


def _node_reader(graph: Graph, spellings: set[str]) -> Callable[[str], int]:
    """How to read a head. Whether 102 is a node number, or 8,1 a mangled 8.10, depends on the others."""
    numbers = [int(cell) for cell in spellings if re.fullmatch(r"[0-9]{1,6}", cell)]
    numbered = len(numbers) == len(spellings) and max(numbers, default=0) >= graph.n_layers
    zeros_kept = any(re.fullmatch(r"[0-9]+,[0-9]*0", cell) for cell in spellings)

    @cache
    def node(cell: str) -> int:
        if numbered:
            if int(cell) >= graph.n_nodes:
                raise ValueError(f"There is no node {cell}: nodes run from 0 to {graph.n_nodes - 1}.")
            return int(cell)
        decimal = re.fullmatch(r"[0-9]+,([1-9])", cell)
        if cell.isdigit() or (decimal and 10 * int(decimal[1]) < graph.n_heads and not zeros_kept):
            raise ValueError(
                f"{quote(cell)} is ambiguous: a spreadsheet has saved these heads as numbers, which turns "
                "8.10 into 8.1 and 8.0 into 8. Write heads as L8H10."
            )
        return graph.parse_node(cell.replace(",", ".").lstrip("'"))

    return node


def _grid(graph: Graph, rows: Rows) -> np.ndarray:
    size = graph.n_nodes
    filled = {line: sum(map(bool, row)) for line, row in rows.items()}
    widest = max(filled.values(), default=0)
    if widest < min(4, size):
        raise ValueError(
            f"The file holds neither a {size} × {size} matrix nor a table of edges under the header "
            "source, target, gate."
        )
    wide = [line for line in rows if 2 * filled[line] > widest]  # not titles and notes
    if len(wide) < size:  # short rows count too, where zeros were left blank
        wide = [line for line in rows if line >= wide[0]]
    rows = {line: rows[line] for line in wide}
    used = sorted({column for row in rows.values() for column, cell in enumerate(row) if cell})
    if not {len(rows), len(used)} <= {size, size + 1}:
        graph.check_shape((len(rows), len(used)))
    grid = {line: [row[column] if column < len(row) else "" for column in used] for line, row in rows.items()}

    sources = targets = np.arange(size)
    if len(rows) > size:
        targets = _order(
            graph, [cell for cell in grid.pop(min(grid)) if cell][-size:], (len(rows), len(used))
        )
    if len(used) > size:
        sources = _order(graph, [row.pop(0) for row in grid.values()], (len(rows), len(used)))
    cells = np.zeros((size, size))
    cells[np.ix_(sources, targets)] = [
        [_gate(cell or "nan", line) for cell in row] for line, row in grid.items()
    ]
    return cells


def _order(graph: Graph, labels: list[str], shape: tuple[int, int]) -> np.ndarray:
    """The node that each row or column label stands for: a table may have been sorted."""
    nodes, numbers = range(graph.n_nodes), [_number(label) for label in labels]
    if numbers == [float(graph.name(node)) for node in nodes]:  # in order, though 8.10 may have become 8.1
        return np.array(nodes)
    try:
        node = _node_reader(graph, set(labels))
        named = [node(label) for label in labels]
    except ValueError:
        named = []
    if sorted(named) == list(nodes):
        return np.array(named)
    if numbers not in ([None] * len(nodes), [node + 1 for node in nodes]):  # gates, not labels
        raise ValueError(
            f"The table is {shape[0]} × {shape[1]}, but this model needs {len(nodes)} × {len(nodes)} gates. "
            "A header row or a first column of labels must name each head once."
        )
    return np.array(nodes)
