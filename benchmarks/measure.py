"""What every benchmark shares: a timer, this machine's physical limits, and one table row."""

import statistics
import time
from collections.abc import Callable
from functools import cache, partial

import torch


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def median_seconds(work: Callable[[], object], repeats: int = 5) -> float:
    """The median of `repeats` runs, after one run to warm up."""
    work()
    return statistics.median(seconds(work) for _ in range(repeats))


def medians_in_turn(ours: Callable[[], float], theirs: Callable[[], float], rounds: int) -> list[float]:
    """The medians of two timings. They take turns, because the machine's speed drifts."""
    turns = [(ours(), theirs()) for _ in range(rounds)]
    return [statistics.median(times) for times in zip(*turns, strict=True)]


@cache
def bandwidth() -> float:
    """Bytes a second that the cores read from memory: a sum over 1 GiB."""
    block = torch.ones(2**28)
    return block.nbytes / min(seconds(block.sum) for _ in range(5))


@cache
def arithmetic_rate(dtype: torch.dtype = torch.float32) -> float:
    """Operations a second on a large square product, by the fastest route that is at least that precise."""
    size = 2048
    dense = torch.randn(size, size)
    pairs = [(dense, dense), (dense.to(dtype), dense.to(dtype))]
    if torch.backends.mkldnn.is_available():
        pairs.append((dense.to_mkldnn(), dense))
    return 2 * size**3 / min(median_seconds(partial(torch.nn.functional.linear, *pair)) for pair in pairs)


def limit_seconds(bytes_read: float, operations: float = 0, dtype: torch.dtype = torch.float32) -> float:
    """The least time in which this machine could read those bytes and do that arithmetic."""
    return max(bytes_read / bandwidth(), operations / arithmetic_rate(dtype))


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
