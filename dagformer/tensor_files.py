"""Named tensors from .safetensors, .npy and .pt files, without running anything that is in them."""

import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open

TENSOR_SUFFIXES = (".safetensors", ".npy", ".pt", ".pth")


def check_size(size: int, max_bytes: float) -> None:
    if size > max_bytes:
        raise ValueError(f"The file holds {size:,} bytes, over the limit of {max_bytes:,}.")


def read_tensors(
    path: str | os.PathLike, max_bytes: float = float("inf")
) -> tuple[dict[str, Any], dict[str, str]]:
    """The file's arrays and its metadata. A lone array is named "A"."""
    path = Path(path)
    suffix = path.suffix.lower()
    try:
        if suffix == ".safetensors":
            with safe_open(path, "pt") as file:
                return {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
        if suffix == ".npy":  # mapped, so that a header cannot claim more than the file holds
            return {"A": np.array(np.load(path, mmap_mode="r", allow_pickle=False))}, {}
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(entry.file_size for entry in archive.infolist())
        saved = torch.load(path, map_location="cpu", weights_only=True) if unpacked <= max_bytes else {}
    except Exception as error:  # each library has its own errors for a damaged file
        cause = "it holds objects other than tensors" if "weights_only" in str(error) else str(error)
        raise ValueError(f"{path.name} is damaged, cut short or not a {suffix} file: {cause}") from error
    check_size(unpacked, max_bytes)
    named = saved if isinstance(saved, Mapping) else {"A": saved}
    tensors = {str(name): value for name, value in named.items() if isinstance(value, torch.Tensor)}
    if any(t.layout != torch.strided or t.is_meta or t.is_quantized or t.is_nested for t in tensors.values()):
        raise ValueError(f"{path.name} holds a sparse or otherwise special tensor. Save a plain, dense one.")
    return tensors, {}
