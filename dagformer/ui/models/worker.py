"""A model's one lock. It is a thread, so that turns are fair and torch keeps one pool of cores."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar
from weakref import WeakSet

T = TypeVar("T")

IDLE_SECONDS = 5  # long enough that a busy server keeps its threads, and the memory that each has laid out
_workers: WeakSet["Worker"] = WeakSet()
_turns = threading.Lock()


class Worker:
    def __init__(self) -> None:
        self._thread: ThreadPoolExecutor | None = None
        self._slow_lane = ThreadPoolExecutor(1, "slow-lane")
        self._waiting, self._finished = 0, 0.0
        with _turns:
            _workers.add(self)

    def now(self, work: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        """For what a visitor is waiting on: first come, first served."""
        with _turns:
            for other in set(_workers) - {self}:
                other._retire_if_idle()
            self._thread = self._thread or ThreadPoolExecutor(1, "model")
            turn = self._thread.submit(work, *args, **kwargs)
            self._waiting += 1
        try:
            return turn.result()
        finally:
            with _turns:
                self._waiting, self._finished = self._waiting - 1, time.monotonic()

    def step(self, work: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        """For one step of a long job. Steps enter the line singly, so an edit waits for one at most."""
        return self._slow_lane.submit(self.now, work, *args, **kwargs).result()

    def steps(self, job: Iterator[T]) -> Iterator[T]:
        """Advance `job` one step for each item asked for. A job that nobody asks for costs nothing."""
        while (item := self.step(next, job, None)) is not None:
            yield item

    def _retire_if_idle(self) -> None:
        """With two pools alive, OpenMP sleeps between operations, which makes a small model half as fast."""
        if self._thread and not self._waiting and time.monotonic() > self._finished + IDLE_SECONDS:
            self._thread.shutdown(wait=False)
            self._thread = None
