"""Hands tasks to Dask a wave at a time, so that results cannot pile up, and keeps their order."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Protocol

from dask.base import compute
from dask.delayed import Delayed

Wave = Sequence[Delayed]


class Scheduler(Protocol):
    @property
    def threads(self) -> int: ...

    def run(self, waves: Iterable[Wave]) -> Iterator[Any]:
        """The tasks' results, in order. Two waves are under way at most."""

    def describe(self) -> str: ...


@dataclass(frozen=True)
class LocalThreads:
    threads: int

    def run(self, waves: Iterable[Wave]) -> Iterator[Any]:
        # Dask's own pool would outlive the call, and hang in a forked child.
        with ThreadPoolExecutor(self.threads, "fcmseg") as pool, ThreadPoolExecutor(2) as callers:

            def start(wave: Wave) -> Callable[[], Iterable[Any]]:
                return callers.submit(compute, *wave, scheduler="threads", pool=pool).result

            yield from overlapped(start, waves)

    def describe(self) -> str:
        return f"{self.threads} thread{'s' * (self.threads > 1)}"


def overlapped(
    start: Callable[[Wave], Callable[[], Iterable[Any]]], waves: Iterable[Wave]
) -> Iterator[Any]:
    """`start` returns what waits for the results. The next wave runs while those are used."""
    wait: Callable[[], Iterable[Any]] = tuple
    for wave in waves:
        started = start(wave)
        yield from wait()
        wait = started
    yield from wait()
