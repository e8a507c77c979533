"""A model's one lock. It is a thread, so that turns are fair and torch keeps one pool of cores."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


class Worker:
    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "model")
        self._slow_lane = ThreadPoolExecutor(1, "slow-lane")

    def now(self, work: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        """For what a visitor is waiting on: first come, first served."""
        return self._thread.submit(work, *args, **kwargs).result()

    def step(self, work: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        """For one step of a long job. Steps enter the line singly, so an edit waits for one at most."""
        return self._slow_lane.submit(self.now, work, *args, **kwargs).result()

    def steps(self, job: Iterator[T]) -> Iterator[T]:
        """Advance `job` one step for each item asked for. A job that nobody asks for costs nothing."""
        while (item := self.step(next, job, None)) is not None:
            yield item
