"""Every kernel's file, parameters and compile-time constants."""

from typing import NamedTuple

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.backends.protocol import Points, RuleKernel
from fcmseg.threads import round_up

THREADS = 128
WARP = 32
CENTER_TILE = 8
SAMPLE_GROUP = 4
KEY_STRETCH = 256
DEAL_BUCKETS = 8192
MOMENT_CLASSES = 8
# More sums than this a thread would spill from registers, or overflow shared memory.
MOST_THREAD_SUMS = 88
# More counts than this would overflow a block's shared memory.
MOST_SHARED_COUNTS = 12_000

VALUE_TYPES = {
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "int16": "short",
    "float32": "float",
}


class Kernel(NamedTuple):
    source: str
    name: str
    parameters: str  # in the notation of the struct module
    constants: tuple[tuple[str, object], ...] = ()


class Shape(NamedTuple):
    dtype: str
    channels: int
    clusters: int

    @property
    def fits_registers(self) -> bool:
        return self.clusters * (self.channels + 1) <= MOST_THREAD_SUMS

    @property
    def padded_clusters(self) -> int:
        return round_up(self.clusters, CENTER_TILE)

    @property
    def table_floats(self) -> int:
        return round_up(4 + self.channels * (self.padded_clusters + 2), 4)

    def constants(self, **others: object) -> tuple[tuple[str, object], ...]:
        shape = {"CHANNELS": self.channels, "CLUSTERS": self.clusters, "THREADS": THREADS}
        return tuple(({"VALUE": VALUE_TYPES[self.dtype]} | shape | others).items())


ADD_PARTIALS = Kernel("reduction.cu", "add_partials", "PiiP")
TAKE_SITES = Kernel("spatial.cu", "take_sites", "PqqPqqP")


def membership_sums(shape: Shape, rule: RuleKernel, weighted: bool) -> Kernel:
    constants = shape.constants(RULE=f"{rule.name.title()}Rule", WEIGHTED=int(weighted))
    if shape.fits_registers:
        parameters = f"{4 * shape.table_floats}sPPqP"
        return Kernel("membership.cu", "membership_sums", parameters, constants)
    return Kernel("membership_tiled.cu", "tiled_membership_sums", "PPPqP", constants)


def label_samples(shape: Shape) -> Kernel:
    return Kernel("label.cu", "label_samples", "PPqP", shape.constants())


def map_memberships(shape: Shape, rule: RuleKernel) -> Kernel:
    constants = shape.constants(RULE=f"{rule.name.title()}Rule")
    return Kernel("membership_map.cu", "map_memberships", "PPqP", constants)


def histogram(dtype: str, channels: int) -> tuple[Kernel, Kernel]:
    """The kernel that counts keys, and the one that lists those found."""
    constants = _row_constants(dtype, channels)
    return (
        Kernel("histogram.cu", "count_keys", "PPqP", constants),
        Kernel("histogram.cu", "list_keys", "PPPP", constants),
    )


def survey(dtype: str, channels: int) -> tuple[Kernel, Kernel]:
    """The kernel that finds the bounds, and the one that deals rows into buckets."""
    constants = _row_constants(dtype, channels)
    return (
        Kernel("survey.cu", "find_bounds", "PqP", constants),
        Kernel("survey.cu", "deal_rows", "PqPP", constants),
    )


def class_moments(dtype: str, channels: int, label_dtype: str) -> Kernel:
    others = ("LABEL", VALUE_TYPES[label_dtype]), ("THREADS", THREADS)
    return Kernel(
        "moments.cu", "class_moments", "PPqiPdP", _row_constants(dtype, channels) + others
    )


def spatial_sweep(name: str, argument_bytes: int) -> Kernel:
    return Kernel("spatial.cu", name, f"{argument_bytes}s")


def spatial_update(argument_bytes: int, clusters: int, slots: int) -> Kernel:
    shared = slots - 2 if slots <= MOST_SHARED_COUNTS else 0
    constants = ("CLUSTERS", clusters), ("SHARED_COUNTS", shared), ("THREADS", THREADS)
    return Kernel("spatial_update.cu", "update", f"{argument_bytes}sP", constants)


def pack_table(shape: Shape, points: Points, centers: Floats, rule: RuleKernel) -> Array:
    """The `Table` of kernels/sample.cuh."""
    table = np.zeros(shape.table_floats, np.float32)
    end = 4 + shape.channels * shape.padded_clusters
    table[: len(rule.constants)] = rule.constants
    table[4:end].reshape(shape.channels, -1)[:, : shape.clusters] = centers.T
    table[end : end + 2 * shape.channels] = np.concatenate([points.offset, points.scale])
    return table


def _row_constants(dtype: str, channels: int) -> tuple[tuple[str, object], ...]:
    return ("VALUE", VALUE_TYPES[dtype]), ("CHANNELS", channels)
