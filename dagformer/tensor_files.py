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
            check_size(sum(entry.file_size for entry in archive.infolist()), max_bytes)
        saved = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # each library has its own errors for a damaged file
        cause = "it holds objects other than tensors" if "weights_only" in str(error) else str(error)
        raise ValueError(f"{path.name} is damaged, cut short or not a {suffix} file: {cause}") from error
    named = saved if isinstance(saved, Mapping) else {"A": saved}
    return {str(name): value for name, value in named.items() if isinstance(value, torch.Tensor)}, {}
