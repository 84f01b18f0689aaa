"""Writes outputs under hidden names, and gives them their own only when all of them are whole."""

import errno
import fcntl
import io
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

from fcmseg.errors import OutputError
from fcmseg.io.paths import is_zarr

# Takes the path of a file within a folder, and its content.
AddFile = Callable[[Path, bytes], None]
# Is entered while no other command can publish in the folder, with each final name's hidden file.
# It raises if a name may not be taken, and otherwise yields the earlier files to remove.
Claim = Callable[[Mapping[Path, Path]], AbstractContextManager[Iterable[Path]]]

# Spares what is about to be locked, and what is written on a host that shares no locks with this.
MIN_LEFTOVER_SECONDS = 600

_TOKEN_BYTES = 8
_ELSEWHERE = "choose another folder with --out-dir"
_REMEDIES = {
    errno.ENOSPC: f"Free some space, or {_ELSEWHERE}.",
    errno.EDQUOT: f"Free some space, or {_ELSEWHERE}.",
    errno.EFBIG: f"Raise the limit on file size, or {_ELSEWHERE}.",
    errno.EISDIR: "Choose another name with -o or --tag.",
    errno.ENAMETOOLONG: "Choose a shorter name with -o.",
}
# Held while a file appears or is renamed, so that `abandon_outputs` falls between those steps.
_RENAMING = threading.Lock()
_STAGES: set["DiskStage"] = set()


class MemoryStage:
    """This stage touches no disk: it serves standard output, and the workers of a cluster."""

    def __init__(self) -> None:
        self.files: dict[Path, io.BytesIO] = {}
        self._folders: dict[Path, dict[Path, bytes]] = {}

    def open(self, final: Path) -> AbstractContextManager[BinaryIO]:
        return nullcontext(self.files.setdefault(final, io.BytesIO()))

    def open_folder(self, final: Path) -> AbstractContextManager[AddFile]:
        return nullcontext(self._folders.setdefault(final, {}).__setitem__)

    def copy_to(self, stage: "Stage") -> None:
        """Write all that this stage holds to another."""
        for final, content in self.files.items():
            with stage.open(final) as stream:
                stream.write(content.getbuffer())
        for final, files in self._folders.items():
            with stage.open_folder(final) as add:
                for name, data in files.items():
                    add(name, data)


class DiskStage:
    """This stage keeps each output under a hidden name beside its final one."""

    def __init__(self) -> None:
        self.hidden: dict[Path, Path] = {}
        self.locks = ExitStack()
        self._replaced: list[Path] = []

    @contextmanager
    def open(self, final: Path) -> Iterator[BinaryIO]:
        """Yield a seekable stream for what the file `final` will hold."""
        with _explained(final):
            # Found now, a name that cannot be taken does not leave half of the files renamed.
            if final.is_dir():
                raise OSError(errno.EISDIR, "A folder has that name")
            with self._create(final, Path.touch).open("r+b") as stream:
                yield stream

    @contextmanager
    def open_folder(self, final: Path) -> Iterator[AddFile]:
        """Yield a function that adds one file to the Zarr store `final`."""

        def add(name: Path, content: bytes) -> None:
            with _RENAMING:
                (temporary / name).parent.mkdir(parents=True, exist_ok=True)
                stream = (temporary / name).open("xb")
            with stream:
                stream.write(content)

        with _explained(final):
            if final.is_dir() and not is_zarr(final) and any(final.iterdir()):
                raise OSError(errno.EISDIR, "A folder that is no Zarr store has that name")
            temporary = self._create(final, Path.mkdir)
            yield add

    def publish(self, claim: Claim) -> None:
        """Rename the outputs in the order in which they were opened.

        The last vouches for the others, so its earlier version is first moved out of the way.
        """
        *others, last = self.hidden
        with _RENAMING, _explained(last), _locked(last.parent), claim(self.hidden) as outdated:
            aside = self._set_aside(last) if others else None
            try:
                for final in others:
                    self._rename(final)
            except OutputError:
                if aside and self.hidden[others[0]].exists():  # nothing has been replaced
                    aside.replace(last)
                raise
            for path in outdated:
                self._set_aside(path)
            self._rename(last)

    def discard(self) -> None:
        """Remove the outputs that have not been renamed, and the files that were replaced."""
        for path in *list(self.hidden.values()), *self._replaced:
            _remove(path)

    def _create(self, final: Path, make: Callable[[Path], None]) -> Path:
        if final.exists() and not (final.is_file() or final.is_dir()):
            raise OSError(errno.EISDIR, "A device or a pipe has that name")
        final.parent.mkdir(parents=True, exist_ok=True)
        remove_leftovers(final.parent.absolute())
        temporary = hidden_beside(final)
        with _RENAMING:
            self.hidden[final] = temporary
            make(temporary)
        # The lock keeps `remove_leftovers` off it, and is lifted however the process ends.
        descriptor = os.open(temporary, os.O_RDONLY)
        self.locks.callback(os.close, descriptor)
        with suppress(OSError):  # where there are no locks, `remove_leftovers` gets none either
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return temporary

    def _rename(self, final: Path) -> None:
        temporary = self.hidden[final]
        with _explained(final):
            # No folder can be renamed over another.
            aside = self._set_aside(final) if temporary.is_dir() else None
            try:
                temporary.replace(final)
            except OSError:
                if aside:
                    aside.replace(final)
                raise

    def _set_aside(self, path: Path) -> Path | None:
        if not os.path.lexists(path):
            return None
        self._replaced.append(path.replace(hidden_beside(path)))
        return self._replaced[-1]


