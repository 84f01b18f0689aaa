"""A fixed random subset of an image's pixels, and the noise that they and their neighbours show."""

import itertools
import math
from copy import copy
from typing import Self

import numpy as np

from fcmseg.arrays import Array, Floats, Mask
from fcmseg.backends.lattice import Lattice
from fcmseg.backends.protocol import Backend, Buffer
from fcmseg.backends.spatial_passes import Planes
from fcmseg.core.chunks import Chunk
from fcmseg.core.features import FeatureMap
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


class Probe:
    """An image's features on a device, and the pixels at which the host reads any of its planes."""

    def __init__(
        self,
        lattice: Lattice,
        rows: Chunk,
        features: FeatureMap,
        seed: int,
        on: Backend,
        lean: bool,
    ) -> None:
        """Load the pixels' features, and draw a few thousand valid pixels, or all if fewer.

        A `lean` probe takes no more memory for many channels than for a dozen.
        """
        self.planes, self.features = load_features(lattice, rows, features, on)
        max_rows = MAX_VALUES // self.features.shape[0]
        wanted = min(max(max_rows, MIN_PIXELS) // (4 if lean else 1), MAX_PIXELS)
        pixels = _draw_pixels(len(rows.values), rows.valid, wanted, np.random.default_rng(seed))
        self.coordinates = lattice.locate(pixels)  # (1 + rank, pixels)
        self.sites = lattice.sites_at(self.coordinates)
        self.max_neighbours = min(max_rows, MAX_NEIGHBOURS) if lean else MAX_NEIGHBOURS
        ordered = np.sort(self.planes.device.take(self.features, self.sites))
        tail = math.ceil(TAIL_SHARE * len(pixels)) * (len(pixels) > 2)
        low, high = ordered[:, tail], ordered[:, -1 - tail]
        self._bounds = 2 * low - high, 2 * high - low

    def subset(self, pixels: slice | Mask) -> Self:
        """Return a probe of only the chosen ones of these pixels."""
        part = copy(self)
        part.coordinates, part.sites = self.coordinates[:, pixels], self.sites[pixels]
        return part

    def winsorize(self, values: Array) -> Array:
        """Return features with far outliers clipped, lest one hot pixel decide a sum of squares."""
        return np.asarray(values.clip(*self._bounds))

    def read(self, buffer: Buffer, offsets: Array | int = 0) -> Array:
        """Return the values of `buffer` at `sites + offsets`, with its planes as the last axis."""
        sites = self.sites + offsets
        values = self.planes.device.take(buffer, sites.ravel())
        return np.moveaxis(values.reshape(len(values), *sites.shape), 0, -1)

    def is_valid(self, offsets: Array) -> Mask:
        """Return whether there is a valid pixel at each of `sites + offsets`."""
        return self.read(self.planes.valid, offsets)[..., 0].astype(bool)


class Noise:
    """The part of the features that neighbours do not share, as the probed pixels show it."""

    def __init__(self, probe: Probe) -> None:
        around = Neighbourhoods(probe, probe.features, max_axes=3)
        covariance = around.noise_covariance()
        squares = np.square(around.others - around.own)
        squares[~around.present] = np.inf
        closest = [squares[pairs].min(axis=(0, 1)) for pairs in _in_each_plane(around.steps)]
        finite = [values[np.isfinite(values)] for values in closest]
        means = [float(values.mean(dtype=np.float64)) for values in finite if values.size]
        # Edges inflate second differences, and impulses the step to the closest neighbour.
        by_closest = min(means, default=np.inf) / CLOSEST_OF_EIGHT
        self.variance = min(float(covariance.diagonal().mean()), by_closest)
        # Each pixel's distance to its closest neighbour; 0 throughout a clean line or region.
        isolation = np.sqrt(squares.sum(axis=-1).min(axis=(0, 1)), dtype=np.float64)
        self.isolation = np.nan_to_num(isolation, posinf=0)
        # How many channels' worth of each channel's noise there is: 3 for grey saved as RGB.
        variances = np.where(covariance.diagonal() > 0, covariance.diagonal(), 1)
        squared_correlations = np.square(covariance) / np.outer(variances, variances)
        self.redundancy: Floats = squared_correlations.sum(axis=1).clip(min=1)
        self.has_regions = any(map(around.show_regions, (CLIP_DEVIATIONS, None)))

    @property
    def robust_deviation(self) -> float:
        """The noise's standard deviation, by a median that impulses do not move."""
        return float(np.median(self.isolation)) / MEDIAN_ISOLATION


class Neighbourhoods:
    """Probed pixels and their neighbours, as deviations from the mean."""

    def __init__(self, probe: Probe, features: Buffer, max_axes: int = 1) -> None:
        """Read the probed pixels with the neighbours a step away along at most so many axes."""
        stencil = probe.planes.lattice.stencil(max_axes)
        stride = math.ceil(2 * len(stencil.offsets) * len(probe.sites) / probe.max_neighbours)
        probe = probe.subset(slice(None, None, stride))
        offsets = np.stack([stencil.offsets, -stencil.offsets], axis=1)[..., np.newaxis]
        self.steps, self._axes_moved = stencil.steps, np.count_nonzero(stencil.steps, axis=1)
        self.present = probe.is_valid(offsets)  # (pairs, 2, pixels)
        own, others = (probe.winsorize(probe.read(features, at)) for at in (0, offsets))
        self.mean = own.mean(axis=0, dtype=np.float64).astype(np.float32)
        self.own = own - self.mean  # (pixels, channels)
        self.others = (others - self.mean) * self.present[..., np.newaxis]

    def noise_covariance(self) -> Floats:
        """Return the noise's covariance by second differences, along the quietest axis."""
        bends = [
            (self.others[pair].sum(axis=0) - 2 * self.own).compress(whole, axis=0)
            for pair in np.flatnonzero(self._axes_moved == 1)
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

    def show_regions(self, deviations: float | None) -> bool:
        """Return whether, in any channel, pixels correlate with those one and two steps away.

        The values are first clipped to so many mean `deviations`, if those are given.
        """
        bound = deviations * np.abs(self.own).mean(axis=0) if deviations else np.inf
        own = self.own.clip(-bound, bound)
        shift = own.mean(axis=0)
        others = (self.others.clip(-bound, bound) - shift) * self.present[..., np.newaxis]
        own -= shift
        weights = 1 / self._axes_moved.astype(np.float32)
        around = np.einsum("p,psij->ij", weights, others)
        terms = np.square(weights) @ np.count_nonzero(self.present, axis=(1, 2))
        error = own.var(axis=0) * math.sqrt(terms)
        is_significant = (own * around).sum(axis=0) > SIGNIFICANT * error
        before, after = others[self._axes_moved == 1].swapaxes(0, 1)
        whole = np.expand_dims(self.present[self._axes_moved == 1].all(axis=1), -1)
        lag_1 = (own * (before + after) * whole).sum(axis=(0, 1)) / 2
        lag_2 = (before * after).sum(axis=(0, 1))
        return bool((is_significant & (lag_2 >= MIN_LAG_RATIO * lag_1)).any())


def load_features(
    lattice: Lattice, rows: Chunk, features: FeatureMap, backend: Backend
) -> tuple[Planes, Buffer]:
    """Return the planes of an image on the device, and the features of its `rows` in them."""
    planes, shape = Planes(backend.spatial(), lattice), lattice.image_shape
    values, _, offset, scale = features.points(rows, backend.threads)
    mask = None if rows.valid is None else rows.valid.reshape(shape)
    return planes, planes.spread(values.reshape(*shape, -1), mask, offset, scale)


def squared_distances(centers: Floats, values: Floats) -> Floats:
    """Return the squared Euclidean distances, as (centers, values)."""
    lengths = np.square(centers).sum(axis=1, keepdims=True) + np.square(values).sum(axis=1)
    return np.asarray(np.maximum(lengths - 2 * centers @ values.T, 0))


def _draw_pixels(size: int, mask: Mask | None, wanted: int, random: np.random.Generator) -> Array:
    """Return about `wanted` rising flat indices inside `mask`, without listing a large mask."""
    valid = size if mask is None else np.count_nonzero(mask)
    if valid > 16 * wanted:
        pixels = np.sort(random.integers(size, size=wanted * size // valid))
        return pixels if mask is None else pixels[mask[pixels]]
    pixels = np.arange(size) if mask is None else np.flatnonzero(mask)
    return pixels if valid <= wanted else np.sort(random.choice(pixels, wanted, replace=False))


def _in_each_plane(steps: Array) -> list[Array]:
    """Return, for each two axes, the indices of the steps that move along no other."""
    rank = steps.shape[1]
    return [
        np.flatnonzero(~np.delete(steps, plane, axis=1).any(axis=1))
        for plane in itertools.combinations(range(rank), min(rank, 2))
    ]
