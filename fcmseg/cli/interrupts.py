"""Ends the process at once on Ctrl-C, a kill or a hang-up, though its threads still compute."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

# Those that end a process by default, and that terminals, `kill` and job schedulers send.
ENDING_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU")


@contextmanager
def prompt_exit() -> Iterator[None]:
    """Within the block, a signal removes the unfinished outputs and then ends the process."""
    if threading.current_thread() is not threading.main_thread():
        yield  # signals belong to whatever program runs the command in its thread
        return
    received: list[int] = []

    def unwind(number: int, frame: FrameType | None) -> None:
        received.append(number)
        if len(received) == 1:  # a second one must not cut the clean-up short
            raise KeyboardInterrupt

    # A signal that is ignored, as under nohup, stays so.
    before = {
        number: signal.signal(number, unwind)
        for number in (signal.Signals[name] for name in ENDING_SIGNALS)
        if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler)
    }
    try:
        yield
    finally:
        # Whatever was raised: restoring a terminal that has hung up raises an error of its own.
        if received:
            _die_of(received[0])
        for number, handler in before.items():
            signal.signal(number, handler)


def _die_of(number: int) -> None:
    """End by the signal itself, since a shell loop would not stop for an exit status of 130."""
    # If the module is not loaded, nothing has been written, and loading it would take too long.
    if staging := sys.modules.get("fcmseg.io.staging"):
        staging.abandon_outputs()
    with suppress(OSError):
        print("Interrupted. To resume, add --skip-existing.", file=sys.stderr, flush=True)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # a container's first process ignores the signal
