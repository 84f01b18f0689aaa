"""The passes of kernels/spatial/, on any device that can hold an array and run a pass."""

import math
import struct
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from fcmseg.arrays import Array, Floats, Mask
from fcmseg.backends._native import MAX_PAIRS, WHOLE_MEMBERSHIP
from fcmseg.backends.lattice import Lattice, Stencil
from fcmseg.backends.protocol import KERNEL_DTYPES, Buffer, SpatialDevice

# A value's own weight in a blur, as a share of its neighbours'.
OWN_WEIGHT = 1 / 3


@dataclass(frozen=True, eq=False)
class GainTerms:
    """A gain field whose binary logarithm is `rows @ columns`."""

    rows: Floats  # broadcasts to (*lattice.shape[:-1], terms)
    columns: Floats  # (terms, width)
    black: Floats  # the features that no gain changes


@dataclass(frozen=True, eq=False)
class Tally:
    """The sums of one mean-field update."""

    counts: Array  # (channels, clusters, bins): each class's pixels in each bin
    changed: int
    potts_penalty: float  # the neighbours' membership of other classes than a pixel's own, summed


class Planes:
    """Runs the passes for one image. A buffer of planes has the shape (planes, sites)."""

    def __init__(self, device: SpatialDevice, lattice: Lattice) -> None:
        self.device, self.lattice = device, lattice
        self.valid = self.zeros(1, np.uint8)
        row_starts = device.upload(lattice.row_starts())
        self._layout = (lattice.sites, lattice.pitch, lattice.shape[-1], row_starts)

    def zeros(self, planes: int, dtype: DTypeLike) -> Buffer:
        return self.device.zeros((planes, self.lattice.sites), dtype)

    def spread(self, pixels: Array, mask: Mask | None, offset: Floats, scale: Floats) -> Buffer:
        """Fill `valid`, and return planes of `(pixels - offset) * scale`."""
        arrange, channels = self.lattice.arrange, pixels.shape[-1]
        features = self.zeros(channels, np.float32)
        self._sweep(
            "spread",
            *self._layout,
            self._upload(arrange(pixels), pixels.dtype),
            KERNEL_DTYPES.index(pixels.dtype),
            channels,
            0 if mask is None else self._upload(arrange(mask), np.bool_),
            self._upload(offset),
            self._upload(scale),
            self.valid,
            features,
        )
        return features

    def collect(self, classes: Buffer, numbers: Array) -> Array:
        """Return an image of `numbers[classes]`, in uint8 or uint16, with 0 where not valid."""
        labels = self.device.zeros(self.lattice.shape, numbers.dtype)
        table = self._upload(numbers, np.uint16)
        self._sweep("collect", *self._layout, self.valid, classes, table, numbers.itemsize, labels)
        return self.lattice.restore(self.device.download(labels))

    def despeckle(self, stencil: Stencil, source: Buffer, target: Buffer) -> None:
        """Write each value of `source`, clamped to its neighbours' range, to `target`."""
        self._sweep("despeckle", *self._filter(stencil, source, target))

    def blur(self, stencil: Stencil, source: Buffer, target: Buffer) -> None:
        """Write the weighted mean of each value and its valid neighbours to `target`."""
        self._sweep("blur", *self._filter(stencil, source, target), OWN_WEIGHT * stencil.total)

    def encode(
        self, features: Buffer, edges: Floats, gain: GainTerms | None, codes: Buffer
    ) -> None:
        """Write the bin of each feature, with the gain divided out, to `codes`.

        `edges`, channels by a power of two, are where the bins start; the first is not read.
        """
        self._sweep(
            "encode",
            self.lattice.sites,
            self.lattice.pitch,
            *edges.shape,
            self.valid,
            features,
            self._upload(edges),
            *((0, 0, 0, 0) if gain is None else self._gain(gain)),
            codes,
        )

    def update(
        self,
        stencil: Stencil,
        strength: float,
        costs: Floats,
        codes: Buffer,
        previous: Buffer,
        memberships: Buffer,
        classes: Buffer,
    ) -> Tally:
        """Take a mean-field step. `strength` and the (channels, c, bins) `costs` are in nats."""
        channels, clusters, bins = costs.shape
        full_support = stencil.total * WHOLE_MEMBERSHIP
        table = self._upload(costs / math.log(2))
        arguments = _pack(
            *_stencil_fields(stencil),
            *(self.lattice.sites, channels, bins, clusters),
            *(self.valid, codes, table, previous, memberships, classes),
            strength / math.log(2) / full_support,
        )
        sums = self.device.update(arguments, self.lattice.sites, clusters, costs.size + 2)
        return Tally(sums[:-2].reshape(costs.shape), int(sums[-2]), int(sums[-1]) / full_support)

    def _filter(self, stencil: Stencil, source: Buffer, target: Buffer) -> list[int | Buffer]:
        channels, sites = source.shape
        return [*_stencil_fields(stencil), sites, channels, self.valid, source, target]

    def _gain(self, gain: GainTerms) -> tuple[int, Buffer, Buffer, Buffer]:
        terms, width = gain.columns.shape
        rows = self.lattice.by_row(gain.rows.astype(np.float32), 0)
        columns = np.pad(gain.columns, ((0, 0), (0, self.lattice.pitch - width)))
        return terms, self._upload(rows), self._upload(columns), self._upload(gain.black)

    def _upload(self, array: Array, dtype: DTypeLike = np.float32) -> Buffer:
        return self.device.upload(np.ascontiguousarray(array, dtype))

    def _sweep(self, name: str, *fields: int | float | Buffer) -> None:
        self.device.sweep(name, _pack(*fields), self.lattice.sites)


def _stencil_fields(stencil: Stencil) -> list[int]:
    unused = [0] * (MAX_PAIRS - len(stencil.offsets))
    offsets, weights = stencil.offsets.tolist(), stencil.weights.tolist()
    return [len(offsets), *offsets, *unused, *weights, *unused]


def _pack(*fields: int | float | Buffer) -> bytes:
    """Return a pass's struct, whose members are 64-bit integers and pointers, or a last float."""
    values = [field.address if isinstance(field, Buffer) else field for field in fields]
    return struct.pack("".join("f4x" if isinstance(v, float) else "q" for v in values), *values)
