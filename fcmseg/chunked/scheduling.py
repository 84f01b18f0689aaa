"""Hands tasks to Dask a wave at a time, so that results cannot pile up, and keeps their order."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Protocol

from dask.base import compute
from dask.delayed import Delayed

# With this many tasks for each thread, little time is lost at the end of a wave.
WAVE_A_THREAD = 4


class Scheduler(Protocol):
    @property
    def wave(self) -> int:
        """How many tasks keep it busy."""

    def start(self, tasks: Sequence[Delayed]) -> Iterable[Any]:
        """Their results, in order. The work may wait until the first is asked for."""

    def describe(self) -> str: ...


@dataclass(frozen=True)
class LocalThreads:
    threads: int

    @property
    def wave(self) -> int:
        return WAVE_A_THREAD * self.threads

    def start(self, tasks: Sequence[Delayed]) -> Iterator[Any]:
        # Dask's own pool would outlive the call, and hang in a forked child.
        with ThreadPoolExecutor(self.threads, "fcmseg") as pool:
            results = compute(*tasks, scheduler="threads", pool=pool)
        yield from results

    def describe(self) -> str:
        return f"{self.threads} thread{'s' * (self.threads > 1)}"


def in_order(scheduler: Scheduler, waves: Iterable[Sequence[Delayed]]) -> Iterator[Any]:
    """A cluster gets the next wave before this one is awaited, so its workers are never idle."""
    running: Iterable[Any] = ()
    for wave in waves:
        started = scheduler.start(wave)
        yield from running
        running = started
    yield from running
