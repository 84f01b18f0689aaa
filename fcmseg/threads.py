"""Threads: spans of rows spread over a pool, the limit on BLAS, and what keeps a fork safe."""

import importlib
import math
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, Generic, TypeVar

from fcmseg.errors import OptionError

Result = TypeVar("Result")

MAX_SPANS = 256
# A NumPy step takes this many values at once, so that its temporaries stay in the cache.
CACHE_VALUES = 1 << 17
# `Threads.sum` holds this many bytes of partial sums, or one for each thread if that is more.
MAX_PARTIAL_BYTES = 2 << 20

# A fork waits for this lock, so a child never inherits half-done work or a lock that is held.
FORK_LOCK = threading.RLock()
_blas_limit = ExitStack()
_blas_users: list[int] = []  # the thread of each fit under way
_is_blas_single = False


def usable_cores() -> int:
    """Return the number of cores that this process may run on."""
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


def split(count: int, min_size: int, max_spans: int = MAX_SPANS) -> list[slice]:
    """Cut `count` rows into at most `max_spans` even spans of about `min_size` rows or more."""
    parts = max(1, min(max_spans, count // max(min_size, 1)))
    if parts > 2:
        parts -= parts % 2  # no thread of a pair is left waiting
    return blocks(count, math.ceil(count / parts))


def blocks(count: int, size: int) -> list[slice]:
    """Cut `count` rows into spans of at most `size` rows."""
    size = max(size, 1)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


class Threads:
    """A pool for work that releases the GIL. It serves one API call, so no fork inherits it."""

    def __init__(self, count: int | None = None) -> None:
        if count is not None and count < 1:
            raise OptionError(f"--threads must be at least 1, not {count}.")
        self.count = int(count or usable_cores())
        self._pool: ThreadPoolExecutor | None = None

    def __reduce__(self) -> tuple[type["Threads"], tuple[int]]:
        return Threads, (self.count,)

    def map(self, work: Callable[[slice], Result], spans: Sequence[slice]) -> list[Result]:
        """Return `work(span)` for each span, in order. The calling thread works too."""
        helpers = min(self.count, len(spans)) - 1
        if helpers < 1:
            return [work(span) for span in spans]
        results: dict[int, Result] = {}
        listed = list(enumerate(spans))
        jobs = iter(listed)

        def drain() -> None:
            for index, span in jobs:
                results[index] = work(span)

        # Its threads end when this object is dropped.
        self._pool = self._pool or ThreadPoolExecutor(self.count - 1, "fcmseg")
        futures = [self._pool.submit(drain) for _ in range(helpers)]
        try:
            drain()
        except BaseException:
            listed.clear()  # so the helpers take no more
            wait(futures)
            raise
        for future in futures:
            if not future.cancel():
                future.result()
        return [results[index] for index in range(len(spans))]

    def sum(self, work: Callable[[slice], Result], spans: Sequence[slice], total: Any) -> Result:
        """Add each `work(span)` to the array `total`, in order whatever the thread count."""
        wave_size = max(1, MAX_PARTIAL_BYTES // total.nbytes // self.count) * self.count
        for wave in blocks(len(spans), wave_size):
            parts = self.map(work, spans[wave])
            while parts:
                total += parts.pop(0)
        result: Result = total
        return result


class cached_property(Generic[Result]):  # noqa: N801
    """`functools.cached_property` without Python 3.11's lock, which all instances share.

    That lock makes fits on different threads wait for each other, and hangs a forked child.
    """

    def __init__(self, compute: Callable[[Any], Result]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: object = None) -> Result:
        if instance is None:
            return self  # type: ignore[return-value]
        value = instance.__dict__[self._compute.__name__] = self._compute(instance)
        return value


def import_name(name: str) -> Any:
    """Import a module, or "module:attribute", while no thread can fork: the child would hang."""
    module, _, attribute = name.partition(":")
    with FORK_LOCK:
        found = importlib.import_module(module)
    return getattr(found, attribute) if attribute else found


def start_blas_single() -> None:
    """Have NumPy load with one BLAS thread, unless it is loaded or the user has chosen.

    Its other threads would spin beside ours, and finding the library to limit them takes 5 ms.
    """
    global _is_blas_single
    names = "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"
    counts = {os.environ.setdefault(name, "1") for name in names}
    _is_blas_single = counts == {"1"} and "numpy" not in sys.modules


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread, until the last of the overlapping uses ends.

    A fit's matrices are too small to gain from more, and idle BLAS threads spin on the cores that
    the passes need, which halves their speed on two cores.
    """
    user = threading.get_ident()
    with FORK_LOCK:
        if not _blas_users and not _is_blas_single:
            limit = _blas_controller().limit(limits=1, user_api="blas")
            _blas_limit.callback(_end_limit, limit)
            # threadpoolctl 3.8 ignores other threads until the one that set a limit has ended one.
            _end_limit(_blas_controller().limit())
        _blas_users.append(user)
    try:
        yield
    finally:
        with FORK_LOCK:
            _blas_users.remove(user)
            if not _blas_users:
                _blas_limit.close()


def _end_limit(limit: Any) -> None:
    """Restore what a limit found, and leave any thread free to set the next."""
    with limit:
        pass


@cache
def _blas_controller() -> Any:
    import numpy  # noqa: F401  The controller finds only the libraries that are loaded.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _after_fork_in_child() -> None:
    """End the BLAS limit of the parent's other threads, which the child does not have."""
    FORK_LOCK.release()
    _blas_users[:] = [user for user in _blas_users if user == threading.get_ident()]
    if not _blas_users:
        _blas_limit.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=FORK_LOCK.acquire,
        after_in_parent=FORK_LOCK.release,
        after_in_child=_after_fork_in_child,
    )