# A stage takes the outputs of one input.
Stage = DiskStage | MemoryStage


@contextmanager
def staged_outputs(claim: Claim = lambda _: nullcontext(())) -> Iterator[DiskStage]:
    """Yield a stage, and publish its files when the block ends, or remove them if it raises."""
    stage = DiskStage()
    _STAGES.add(stage)
    try:
        with stage.locks:
            yield stage
            if stage.hidden:
                stage.publish(claim)
    finally:
        stage.discard()
        _STAGES.remove(stage)


def abandon_outputs() -> None:
    """Remove every thread's unfinished files, and let no more appear. The process must then end."""
    _RENAMING.acquire(timeout=0.5)
    for stage in list(_STAGES):
        stage.discard()


def hidden_beside(final: Path) -> Path:
    """Return a new hidden name in the folder of `final`."""
    return final.with_name(f".fcmseg-{os.urandom(_TOKEN_BYTES).hex()}.part")


@cache
def remove_leftovers(folder: Path) -> None:
    """Remove the hidden files of processes that were killed outright, once for each folder."""
    for path in folder.glob(f".fcmseg-{'[0-9a-f]' * 2 * _TOKEN_BYTES}.part"):
        with suppress(OSError), ExitStack() as closing:
            if time.time() - path.stat().st_mtime > MIN_LEFTOVER_SECONDS:
                # NFS grants this lock only to a writer.
                descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
                closing.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _remove(path)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Keep other commands from publishing in `folder`, by a lock file that is then removed."""
    path = folder / ".fcmseg.lock"
    while True:
        with path.open("ab") as lock:
            with suppress(OSError):  # some cluster file systems have no locks
                fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                is_current = os.path.samestat(os.fstat(lock.fileno()), path.stat())
            except FileNotFoundError:  # its last holder has removed it
                continue
            if is_current:
                try:
                    yield
                finally:
                    _remove(path)
                return


def _remove(path: Path) -> None:
    with suppress(OSError):
        if path.is_dir() and not path.is_symlink():
            from shutil import rmtree  # which is slow to load, and seldom needed

            rmtree(path, ignore_errors=True)
        else:
            path.unlink()


@contextmanager
def _explained(final: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = _REMEDIES.get(error.errno or 0, f"Make the folder writable, or {_ELSEWHERE}.")
        raise OutputError(f"Cannot write {final}: {error.strerror or error}. {remedy}") from error
