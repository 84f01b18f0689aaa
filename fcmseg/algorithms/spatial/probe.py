"""A fixed random subset of an image's pixels, and the noise that they and their neighbours show."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fcmseg.arrays import Array, Floats, Mask
from fcmseg.backends.protocol import Buffer
from fcmseg.backends.spatial_passes import Planes
from fcmseg.core.space import TAIL_SHARE

MAX_PIXELS, MIN_PIXELS, MAX_VALUES, MAX_NEIGHBOURS = 1 << 14, 1 << 11, 1 << 20, 1 << 17
# Under Gaussian noise, the mean squared step to the closest of 8 neighbours, over the variance.
CLOSEST_OF_EIGHT = 0.16
# Under Gaussian noise, the median of that step, over the standard deviation.
MEDIAN_ISOLATION = 0.16
# A correlation counts from this many standard errors. Heavy tails would drown it, so it is also
# sought with the values clipped to this many mean deviations.
SIGNIFICANT, CLIP_DEVIATIONS = 4.0, 3
# Regions are too small to smooth where the covariance at lag 2 is under this share of lag 1's.
MIN_LAG_RATIO = 0.35


@dataclass(frozen=True, eq=False)
class Probe:
    """An image's features on a device, and the pixels at which the host reads any of its planes."""

    planes: Planes
    features: Buffer
    coordinates: Array  # (1 + rank, pixels)
    sites: Array
    bounds: Array  # (2, channels): beyond these, a feature is a far outlier
    max_neighbours: int  # how many of the pixels' neighbours are read at once

    @classmethod
    def draw(
        cls, planes: Planes, features: Buffer, mask: Mask | None, seed: int, *, lean: bool
    ) -> Self:
        """Return a probe of a few thousand pixels inside `mask`, or of all if there are fewer.

        A `lean` one takes no more memory for many channels than for a dozen.
        """
        lattice, random = planes.lattice, np.random.default_rng(seed)
        rows = MAX_VALUES // features.shape[0]
        wanted = min(max(rows, MIN_PIXELS) // (4 if lean else 1), MAX_PIXELS)
        coordinates = lattice.locate(_draw_pixels(math.prod(lattice.shape), mask, wanted, random))
        sites = lattice.sites_at(coordinates)
        ordered = np.sort(planes.device.take(features, sites))
        tail = math.ceil(TAIL_SHARE * len(sites)) * (len(sites) > 2)
        low, high = ordered[:, tail], ordered[:, -1 - tail]
        bounds = np.array([2 * low - high, 2 * high - low])
        neighbours = min(rows, MAX_NEIGHBOURS) if lean else MAX_NEIGHBOURS
        return cls(planes, features, coordinates, sites, bounds, neighbours)

    def subset(self, pixels: slice | Mask) -> Self:
        """Return a probe of only the chosen ones of these pixels."""
        return replace(self, coordinates=self.coordinates[:, pixels], sites=self.sites[pixels])

    def winsorize(self, values: Array) -> Array:
        """Return features with far outliers clipped, lest one hot pixel decide a sum of squares."""
        return np.asarray(values.clip(*self.bounds))

    def read(self, buffer: Buffer, offsets: Array | int = 0) -> Array:
        """Return the values of `buffer` at `sites + offsets`, with its planes as the last axis."""
        sites = self.sites + offsets
        values = self.planes.device.take(buffer, sites.ravel())
        return np.moveaxis(values.reshape(len(values), *sites.shape), 0, -1)

    def is_valid(self, offsets: Array) -> Mask:
        """Return whether there is a valid pixel at each of `sites + offsets`."""
        return self.read(self.planes.valid, offsets)[..., 0].astype(bool)


@dataclass(frozen=True, eq=False)
class Noise:
    """The part of the features that neighbours do not share."""

    variance: float  # the mean over channels
    # How many channels' worth of each channel's noise there is: 3 for grey saved as RGB.
    redundancy: Floats
    # Each probed pixel's distance to its closest neighbour; 0 throughout a clean line or region.
    isolation: Floats
    has_regions: bool

    @property
    def robust_deviation(self) -> float:
        """The noise's standard deviation, by a median that impulses do not move."""
        return float(np.median(self.isolation)) / MEDIAN_ISOLATION

    @classmethod
    def estimate(cls, probe: Probe) -> Self:
        """Return the noise at the probed pixels, with the lesser of two estimates of its variance.

        Edges inflate second differences, and impulses the step to the closest neighbour.
        """
        around = Neighbourhoods.read(probe, probe.features, max_axes=3)
        covariance = around.noise_covariance()
        squares = np.square(around.others - around.own)
        squares[~around.present] = np.inf
        closest = [squares[pairs].min(axis=(0, 1)) for pairs in _in_each_plane(around.steps)]
        finite = [values[np.isfinite(values)] for values in closest]
        means = [float(values.mean(dtype=np.float64)) for values in finite if values.size]
        isolation = np.sqrt(squares.sum(axis=-1).min(axis=(0, 1)), dtype=np.float64)
        variances = np.where(covariance.diagonal() > 0, covariance.diagonal(), 1)
        squared_correlations = np.square(covariance) / np.outer(variances, variances)
        return cls(
            min(float(covariance.diagonal().mean()), min(means, default=np.inf) / CLOSEST_OF_EIGHT),
            squared_correlations.sum(axis=1).clip(min=1),
            np.nan_to_num(isolation, posinf=0),
            around.show_regions(),
        )


@dataclass(frozen=True, eq=False)
class Neighbourhoods:
    """Probed pixels and their neighbours, as deviations from the mean."""

    steps: Array  # (pairs, rank)
    mean: Array
    own: Array  # (pixels, channels)
    others: Array  # (pairs, 2, pixels, channels); 0 where not present
    present: Mask  # (pairs, 2, pixels)

    @classmethod
    def read(cls, probe: Probe, features: Buffer, max_axes: int = 1) -> Self:
        """Return the probed pixels with the neighbours a step away along at most so many axes."""
        stencil = probe.planes.lattice.stencil(max_axes)
        stride = math.ceil(2 * len(stencil.offsets) * len(probe.sites) / probe.max_neighbours)
        probe = probe.subset(slice(None, None, stride))
        offsets = np.stack([stencil.offsets, -stencil.offsets], axis=1)[..., np.newaxis]
        present = probe.is_valid(offsets)
        own, others = (probe.winsorize(probe.read(features, at)) for at in (0, offsets))
        mean = own.mean(axis=0, dtype=np.float64).astype(np.float32)
        others = (others - mean) * present[..., np.newaxis]
        return cls(stencil.steps, mean, own - mean, others, present)

    def noise_covariance(self) -> Floats:
        """Return the noise's covariance by second differences, along the quietest axis."""
        bends = [
            (self.others[pair].sum(axis=0) - 2 * self.own).compress(whole, axis=0)
            for pair in self._axial_pairs()
            if (whole := self.present[pair].all(axis=0)).any()
        ]
        covariances = [(bend.T @ bend).astype(np.float64) / (6 * len(bend)) for bend in bends]
        return min(covariances, key=np.trace, default=np.zeros((self.own.shape[1],) * 2))

    def like_neighbours(self, centers: Floats) -> Floats:
        """Return, for each class in use, the mean number of a pixel's neighbours that share it."""
        own, others = (
            squared_distances(centers - self.mean, values.reshape(-1, len(self.mean))).argmin(0)
            for values in (self.own, self.others)
        )
        alike = ((others.reshape(self.present.shape) == own) & self.present).sum(axis=(0, 1))
        classes = np.unique(own)
        return np.asarray(np.bincount(own, alike)[classes] / np.bincount(own)[classes])

    def show_regions(self) -> bool:
        """Return whether, in any channel, pixels resemble those one and two steps away."""
        usual = CLIP_DEVIATIONS * np.abs(self.own).mean(axis=0)
        return any(
            (clipped._correlate_at_lag_1() & clipped._correlate_at_lag_2()).any()
            for clipped in map(self._clipped, (usual, np.full_like(usual, np.inf)))
        )

    def _clipped(self, bound: Array) -> Self:
        own = self.own.clip(-bound, bound)
        shift = own.mean(axis=0)
        others = (self.others.clip(-bound, bound) - shift) * self.present[..., np.newaxis]
        return replace(self, mean=self.mean + shift, own=own - shift, others=others)

    def _correlate_at_lag_1(self) -> Mask:
        weights = 1 / np.count_nonzero(self.steps, axis=1).astype(np.float32)
        around = np.einsum("p,psij->ij", weights, self.others)
        terms = np.square(weights) @ np.count_nonzero(self.present, axis=(1, 2))
        error = self.own.var(axis=0) * math.sqrt(terms)
        return np.asarray((self.own * around).sum(axis=0) > SIGNIFICANT * error)

    def _correlate_at_lag_2(self) -> Mask:
        axial = self._axial_pairs()
        before, after = self.others[axial].swapaxes(0, 1)
        whole = np.expand_dims(self.present[axial].all(axis=1), -1)
        lag_1 = (self.own * (before + after) * whole).sum(axis=(0, 1)) / 2
        return np.asarray((before * after).sum(axis=(0, 1)) >= MIN_LAG_RATIO * lag_1)

    def _axial_pairs(self) -> Array:
        return np.flatnonzero(np.count_nonzero(self.steps, axis=1) == 1)


def squared_distances(centers: Floats, values: Floats) -> Floats:
    """Return the squared Euclidean distances, as (centers, values)."""
    lengths = np.square(centers).sum(axis=1, keepdims=True) + np.square(values).sum(axis=1)
    return np.asarray(np.maximum(lengths - 2 * centers @ values.T, 0))


def _draw_pixels(size: int, mask: Mask | None, wanted: int, random: np.random.Generator) -> Array:
    """Return about `wanted` rising flat indices inside `mask`, without listing a large mask."""
    valid = size if mask is None else np.count_nonzero(mask)
    if valid > 16 * wanted:
        pixels = np.sort(random.integers(size, size=wanted * size // valid))
        return pixels if mask is None else pixels[mask[np.unravel_index(pixels, mask.shape)]]
    pixels = np.arange(size) if mask is None else np.flatnonzero(mask)
    return pixels if valid <= wanted else np.sort(random.choice(pixels, wanted, replace=False))


def _in_each_plane(steps: Array) -> list[Array]:
    """Return, for each two axes, the indices of the steps that move along no other."""
    rank = steps.shape[1]
    return [
        np.flatnonzero(~np.delete(steps, plane, axis=1).any(axis=1))
        for plane in itertools.combinations(range(rank), min(rank, 2))
    ]
