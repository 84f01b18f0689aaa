"""The first classes and bias field, from a denoised copy, and whether smoothing can help at all."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fcmseg.algorithms.spatial.bias import BiasEstimator, Cluster
from fcmseg.algorithms.spatial.histograms import Bins
from fcmseg.algorithms.spatial.probe import Neighbourhoods, Noise, Probe, squared_distances
from fcmseg.arrays import Floats
from fcmseg.backends.protocol import Buffer
from fcmseg.backends.spatial_passes import OWN_WEIGHT, Planes
from fcmseg.core.solver import least_gap
from fcmseg.image import whole
from fcmseg.options import Options

# Gaps between centers, in deviations of the noise: classes that value alone tells apart; a pair
# that may be the halves of one class, which lie 1.6 apart; and the least for true classes.
SEPARATED_GAP, SUSPECT_GAP, MIN_GAP = 4.5, 3.0, 2.5
# An image is clean if no more than this share of its pixels differ from every neighbour by more
# than this share of the gap between centers.
CLEAN_PIXELS, CLEAN_GAP = 1e-3, 0.05
# A pixel of a line has two neighbours in its class, and one of a pair of impulses has one.
MIN_LIKE_NEIGHBOURS = 1.7
# The image is clustered after so many blurs. Their response is sampled at so many frequencies.
BLUR_STAGES, FREQUENCIES = (4, 8, 16, 32), 24
# Light blur is no help to the bias field: it turns fine structure into something like shading.
MIN_BIAS_BLURS = 2
# A pixel is on an edge from this many times the median squared slope. A class is made of edges if
# less than this share of it is off them. True classes have under this many times the noise.
EDGE_SLOPE, MIN_FLAT_SHARE, MAX_VARIANCE_RATIO = 4, 0.3, 2.0
# The limits of split-and-merge EM, and the log-likelihood a pixel that one of its moves must gain.
MAX_EM_VALUES, MAX_EM_CLASSES, MOVES, SPLITS, EM_STEPS, MIN_GAIN = 4096, 32, 4, 3, 8, 0.002


@dataclass(frozen=True, eq=False)
class Features:
    """An image's features on the device, which are read with any bias field divided out."""

    probe: Probe
    buffer: Buffer
    bias: BiasEstimator | None = None
    filters: int = 0  # the passes that denoised them: one to despeckle, and then blurs
    noise_variance: float = 0.0  # what blurs have left of it

    def probed(self) -> Floats:
        """Return the features of the probed pixels."""
        values = self.probe.read(self.buffer).astype(np.float64)
        return values if self.bias is None else self.bias.correct(values)

    def encode(self, bins: Bins, codes: Buffer) -> None:
        """Write every pixel's bin in each channel to `codes`."""
        planes, bias = self.probe.planes, self.bias
        gain = bias.field.over(planes.lattice, whole(planes.lattice.image_shape)) if bias else None
        planes.encode(self.buffer, bins.edges, gain, codes)


class Start(NamedTuple):
    """Where the mean-field updates begin: each pixel of a denoised copy at its nearest center."""

    features: Features
    noise: Noise
    centers: Floats
    filters: int  # the passes that made the copy
    bins: Bins
    codes: Buffer  # of the copy


def find_start(
    probe: Probe, options: Options, cluster: Cluster, black: Floats | None, *, repair: bool = True
) -> Start | None:
    """Return the start, or None where plain FCM is best: no noise, or no regions under it.

    A bias field is fitted if `black`, the features of zero, is given. Without `repair`, the
    centers are those that `cluster` gives.
    """
    noise = Noise(probe)
    automatic = options.smoothing == "auto"
    if automatic and not options.bias and not noise.has_regions:
        return None
    variance = 0.0 if options.smoothing == 0 else noise.variance
    bias = None if black is None else _first_bias(probe, variance, black, cluster)
    features = Features(probe, probe.features, bias)
    guide = Features(probe, despeckle(probe.planes, probe.features), bias, 1)
    centers = cluster(guide.probed(), None)
    if are_separated(centers, variance):
        speckles = np.mean(noise.isolation > CLEAN_GAP * least_gap(centers))
        if options.smoothing == 0 or (automatic and speckles <= CLEAN_PIXELS):
            if not options.bias:
                return None
            guide = features
    elif not _despeckling_sufficed(guide, centers):
        guide, centers = _cluster_blurred(guide, variance, cluster, repair=repair)
    bins = Bins.covering(guide.probed(), len(centers))
    codes = probe.planes.zeros(guide.buffer.shape[0], np.uint16)
    guide.encode(bins, codes)
    return Start(features, noise, centers, guide.filters, bins, codes)


