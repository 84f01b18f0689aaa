"""One fit's samples, settings and feature space, with the views of them that its steps share."""

import math
from copy import copy
from dataclasses import dataclass

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.core.features import luma
from fcmseg.core.levels import Levels, luma_levels
from fcmseg.core.marks import MarkedClasses
from fcmseg.core.rules import Rule
from fcmseg.core.samples import DRAW_SIZE, Samples
from fcmseg.core.space import FeatureSpace
from fcmseg.core.summary import Summary, summarise
from fcmseg.core.workspace import Pass
from fcmseg.options import Options
from fcmseg.threads import cached_property

# Starts are compared on the coarse summary; the winner settles on the fine one.
COARSE_POINTS, COARSE_POINTS_PER_CLASS = 640, 32
# Beyond eight hard classes, so few cells rank close rivals wrongly.
MANY_CLASSES, COARSE_POINTS_FOR_MANY = 8, 1400
FINE_POINTS, FINE_POINTS_PER_CLASS = 4096, 64
# Where a full pass is dear, a finer summary saves more than it costs.
SAMPLES_PER_FINE_POINT, MAX_FINE_POINTS_PER_CLASS = 128, 1024
MAX_LEVELS = 1 << 16
SCRATCH_BYTES = 12 << 20


@dataclass(frozen=True)
class Problem:
    """What an algorithm's fit function is given."""

    samples: Samples
    space: FeatureSpace
    options: Options
    rule: Rule
    full_pass: Pass  # over all the samples
    clusters: int
    start: Floats | None = None  # the centers that the caller gave, in feature space
    marked: MarkedClasses | None = None  # whose means are then the start

    @property
    def channels(self) -> int:
        return len(self.space.low)

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.options.seed)

    @cached_property
    def fine(self) -> Summary:
        """The summary on which a start settles before any pass over all the samples."""
        distinct = self.samples.distinct
        count = self.samples.extent.pixels if distinct is None else len(distinct.values)
        return summarise(self.samples, self.space, _fine_size(count, self.clusters))

    @cached_property
    def coarse(self) -> Summary:
        """The summary on which starts are compared."""
        many = not self.rule.is_fuzzy and self.clusters > MANY_CLASSES
        size = COARSE_POINTS_FOR_MANY if many else COARSE_POINTS
        return self.fine.reduced(self.space, max(size, COARSE_POINTS_PER_CLASS * self.clusters))

    def changed(self, **attributes: object) -> "Problem":
        """Return the problem with some fields or summaries replaced, and all else kept."""
        changed = copy(self)
        vars(changed).update(attributes)
        return changed

    def levels(self, max_levels: int) -> Levels:
        """Return the histogram of the one channel, or of luma, with two levels a class at least."""
        distinct, min_levels = self.samples.distinct, 2 * self.clusters
        if self.channels > 1 and (distinct is None or len(distinct.values) > MAX_LEVELS):
            return luma_levels(self.samples, max_levels, min_levels)
        if distinct is None:
            bins = summarise(self.samples, self.space, MAX_LEVELS)
            values, weights = self.to_values(bins.points), bins.weights
        else:
            values, weights = distinct.values, distinct.counts()
        points = values if self.channels > 1 else None
        return Levels.of(luma(values), weights, max_levels, min_levels, points)

    def to_values(self, features: Floats) -> Floats:
        """Return features in the image's units, and inside its range whatever the rounding."""
        extent = self.samples.extent
        return self.space.map.to_values(features).clip(extent.low, extent.high)


def fit_bytes(options: Options, pixels: Array) -> int:
    """Return about the most that a fit's own tables take, from the pixels' shape and type alone."""
    clusters, channels = options.max_classes, 1 if options.space == "gray" else pixels.shape[-1]
    count = min(math.prod(pixels.shape[:-1]), 256 ** (pixels.itemsize * channels))
    points = min(count, max(DRAW_SIZE, _fine_size(count, clusters), MAX_LEVELS * (channels == 1)))
    total = SCRATCH_BYTES + points * (36 * channels + 100)  # the summary, in several copies
    total += 40 * clusters * clusters + 800 * clusters * channels  # distances; the solver's memory
    if channels == 1 and "init" not in options.unused() and options.races:
        # The exact k-means has a table of starts. A fuzzy fit runs it only on the coarse summary.
        coarse = 2 * max(COARSE_POINTS, COARSE_POINTS_PER_CLASS * clusters)
        levels = min(coarse if options.algorithm.has_memberships else MAX_LEVELS, count)
        total += 2 * clusters * levels
    if options.metric == "mahalanobis" or options.clusters == "auto":
        total += 80 * (channels + 1) ** 2  # Gram matrices and eigenvectors
    if size := options.algorithm.max_features:
        # The components' eigenvectors, and a vector of each of a pass's sums in a few threads.
        total += 80 * channels**2 + 512 * clusters * math.comb(min(size, channels) + 2, 2)
    return int(total)


def _fine_size(samples: int, clusters: int) -> int:
    """Return how many points the fine summary of so many samples aims at."""
    affordable = min(samples // SAMPLES_PER_FINE_POINT, MAX_FINE_POINTS_PER_CLASS * clusters)
    return max(FINE_POINTS, FINE_POINTS_PER_CLASS * clusters, affordable)
