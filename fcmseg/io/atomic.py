"""Gives files their final names only when all of them are whole."""

import errno
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Protocol

from fcmseg.errors import OutputError
from fcmseg.io import leftovers
from fcmseg.io.names import is_zarr

# Takes the path of a file within a folder, and its content.
AddFile = Callable[[Path, bytes], None]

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
_STAGES: set["HiddenFiles"] = set()


class Stage(Protocol):
    """Takes the outputs of one input."""

    def open(self, final: Path) -> AbstractContextManager[BinaryIO]:
        """A seekable stream for what `final` will hold."""

    def open_folder(self, final: Path) -> AbstractContextManager[AddFile]:
        """The same for a Zarr store."""


class HiddenFiles:
    """Outputs that wait under hidden names beside their final ones."""

    def __init__(self) -> None:
        self._waiting: list[tuple[Path, Path]] = []
        self._replaced: list[Path] = []
        self.locks = ExitStack()

    @contextmanager
    def open(self, final: Path) -> Iterator[BinaryIO]:
        with _explained(final):
            # Found now, a name that cannot be taken does not leave half of the files renamed.
            if final.is_dir():
                raise OSError(errno.EISDIR, "A folder has that name")
            with self._begin(final, Path.touch).open("r+b") as stream:
                yield stream

    @contextmanager
    def open_folder(self, final: Path) -> Iterator[AddFile]:
        def add(name: Path, content: bytes) -> None:
            with _FOLDERS:
                (temporary / name).parent.mkdir(parents=True, exist_ok=True)
                stream = (temporary / name).open("xb")
            with stream:
                stream.write(content)

        with _explained(final):
            if final.is_dir() and not is_zarr(final):
                raise OSError(errno.EISDIR, "A folder that is no Zarr store has that name")
            temporary = self._begin(final, Path.mkdir)
            yield add

    def publish(self) -> None:
        """Rename the files in the order in which they were opened."""
        with _FOLDERS, self._last_set_aside():
            for temporary, final in self._waiting:
                with _explained(final):
                    if temporary.is_dir() and os.path.lexists(final):
                        self._swap(temporary, final)
                    else:
                        temporary.replace(final)

    def _begin(self, final: Path, make: Callable[[Path], None]) -> Path:
        if final.exists() and not (final.is_file() or final.is_dir()):
            raise OSError(errno.EISDIR, "A device or a pipe has that name")
        final.parent.mkdir(parents=True, exist_ok=True)
        leftovers.sweep(final.parent.absolute())
        temporary = leftovers.hidden_beside(final)
        with _FOLDERS:
            self._waiting.append((temporary, final))
            make(temporary)
        self.locks.enter_context(leftovers.in_use(temporary))
        return temporary

    def _swap(self, temporary: Path, final: Path) -> None:
        """No folder can be renamed over another."""
        aside = final.rename(leftovers.hidden_beside(final))
        try:
            temporary.rename(final)
        except OSError:
            aside.rename(final)
            raise
        self._replaced.append(aside)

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
        """Remove what has not been renamed, and the folders that were replaced."""
        for path in *(temporary for temporary, _ in list(self._waiting)), *self._replaced:
            leftovers.remove(path)


@contextmanager
def staged_outputs() -> Iterator[Stage]:
    """Publishes the staged files when the block ends, or removes them all if it raises."""
    stage = HiddenFiles()
    _STAGES.add(stage)
    try:
        with stage.locks:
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
