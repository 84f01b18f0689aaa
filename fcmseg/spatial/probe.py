"""A fixed draw of pixels, from which the host judges noise, smoothness and shading."""

import itertools
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from fcmseg.arrays import Array, Floats, Mask
from fcmseg.backends.protocol import Buffer
from fcmseg.backends.spatial_passes import Planes
from fcmseg.features.space import TAIL_SHARE

MOST_PIXELS, LEAST_PIXELS, MOST_VALUES = 1 << 14, 1 << 11, 1 << 20
# Under Gaussian noise, the mean square step to the likest of 8 neighbours, over the variance.
LIKEST_OF_EIGHT = 0.16


@dataclass(frozen=True, eq=False)
class Noise:
    """The part of the features that neighbours do not share."""

    variance: float  # the mean over channels
    # How many channels' worth of each channel's noise there is: 3 for grey saved as RGB.
    redundancy: Floats
    # Each probed pixel's distance to its likest neighbour; 0 throughout a clean line or region.
    isolation: Floats


@dataclass(frozen=True, eq=False)
class Probe:
    planes: Planes
    features: Buffer
    coordinates: Array  # (1 + rank, pixels)
    sites: Array
    bounds: Array  # (2, channels): beyond these, a feature is a far outlier

    @classmethod
    def draw(cls, planes: Planes, features: Buffer, mask: Mask | None, seed: int) -> Self:
        lattice = planes.lattice
        wanted = min(max(MOST_VALUES // features.shape[0], LEAST_PIXELS), MOST_PIXELS)
        pixels = _draw_pixels(math.prod(lattice.shape), mask, wanted, np.random.default_rng(seed))
        coordinates = lattice.locate(pixels)
        sites = lattice.sites_at(coordinates)
        ordered = np.sort(planes.device.take(features, sites))
        tail = math.ceil(TAIL_SHARE * len(sites)) * (len(sites) > 2)
        low, high = ordered[:, tail], ordered[:, -1 - tail]
        return cls(planes, features, coordinates, sites, np.array([2 * low - high, 2 * high - low]))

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

    def noise(self) -> Noise:
        """Edges inflate second differences, and impulses the step to the likest neighbour.

        So the variance is the lesser of the two estimates, each along the quietest axes.
        """
        stencil = self.planes.lattice.stencil(most_axes=3)
        offsets = np.stack([stencil.offsets, -stencil.offsets], axis=1)[..., np.newaxis]
        present = self.has(offsets)
        own, others = self.read(self.features), self.read(self.features, offsets)
        distances = np.square(others - own).sum(axis=-1)
        isolation = np.sqrt(np.where(present, distances, np.inf).min(axis=(0, 1)), dtype=np.float64)
        steps = self.tamed(others) - self.tamed(own)  # (pairs, 2, pixels, channels)
        squares = np.where(present[..., np.newaxis], np.square(steps), np.float32(np.inf))

        straight = np.flatnonzero(np.count_nonzero(stencil.steps, axis=1) == 1)
        bends = [steps[pair].sum(axis=0)[present[pair].all(axis=0)] for pair in straight]
        covariances = [bend.T @ bend / (6 * len(bend)) for bend in bends if len(bend)]
        covariance = min(covariances, key=np.trace, default=np.zeros((steps.shape[-1],) * 2))

        likest = [squares[pairs].min(axis=(0, 1)) for pairs in _in_each_plane(stencil.steps)]
        variances = [_finite_mean(least) / LIKEST_OF_EIGHT for least in likest]
        return Noise(
            min(float(covariance.diagonal().mean()), *variances),
            _redundancy(covariance.astype(np.float64)),
            np.nan_to_num(isolation, posinf=0),
        )


def _draw_pixels(size: int, mask: Mask | None, wanted: int, random: np.random.Generator) -> Array:
    """About `wanted` valid pixels in order, or all. A large mask is never listed in full."""
    kept = size if mask is None else np.count_nonzero(mask)
    if kept > 16 * wanted:
        pixels = np.sort(random.integers(size, size=wanted * size // kept))
        return pixels if mask is None else pixels[mask[np.unravel_index(pixels, mask.shape)]]
    pixels = np.arange(size) if mask is None else np.flatnonzero(mask)
    return pixels if kept <= wanted else np.sort(random.choice(pixels, wanted, replace=False))


def _in_each_plane(steps: Array) -> list[Mask]:
    """For each two axes, the steps that move along no other."""
    rank = steps.shape[1]
    return [
        ~np.delete(steps, plane, axis=1).any(axis=1)
        for plane in itertools.combinations(range(rank), min(rank, 2))
    ]


def _finite_mean(values: Array) -> float:
    finite = values[np.isfinite(values)]
    return float(finite.mean(dtype=np.float64)) if finite.size else math.inf


def _redundancy(covariance: Floats) -> Floats:
    variances = np.where(covariance.diagonal() > 0, covariance.diagonal(), 1)
    return np.maximum((np.square(covariance) / np.outer(variances, variances)).sum(axis=1), 1.0)
