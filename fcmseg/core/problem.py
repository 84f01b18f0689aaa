"""One fit's samples, settings and feature space, with the views of them that its steps share."""

import math
from copy import copy
from dataclasses import replace

import numpy as np

from fcmseg.arrays import Array, Floats, Random
from fcmseg.core.features import luma
from fcmseg.core.levels import Levels, luma_levels
from fcmseg.core.marks import MarkedClasses
from fcmseg.core.projection import MIN_CHANNELS, Projection, find_projection
from fcmseg.core.rules import Rule
from fcmseg.core.samples import DRAW_SIZE, Samples
from fcmseg.core.solver import MAX_NEWTON_COORDINATES
from fcmseg.core.space import FeatureSpace
from fcmseg.core.summary import MAX_GRID_CHANNELS, Summary, summarise
from fcmseg.core.workspace import Pass
from fcmseg.options import Options
from fcmseg.records import record
from fcmseg.threads import cached_property

# Starts are compared on the coarse summary; the winner settles on the fine one.
COARSE_POINTS, COARSE_POINTS_PER_CLASS = 640, 32
# Beyond eight hard classes, so few cells rank close rivals wrongly.
MANY_CLASSES, COARSE_POINTS_FOR_MANY = 8, 1400
FINE_POINTS, FINE_POINTS_PER_CLASS = 4096, 64
# Where a full pass is dear, a finer summary saves more than it costs.
SAMPLES_PER_FINE_POINT, MAX_FINE_POINTS_PER_CLASS = 128, 1024
# The top of the ladder has at most this many points a class, this share of the samples and this
# many values.
TOP_POINTS_PER_CLASS, MAX_TOP_SHARE, MAX_TOP_VALUES = 4096, 1 / 8, 1 << 23
# A fit may leave this share of its objective: 0.01 dB. It leaves less where a pass has fewer
# samples x classes x channels than a dear one, and nothing where it is cheap.
MAX_LOSS, DEAR_WORK, CHEAP_WORK = 0.0023, 50_000_000, 500_000
# So few fuzzy classes reach their fixed point in a few of Newton's steps.
MAX_EXACT_CLUSTERS = 16
MAX_LEVELS = 1 << 16
SCRATCH_BYTES = 12 << 20


