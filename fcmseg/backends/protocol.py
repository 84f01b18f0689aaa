"""What a device must do. All of it is per-sample work; the logic around it knows no device."""

import math
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike

from fcmseg.arrays import Array, Floats, Mask
from fcmseg.threads import Threads

# The kernels read these as they are. Other types are turned into float32 features first.
KERNEL_DTYPES = tuple(map(np.dtype, ("uint8", "uint16", "int16", "float32")))
# The `Bucket` of kernels/cpu/statistics.cpp.
BUCKET = np.dtype([("weight", "f8"), ("rank", "f8"), ("row", "i8")])


class Points(NamedTuple):
    """Samples as the kernels take them: a feature is (value - offset) * scale, in float32."""

    values: Array  # (n, d), contiguous, of a kernel dtype
    weights: Array | None  # float32; None where each sample counts once
    offset: Array  # float32, one a channel
    scale: Array


class RuleKind(IntEnum):
    """The rules of kernels/maths.cuh."""

    HARD = 0
    QUADRATIC = 1
    POWER = 2


class Rule(NamedTuple):
    kind: RuleKind
    m: float = 0.0
    exponent: float = 0.0
    gain: float = 0.0

    @classmethod
    def of(cls, m: float | None, clusters: int) -> "Rule":
        """`m` is None for hard classes."""
        if m is None:
            return cls(RuleKind.HARD)
        if m == 2:
            return cls(RuleKind.QUADRATIC)
        # The least pull that matters is c^-m; the gain lifts it to 2^-100.
        return cls(RuleKind.POWER, m, 1 / (m - 1), max(0, round(m * math.log2(clusters)) - 100))

    def without_gain(self, sums: Floats) -> Floats:
        return sums * 2.0**-self.gain if self.gain else sums


@dataclass(frozen=True)
class Sums:
    """What one pass gives for each set of centers. Sums of parts add up to those of the whole."""

    slots: Floats  # (sets, c * (d + 1) + 1)
    channels: int

    @staticmethod
    def slot_count(clusters: int, channels: int) -> int:
        return clusters * (channels + 1) + 1

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(self.slots + other.slots, self.channels)

    def unpack(self) -> tuple[Floats, Floats, Floats]:
        """sum(w u^m x) as (sets, c, d), sum(w u^m) as (sets, c, 1), and the objectives."""
        rows = self.slots[:, :-1].reshape(len(self.slots), -1, self.channels + 1)
        return rows[..., :-1], rows[..., -1:], self.slots[:, -1]


class Loaded(Protocol):
    """Points on a device. Centers are in feature space."""

    def sums(self, centers: Floats, m: float | None) -> Sums:
        """The fused pass, for each of the (sets, c, d) centers. The same input repeats exactly."""

    def labels(self, centers: Floats) -> Array:
        """The nearest center, from 1, as `label_dtype`. The first wins a tie."""

    def memberships(self, centers: Floats, m: float) -> Array:
        """(n, c) float32."""

    def close(self) -> None:
        """Give back the device's memory."""


class Sweeps(Protocol):
    """What is found in one go over some rows, in their own type. There is at least one row."""

    @property
    def threads(self) -> Threads: ...

    def bounds(self, rows: Array) -> Array:
        """(2, d): each channel's least and greatest value. A NaN shows in one of them at least."""

    def deal(self, rows: Array, weights: Floats | None, buckets: int) -> Array:
        """`BUCKET` records: the weight that each is dealt by hash, and its row of least rank."""

    def class_moments(
        self, rows: Array, weights: Floats | None, labels: Array, references: Floats, scale: float
    ) -> Floats:
        """(c, 1 + 2d): each class's weight, scaled deviations from its reference, their squares.

        Rows with label 0 are skipped.
        """


@dataclass(frozen=True, eq=False)
class Buffer:
    """An array in a device's memory, which lasts as long as `owner`."""

    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    owner: Any


class SpatialDevice(Protocol):
    """Holds arrays, and runs the passes of kernels/spatial.cuh on them."""

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Buffer: ...

    def upload(self, array: Array) -> Buffer:
        """`array` is contiguous, and no pass writes to it."""

    def download(self, buffer: Buffer) -> Array: ...

    def take(self, planes: Buffer, sites: Array) -> Array:
        """`planes[:, sites]`, on the host."""

    def sweep(self, name: str, arguments: bytes, sites: int) -> None:
        """Run a pass over every site."""

    def update(self, arguments: bytes, sites: int, clusters: int, slots: int) -> Array:
        """Run the update pass over every site, and return its `slots` sums."""


class Backend(Protocol):
    name: str
    threads: Threads  # for the work that stays on the host

    def load(self, points: Points) -> Loaded: ...

    def sweeps(self) -> Sweeps: ...

    def spatial(self) -> SpatialDevice: ...

    def histogram(self, pixels: Array, valid: Mask | None) -> tuple[Array, Floats]:
        """The distinct valid rows, ascending, and their counts. Rows are unsigned, in 24 bits."""


def label_dtype(clusters: int) -> np.dtype[np.unsignedinteger]:
    return np.dtype(np.uint8 if clusters < 256 else np.uint16)
