"""One fit's samples, settings and feature space, with the views of them that its steps share."""

import math
from copy import copy
from dataclasses import replace

import numpy as np

from fcmseg.arrays import Array, Floats, Random
from fcmseg.core.features import luma
from fcmseg.core.ladder import (
    FINE_POINTS,
    down_from,
    fine_size,
    pass_length,
    plain_ladder,
    top_size,
)
from fcmseg.core.levels import Levels, luma_levels
from fcmseg.core.marks import MarkedClasses
from fcmseg.core.projection import MIN_CHANNELS, Projection, find_projection
from fcmseg.core.rules import Rule
from fcmseg.core.samples import DRAW_SIZE, Samples, is_drawn_whole
from fcmseg.core.solver import MAX_NEWTON_COORDINATES
from fcmseg.core.space import FeatureSpace
from fcmseg.core.summary import Summary, summarise
from fcmseg.core.workspace import Pass
from fcmseg.options import Options
from fcmseg.records import record
from fcmseg.threads import cached_property

# Starts are compared on the coarse summary; the winner settles on the fine one.
COARSE_POINTS, COARSE_POINTS_PER_CLASS = 640, 32
# Beyond eight hard classes, so few cells rank close rivals wrongly.
MANY_CLASSES, COARSE_POINTS_FOR_MANY = 8, 1400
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
    def ladder(self) -> list[Summary]:
        """Ever larger summaries, each of which leaves less to the next, and to the full passes."""
        fine, top = self._sizes
        return plain_ladder(self.samples, self.space, fine, 0 if self.projection else top)

    @cached_property
    def fine(self) -> Summary:
        """The summary on which a start settles first."""
        return self.ladder[0]

    @cached_property
    def projection(self) -> Projection | None:
        """The directions along which centers are sought, if the channels are many."""
        samples = self.samples
        if not self.is_free or self.channels < MIN_CHANNELS or pass_length(samples) <= FINE_POINTS:
            return None
        fine, top = self._sizes
        return find_projection(
            samples.draw_of(top or fine), self.space.map, self.clusters, samples.threads
        )

    @property
    def projected(self) -> "Problem":
        """The problem along its `projection`, if any. Only its summaries are of use."""
        if (projection := self.projection) is None:
            return self
        ends = np.outer([-0.5, 0.5], np.full(projection.basis.shape[1], self.space.span))
        narrow = replace(self, space=replace(self.space, low=ends[0], high=ends[1]))
        return narrow.changed(ladder=self._projected_ladder, projection=None, rng=self.rng)

    @cached_property
    def _projected_ladder(self) -> list[Summary]:
        assert self.projection is not None
        return down_from(self.projection.summary, self.space, max(self._sizes[0], DRAW_SIZE))

    @property
    def _sizes(self) -> tuple[int, int]:
        """The sizes of the ladder's summaries. Only dear passes are worth a second one."""
        count, itemsize = pass_length(self.samples), self.samples.extent.low.itemsize
        top = top_size(count, self.clusters, self.channels, itemsize)
        return fine_size(count, self.clusters), top if self.allowed_loss == MAX_LOSS else 0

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
        work = pass_length(self.samples) * size
        return 0 if is_exact or work <= CHEAP_WORK else MAX_LOSS * min(work / DEAR_WORK, 1)

    @cached_property
    def coarse(self) -> Summary:
        """The summary on which starts are compared."""
        many = not self.rule.is_fuzzy and self.clusters > MANY_CLASSES
        size = COARSE_POINTS_FOR_MANY if many else COARSE_POINTS
        return self.fine.reduced(self.space, max(size, COARSE_POINTS_PER_CLASS * self.clusters))

    def unprojected(self, fine: Summary) -> "Problem":
        """Return the problem with one summary, in all its channels."""
        return replace(self).changed(ladder=[fine], projection=None, rng=self.rng)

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
    size = max(DRAW_SIZE, fine_size(count, clusters), MAX_LEVELS * (channels == 1))
    points = count if is_drawn_whole(count, channels, DRAW_SIZE) else min(count, size)
    may_stop_early = "tol" not in options.unused() and options.tol == "auto"
    top = top_size(count, clusters, channels, pixels.itemsize) if may_stop_early else 0
    # A summary is held in several copies. The top's values are held only until then.
    copies = max(points * 30 * channels, (top + 2 * points) * channels * pixels.itemsize)
    total = SCRATCH_BYTES + copies + 106 * points + top * (16 * min(channels, MIN_CHANNELS) + 60)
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
