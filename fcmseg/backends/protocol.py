"""What a device must do. All of it is per-sample work; the logic around it knows no device."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike

from fcmseg.arrays import Array, Floats, Mask
from fcmseg.records import record
from fcmseg.threads import Threads

# The kernels read these as they are. Other types are turned into float32 features first.
KERNEL_DTYPES = tuple(map(np.dtype, ("uint8", "uint16", "int16", "float32")))
# A bucket of hash sampling, laid out as `Bucket` in kernels/cpu/statistics.cpp.
BUCKET = np.dtype([("weight", "f8"), ("rank", "f8"), ("row", "i8")])


class Points(NamedTuple):
    """Samples as the kernels take them: a feature is (value - offset) * scale, in float32."""

    values: Array  # (n, d), contiguous, of a kernel dtype
    weights: Array | None  # float32; None where each sample counts once
    offset: Array  # float32, one a channel
    scale: Array


class RuleKernel(NamedTuple):
    """A header in kernels/cluster/rules/, and what it is run with."""

    name: str
    columns: int  # the sums that it keeps for each class
    constants: tuple[float, ...] = ()  # at most `_native.RULE_CONSTANTS`

    def slots(self, clusters: int) -> int:
        """Return how many sums a pass gives: each class's columns, and then the objective."""
        return clusters * self.columns + 1


class Grid(NamedTuple):
    """A grid with `even` cells from `low` along each channel, and `tail` wider ones either side."""

    low: Array  # float32
    cells_per_unit: float
    even: int
    tail: int
    tail_cells_per_octave: float

    def cells(self, channels: int) -> int:
        return int((self.even + 2 * self.tail) ** channels)


class Loaded(Protocol):
    """Points on a device. `parameters` has a row for each class, as the kernel reads them."""

    def sums(self, kernel: RuleKernel, parameters: Floats) -> Floats:
        """Return the fused pass's (sets, slots) sums for a stack of parameters, repeatably."""

    def labels(self, kernel: RuleKernel, parameters: Floats) -> Array:
        """Return each point's class of least distance, from 1. The first wins a tie."""

    def memberships(self, kernel: RuleKernel, parameters: Floats) -> Array:
        """Return the (n, c) float32 memberships."""

    def close(self) -> None:
        """Give back the device's memory."""


@record(eq=False)
class Buffer:
    """An array in a device's memory, which lasts as long as `owner`."""

    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    owner: Any


class SpatialDevice(Protocol):
    """Holds arrays, and runs the passes of kernels/spatial/ on them."""

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Buffer: ...

    def upload(self, array: Array) -> Buffer:
        """Return a contiguous array on the device. No pass may write to it."""

    def download(self, buffer: Buffer) -> Array: ...

    def take(self, planes: Buffer, sites: Array) -> Array:
        """Return `planes[:, sites]` on the host."""

    def sweep(self, name: str, arguments: bytes, sites: int) -> None:
        """Run a pass over every site."""

    def update(self, arguments: bytes, sites: int, clusters: int) -> None:
        """Run the mean-field update over every site."""


class Backend(Protocol):
    """A device, and the threads for the work that stays on the host.

    Its statistics each take one sweep over at least one row of values, in their own type.
    """

    name: str
    threads: Threads

    def load(self, points: Points) -> Loaded: ...

    def spatial(self) -> SpatialDevice: ...

    def histogram(self, pixels: Array, valid: Mask | None) -> tuple[Array, Floats]:
        """Return the distinct valid rows, unsigned and of up to 24 bits, ascending, with counts."""

    def count_rows(
        self, rows: Array, valid: Mask | None, limit: int
    ) -> tuple[Array, Floats] | None:
        """Return the distinct valid rows and their counts, or None if they exceed `limit`."""

    def look_up(self, pixels: Array, values: Array, labels: Array) -> Array:
        """Return each pixel's label, given those of the distinct `values`; 0 for any other."""

    def cell_sums(self, points: Points, grid: Grid, reach: float) -> Floats:
        """Return each cell's weighted features and its weight. No feature is beyond `reach`."""

    def bounds(self, rows: Array) -> Array:
        """Return (2, d): each channel's least and greatest value. A NaN shows in one at least."""

    def hash_sample(self, rows: Array, weights: Floats | None, buckets: int) -> Array:
        """Return a `BUCKET` for each of 2^k buckets: its weight, and its row of least rank."""

    def class_moments(
        self, rows: Array, weights: Floats | None, labels: Array, references: Floats, scale: float
    ) -> Floats:
        """Return (c, 1 + 2d): each class's weight, deviations from its reference, and squares.

        Deviations are multiplied by `scale`, a power of two. Rows with label 0 are skipped.
        """


def label_dtype(clusters: int) -> np.dtype[np.unsignedinteger]:
    """Return the least type that holds the labels from 0 to `clusters`."""
    return np.dtype(np.uint8 if clusters < 256 else np.uint16)
