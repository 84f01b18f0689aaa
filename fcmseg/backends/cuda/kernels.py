"""Every kernel's file, parameters and compile-time constants."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.backends._native import RULE_CONSTANTS
from fcmseg.backends.protocol import Points, RuleKernel, label_dtype
from fcmseg.threads import round_up

THREADS, WARP = 128, 32
CENTER_TILE, SAMPLE_GROUP, MAX_RUN = 8, 4, 512
KEY_STRETCH, MOMENT_CLASSES = 256, 8
# Every kernel is compiled with these, so that the kernels' files repeat none of them.
SHARED_CONSTANTS = {
    "THREADS": THREADS,  # of a block
    "WARP": WARP,
    "CENTER_TILE": CENTER_TILE,  # the classes whose distances are found at once
    "SAMPLE_GROUP": SAMPLE_GROUP,  # the samples that a thread loads at once
    "KEY_STRETCH": KEY_STRETCH,  # the keys that a warp lists
    "MOMENT_CLASSES": MOMENT_CLASSES,  # the classes that one launch measures
    "MAX_RUN": MAX_RUN,  # the samples that a thread adds in float32, which is still accurate
    "RULE_CONSTANTS": RULE_CONSTANTS,
}
# More sums than this a thread would spill from registers, or overflow shared memory.
MAX_THREAD_SUMS = 88
# A stripe's classes take the first so many registers if they can, which leaves room for more warps.
STRIPE_REGISTERS, MAX_STRIPE_REGISTERS = 104, 184
SM_REGISTERS = 1 << 16
# From so many channels on, a pass is two matrix products over panels of at most so many classes.
MIN_TILED_CHANNELS, MAX_PANEL = 17, 64
FLAGS = ("-std=c++17", "-ftz=true", "-default-device")
VALUE_TYPES = {
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "int16": "short",
    "float32": "float",
}
WORD_TYPES = {1: "unsigned char", 2: "unsigned short", 4: "unsigned", 8: "unsigned long long"}


class Kernel(NamedTuple):
    """A function in a file of kernels/, and the constants that the file is compiled with."""

    source: str
    name: str
    parameters: str  # in the notation of the struct module
    constants: tuple[tuple[str, object], ...] = ()

    def options(self, capability: int) -> list[str]:
        """Return what NVRTC compiles the file with, for cards of this compute capability."""
        constants = SHARED_CONSTANTS | dict(self.constants)
        return [*FLAGS, f"-arch=sm_{capability}", *(f"-D{k}={v}" for k, v in constants.items())]


class Stripes(NamedTuple):
    """A team of `lanes` threads holds a panel of the classes, and each thread a `stripe` of it."""

    lanes: int
    stripe: int
    panels: int


class Shape(NamedTuple):
    """All that the clustering kernels are compiled for."""

    dtype: str
    channels: int
    clusters: int
    parameters: int  # of a class
    rule: RuleKernel

    @property
    def layout(self) -> Literal["registers", "striped", "tiled"]:
        """Which kernel of the fused pass suits the shape."""
        if self.clusters * self.rule.columns <= MAX_THREAD_SUMS:
            return "registers"
        has_matrix = self.parameters > self.channels
        is_narrow = self.channels < MIN_TILED_CHANNELS and self.stripes.panels <= 2
        return "striped" if has_matrix or is_narrow else "tiled"

    @property
    def stripes(self) -> Stripes:
        """How the striped kernel shares the classes out: among as few threads as can hold them."""
        registers = self._class_registers
        panels = math.ceil(self.clusters / (WARP * max(MAX_STRIPE_REGISTERS // registers, 1)))
        threads = math.ceil(self.clusters / max(STRIPE_REGISTERS // registers, 1))
        lanes = min(1 << (threads - 1).bit_length(), WARP)
        return Stripes(lanes, math.ceil(self.clusters / (lanes * panels)), panels)

    @property
    def _class_registers(self) -> int:
        return self.parameters + self.rule.columns + 1

    @property
    def panel(self) -> int:
        """The classes that the tiled kernels take at once."""
        panels = math.ceil(self.clusters / MAX_PANEL)
        return round_up(math.ceil(self.clusters / panels), CENTER_TILE)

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
        more: dict[str, Any] = {"WEIGHTED": int(weighted)}
        if self.layout == "registers":
            entry = "membership.cu", "membership_sums", f"{4 * self.table_floats}sPPqP"
        elif self.layout == "striped":
            entry = "membership_striped.cu", "striped_membership_sums", "PPPqP"
            more |= zip(("LANES", "STRIPE", "PANELS"), self.stripes, strict=True)
            registers = self.stripes.stripe * self._class_registers + 3 * self.channels + 36
            more |= {
                "MIN_BLOCKS": min(SM_REGISTERS // THREADS // round_up(registers, 8), 4),
                "STEP_UNROLL": 2,
            }
        else:
            entry = "membership_tiled.cu", "tiled_membership_sums", "PPPqPP"
            more |= {"PANEL": self.panel, "ACROSS": 2}
            more |= {"MIN_BLOCKS": 3, "CHANNEL_UNROLL": 4, "RUN_UNROLL": 1}
        return self._kernel(*entry, **more)

    def label_samples(self) -> Kernel:
        label = VALUE_TYPES[label_dtype(self.clusters).name]
        if self.channels < MIN_TILED_CHANNELS:
            return self._kernel("label.cu", "label_samples", "PPqP", LABEL=label)
        entry = "label_tiled.cu", "tiled_label_samples", "PPqP"
        return self._kernel(*entry, LABEL=label, PANEL=self.panel, CHANNEL_UNROLL=4)

    def map_memberships(self) -> Kernel:
        return self._kernel("membership_map.cu", "map_memberships", "PPqP")

    def _kernel(self, file: str, name: str, parameters: str, **more: object) -> Kernel:
        rule = {"RULE": self.rule.name, "COLUMNS": self.rule.columns, "PARAMETERS": self.parameters}
        constants = _for_rows(self.dtype, self.channels, CLUSTERS=self.clusters, **rule, **more)
        return Kernel(f"cluster/{file}", name, parameters, constants)


ADD_PARTIALS = Kernel("common/reduction.cu", "add_partials", "PiiP")


def histogram(dtype: str, channels: int, labels: str = "uint8") -> tuple[Kernel, Kernel, Kernel]:
    """Return the kernels that count keys, list those found, and look up their labels."""
    constants = _for_rows(dtype, channels, LABEL=VALUE_TYPES[labels])
    return (
        Kernel("common/histogram.cu", "count_keys", "PPqP", constants),
        Kernel("common/histogram.cu", "list_keys", "PPPP", constants),
        Kernel("common/histogram.cu", "look_up", "PqPP", constants),
    )


def survey(dtype: str, channels: int) -> tuple[Kernel, Kernel, Kernel]:
    """Return the kernels that find the bounds, draw by hashes, and count distinct rows."""
    constants = _for_rows(dtype, channels)
    return (
        Kernel("common/survey.cu", "find_bounds", "PqP", constants),
        Kernel("common/survey.cu", "hash_sample", "PqPPi", constants),
        Kernel("common/survey.cu", "count_rows", "PPqPPPii", constants),
    )


def sum_cells(dtype: str, channels: int) -> Kernel:
    grid_bytes = 4 * (3 * channels + 4)
    return Kernel("common/cells.cu", "sum_cells", f"PqPf{grid_bytes}s", _for_rows(dtype, channels))


def gather(word_bytes: int, rows: str, rank: int, widens: bool) -> Kernel:
    word, row = WORD_TYPES[word_bytes], VALUE_TYPES.get(rows, "long long")
    constants = ("ITEM", word), ("ROW", row), ("RANK", rank), ("WIDENS", int(widens))
    return Kernel("common/gather.cu", "gather", f"{16 * rank}sPPqP", constants)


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
