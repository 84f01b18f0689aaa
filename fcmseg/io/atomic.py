"""Gives files their final names only when all of them are whole."""

import errno
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from fcmseg.errors import OutputError

_ELSEWHERE = "choose another folder with --out-dir"
_REMEDIES = {
    errno.ENOSPC: f"Free some space, or {_ELSEWHERE}.",
    errno.EDQUOT: f"Free some space, or {_ELSEWHERE}.",
    errno.EFBIG: f"Raise the limit on file size, or {_ELSEWHERE}.",
    errno.EISDIR: "Choose another name with -o or --tag.",
    errno.ENAMETOOLONG: "Choose a shorter name with -o.",
}
# Held while a file appears or is renamed, so that `abandon_outputs` falls between those steps.
_FOLDERS = threading.Lock()
_STAGES: set["Stage"] = set()


class Stage:
    """Files that wait under hidden names beside their final ones."""

    def __init__(self) -> None:
        self._waiting: list[tuple[Path, Path]] = []

    @contextmanager
    def open(self, final: Path) -> Iterator[BinaryIO]:
        """A seekable stream for what `final` will hold. Makes its folder if there is none."""
        temporary = final.with_name(f".fcmseg-{os.urandom(8).hex()}.part")
        with _explained(final):
            # Found now, a name that cannot be taken does not leave half of the files renamed.
            if final.is_dir():
                raise OSError(errno.EISDIR, "A folder has that name")
            if final.exists() and not final.is_file():
                raise OSError(errno.EISDIR, "A device or a pipe has that name")
            final.parent.mkdir(parents=True, exist_ok=True)
            with _FOLDERS:
                self._waiting.append((temporary, final))
                stream = temporary.open("xb")
            with stream:
                yield stream

    def publish(self) -> None:
        """Rename the files in the order in which they were opened."""
        with _FOLDERS, self._last_set_aside():
            for temporary, final in self._waiting:
                with _explained(final):
                    temporary.replace(final)

    @contextmanager
    def _last_set_aside(self) -> Iterator[None]:
        """The last file vouches for the others, so an older one must never stand beside new ones.

        It is put back if nothing was replaced.
        """
        if len(self._waiting) < 2 or not self._waiting[-1][1].exists():
            yield
            return
        (first, _), (temporary, last) = self._waiting[0], self._waiting[-1]
        aside = temporary.with_suffix(".old")
        try:
            with _explained(last):
                last.replace(aside)
            yield
        finally:
            with suppress(OSError):
                if first.exists():
                    aside.replace(last)
                else:
                    aside.unlink()

    def discard(self) -> None:
        """Remove what has not been renamed."""
        for temporary, _ in list(self._waiting):
            with suppress(OSError):
                temporary.unlink()


@contextmanager
def staged_outputs() -> Iterator[Stage]:
    """Publishes the staged files when the block ends, or removes them all if it raises."""
    stage = Stage()
    _STAGES.add(stage)
    try:
        yield stage
        stage.publish()
    finally:
        stage.discard()
        _STAGES.remove(stage)


def abandon_outputs() -> None:
    """Remove every thread's unfinished files, and let no more appear. The process must then end."""
    _FOLDERS.acquire(timeout=0.5)
    for stage in list(_STAGES):
        stage.discard()


@contextmanager
def _explained(final: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = _REMEDIES.get(error.errno or 0, f"Make the folder writable, or {_ELSEWHERE}.")
        raise OutputError(f"Cannot write {final}: {error.strerror or error}. {remedy}") from error