def are_separated(centers: Floats, noise_variance: float) -> bool:
    """Return whether the centers are far enough apart to tell the classes by value alone."""
    return least_gap(centers) > SEPARATED_GAP * math.sqrt(noise_variance)


def despeckle(planes: Planes, features: Buffer) -> Buffer:
    """Return a copy of the features with each clamped to the range of its neighbours."""
    target = planes.zeros(features.shape[0], np.float32)
    planes.despeckle(planes.lattice.stencil(3), features, target)
    return target


def _blur_stages(guide: Features, noise_variance: float) -> Iterator[Features]:
    """Blur `guide` while Stein's risk estimate falls, and yield it at `BLUR_STAGES` and the end.

    The despeckled `guide` is overwritten, as is each stage by the next.
    """
    probe, planes = guide.probe, guide.probe.planes
    stencil, noisy = planes.lattice.stencil(), probe.winsorize(probe.read(probe.features))
    rank = planes.lattice.rank
    waves = np.indices((FREQUENCIES,) * rank).reshape(rank, -1) * (2 * np.pi / FREQUENCIES)
    cosines = stencil.weights @ np.cos(stencil.steps @ waves, dtype=np.float32)
    # The mean of a power of one blur's frequency response is a value's share in its own result.
    response = (OWN_WEIGHT + cosines / stencil.weights.sum()) / (OWN_WEIGHT + 1)
    guide, min_risk = replace(guide, noise_variance=noise_variance), noise_variance
    trial = planes.zeros(guide.buffer.shape[0], np.float32)
    for blurs in range(1, BLUR_STAGES[-1] + 1):
        planes.blur(stencil, guide.buffer, trial)
        residual = np.square(probe.winsorize(probe.read(trial)) - noisy).mean(dtype=np.float64)
        risk = residual + noise_variance * (2 * np.mean(response**blurs) - 1)
        if risk >= min_risk:
            if blurs - 1 not in BLUR_STAGES:
                yield guide
            return
        left = noise_variance * float(np.mean(response ** (2 * blurs)))
        guide, trial = Features(probe, trial, guide.bias, 1 + blurs, left), guide.buffer
        min_risk = risk
        if blurs in BLUR_STAGES:
            yield guide


def _first_bias(probe: Probe, variance: float, black: Floats, cluster: Cluster) -> BiasEstimator:
    """Return a bias field fitted by value, to a blurred copy if the image is noisy."""
    despeckled = Features(probe, despeckle(probe.planes, probe.features), filters=1)
    *_, last = _blur_stages(despeckled, variance)
    guide = last.buffer if last.filters > MIN_BIAS_BLURS else probe.features
    return BiasEstimator(probe, guide, black, cluster)


def _despeckling_sufficed(guide: Features, centers: Floats) -> bool:
    """Return whether the noise was sparse impulses, and no class consists of pairs of them."""
    along_axes = Neighbourhoods(guide.probe, guide.buffer)
    if not are_separated(centers, along_axes.noise_covariance().diagonal().mean()):
        return False
    around = Neighbourhoods(guide.probe, guide.buffer, max_axes=3)
    return bool(around.like_neighbours(centers).min() >= MIN_LIKE_NEIGHBOURS)


def _cluster_blurred(
    guide: Features, variance: float, cluster: Cluster, *, repair: bool
) -> tuple[Features, Floats]:
    """Return the least blurred copy whose classes separate, or else the last, and its centers."""
    for stage in _blur_stages(guide, variance):
        values = stage.probed()
        centers = cluster(values, None)
        if are_separated(centers, stage.noise_variance):
            break
    else:
        centers = _split_and_merge(values, centers, stage.noise_variance) if repair else centers
    return stage, _without_edge_classes(stage, values, centers, cluster) if repair else centers


