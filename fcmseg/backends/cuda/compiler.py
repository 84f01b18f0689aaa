"""Compiles a kernel file for one shape, and keeps the machine code for later runs."""

import hashlib
import os
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib.resources import files
from pathlib import Path

import platformdirs

from fcmseg.backends.cuda import probe
from fcmseg.errors import DeviceError

FLAGS = ("--cubin", "-std=c++17", "-O3", "-ftz=true")

Constants = Mapping[str, object]


def kernel_folder() -> Path:
    return Path(str(files("fcmseg") / "kernels"))


def arguments(constants: Constants, architecture: str) -> list[str]:
    defines = (f"-D{name}={value}" for name, value in constants.items())
    return [*FLAGS, f"-arch={architecture}", *defines]


def cubin(source: str, constants: Constants, architecture: str) -> bytes:
    options = arguments(constants, architecture)
    nvcc = str(probe.nvcc())
    identity = repr((source, options, nvcc, probe.version(nvcc), _sources_digest(kernel_folder())))
    folder = Path(os.environ.get("FCMSEG_CACHE") or platformdirs.user_cache_dir("fcmseg"))
    entry = folder / f"{hashlib.sha256(identity.encode()).hexdigest()[:32]}.cubin"
    with suppress(OSError):
        return entry.read_bytes()
    code = compile_file(kernel_folder() / source, options)
    # An unwritable cache only costs the next run a compile.
    with suppress(OSError):
        _publish(entry, code)
    return code


def compile_file(source: Path, options: list[str]) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        target = Path(scratch, "kernel.cubin")
        command = [str(probe.nvcc()), *options, "-o", str(target), str(source)]
        run = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if run.returncode != 0:
            raise DeviceError(
                f"nvcc could not compile {source.name}: {run.stderr.strip()[:600]}\n"
                "Check that the toolkit supports this GPU and the installed C++ compiler."
            )
        return target.read_bytes()


def _publish(entry: Path, code: bytes) -> None:
    """By rename, so that another process never reads half an entry."""
    entry.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=entry.parent) as scratch:
        staged = Path(scratch, entry.name)
        staged.write_bytes(code)
        staged.replace(entry)


@cache
def _sources_digest(folder: Path) -> str:
    sources = b"".join(path.read_bytes() for path in sorted(folder.glob("*.cu*")))
    return hashlib.sha256(sources).hexdigest()
