"""An image's features on a device, and a fixed random subset of its pixels that the host reads."""

import math

import numpy as np

from fcmseg.arrays import Array, Floats, Mask
from fcmseg.backends.cpu import CpuBackend, CpuPoints
from fcmseg.backends.lattice import Lattice
from fcmseg.backends.protocol import Backend, Buffer
from fcmseg.backends.spatial_passes import Planes
from fcmseg.core.chunks import Chunk
from fcmseg.core.features import FeatureMap
from fcmseg.core.rules.hard import nearest_center
from fcmseg.core.space import TAIL_SHARE
from fcmseg.threads import Threads, cached_property

MAX_PIXELS, MAX_VALUES = 1 << 15, 1 << 18


class Probe:
    """Some pixels of an image, each with a partner that is one step away along one axis."""

    def __init__(
        self, lattice: Lattice, rows: Chunk, features: FeatureMap, seed: int, on: Backend
    ) -> None:
        """Load the features of all the rows, and draw some of the valid ones."""
        self.planes, self.features = load_features(lattice, rows, features, on)
        random = np.random.default_rng(seed)
        wanted = min(MAX_VALUES // features.size, MAX_PIXELS)
        self.pixels = _draw_pixels(len(rows.values), rows.valid, wanted, random)  # flat indices
        self.is_complete = len(self.pixels) < wanted
        self._sites = lattice.sites_at(lattice.locate(self.pixels))
        axes = lattice.stencil(1)
        shares = axes.weights.cumsum()
        picks = shares.searchsorted(random.integers(shares[-1], size=len(self.pixels)), "right")
        self.partners = axes.offsets[picks]
        self.paired = self.is_valid(self.partners)
        own, other = (self.read(self.features, at) for at in self.pairs)
        self._bounds = _usual_range(own, np.where(self.paired, other, own[:, :1]))
        self.values, self.partner_values = own.clip(*self._bounds), other.clip(*self._bounds)

    @property
    def pairs(self) -> tuple[int, Array]:
        """The offsets of the pixels themselves, and of their partners."""
        return 0, self.partners

    def read(self, buffer: Buffer, offsets: Array | int = 0) -> Array:
        """Return the (planes, pixels) values of a buffer, at these offsets from the pixels."""
        return self.planes.device.take(buffer, self._sites + offsets)

    def clipped(self, features: Buffer, offsets: Array | int = 0) -> Array:
        """Return `read` of some features, with far outliers clipped."""
        return np.asarray(self.read(features, offsets).clip(*self._bounds))

    def is_valid(self, offsets: Array | int) -> Mask:
        """Return whether there is a valid pixel at these offsets from the pixels."""
        return np.asarray(self.read(self.planes.valid, offsets)[0].astype(bool))

    @cached_property
    def noise(self) -> Floats:
        """The covariance of what neighbours do not share, by second differences."""
        bends = self.partner_values + self.clipped(self.features, -self.partners) - 2 * self.values
        return second_moments(bends.compress(self.paired & self.is_valid(-self.partners), 1)) / 6

    @cached_property
    def spread(self) -> float:
        """The mean absolute deviation of the values from each channel's median."""
        return float(np.abs(self.values - np.median(self.values, axis=1, keepdims=True)).mean())

    def agreement(self, labels: Array, partner_labels: Array) -> float:
        """Return the share of the pairs whose labels are the same."""
        differing = np.count_nonzero((labels != partner_labels) & self.paired)
        return float(1 - differing / (np.count_nonzero(self.paired) or 1))

    def coherence(self, labels: Array, partner_labels: Array) -> float:
        """Return Cohen's kappa of the pairs' labels: 1 where all agree, and 0 for chance."""
        shares = np.bincount(labels) / len(labels)
        return float(1 - (1 - self.agreement(labels, partner_labels)) / (1 - shares @ shares or 1))


def load_features(
    lattice: Lattice, rows: Chunk, features: FeatureMap, backend: Backend
) -> tuple[Planes, Buffer]:
    """Return the planes of an image on the device, and the features of its `rows` in them."""
    planes, shape = Planes(backend.spatial(), lattice), lattice.image_shape
    values, _, offset, scale = features.points(rows, backend.threads)
    mask = None if rows.valid is None else rows.valid.reshape(shape)
    return planes, planes.spread(values.reshape(*shape, -1), mask, offset, scale)


def on_host(values: Array) -> CpuPoints:
    """Return (channels, pixels) features as samples on the CPU: they are too few for a GPU."""
    rows, threads = Chunk(np.ascontiguousarray(values.T, np.float32)), Threads(1)
    return CpuBackend(threads).load(FeatureMap.identity(len(values)).points(rows, threads))


def nearest(centers: Floats, values: Array) -> Array:
    """Return the index of the nearest of (c, channels) centers to each column of `values`."""
    return nearest_center(on_host(values), centers).astype(np.intp) - 1


def class_means(values: Array, labels: Array, centers: Floats) -> Floats:
    """Return each class's mean of the columns of `values`, or its center if it has none."""
    sizes = np.bincount(labels, minlength=len(centers))[:, np.newaxis]
    sums = np.array([np.bincount(labels, channel, len(centers)) for channel in values]).T
    return np.where(sizes > 0, sums / sizes.clip(min=1), centers)


def class_medians(values: Array, labels: Array, centers: Floats) -> Floats:
    """Return each class's median of the columns of `values`, or its center if it has none."""
    medians = centers.astype(np.float64)
    for label in np.flatnonzero(np.bincount(labels)):
        medians[label] = np.median(values.compress(labels == label, 1), axis=1)
    return medians


def residuals(values: Array, labels: Array, centers: Floats) -> Array:
    """Return each column of `values` less the center of its class."""
    return np.asarray(values - centers.T.astype(values.dtype).take(labels, axis=1))


def second_moments(columns: Array) -> Floats:
    """Return the mean outer product of the columns with themselves, or 0 if there are none."""
    wide = columns.astype(np.float64)
    return wide @ wide.T / max(columns.shape[1], 1)


def widest_variance(deviations: Array, centers: Floats) -> float:
    """Return the variance of some columns along the centers' span, in its widest direction.

    Noise across the span changes no label. Unlike a mean over channels, this counts grey that is
    saved as RGB as one channel's evidence.
    """
    moments = second_moments(deviations)
    if 1 < len(centers) <= len(moments):
        span = np.linalg.qr(np.diff(centers, axis=0).T).Q
        moments = span.T @ moments @ span
    return float(np.linalg.eigvalsh(moments)[-1])


def _usual_range(values: Array, partners: Array) -> tuple[Array, Array]:
    """Return each channel's bounds, beyond which a hot pixel would decide a sum of squares.

    They reach well past the bulk of the values, and to any that two adjacent pixels share.
    """
    ordered, count = np.sort(values), values.shape[1]
    tail = math.ceil(TAIL_SHARE * count) * (count > 2)
    low, high = ordered[:, [tail]], ordered[:, [-1 - tail]]
    lowest = np.maximum(values, partners).min(axis=1, keepdims=True)
    highest = np.minimum(values, partners).max(axis=1, keepdims=True)
    return np.minimum(2 * low - high, lowest), np.maximum(2 * high - low, highest)


def _draw_pixels(size: int, mask: Mask | None, wanted: int, random: np.random.Generator) -> Array:
    """Return up to `wanted` rising flat indices inside `mask`: one from each of as many runs."""
    count = size if mask is None else int(np.count_nonzero(mask))
    starts = np.linspace(0, count, min(wanted, count) + 1).astype(np.intp)
    picks = starts[:-1] + (np.diff(starts) * random.random(len(starts) - 1)).astype(np.intp)
    return np.asarray(picks if mask is None else np.flatnonzero(mask)[picks])
