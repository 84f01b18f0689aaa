"""The data term: how likely a pixel's value is in each class.

A mixture has its own Gaussians. FCM has no likelihood, so `sfcm` puts a round Gaussian at each
center, or under noise takes each class's histogram, for which no kind of noise is a special case.
"""

import math
from dataclasses import replace

import numpy as np

from fcmseg.algorithms import label_order
from fcmseg.algorithms.spatial import bin_count
from fcmseg.algorithms.spatial.probe import (
    Probe,
    class_means,
    residuals,
    second_moments,
    widest_variance,
)
from fcmseg.arrays import Array, Floats
from fcmseg.backends.protocol import Buffer
from fcmseg.backends.spatial_passes import Planes
from fcmseg.core.rules.gaussian import GaussianRule
from fcmseg.model import ClassHistograms, ClassSpreads, Model

# Silverman's rule for a triangular kernel: the half width is this times sigma / n ** (1 / 5).
NORMAL_REFERENCE = (64 * math.sqrt(math.pi)) ** (1 / 5)
# A value that is this share of the range beyond all that a fit saw has this share of the say.
OUTER_SHARE = 0.1
# The share of a class's variance that is its own. The rest is common to all.
OWN_SPREAD = 0.25
# In feature space, whose range is about 1, float32 can show no smaller variance.
MIN_VARIANCE = 1e-14


def costs(model: Model, planes: Planes, features: Buffer, cap: float) -> Buffer:
    """Return planes of each class's cost at each pixel, up to `cap` nats."""
    term = model.spatial
    assert term
    if term.histograms:
        levels, counts, redundancy = term.histograms
        tables = _tables(levels, counts) / redundancy[:, np.newaxis, np.newaxis]
        edges, tables = _with_outer_bins(levels, tables)
        return planes.costs("table", planes.encode(features, edges), tables, cap)
    if term.spreads:
        variances, weights = term.spreads
        terms = 1 / (2 * variances), np.log(variances) / 2 - np.log(weights)
        return planes.costs("sphere", features, np.c_[model.feature_centers, *terms], cap)
    return planes.costs("gaussian", features, model.rule.parameters(model.state), cap)


def nearest_costs(model: Model, planes: Planes, features: Buffer, cap: float) -> Buffer:
    """Return planes of costs that give each pixel wholly to its nearest center."""
    centers = model.feature_centers
    precisions = np.full(len(centers), 1 / MIN_VARIANCE)
    return planes.costs("sphere", features, np.c_[centers, precisions, 0 * precisions], cap)


def spreads_of(
    model: Model, values: Array, labels: Array, *, weighted: bool
) -> ClassSpreads | None:
    """Return round Gaussians for labelled columns of features, or None if the rule has its own.

    Unless `weighted` by their sizes, all classes are equally likely.
    """
    if isinstance(model.rule, GaussianRule):
        return None
    deviations, clusters = residuals(values, labels, model.feature_centers), len(model.centers)
    squares = np.square(deviations, dtype=np.float64).sum(axis=0)
    sizes = np.bincount(labels, minlength=clusters).clip(min=1)
    relative = np.bincount(labels, squares, clusters) / sizes / (squares.mean() or 1)
    variances = widest_variance(deviations, model.feature_centers) * (
        1 - OWN_SPREAD + OWN_SPREAD * relative
    )
    weights = sizes if weighted else np.ones(clusters)
    return ClassSpreads(variances + MIN_VARIANCE, weights / weights.sum())


def learn(model: Model, probe: Probe, labels: Array, *, fixed: bool) -> Model:
    """Return the model whose classes are those of the probed pixels with these labels.

    Empty classes are dropped and the rest put in order, unless they are `fixed` as in `model`.
    """
    assert model.spatial
    term, values = model.spatial, probe.values
    if not fixed:
        filled = np.flatnonzero(np.bincount(labels))
        means = class_means(values, labels, np.zeros((filled[-1] + 1, 1)))
        order = filled[label_order(model.features.to_values(means[filled]))]
        numbers = np.zeros(len(means), np.intp)
        numbers[order] = np.arange(len(order))
        labels, means = numbers[labels], means[order]
        model = replace(model, centers=model.features.to_values(means), feature_centers=means)
    if not isinstance(model.rule, GaussianRule):
        return replace(model, spatial=term._replace(histograms=_histograms(model, probe, labels)))
    if fixed:
        return model
    deviations, classes = residuals(values, labels, means), np.arange(len(means))
    scatters = np.array([second_moments(deviations[:, labels == k]) for k in classes])
    # Equal weights, since under noise the neighbours are the prior, and a size would count twice.
    state = model.rule.estimate(means, np.ones(len(means)), scatters)
    return replace(model, rule=model.rule.fitted(state, classes))


