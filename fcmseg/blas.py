"""Keeps BLAS on one thread during a fit.

The matrices here are too small to gain from more, and its idle threads spin on the cores that the
passes need, which halves their speed on two cores.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy  # noqa: F401  The controller finds only the libraries that are loaded.
from threadpoolctl import ThreadpoolController

_controller = ThreadpoolController()
# The setting is the process's, so the first fit to start makes it and the last to end undoes it.
_lock, _limit, _fits = threading.Lock(), ExitStack(), 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    global _fits
    with _lock:
        if not _fits:
            _limit.enter_context(_controller.limit(limits=1, user_api="blas"))
        _fits += 1
    try:
        yield
    finally:
        with _lock:
            _fits -= 1
            if not _fits:
                _limit.close()
