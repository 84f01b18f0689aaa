"""The passes of kernels/spatial/, on any device that can hold an array and run a pass."""

import math
import struct

import numpy as np
from numpy.typing import DTypeLike

from fcmseg.arrays import Array, Floats, Mask
from fcmseg.backends._native import MAX_COST, MAX_PAIRS, WHOLE_MEMBERSHIP
from fcmseg.backends.lattice import Lattice, Stencil
from fcmseg.backends.protocol import KERNEL_DTYPES, Buffer, SpatialDevice

# A value's own weight in a blur, as a share of its neighbours'.
OWN_WEIGHT = 1 / 3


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

    def encode(self, features: Buffer, edges: Floats) -> Buffer:
        """Return planes of each feature's bin.

        `edges`, channels by a power of two, are where the bins start; the first is not read.
        """
        codes, table = self.zeros(len(edges), np.uint16), self._upload(edges)
        self._sweep("encode", self.lattice.sites, *edges.shape, self.valid, features, table, codes)
        return codes

    def costs(self, kind: str, source: Buffer, parameters: Floats, cap: float) -> Buffer:
        """Return a byte for each class: how much less likely it is than the best, up to `cap` nats.

        `kind` names a pass of kernels/spatial/costs.cuh, which says what it reads.
        """
        clusters, columns = parameters.shape[-2:]
        costs = self.zeros(clusters, np.uint8)
        self._sweep(
            f"{kind}_costs",
            *(self.lattice.sites, source.shape[0], clusters, columns),
            *(self.valid, source, self._upload(parameters), costs),
            MAX_COST / cap,
        )
        return costs

    def update(
        self,
        stencil: Stencil,
        strength: float,
        costs: Buffer,
        cap: float,
        previous: Buffer,
        memberships: Buffer,
        classes: Buffer,
    ) -> None:
        """Take a mean-field step. `strength`, and the `cap` that is the top cost, are in nats."""
        clusters, sites = costs.shape
        arguments = _pack(
            *_stencil_fields(stencil),
            *(sites, clusters, self.valid, costs, previous, memberships, classes),
            strength / math.log(2) / (stencil.total * WHOLE_MEMBERSHIP),
            cap / math.log(2) / MAX_COST,
        )
        self.device.update(arguments, sites, clusters)

    def _filter(self, stencil: Stencil, source: Buffer, target: Buffer) -> list[int | Buffer]:
        channels, sites = source.shape
        return [*_stencil_fields(stencil), sites, channels, self.valid, source, target]

    def _upload(self, array: Array, dtype: DTypeLike = np.float32) -> Buffer:
        return self.device.upload(np.ascontiguousarray(array, dtype))

    def _sweep(self, name: str, *fields: int | float | Buffer) -> None:
        self.device.sweep(name, _pack(*fields), self.lattice.sites)


def _stencil_fields(stencil: Stencil) -> list[int]:
    unused = [0] * (MAX_PAIRS - len(stencil.offsets))
    offsets, weights = stencil.offsets.tolist(), stencil.weights.tolist()
    return [len(offsets), *offsets, *unused, *weights, *unused]


def _pack(*fields: int | float | Buffer) -> bytes:
    """Return a pass's struct, whose members are 64-bit integers and pointers, and then floats."""
    values = [field.address if isinstance(field, Buffer) else field for field in fields]
    layout = "".join("f" if isinstance(value, float) else "q" for value in values)
    return struct.pack(layout + "0q", *values)  # padded as the compiler pads it
