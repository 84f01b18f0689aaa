"""A fixed draw of pixels, from which the host judges noise, smoothness and shading."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fcmseg.arrays import Array, Mask
from fcmseg.backends.protocol import Buffer
from fcmseg.backends.spatial_passes import Planes
from fcmseg.core.space import TAIL_SHARE

MOST_PIXELS, LEAST_PIXELS, MOST_VALUES = 1 << 14, 1 << 11, 1 << 20


@dataclass(frozen=True, eq=False)
class Probe:
    planes: Planes
    features: Buffer
    coordinates: Array  # (1 + rank, pixels)
    sites: Array
    bounds: Array  # (2, channels): beyond these, a feature is a far outlier

    @classmethod
    def draw(
        cls, planes: Planes, features: Buffer, mask: Mask | None, kept: int, seed: int
    ) -> Self:
        """`kept` is the number of valid pixels."""
        lattice, random = planes.lattice, np.random.default_rng(seed)
        wanted = min(max(MOST_VALUES // features.shape[0], LEAST_PIXELS), MOST_PIXELS)
        pixels = _draw_pixels(math.prod(lattice.shape), mask, kept, wanted, random)
        coordinates = lattice.locate(pixels)
        sites = lattice.sites_at(coordinates)
        ordered = np.sort(planes.device.take(features, sites))
        tail = math.ceil(TAIL_SHARE * len(sites)) * (len(sites) > 2)
        low, high = ordered[:, tail], ordered[:, -1 - tail]
        return cls(planes, features, coordinates, sites, np.array([2 * low - high, 2 * high - low]))

    def only(self, pixels: slice | Mask) -> Self:
        return replace(self, coordinates=self.coordinates[:, pixels], sites=self.sites[pixels])

    def tamed(self, values: Array) -> Array:
        """Features with far outliers drawn in, lest one hot pixel decide a sum of squares."""
        return np.asarray(values.clip(*self.bounds))

    def read(self, buffer: Buffer, offsets: Array | int = 0) -> Array:
        """Values at `sites + offsets`, with the planes along a new last axis."""
        sites = self.sites + offsets
        values = self.planes.device.take(buffer, sites.ravel())
        return np.moveaxis(values.reshape(len(values), *sites.shape), 0, -1)

    def has(self, offsets: Array) -> Mask:
        """Whether there is a valid pixel at `sites + offsets`."""
        return self.read(self.planes.valid, offsets)[..., 0].astype(bool)


def _draw_pixels(
    size: int, mask: Mask | None, kept: int, wanted: int, random: np.random.Generator
) -> Array:
    """About `wanted` valid pixels in order, or all. A large mask is never listed in full."""
    if kept > 16 * wanted:
        pixels = np.sort(random.integers(size, size=wanted * size // kept))
        return pixels if mask is None else pixels[mask[np.unravel_index(pixels, mask.shape)]]
    pixels = np.arange(size) if mask is None else np.flatnonzero(mask)
    return pixels if kept <= wanted else np.sort(random.choice(pixels, wanted, replace=False))
