"""What every benchmark shares: a timer, this machine's physical limits, and one table row."""

import statistics
import time
from collections.abc import Callable
from functools import cache

import torch


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def median_seconds(work: Callable[[], object], repeats: int = 5) -> float:
    """The median of `repeats` runs, after one run to warm up."""
    work()
    return statistics.median(seconds(work) for _ in range(repeats))


@cache
def bandwidth() -> float:
    """Bytes a second that the cores read from memory: a sum over 1 GiB."""
    block = torch.ones(2**28)
    return block.nbytes / min(seconds(block.sum) for _ in range(5))


@cache
def arithmetic_rate() -> float:
    """Float32 operations a second: the faster of BLAS and oneDNN on a large square product."""
    size = 2048
    dense = torch.randn(size, size)
    operands = [dense, dense.to_mkldnn()] if torch.backends.mkldnn.is_available() else [dense]
    best = min(median_seconds(lambda x=x: torch.nn.functional.linear(x, dense)) for x in operands)
    return 2 * size**3 / best


def limit_seconds(bytes_read: float, operations: float = 0) -> float:
    """The least time in which this machine could read those bytes and do that arithmetic."""
    return max(bytes_read / bandwidth(), operations / arithmetic_rate())


def report(
    work: str, ours: float, beside: str = "", theirs: float | None = None, limit: float | None = None
) -> None:
    """Print one Markdown row: work, our time, the peer and its time, the ratio, the limit. In seconds."""
    peer = f"{beside}: {_duration(theirs)}" if theirs else ""
    ratio = f"{theirs / ours:.2f}×" if theirs else ""
    print(
        f"| {work} | {_duration(ours)} | {peer} | {ratio} | {_duration(limit) if limit else ''} |", flush=True
    )


def _duration(value: float) -> str:
    return f"{value:.2f} s" if value >= 1 else f"{value * 1000:.3g} ms"
