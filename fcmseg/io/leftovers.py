"""Names unfinished outputs, and removes those of a process that was killed outright."""

import fcntl
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

_TOKEN_BYTES = 8
# Spares what is about to be locked, and what is written on a host that shares no locks with this.
LEAST_AGE_SECONDS = 600


def hidden_beside(final: Path) -> Path:
    return final.with_name(f".fcmseg-{os.urandom(_TOKEN_BYTES).hex()}.part")


@contextmanager
def in_use(path: Path) -> Iterator[None]:
    """Keeps `sweep` off it. The system lifts the lock however the process ends."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        with suppress(OSError):  # where there are no locks, `sweep` gets none either
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


@cache
def sweep(folder: Path) -> None:
    """Once for each folder, since a batch may write thousands of files to it."""
    for path in folder.glob(f".fcmseg-{'[0-9a-f]' * 2 * _TOKEN_BYTES}.part"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > LEAST_AGE_SECONDS:
                _remove_unless_locked(path)


def remove(path: Path) -> None:
    """A file, a link or a whole folder, if it is there."""
    with suppress(OSError):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()


def _remove_unless_locked(path: Path) -> None:
    # NFS grants this lock only to a writer.
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        remove(path)
    finally:
        os.close(descriptor)