@record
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

    @property
    def is_free(self) -> bool:
        """Whether the fit may move centers as it likes, since the user has not chosen its start."""
        return self.start is None and self.options.init == "auto" and self.options.accelerate

    @cached_property
    def rng(self) -> Random:
        return np.random.default_rng(self.options.seed)

    @cached_property
    def fine(self) -> Summary:
        """The summary on which a start settles before any pass over all the samples."""
        size = _fine_size(self._count, self.clusters)
        # A draw costs a sweep over the samples, so the ladder's serves here too.
        if size > DRAW_SIZE and self.channels > MAX_GRID_CHANNELS and self._top is not None:
            return self._top.reduced(self.space, size)
        return summarise(self.samples, self.space, size)

    @cached_property
    def ladder(self) -> list[Summary]:
        """Ever larger summaries, from `fine` on, each of which leaves less to the next."""
        return (
            [self.fine] if self._top is None or self._top is self.fine else [self.fine, self._top]
        )

    @cached_property
    def _top(self) -> Summary | None:
        size = self._top_size()
        return summarise(self.samples, self.space, size) if size else None

    @cached_property
    def projection(self) -> Projection | None:
        """The directions along which centers are sought, if the channels are many."""
        if not self.is_free or self.channels < MIN_CHANNELS or self._count <= FINE_POINTS:
            return None
        samples = self.samples
        return find_projection(samples.draw, self.space.map, self.clusters, samples.threads)

    @property
    def projected(self) -> "Problem":
        """The problem along its `projection`, if any. Only its summaries are of use."""
        if (projection := self.projection) is None:
            return self
        ends = np.outer([-0.5, 0.5], np.full(projection.basis.shape[1], self.space.span))
        space, ladder = replace(self.space, low=ends[0], high=ends[1]), self._projected_ladder
        return replace(self, space=space).changed(
            fine=ladder[0], ladder=ladder, projection=None, rng=self.rng
        )

    @cached_property
    def _projected_ladder(self) -> list[Summary]:
        assert self.projection is not None
        size = _fine_size(self._count, self.clusters)
        top = self.projection.summary(self.samples.draw_of(self._top_size() or size))
        fine = top.reduced(self.space, max(size, DRAW_SIZE))
        return [fine] if fine is top else [fine, top]

    @property
    def _count(self) -> int:
        """How many rows a full pass goes over."""
        distinct = self.samples.distinct
        return self.samples.extent.pixels if distinct is None else len(distinct.values)

    def _top_size(self) -> int:
        """Return the size of a summary above `fine`, or 0 if it would not pay."""
        size = top_size(self._count, self.clusters, self.channels)
        fine = max(_fine_size(self._count, self.clusters), DRAW_SIZE)
        return size if size >= 2 * fine and self.allowed_loss else 0

    @property
    def allowed_loss(self) -> float:
        """The share of the objective that a fit may leave, or 0 if it ends at its fixed point."""
        options, size = self.options, self.clusters * self.channels
        if options.tol != "auto" or not options.accelerate or options.algorithm.max_features:
            return 0
        if self.rule.is_fuzzy:
            is_exact = self.clusters <= MAX_EXACT_CLUSTERS and size <= MAX_NEWTON_COORDINATES
        else:
            is_exact = self.channels == 1  # where the optimum is known
        work = self._count * size
        return 0 if is_exact or work <= CHEAP_WORK else MAX_LOSS * min(work / DEAR_WORK, 1)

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
    size = max(DRAW_SIZE, _fine_size(count, clusters), MAX_LEVELS * (channels == 1))
    points = count if count <= 2 * DRAW_SIZE else min(count, size)
    total = SCRATCH_BYTES + points * (36 * channels + 100)  # the summary, in several copies
    top = top_size(count, clusters, channels)
    if top >= 2 * size and "tol" not in options.unused():
        total += top * (3 * channels * pixels.itemsize + 24 * min(channels, MIN_CHANNELS) + 100)
    total += 40 * clusters * clusters + 800 * clusters * channels  # distances; the solver's memory
    if channels == 1 and "init" not in options.unused() and options.races:
        # The exact k-means has a table of starts. A fuzzy fit runs it only on the coarse summary.
        coarse = 2 * max(COARSE_POINTS, COARSE_POINTS_PER_CLASS * clusters)
        levels = min(coarse if options.algorithm.has_memberships else MAX_LEVELS, count)
        total += 2 * clusters * levels
    if options.metric == "mahalanobis" or options.clusters == "auto":
        total += 80 * (channels + 1) ** 2  # Gram matrices and eigenvectors
    if features := options.algorithm.max_features:
        # The components' eigenvectors, and a vector of each of a pass's sums in a few threads.
        total += 80 * channels**2 + 512 * clusters * math.comb(min(features, channels) + 2, 2)
    return int(total)


def _fine_size(samples: int, clusters: int) -> int:
    """Return how many points the fine summary of so many samples aims at."""
    affordable = min(samples // SAMPLES_PER_FINE_POINT, MAX_FINE_POINTS_PER_CLASS * clusters)
    return max(FINE_POINTS, FINE_POINTS_PER_CLASS * clusters, affordable)


def top_size(samples: int, clusters: int, channels: int) -> int:
    """Return how many points the ladder's top aims at: a power of two, as a draw has."""
    most = min(TOP_POINTS_PER_CLASS * clusters, MAX_TOP_SHARE * samples, MAX_TOP_VALUES / channels)
    return 1 << max(int(most).bit_length() - 1, 0)
