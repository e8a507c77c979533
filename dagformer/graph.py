"""The graph of heads: what its nodes are called, which cells are edges, and what a valid matrix is."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

Gates = Tensor | np.ndarray
Edge = tuple[int, int]  # source node, target node

_INDEX = r"([0-9]{1,6}|\*)"
# 4.11, L4H11, a4.h11 or L4.H11, once spaces are gone and the case is folded.
_NODE = re.compile(rf"[la]?{_INDEX}(?:\.h?|h){_INDEX}")
_ARROW = re.compile(r"[-–—−=]{1,2}\s*>|[→⟶➔➜⇒]")


@dataclass(frozen=True)
class Graph:
    n_layers: int
    n_heads: int

    @property
    def n_nodes(self) -> int:
        return self.n_layers * self.n_heads

    @cached_property
    def is_edge(self) -> np.ndarray:
        """[N, N] bool: the source's layer comes before the target's."""
        layer = np.arange(self.n_nodes) // self.n_heads
        return layer[:, None] < layer[None, :]

    def nodes_of(self, layer: int) -> slice:
        return slice(layer * self.n_heads, (layer + 1) * self.n_heads)

    def name(self, node: int) -> str:
        return "{}.{}".format(*divmod(node, self.n_heads))

    def parse_node(self, text: str) -> int:
        """The node that `4.11`, `L4H11` or `a4.h11` names."""
        layers, heads = self._parse_heads(text)
        if "*" in text:
            raise ValueError(f"{quote(text)} is a wildcard. Name one head.")
        return self.n_heads * layers.start + heads.start

    def parse_edges(self, text: str) -> Tensor:
        """[N, N], 1 on the edges named. Commas, semicolons or new lines separate them; * is a wildcard."""
        if len(text) > (limit := 32 * self.n_nodes**2):  # room to name every edge twice over
            raise ValueError(f"The edges take {len(text):,} characters, over the limit of {limit:,}.")
        text = unicodedata.normalize("NFKC", text)  # full-width digits and commas
        items = [item for item in re.split(r"[,;\r\n]", text) if item.strip()]
        if not items:
            raise ValueError("Type an edge, such as 0.1 -> 2.3")
        named = np.zeros((self.n_layers, self.n_heads) * 2, bool)
        for item in items:
            ends = _ARROW.split(item)
            if len(ends) != 2:
                raise ValueError(
                    f"{quote(item)} is not an edge. Write source -> target, such as 0.1 -> 2.3, "
                    "with commas between edges."
                )
            source, target = map(self._parse_heads, ends)
            first, last = source[0].start, target[0].stop - 1
            if first >= last:
                fault = "runs backwards" if first > last else "stays in the same layer"
                raise ValueError(
                    f"{quote(item)} {fault}: the source must be in an earlier layer than the target."
                )
            named[*source, *target] = True
        return torch.from_numpy(named.reshape(self.is_edge.shape) & self.is_edge).float()

    def _parse_heads(self, text: str) -> tuple[slice, slice]:
        """The layers and the heads in each."""
        compact = "".join(text.split()).lower()
        match = _NODE.fullmatch("*.*" if compact == "*" else compact)
        if not match or re.search(r"\d\s+\d", text):
            raise ValueError(f"{quote(text)} is not a head. Write layer.head, such as 4.11 or L4H11.")
        return _span(match[1], self.n_layers, "layer"), _span(match[2], self.n_heads, "head")

    def check_shape(self, shape: tuple[int, ...], batch: int = 1) -> None:
        size = self.n_nodes
        if tuple(shape) not in {(size, size), (1, size, size), (batch, size, size)}:
            per_row = f", or {batch} × {size} × {size} with one for each row" if batch > 1 else ""
            raise ValueError(
                f"The matrix is {' × '.join(map(str, shape)) or 'a single number'}, but a model of "
                f"{self.n_layers} layers × {self.n_heads} heads needs {size} × {size}{per_row}."
            )

    def check_matrix(self, A: Gates, batch: int = 1) -> np.ndarray:
        """A's values as [1 or batch, N, N], with 0 in the cells that are not edges."""
        cells = as_numbers(A, "The matrix")
        self.check_shape(cells.shape, batch)
        cells = cells.reshape(-1, self.n_nodes, self.n_nodes)
        gates = np.where(self.is_edge, cells, 0)
        if not (gates.min() >= 0 and gates.max() <= 1):  # NaN fails both
            row, source, target = np.argwhere(~((gates >= 0) & (gates <= 1)))[0]
            value = gates[row, source, target]
            raise ValueError(
                f"The gate of {self.name(source)} -> {self.name(target)} is "
                f"{'NaN' if np.isnan(value) else value}: gates run from 0 to 1."
            )
        if (abs(cells[~gates.any((1, 2))][:, self.is_edge.T]) > 0).any():
            raise ValueError(
                "The matrix looks transposed: it only has cells from later layers to earlier ones. "
                "Rows are sources and columns are targets."
            )
        return gates

    def check_heads(self, heads: Gates) -> np.ndarray:
        if (shape := list(np.shape(heads))) != [self.n_nodes]:
            raise ValueError(f"heads needs one gate for each of {self.n_nodes} heads, not shape {shape}.")
        gates = as_numbers(heads, "heads").copy()
        if not (gates.min() >= 0 and gates.max() <= 1):
            node = int(np.argmin((gates >= 0) & (gates <= 1)))
            raise ValueError(f"The gate of head {self.name(node)} is {gates[node]}: gates run from 0 to 1.")
        return gates


def _span(index: str, count: int, what: str) -> slice:
    if index == "*":
        return slice(0, count)
    if int(index) >= count:
        raise ValueError(f"There is no {what} {int(index)}: this model's {what}s are 0 to {count - 1}.")
    return slice(int(index), int(index) + 1)


def as_numbers(values: Any, what: str) -> np.ndarray:
    """Any real array as numpy float32; float64 stays as it is."""
    if isinstance(values, Tensor):
        values = values.detach().cpu()
        numpy_lacks_it = values.is_floating_point() and values.itemsize < 4
        values = (values.float() if numpy_lacks_it else values).numpy()
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{what} must hold real numbers, not {array.dtype}.")
    return array if array.dtype == np.float64 else array.astype(np.float32, copy=False)


def quote(text: str) -> str:
    """The user's own words for a message, cut short if they are long."""
    text = text.strip()
    return f'"{text}"' if len(text) <= 60 else f'"{text[:60]}…"'
