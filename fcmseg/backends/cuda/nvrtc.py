"""NVRTC, NVIDIA's compiler as a library: the release that suits a card, and compiling with it."""

import ctypes
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from fcmseg.driver import Card
from fcmseg.errors import DeviceError

REMEDY = "Run `fcmseg install-cuda`."


class Release(NamedTuple):
    """A major release of NVRTC, as NVIDIA's wheel installs it."""

    cuda: int
    min_capability: int
    requirement: str
    folder: str  # in the package `nvidia`

    def library(self) -> Path | None:
        """Return the path of the release's library, if it is installed."""
        package = find_spec("nvidia")
        roots = (package and package.submodule_search_locations) or []
        paths = (Path(root, self.folder, f"libnvrtc.so.{self.cuda}") for root in roots)
        return next(filter(Path.exists, paths), None)


RELEASES = (
    Release(13, 75, "nvidia-cuda-nvrtc>=13,<14", "cu13/lib"),
    Release(12, 60, "nvidia-cuda-nvrtc-cu12>=12.9", "cuda_nvrtc/lib"),
)


def releases_for(card: Card) -> list[Release]:
    """Return the releases that know a card and whose code its driver loads, the newest first."""
    oldest = RELEASES[-1]
    if card.capability < oldest.min_capability:
        raise DeviceError(f"The {card.name} is too old: the kernels need Pascal (2016) or later.")
    if card.cuda < oldest.cuda:
        raise DeviceError(
            f"The NVIDIA driver supports only CUDA {card.cuda}. Update it to version 525 or later."
        )
    return [
        each
        for each in RELEASES
        if each.cuda <= card.cuda and each.min_capability <= card.capability
    ]


def library_for(card: Card) -> Path:
    """Return the NVRTC that compiles for a card: $FCMSEG_NVRTC, or the newest wheel that suits."""
    if chosen := os.environ.get("FCMSEG_NVRTC"):
        if not Path(chosen).is_file():
            raise DeviceError(f"FCMSEG_NVRTC names {chosen}, which is not a file.")
        return Path(chosen).absolute()
    releases = releases_for(card)
    if library := next(filter(None, map(Release.library, releases)), None):
        return library
    raise DeviceError(f"NVRTC {releases[0].cuda}, NVIDIA's compiler, is not installed. {REMEDY}")


class Program(NamedTuple):
    """A compiled file."""

    nvrtc: ctypes.CDLL
    handle: ctypes.c_void_p

    def part(self, name: str) -> bytes:
        """Return its "CUBIN", its "PTX" or its "ProgramLog"."""
        size = ctypes.c_size_t()
        self.nvrtc[f"nvrtcGet{name}Size"](self.handle, ctypes.byref(size))
        part = ctypes.create_string_buffer(size.value)
        self.nvrtc[f"nvrtcGet{name}"](self.handle, part)
        return part.raw

    @property
    def log(self) -> str:
        return self.part("ProgramLog").decode(errors="replace").strip("\0\n ")


@contextmanager
def compiled(library: Path, source: Path, options: Sequence[str]) -> Iterator[Program]:
    """Give the program that an NVRTC makes of a file, or raise DeviceError."""
    nvrtc, handle = _load(library), ctypes.c_void_p()
    text, name = source.read_bytes(), os.fsencode(source)
    nvrtc.nvrtcCreateProgram(ctypes.byref(handle), text, name, 0, None, None)
    try:
        program = Program(nvrtc, handle)
        arguments = (ctypes.c_char_p * len(options))(*map(os.fsencode, options))
        if nvrtc.nvrtcCompileProgram(handle, len(options), arguments):
            raise DeviceError(
                f"{library.name} could not compile {source.name}: {program.log[:600]}"
            )
        yield program
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(handle))


@cache
def _load(library: Path) -> ctypes.CDLL:
    try:
        # NVRTC opens this by its bare name, which the loader would not find in a wheel's folder.
        for builtins in library.parent.glob("libnvrtc-builtins.so.*"):
            ctypes.CDLL(str(builtins))
        return ctypes.CDLL(str(library))
    except OSError as error:
        raise DeviceError(f"NVRTC cannot be loaded: {error}.") from error
