"""The kernels' machine code, which is compiled once and then kept in a cache folder."""

import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs
from xxhash import xxh3_128

from fcmseg.backends.cuda import nvrtc
from fcmseg.backends.cuda.kernels import Kernel

CHECKSUM_BYTES = 16


class Cubins:
    """The code that one compiler makes of today's sources, for cards of one compute capability."""

    def __init__(self, capability: int, compiler: Path) -> None:
        self.capability, self.compiler = capability, compiler
        installed, sources = compiler.stat(), sources_digest(kernel_folder())
        root = Path(os.environ.get("FCMSEG_CACHE") or platformdirs.user_cache_dir("fcmseg"))
        tools = compiler, installed.st_size, installed.st_mtime_ns
        self._folder = root / _digest((capability, tools, sources))

    def entry(self, kernel: Kernel) -> Path:
        """Return where the code of a kernel's file is kept."""
        return self._folder / f"{_digest((kernel.source, kernel.options(self.capability)))}.cubin"

    def code(self, kernel: Kernel) -> bytes:
        """Return the code of a kernel's file, from the cache if that holds it undamaged."""
        if (code := read(entry := self.entry(kernel))) is None:
            code = self.compile(kernel)
            with suppress(OSError):  # an unwritable cache only costs the next run a compile
                _publish(entry, code + xxh3_128(code).digest())
        return code

    def compile(self, kernel: Kernel) -> bytes:
        """Return the code of a kernel's file, compiled now."""
        source = kernel_folder() / kernel.source
        with nvrtc.compiled(self.compiler, source, kernel.options(self.capability)) as program:
            return program.part("CUBIN")

    def note_use(self, kernel: Kernel) -> None:
        with suppress(OSError):
            os.utime(self.entry(kernel))

    def last_used(self, count: int) -> list[Path]:
        """Return so many entries at most, the most recently used first."""
        try:
            entries = self._folder.glob("*.cubin")
            return sorted(entries, key=lambda entry: -entry.stat().st_mtime_ns)[:count]
        except OSError:  # such as a cache that is being emptied
            return []


def read(entry: Path) -> bytes | None:
    """Return the code in an entry of the cache, or None if that is missing or damaged."""
    with suppress(OSError):
        stored = entry.read_bytes()
        if xxh3_128(code := stored[:-CHECKSUM_BYTES]).digest() == stored[-CHECKSUM_BYTES:]:
            return code
    return None


def kernel_folder() -> Path:
    # An editable install has several roots. importlib.resources would take 6 ms to import.
    roots = sys.modules["fcmseg"].__path__
    return next(filter(Path.is_dir, (Path(root, "kernels") for root in roots)))


@cache
def sources_digest(folder: Path) -> str:
    """Return a hash of all the files that a kernel can include."""
    paths = sorted(path for path in folder.rglob("*.*") if path.parent.name != "cpu")
    return xxh3_128(b"".join(path.read_bytes() for path in paths)).hexdigest()


def _digest(identity: object) -> str:
    return xxh3_128(repr(identity).encode()).hexdigest()


def _publish(entry: Path, content: bytes) -> None:
    """Write an entry by rename, so that another process never reads half of it."""
    from tempfile import TemporaryDirectory

    entry.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=entry.parent) as scratch:
        Path(scratch, entry.name).write_bytes(content)
        Path(scratch, entry.name).replace(entry)
