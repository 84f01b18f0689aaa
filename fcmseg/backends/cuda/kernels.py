"""Every kernel's file, parameters and compile-time constants, and their compiling and caching."""

import hashlib
import os
import subprocess
import tempfile
from contextlib import suppress
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import numpy as np
import platformdirs

from fcmseg.arrays import Array, Floats
from fcmseg.backends._native import RULE_CONSTANTS
from fcmseg.backends.cuda import probe
from fcmseg.backends.protocol import Points, RuleKernel, label_dtype
from fcmseg.errors import DeviceError
from fcmseg.threads import round_up

THREADS, WARP = 128, 32
CENTER_TILE, SAMPLE_GROUP = 8, 4
KEY_STRETCH, HASH_BUCKETS, MOMENT_CLASSES = 256, 8192, 8
# Every kernel is compiled with these, so that the kernels' files repeat none of them.
SHARED_CONSTANTS = {
    "THREADS": THREADS,  # of a block
    "WARP": WARP,
    "CENTER_TILE": CENTER_TILE,  # the classes whose distances are found at once
    "SAMPLE_GROUP": SAMPLE_GROUP,  # the samples that a thread loads at once
    "KEY_STRETCH": KEY_STRETCH,  # the keys that a warp lists
    "HASH_BUCKETS": HASH_BUCKETS,
    "MOMENT_CLASSES": MOMENT_CLASSES,  # the classes that one launch measures
    "RULE_CONSTANTS": RULE_CONSTANTS,
}
# More sums than this a thread would spill from registers, or overflow shared memory.
MAX_THREAD_SUMS = 88
FLAGS = ("--cubin", "-std=c++17", "-O3", "-ftz=true")
VALUE_TYPES = {
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "int16": "short",
    "float32": "float",
}


class Kernel(NamedTuple):
    """A function in a file of kernels/, and the constants that the file is compiled with."""

    source: str
    name: str
    parameters: str  # in the notation of the struct module
    constants: tuple[tuple[str, object], ...] = ()

    def nvcc_options(self, architecture: str) -> list[str]:
        constants = SHARED_CONSTANTS | dict(self.constants)
        return [*FLAGS, f"-arch={architecture}", *(f"-D{k}={v}" for k, v in constants.items())]


class Shape(NamedTuple):
    """All that the clustering kernels are compiled for."""

    dtype: str
    channels: int
    clusters: int
    parameters: int  # of a class
    rule: RuleKernel

    @property
    def fits_registers(self) -> bool:
        return self.clusters * self.rule.columns <= MAX_THREAD_SUMS

    @property
    def table_floats(self) -> int:
        classes = self.parameters * round_up(self.clusters, CENTER_TILE)
        return round_up(RULE_CONSTANTS + classes + 2 * self.channels, 4)

    def table(self, points: Points, parameters: Floats) -> Array:
        """Return the `Table` of kernels/cluster/sample.cuh."""
        table = np.zeros(self.table_floats, np.float32)
        end = RULE_CONSTANTS + self.parameters * round_up(self.clusters, CENTER_TILE)
        table[: len(self.rule.constants)] = self.rule.constants
        table[RULE_CONSTANTS:end].reshape(self.parameters, -1)[:, : self.clusters] = parameters.T
        table[end : end + 2 * self.channels] = np.concatenate([points.offset, points.scale])
        return table

    def membership_sums(self, weighted: bool) -> Kernel:
        """Return the kernel of the fused pass. For small shapes it takes the table by value."""
        if self.fits_registers:
            entry = "membership.cu", "membership_sums", f"{4 * self.table_floats}sPPqP"
        else:
            entry = "membership_tiled.cu", "tiled_membership_sums", "PPPqP"
        return self._kernel(*entry, WEIGHTED=int(weighted))

    def label_samples(self) -> Kernel:
        label = VALUE_TYPES[label_dtype(self.clusters).name]
        return self._kernel("label.cu", "label_samples", "PPqP", LABEL=label)

    def map_memberships(self) -> Kernel:
        return self._kernel("membership_map.cu", "map_memberships", "PPqP")

    def _kernel(self, file: str, name: str, parameters: str, **more: object) -> Kernel:
        rule = {"RULE": self.rule.name, "COLUMNS": self.rule.columns, "PARAMETERS": self.parameters}
        constants = _for_rows(self.dtype, self.channels, CLUSTERS=self.clusters, **rule, **more)
        return Kernel(f"cluster/{file}", name, parameters, constants)


ADD_PARTIALS = Kernel("common/reduction.cu", "add_partials", "PiiP")
TAKE_SITES = Kernel("spatial/planes.cu", "take_sites", "PqqPqqP")


def histogram(dtype: str, channels: int) -> tuple[Kernel, Kernel]:
    """Return the kernel that counts keys, and the one that lists those found."""
    constants = _for_rows(dtype, channels)
    return (
        Kernel("common/histogram.cu", "count_keys", "PPqP", constants),
        Kernel("common/histogram.cu", "list_keys", "PPPP", constants),
    )


def survey(dtype: str, channels: int) -> tuple[Kernel, Kernel]:
    """Return the kernel that finds the bounds, and the one of hash sampling."""
    constants = _for_rows(dtype, channels)
    return (
        Kernel("common/survey.cu", "find_bounds", "PqP", constants),
        Kernel("common/survey.cu", "hash_sample", "PqPP", constants),
    )


def class_moments(dtype: str, channels: int, labels: str) -> Kernel:
    constants = _for_rows(dtype, channels, LABEL=VALUE_TYPES[labels])
    return Kernel("common/moments.cu", "class_moments", "PPqiPdP", constants)


def spatial_sweep(name: str, argument_bytes: int) -> Kernel:
    return Kernel("spatial/planes.cu", name, f"{argument_bytes}s")


def spatial_update(argument_bytes: int, clusters: int) -> Kernel:
    sites = 4 if clusters <= 16 else 1  # the scores of more would not fit in registers
    constants = ("CLUSTERS", clusters), ("GROUP_SITES", sites)
    return Kernel("spatial/update.cu", "update", f"{argument_bytes}s", constants)


def _for_rows(dtype: str, channels: int, **more: object) -> tuple[tuple[str, object], ...]:
    return ("VALUE", VALUE_TYPES[dtype]), ("CHANNELS", channels), *more.items()


def kernel_folder() -> Path:
    return Path(str(files("fcmseg") / "kernels"))


def cubin(kernel: Kernel, architecture: str) -> bytes:
    """Return the machine code of a kernel's file, from the cache if it has been compiled before."""
    source, options = kernel.source, kernel.nvcc_options(architecture)
    nvcc = str(probe.nvcc())
    identity = repr((source, options, nvcc, probe.version(nvcc), _sources_digest(kernel_folder())))
    folder = Path(os.environ.get("FCMSEG_CACHE") or platformdirs.user_cache_dir("fcmseg"))
    entry = folder / f"{hashlib.sha256(identity.encode()).hexdigest()[:32]}.cubin"
    with suppress(OSError):
        return entry.read_bytes()
    code = compile_file(kernel_folder() / source, options)
    # An unwritable cache only costs the next run a compile.
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        # It is written by rename, so that another process never reads half of it.
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            Path(scratch, entry.name).write_bytes(code)
            Path(scratch, entry.name).replace(entry)
    return code


def compile_file(source: Path, options: list[str]) -> bytes:
    """Return the machine code that nvcc makes of a file, or raise DeviceError."""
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


@cache
def _sources_digest(folder: Path) -> str:
    paths = sorted(path for path in folder.rglob("*.*") if path.parent.name != "cpu")
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
