"""Bytes as short, URL-safe text: how gates travel, and how a link carries a scene."""

import base64
import zlib

import numpy as np


def pack(data: bytes) -> str:
    return base64.urlsafe_b64encode(zlib.compress(data)).decode().rstrip("=")


def unpack(text: str, max_bytes: int) -> bytes:
    inflater = zlib.decompressobj()
    try:
        data = inflater.decompress(base64.urlsafe_b64decode(text + "==="), max_bytes + 1)
    except (ValueError, zlib.error) as error:
        raise ValueError("it is damaged or cut short") from error
    if len(data) > max_bytes:
        raise ValueError(f"it unpacks to more than {max_bytes:,} bytes")
    if not inflater.eof:
        raise ValueError("it is cut short")
    return data


def pack_matrix(matrix: np.ndarray) -> str:
    return pack(matrix.astype("<f4").tobytes())


def unpack_matrix(text: str, nodes: int) -> np.ndarray:
    """[source, target], float32, bit for bit."""
    size = 4 * nodes * nodes
    try:
        data = unpack(text, size)
        if len(data) < size:
            raise ValueError("it is smaller")
    except ValueError as error:
        raise ValueError(f"The scene's matrix is not the {nodes} × {nodes} expected: {error}.") from error
    return np.frombuffer(data, "<f4").reshape(nodes, nodes).copy()
