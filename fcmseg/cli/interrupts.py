"""Ends the process at once on Ctrl-C or a plain kill, though its threads are still computing."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType


class _Terminated(KeyboardInterrupt):
    """Unwinds the main thread as Ctrl-C does, so that the terminal is restored."""


@contextmanager
def prompt_exit() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield  # signals belong to whatever program runs the command in its thread
        return
    before = signal.signal(signal.SIGTERM, _terminate)
    try:
        yield
    except KeyboardInterrupt as interrupt:
        _die_of(signal.SIGTERM if isinstance(interrupt, _Terminated) else signal.SIGINT)
    finally:
        signal.signal(signal.SIGTERM, before)


def _terminate(number: int, frame: FrameType | None) -> None:
    raise _Terminated


def _die_of(number: signal.Signals) -> None:
    """A shell loop stops only if the signal itself ends the process; status 130 would not do."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # If the module is not loaded, nothing has been written, and loading it would take too long.
    if atomic := sys.modules.get("fcmseg.io.atomic"):
        atomic.abandon_outputs()
    with suppress(OSError):
        print("Interrupted. To resume, add --skip-existing.", file=sys.stderr, flush=True)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # a container's first process ignores the signal
