"""Spreads spans of rows over threads. The work must release the GIL to gain from it."""

import math
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

from fcmseg.errors import OptionError

Result = TypeVar("Result")

MOST_SPANS = 256
# How many values a NumPy step takes at once, so that its temporaries stay in the cache.
CACHE_VALUES = 1 << 17


def usable_cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


def split(count: int, least: int, most: int = MOST_SPANS) -> list[slice]:
    """Even spans of about `least` rows or more. Sums over them do not depend on the threads."""
    parts = max(1, min(most, count // max(least, 1)))
    if parts > 2:
        parts -= parts % 2  # no thread of a pair is left waiting
    return blocks(count, math.ceil(count / parts))


def blocks(count: int, size: int) -> list[slice]:
    """Spans of at most `size` rows, which bounds temporary arrays."""
    size = max(size, 1)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


class Threads:
    """A pool for one call of the API. A pool that outlived it would hang in a forked child."""

    def __init__(self, count: int | None = None) -> None:
        if count is not None and count < 1:
            raise OptionError(f"--threads must be at least 1, not {count}.")
        self.count = count or usable_cores()
        self._pool: ThreadPoolExecutor | None = None

    def __reduce__(self) -> tuple[type["Threads"], tuple[int]]:
        return Threads, (self.count,)

    def map(self, work: Callable[[slice], Result], spans: Sequence[slice]) -> list[Result]:
        """The results in the spans' order. The calling thread works too."""
        helpers = min(self.count, len(spans)) - 1
        if helpers < 1:
            return [work(span) for span in spans]
        results: dict[int, Result] = {}
        jobs = iter(list(enumerate(spans)))
        stopped = threading.Event()

        def drain() -> None:
            for index, span in jobs:
                if stopped.is_set():
                    return
                results[index] = work(span)

        # Its threads end when this object is dropped.
        self._pool = self._pool or ThreadPoolExecutor(self.count - 1, "fcmseg")
        futures = [self._pool.submit(drain) for _ in range(helpers)]
        try:
            drain()
        except BaseException:
            stopped.set()
            wait(futures)
            raise
        for future in futures:
            if not future.cancel():
                future.result()
        return [results[index] for index in range(len(spans))]
