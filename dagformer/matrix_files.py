"""Reading and writing matrices, in every format, with the same checks."""

import os
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from charset_normalizer import from_bytes
from safetensors.numpy import save
from torch import Tensor

from .graph import Gates, Graph, as_numbers
from .tables import AmbiguousEdges, Listed, format_edges, parse_table
from .tensor_files import TENSOR_SUFFIXES, check_size, read_tensors

VERSION = 1
MAX_BYTES = 10 * 2**20
TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
STAMP_KEY = "dagformer"
END = "# end"  # shows that a CSV is whole, yet lets its rows be edited


@dataclass(frozen=True)
class MatrixFile:
    matrix: Tensor  # [N, N] float32, 0 on the cells that are not edges
    ignored: int  # how many of those cells were not 0 in the file
    heads: Tensor | None  # [N]
    metadata: dict[str, str]


def read(graph: Graph, family: str, path: str | os.PathLike, listed: Listed, max_bytes: int) -> MatrixFile:
    path = Path(path)
    if listed not in (None, "kept", "cut"):
        raise ValueError(f"listed must be kept or cut, not {listed!r}.")
    if not path.is_file():
        raise ValueError(f"There is no file {path}.")
    check_size(path.stat().st_size, max_bytes)

    has_gates = True
    metadata: dict[str, str] = {}
    if path.suffix.lower() in TENSOR_SUFFIXES:
        tensors, metadata = read_tensors(path, max_bytes)
        if STAMP_KEY in metadata:
            _check_stamp(metadata.pop(STAMP_KEY), graph, family)
        cells, heads = _pick(graph, tensors)
    elif path.suffix.lower() in TABLE_SUFFIXES:
        text = str(from_bytes(path.read_bytes()).best() or "")
        if stamp := re.search(r"# (dagformer matrix[^,;\t\"\r\n]*)", text):
            _check_stamp(stamp[1].strip(), graph, family)
            if END not in text:
                raise ValueError(f"{path.name} is cut short: its last line, {END}, is missing.")
        cells, heads, has_gates, is_empty = parse_table(graph, text)
        if is_empty and not stamp:
            raise ValueError(f"{path.name} has a header but no edges.")
    else:
        raise ValueError(
            f"{path.name} is not a matrix file. Use {', '.join(TENSOR_SUFFIXES + TABLE_SUFFIXES)}."
        )

    matrix = graph.check_matrix(cells)[0]
    ignored = int((abs(cells.reshape(matrix.shape)[~graph.is_edge]) > 0).sum())
    if not has_gates and listed is None:
        raise AmbiguousEdges("The table has no gate column. Are its edges the kept ones or the cut ones?")
    if not has_gates and listed == "cut":
        matrix = graph.is_edge - matrix
    head_gates = None if heads is None else torch.tensor(graph.check_heads(heads), dtype=torch.float32)
    return MatrixFile(torch.from_numpy(matrix).float(), ignored, head_gates, metadata)


def write(
    graph: Graph,
    family: str,
    path: str | os.PathLike,
    A: Gates,
    heads: Gates | None,
    metadata: Mapping[str, str] | None,
) -> None:
    path, stamp = Path(path), _stamp(graph, family)
    arrays = {"A": graph.check_matrix(A)[0].astype(np.float32, order="C")}
    if heads is not None:
        arrays["heads"] = graph.check_heads(heads).astype(np.float32, order="C")
    if STAMP_KEY in (metadata := metadata or {}) or not all(isinstance(v, str) for v in metadata.values()):
        raise ValueError(f"metadata takes strings, under any key except {STAMP_KEY!r}.")
    match path.suffix.lower():
        case ".safetensors":
            path.write_bytes(save(arrays, {**metadata, STAMP_KEY: stamp}))
        case ".csv":
            lines = [f"# {stamp}", *format_edges(graph, arrays["A"], arrays.get("heads")), END]
            path.write_text("\n".join(lines) + "\n", encoding="utf-8")
        case ".npy":
            if heads is not None and arrays["heads"].min() < 1:
                warnings.warn("A .npy file holds the matrix alone, without the head gates.", stacklevel=3)
            with path.open("wb") as file:
                np.save(file, arrays["A"])
        case _:
            raise ValueError(f"A matrix cannot be written as {path.name}. Use .safetensors, .csv or .npy.")


def _pick(graph: Graph, tensors: dict[str, Any]) -> tuple[np.ndarray, np.ndarray | None]:
    """The matrix and the head gates. Shapes are checked first: a tiny file can hold a huge view."""
    if "A" not in tensors and len(tensors) != 1:
        raise ValueError(f"The file has {len(tensors)} tensors, and none under the key A.")
    matrix = tensors.pop("A") if "A" in tensors else tensors.popitem()[1]
    graph.check_shape(matrix.shape)
    return as_numbers(matrix, "The matrix"), graph.check_heads(
        tensors["heads"]
    ) if "heads" in tensors else None


def _stamp(graph: Graph, family: str) -> str:
    shape = f"{graph.n_layers} layers of {graph.n_heads} heads"
    return f"dagformer matrix version {VERSION} for {family} with {shape}"


def _check_stamp(stamp: str, graph: Graph, family: str) -> None:
    version = re.match(r"dagformer matrix version ([0-9]{1,9})\b", stamp)
    if not version:
        raise ValueError("The file's version is damaged.")
    if int(version[1]) > VERSION:
        raise ValueError(f"The file has format version {version[1]}, newer than {VERSION}. Update dagformer.")
    theirs, ours = (text.partition(" for ")[2] for text in (stamp, _stamp(graph, family)))
    if theirs != ours:
        raise ValueError(f"The file is for another model, {theirs[:100]}. This one is {ours}.")