def _without_edge_classes(
    guide: Features, values: Floats, centers: Floats, cluster: Cluster
) -> Floats:
    """Return the centers, refitted off the edges if blurred edges have taken a class."""
    probe, count, noise = guide.probe, len(centers), guide.noise_variance
    # Central differences, so that the middle of a line or a spot is flat.
    stencil = probe.planes.lattice.stencil(1)
    offsets = np.stack([stencil.offsets, -stencil.offsets])[..., np.newaxis]
    ahead, behind = probe.read(guide.buffer, offsets)
    weights = stencil.weights[:, np.newaxis] * probe.is_valid(offsets).all(axis=0)
    slopes = (weights * np.square(ahead - behind).sum(axis=-1)).sum(axis=0)
    flat = slopes <= EDGE_SLOPE * np.median(slopes)
    labels = squared_distances(centers, values).argmin(axis=0)
    if (np.bincount(labels, flat) >= MIN_FLAT_SHARE * np.bincount(labels)).all():
        return centers
    refitted = cluster(values[flat], count)
    variance = squared_distances(refitted, values[flat]).min(axis=0).mean() / values.shape[1]
    apart = len(refitted) == count and least_gap(refitted) ** 2 > MIN_GAP**2 * noise
    return refitted if apart and variance < MAX_VARIANCE_RATIO * noise else centers


def _split_and_merge(values: Floats, centers: Floats, noise_variance: float) -> Floats:
    """Merge the nearest two centers and split another, while that makes the values likelier.

    K-means tends to halve a large noisy class and overlook a small one.
    """
    values = values[:: math.ceil(len(values) / MAX_EM_VALUES)]
    for _ in range(MOVES if 1 < len(centers) <= MAX_EM_CLASSES else 0):
        gaps = squared_distances(centers, centers) + np.diag(np.full(len(centers), np.inf))
        if gaps.min() >= SUSPECT_GAP**2 * noise_variance:
            break
        pair = np.array(np.unravel_index(gaps.argmin(), gaps.shape))
        merged = np.vstack([np.delete(centers, pair, axis=0), centers[pair].mean(axis=0)])
        moves = [_fit_mixture(values, start) for start in _splits(values, merged)]
        likelihood, best = max(moves, key=lambda move: move[0])
        if likelihood < _fit_mixture(values, centers)[0] + MIN_GAIN:
            break
        centers = best
    return centers


def _splits(values: Floats, centers: Floats) -> Iterator[Floats]:
    """Yield the centers with one more: at the farthest value, or from halving a wide class."""
    distances = squared_distances(centers, values)
    labels = distances.argmin(axis=0)
    yield np.vstack([centers, values[distances.min(axis=0).argmax()]])
    sizes = np.bincount(labels, minlength=len(centers)).clip(min=1)
    widths = np.bincount(labels, distances.min(axis=0), len(centers)) / sizes
    for k in np.argsort(-widths)[:SPLITS]:
        deviations = values[labels == k] - centers[k]
        variances, axes = np.linalg.eigh(deviations.T @ deviations / sizes[k])
        # Where the means of a Gaussian's two halves lie.
        step = np.sqrt(2 / np.pi * abs(variances[-1])) * axes[:, -1]
        yield np.vstack([np.delete(centers, k, axis=0), centers[k] - step, centers[k] + step])


def _fit_mixture(values: Floats, centers: Floats) -> tuple[float, Floats]:
    """Return the mean log-likelihood and centers after EM on round Gaussians of one variance."""
    distances = squared_distances(centers, values)
    shares = np.eye(len(centers)).take(distances.argmin(axis=0), axis=1)
    for _ in range(EM_STEPS):
        sizes = shares.sum(axis=1, keepdims=True) + 1e-9
        centers = shares @ values / sizes
        distances = squared_distances(centers, values)
        variance = (shares * distances).sum() / values.size + 1e-30
        scores = np.log(sizes / len(values)) - distances / (2 * variance)
        top = scores.max(axis=0)
        shares = np.exp(scores - top)
        totals = shares.sum(axis=0)
        shares /= totals
    return float((top + np.log(totals)).mean() - values.shape[1] / 2 * np.log(variance)), centers
