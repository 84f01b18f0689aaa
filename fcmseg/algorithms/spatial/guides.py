"""Finds the classes under heavy noise, in a denoised copy of the image: a guide."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fcmseg import algorithms
from fcmseg.algorithms.spatial import bin_count
from fcmseg.algorithms.spatial.probe import (
    Probe,
    class_means,
    class_medians,
    nearest,
    residuals,
    widest_variance,
)
from fcmseg.arrays import Array, Floats
from fcmseg.backends.cpu import CpuBackend
from fcmseg.backends.protocol import Buffer
from fcmseg.backends.spatial_passes import OWN_WEIGHT, Planes
from fcmseg.core.chunks import Chunk, Held
from fcmseg.core.cuts import kmeans_cuts
from fcmseg.core.levels import Levels
from fcmseg.core.samples import collect
from fcmseg.core.solver import center_gaps, least_gap
from fcmseg.options import MAX_CLUSTERS, Options
from fcmseg.threads import Threads

# Noise matters from this share of the variance within the classes that the values alone give.
MIN_NOISE_SHARE = 0.4
# Classes are separated if their centers are this many of their standard deviations apart.
SEPARATED = 5.0
# Deviations from a guide, in value or class, are noise if adjacent ones correlate less than this.
MAX_CORRELATION = 0.08
# Below this coherence a guide's regions are too small to have survived its blur.
MIN_COHERENCE = 0.6
# A guide is worth its blur if it leaves this share of what the classes by value lack in coherence.
MAX_SPECKLE = 0.4
# Relabelling a smaller share of the pixels shows no impulses.
MIN_CHANGED_SHARE = 0.01
# A pixel is on an edge from this many times the median squared slope.
EDGE_SLOPE = 4
BLUR_STAGES = (1, 3, 10, 32)
# K-means needs only a few pixels, and its centers need only be near.
KMEANS_PIXELS, KMEANS_TOL = 4096, 1e-3


class Guide(NamedTuple):
    """The classes that a denoised copy gives to the probed pixels."""

    centers: Floats
    labels: Array
    blind_labels: Array  # as the neighbours alone would give them
    blurs: int
    coherence: float
    error: float  # of predicting each pixel from its neighbours' class, over that of one class
    is_white: bool  # whether what the classes leave of the pixels is uncorrelated
    separation: float


class Stage(NamedTuple):
    """A denoised copy of the features, which the next stage overwrites."""

    blurs: int
    features: Buffer
    values: Array  # at the probed pixels
    blind: Array  # the same, as the neighbours alone would give them


def find_guide(
    probe: Probe, centers: Floats, by_value: list[Array], options: Options, *, fixed: bool
) -> Guide | None:
    """Return the best guide, or None where the classes by value are not mostly noise.

    Those have these `centers`, and label the probe's pairs `by_value`. If `fixed`, they stay.
    """
    labels, speckle = by_value[0], 1 - probe.coherence(*by_value)
    deviations = residuals(probe.values, labels, class_means(probe.values, labels, centers))
    if probe.noise.trace() <= MIN_NOISE_SHARE * np.square(deviations).sum(axis=0).mean():
        return None
    stages = denoised(probe)
    despeckled = next(stages)
    has_all = fixed or options.clusters in ("auto", len(centers))
    separation = _separation(centers, residuals(probe.values, labels, centers))
    if has_all and separation > SEPARATED:
        # Any noise is then impulses, unless those are a class of their own.
        guide = _guide(probe, despeckled, centers)
        before, after = (np.bincount(each, None, len(centers)) for each in (labels, guide.labels))
        survives = 2 * after > before
        if survives.all() and guide.coherence >= MIN_COHERENCE:
            return guide
        is_clean = survives.all() and np.mean(guide.labels != labels) < MIN_CHANGED_SHARE
        # In a blur, the edges between the surviving classes would take the place of a lost one.
        if is_clean or 1 < survives.sum() < len(centers):
            return None

    def leaves_noise(guide: Guide) -> bool:
        # The classes of a real scene leave its texture too, so less speckle must show the gain.
        return guide.is_white or 1 - guide.coherence < MAX_SPECKLE * speckle

    guides: list[Guide] = []
    separation = 0.0
    for stage in stages:
        rivals = [centers] if fixed else _rival_centers(probe, stage, options)
        usual, *others = (_guide(probe, stage, each) for each in rivals)
        guides += [usual, *others]
        ranked = sorted((each for each in guides if each.error < 1), key=lambda each: each.error)
        separated = (each for each in ranked if each.separation > SEPARATED)
        best = ranked[0] if ranked and leaves_noise(ranked[0]) else next(separated, None)
        if best and (best.separation > SEPARATED or best.blurs < stage.blurs):
            break
        if not best and usual.error < 1 and usual.separation < separation:
            break  # the regions show already, and blurring only mixes them
        separation = usual.separation
    return best if best and best.coherence >= MIN_COHERENCE and _beats_chance(probe, best) else None


def _beats_chance(probe: Probe, guide: Guide) -> bool:
    """Return whether a guide predicts pixels from their neighbours better than one class does.

    Any blur makes regions, and the best of several guides gains a little by luck. So the classes'
    medians come from one half of the pixels and are scored on the other, and the gain must pass
    the universal threshold of sqrt(2 ln n) standard errors.
    """
    values, even, odd = probe.values, slice(0, None, 2), slice(1, None, 2)

    def errors(labels: Array) -> Array:
        folds = (
            residuals(
                values[:, scored],
                labels[scored],
                class_medians(values[:, fitted], labels[fitted], guide.centers),
            )
            for fitted, scored in ((even, odd), (odd, even))
        )
        return np.asarray(np.abs(np.hstack(list(folds))).sum(axis=0))

    gains = errors(np.zeros_like(guide.blind_labels)) - errors(guide.blind_labels)
    return bool(gains.sum() > math.sqrt(2 * math.log(len(gains))) * np.linalg.norm(gains))


def _rival_centers(probe: Probe, stage: Stage, options: Options) -> list[Floats]:
    """Return two sets of centers for a stage: one suits wide regions, and one small objects."""
    usual = _off_edges(probe, stage, options)
    return [usual, _with_small_class(stage.values, len(usual), options)]


def _off_edges(probe: Probe, stage: Stage, options: Options) -> Floats:
    """Return k-means centers of a stage without its blurred edges, which would take a class."""
    steps = probe.planes.lattice.stencil(1).offsets
    rises = (probe.read(stage.features, step) - probe.read(stage.features, -step) for step in steps)
    slopes = np.sum([np.square(rise).sum(axis=0) for rise in rises], axis=0)
    return kmeans(stage.values.compress(slopes <= EDGE_SLOPE * np.median(slopes), 1), options)


def filtered(planes: Planes, features: Buffer) -> Iterator[Buffer]:
    """Yield the features without lone impulses, and then after each blur, in two buffers."""
    guide, stencil = planes.zeros(features.shape[0], np.float32), planes.lattice.stencil()
    planes.despeckle(planes.lattice.stencil(3), features, guide)
    yield guide
    spare = planes.zeros(features.shape[0], np.float32)
    while True:
        planes.blur(stencil, guide, spare)
        guide, spare = spare, guide
        yield guide


def denoised(probe: Probe) -> Iterator[Stage]:
    """Yield the stage without lone impulses, and then those of `BLUR_STAGES`."""
    lattice, copies = probe.planes.lattice, filtered(probe.planes, probe.features)
    guide = next(copies)
    sharp, stencil = probe.clipped(guide), lattice.stencil()
    yield Stage(0, guide, sharp, sharp)
    # The mean of a power of one blur's frequency response is a value's share in its own result.
    waves = np.indices((16,) * lattice.rank).reshape(lattice.rank, -1) * (np.pi / 8)
    cosines = stencil.weights @ np.cos(stencil.steps @ waves, dtype=np.float32)
    response = (OWN_WEIGHT + cosines / stencil.weights.sum()) / (OWN_WEIGHT + 1)
    for blurs, guide in enumerate(itertools.islice(copies, BLUR_STAGES[-1]), 1):
        if blurs in BLUR_STAGES:
            values, own = probe.clipped(guide), float(np.mean(response**blurs))
            yield Stage(blurs, guide, values, (values - own * sharp) / (1 - own))


def kmeans(values: Array, options: Options) -> Floats:
    """Return k-means centers of the columns of `values`, as many as the options ask for."""
    if len(values) == 1 and options.clusters != "auto":  # the optimum is quick to find
        counts, edges = np.histogram(values[0].astype(np.float64), bin_count(options.clusters))
        levels, weights = (edges[:-1] + np.diff(edges) / 2)[counts > 0], counts[counts > 0]
        if len(levels) > options.clusters:
            found = Levels.of(levels, weights.astype(np.float64), len(levels))
            return found.class_means(kmeans_cuts(found.levels, found.weights, options.clusters))
    few = values[:, :: math.ceil(values.shape[1] / KMEANS_PIXELS)]
    rows = Held([Chunk(np.ascontiguousarray(few.T, np.float32))])
    plain = Options(algo="kmeans", clusters=options.clusters, seed=options.seed, tol=KMEANS_TOL)
    return algorithms.fit(collect(rows, CpuBackend(Threads(1))), plain).centers


def _with_small_class(values: Array, clusters: int, options: Options) -> Floats:
    """Return the centers of one class more, with the nearest two merged.

    K-means would rather halve a large noisy class than find a small one.
    """
    more = kmeans(values, replace(options, clusters=min(clusters + 1, MAX_CLUSTERS)))
    if len(more) <= clusters:
        return more
    gaps = center_gaps(more)
    pair = np.array(np.unravel_index(gaps.argmin(), gaps.shape))
    sizes = np.bincount(nearest(more, values), minlength=len(more))[pair] + 1
    return np.vstack([np.delete(more, pair, axis=0), np.average(more[pair], 0, sizes)])


def _guide(probe: Probe, stage: Stage, centers: Floats) -> Guide:
    """Return the guide in which each pixel of a stage belongs to the nearest center."""
    labels, blind_labels = nearest(centers, stage.values), nearest(centers, stage.blind)
    partner_labels = nearest(centers, probe.clipped(stage.features, probe.partners))
    means = class_means(probe.values, labels, centers)
    own = residuals(probe.values, labels, means) * probe.paired
    other = residuals(probe.partner_values, partner_labels, means)
    # Absolute errors about medians, since a few far values would decide a sum of squares.
    medians = class_medians(probe.values, labels, centers)
    missed = residuals(probe.values, blind_labels, medians)
    return Guide(
        centers,
        labels,
        blind_labels,
        stage.blurs,
        probe.coherence(labels, partner_labels),
        float(np.abs(missed).mean() / (probe.spread or 1)),
        bool((own * other).sum() <= MAX_CORRELATION * np.square(own).sum()),
        _separation(centers, residuals(stage.values, labels, centers)),
    )


def _separation(centers: Floats, deviations: Array) -> float:
    """Return the least gap between centers, in standard deviations within the classes."""
    return (
        least_gap(centers) / math.sqrt(widest_variance(deviations, centers) or 1e-30)
        if len(centers) > 1
        else 0.0
    )
