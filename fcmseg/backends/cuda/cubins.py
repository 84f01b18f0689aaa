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


def kernel_folder() -> Path:
    # An editable install has several roots. importlib.resources would take 6 ms to import.
    roots = sys.modules["fcmseg"].__path__
    return next(filter(Path.is_dir, (Path(root, "kernels") for root in roots)))


def cubin(kernel: Kernel, capability: int, compiler: Path) -> bytes:
    """Return the machine code of a kernel's file, from the cache if that holds it undamaged."""
    options, installed = kernel.options(capability), compiler.stat()
    tools = compiler, installed.st_size, installed.st_mtime_ns
    identity = repr((kernel.source, options, tools, sources_digest(kernel_folder())))
    folder = Path(os.environ.get("FCMSEG_CACHE") or platformdirs.user_cache_dir("fcmseg"))
    entry = folder / f"{xxh3_128(identity.encode()).hexdigest()}.cubin"
    with suppress(OSError):
        stored = entry.read_bytes()
        if xxh3_128(code := stored[:-CHECKSUM_BYTES]).digest() == stored[-CHECKSUM_BYTES:]:
            return code
    code = compile_kernel(kernel, capability, compiler)
    with suppress(OSError):  # an unwritable cache only costs the next run a compile
        _publish(entry, code + xxh3_128(code).digest())
    return code


def compile_kernel(kernel: Kernel, capability: int, compiler: Path) -> bytes:
    """Return the machine code of a kernel's file, compiled now."""
    source = kernel_folder() / kernel.source
    with nvrtc.compiled(compiler, source, kernel.options(capability)) as program:
        return program.part("CUBIN")


@cache
def sources_digest(folder: Path) -> str:
    """Return a hash of all the files that a kernel can include."""
    paths = sorted(path for path in folder.rglob("*.*") if path.parent.name != "cpu")
    return xxh3_128(b"".join(path.read_bytes() for path in paths)).hexdigest()


def _publish(entry: Path, content: bytes) -> None:
    """Write an entry by rename, so that another process never reads half of it."""
    from tempfile import TemporaryDirectory

    entry.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=entry.parent) as scratch:
        Path(scratch, entry.name).write_bytes(content)
        Path(scratch, entry.name).replace(entry)