def _histograms(model: Model, probe: Probe, labels: Array) -> ClassHistograms:
    clusters = len(model.centers)
    size = bin_count(clusters)
    levels = np.array([_levels(channel, size) for channel in probe.values])
    codes = probe.read(probe.planes.encode(probe.features, _edges(levels)))
    counts = np.array([np.bincount(labels * size + each, None, clusters * size) for each in codes])
    # How many channels' worth of each channel's noise there is: 3 for grey saved as RGB.
    variances = np.where(probe.noise.diagonal() > 0, probe.noise.diagonal(), 1)
    redundancy = (np.square(probe.noise) / np.outer(variances, variances)).sum(axis=1).clip(min=1)
    return ClassHistograms(levels, counts.reshape(-1, clusters, size), redundancy)


def _levels(values: Array, size: int) -> Floats:
    """Return `size` rising levels for bins: the values themselves if they are few.

    Otherwise half go by rank, for crowded values, and half evenly. The last one fills the row.
    """
    ordered = np.sort(values)
    levels = ordered[np.diff(ordered, prepend=-np.inf) > 0].astype(np.float64)
    if len(levels) > size:
        by_rank = ordered[np.linspace(0, len(ordered) - 1, size // 2).astype(int)]
        levels = np.union1d(by_rank, np.linspace(levels[0], levels[-1], size // 2))
    return np.pad(levels, (0, size - len(levels)), "edge")


def _edges(levels: Floats) -> Floats:
    """Return where each bin starts, halfway from the level below, or infinity if it is unused."""
    below = np.roll(levels, 1, axis=1)
    return np.where(below < levels, (levels + below) / 2, np.inf)


def _tables(levels: Floats, counts: Array) -> Floats:
    """Return each bin's negative log-likelihood in each class, as (channels, classes, bins).

    A factor that all classes share at a bin changes no membership, so bins need no widths.
    """
    smooth = counts.astype(np.float64)
    for channel, last in enumerate(levels.argmax(axis=1)):
        # The end bins hold clipped values and impulses, which say nothing of those beside them.
        if last > 1:
            inner = smooth[channel, :, 1:last]
            inner[:] = _smoothed(inner, levels[channel, 1:last])
    sizes = counts[0].sum(axis=1, keepdims=True).clip(min=1)
    # One more pixel, spread over the bins, lets neighbours overrule a value that a class lacks.
    unseen = 1 / (sizes.mean() * counts.shape[-1])
    return np.asarray(-np.log(smooth / sizes + unseen))


def _with_outer_bins(levels: Floats, tables: Floats) -> tuple[Floats, Floats]:
    """Return the edges and the tables with a bin at each end for values beyond all the levels.

    Those are weak evidence for the classes at that end, since strays, which no fit sees, lie there.
    """
    size, channels, last = levels.shape[1], np.arange(len(levels)), levels.argmax(axis=1)
    margin = OUTER_SHARE * (levels[:, -1] - levels[:, 0])
    edges = np.pad(_edges(levels), ((0, 0), (1, size - 1)), constant_values=np.inf)
    edges[:, 1], edges[channels, last + 2] = levels[:, 0] - margin, levels[:, -1] + margin
    wider = np.pad(tables, ((0, 0), (0, 0), (1, size - 1)))
    wider[..., 0] = OUTER_SHARE * tables[..., 0]
    wider[channels, :, last + 2] = OUTER_SHARE * tables[channels, :, last]
    return edges, wider


def _smoothed(counts: Floats, levels: Floats) -> Floats:
    """Return counts, (clusters, bins), under a triangular kernel that all classes share."""
    below = np.pad(counts.cumsum(axis=1), ((0, 0), (1, 0)))
    moment = np.pad((counts * levels).cumsum(axis=1), ((0, 0), (1, 0)))
    means = moment[:, -1:] / np.maximum(below[:, -1:], 1)
    total = max(counts.sum(), 1)
    deviation = math.sqrt((counts * np.square(levels - means)).sum() / total)
    half_width = NORMAL_REFERENCE * deviation / (total / len(counts)) ** (1 / 5)
    if half_width <= 1e-9 * np.abs(levels).max():
        return counts

    def ramp(at: Floats) -> Floats:
        passed = np.searchsorted(levels, at)
        return np.asarray(at * below[:, passed] - moment[:, passed])

    # A triangle is the second difference of a ramp, which running sums give at any spacing.
    triangle = ramp(levels + half_width) - 2 * ramp(levels) + ramp(levels - half_width)
    return np.asarray(np.maximum(triangle / half_width, 0))
