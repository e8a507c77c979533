"""The arithmetic of a token on a CPU, in float32. Numba compiles it when this module is imported.

PyTorch has no public product of int8 weights with float inputs, and on one row its overhead rivals the work.
"""

import threading
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray

Floats = NDArray[np.float32]

_one_at_a_time = threading.Lock()  # without OpenMP, Numba's pool of threads aborts if it is entered twice
_caller = threading.local()  # Numba counts threads for each caller, and is slow to be told


def _kernel(*signatures: str, parallel: bool = False) -> Callable[..., Any]:
    # Sums may be reordered, so that they vectorise. The rest of fastmath would lose NaN.
    fastmath = {"reassoc", "contract"}
    return numba.njit(list(signatures), fastmath=fastmath, cache=True, parallel=parallel, nogil=parallel)


def _on_all_cores(*signatures: str) -> Callable[..., Callable[..., Floats]]:
    """A kernel whose `prange` runs on as many threads as torch uses."""

    def decorate(function: Callable[..., Floats]) -> Callable[..., Floats]:
        threads = torch.get_num_threads()
        compiled = _kernel(*signatures, parallel=True)(function)
        torch.set_num_threads(threads)  # starting Numba's pool resets OpenMP's count

        def run(*arrays: NDArray[Any]) -> Floats:
            if getattr(_caller, "threads", None) != torch.get_num_threads():
                _caller.threads = torch.get_num_threads()
                numba.set_num_threads(min(_caller.threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
            with _one_at_a_time:
                return compiled(*arrays)

        return run

    return decorate


@_kernel("(int8,)", "(uint16,)")
def _widened(number: Any) -> np.float32:
    """NumPy has no bfloat16, so it comes as its bits, in a uint16."""
    if isinstance(number, np.uint16):
        return np.uint32(number << 16).view(np.float32)
    return np.float32(number)


@_on_all_cores(*(f"(float32[:, ::1], {kind}[:, ::1], float32[::1])" for kind in ("int8", "uint16")))
def product(x: Floats, weight: NDArray[np.int8 | np.uint16], scale: Floats) -> Floats:
    """x [rows, in] times weight [out, in], scaled by [out]."""
    outputs, inputs = weight.shape
    if x.shape[1] != inputs:
        raise ValueError("The input is not as wide as the weights.")
    y = np.empty((len(x), outputs), np.float32)
    # A core reads four rows of weights at once, far apart: a single stream does not fill the memory bus.
    apart, last = (outputs + 3) // 4, outputs - 1
    for first in numba.prange(apart):
        a = np.int64(first)
        b, c, d = min(a + apart, last), min(a + 2 * apart, last), min(a + 3 * apart, last)
        for row in range(len(x)):
            sum_a = sum_b = sum_c = sum_d = np.float32(0)
            for i in range(inputs):
                sum_a += x[row, i] * _widened(weight[a, i])
                sum_b += x[row, i] * _widened(weight[b, i])
                sum_c += x[row, i] * _widened(weight[c, i])
                sum_d += x[row, i] * _widened(weight[d, i])
            y[row, a], y[row, b] = sum_a * scale[a], sum_b * scale[b]
            y[row, c], y[row, d] = sum_c * scale[c], sum_d * scale[d]
    return y


@_on_all_cores("(float32[:, ::1], uint16[:, :, :], uint16[:, :, :])")
def attend(queries: Floats, keys: NDArray[np.uint16], values: NDArray[np.uint16]) -> Floats:
    """One position's queries [heads, head_dim], on bfloat16 [kv_heads, positions, head_dim]."""
    heads, head_dim = queries.shape
    kv_heads, positions, _ = keys.shape
    z = np.empty((heads, head_dim), np.float32)
    for head in numba.prange(heads):
        shared = np.int64(head) * kv_heads // heads
        k, v = np.ascontiguousarray(keys[shared]), np.ascontiguousarray(values[shared])  # views, as a rule
        scores, top = np.empty(positions, np.float32), np.float32(-np.inf)
        for position in range(positions):
            score = np.float32(0)
            for i in range(head_dim):
                score += queries[head, i] * _widened(k[position, i])
            scores[position], top = score, max(top, score)
        scale, total = np.float32(head_dim**-0.5), np.float32(0)
        for i in range(head_dim):
            z[head, i] = 0
        for position in range(positions):
            weight = np.exp((scores[position] - top) * scale)
            total += weight
            for i in range(head_dim):
                z[head, i] += weight * _widened(v[position, i])
        for i in range(head_dim):
            z[head, i] /= total
    return z


@_kernel("(float32[:, ::1], float32[::1], float64)")
def rms_norm(x: Floats, weight: Floats, eps: float) -> Floats:
    """x [rows, width], weight [width]."""
    rows, width = x.shape
    y = np.empty((rows, width), np.float32)
    for row in range(rows):
        squares = np.float32(0)
        for i in range(width):
            squares += x[row, i] * x[row, i]
        factor = np.float32((squares / width + eps) ** -0.5)
        for i in range(width):
            y[row, i] = x[row, i] * factor * weight[i]
    return y


@_kernel("(float32[:, :, :, ::1], int64, float32[:, :, ::1], float32[:, :, ::1])")
def rotate(x: Floats, heads: int, cos: Floats, sin: Floats) -> None:
    """Rotary positions, in place, for the first `heads` of x [batch, seq, all heads, head_dim].

    cos and sin are [batch or 1, seq, head_dim].
    """
    batch, seq, _, head_dim = x.shape
    half = head_dim // 2
    for item in range(batch):
        for position in range(seq):
            c, s = cos[item % len(cos), position], sin[item % len(sin), position]
            for head in range(heads):
                pairs = x[item, position, head]
                for i in range(half):
                    low, high = pairs[i], pairs[half + i]
                    pairs[i], pairs[half + i] = low * c[i] - high * s[i], high * c[i] + low * s[i]
