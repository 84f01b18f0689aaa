"""One fit's samples, settings and feature space, with the views of them that its steps share."""

from dataclasses import dataclass

import numpy as np

from fcmseg.arrays import Floats
from fcmseg.features.colour import luma
from fcmseg.features.space import FeatureSpace
from fcmseg.fitting.luma import luma_levels
from fcmseg.options import Options
from fcmseg.samples.chunks import Chunk
from fcmseg.samples.survey import Survey
from fcmseg.solver.summary import Summary, summarise
from fcmseg.threads import cached_property
from fcmseg.thresholds.levels import Levels

# Starts are compared on the coarse summary; the winner settles on the fine one.
COARSE_POINTS, COARSE_POINTS_A_CLASS = 640, 32
# Beyond eight hard classes, so few cells rank close rivals wrongly.
MANY_CLASSES, COARSE_POINTS_FOR_MANY = 8, 1400
FINE_POINTS, FINE_POINTS_A_CLASS = 4096, 64
# Where a full pass is dear, a finer summary saves more than it costs.
SAMPLES_A_FINE_POINT, MOST_FINE_POINTS_A_CLASS = 128, 1024
MOST_LEVELS = 1 << 16


@dataclass(frozen=True)
class Problem:
    survey: Survey
    space: FeatureSpace
    options: Options
    clusters: int

    @property
    def channels(self) -> int:
        return len(self.space.low)

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.options.seed)

    @cached_property
    def fine(self) -> Summary:
        distinct = self.survey.samples.distinct
        samples = self.survey.extent.pixels if distinct is None else len(distinct.values)
        affordable = min(samples // SAMPLES_A_FINE_POINT, MOST_FINE_POINTS_A_CLASS * self.clusters)
        size = max(FINE_POINTS, FINE_POINTS_A_CLASS * self.clusters, affordable)
        return summarise(self.survey, self.space, size)

    @cached_property
    def coarse(self) -> Summary:
        many = self.options.m is None and self.clusters > MANY_CLASSES
        least = COARSE_POINTS_FOR_MANY if many else COARSE_POINTS
        size = max(least, COARSE_POINTS_A_CLASS * self.clusters)
        return self.fine.reduced(self.space, size)

    @cached_property
    def values(self) -> Chunk:
        """Weighted rows in the image's units: the samples, or thousands that stand for them."""
        samples = self.survey.samples
        if samples.distinct is not None:
            return samples.distinct
        bins = summarise(self.survey, self.space, MOST_LEVELS)
        return Chunk(self.to_values(bins.points), bins.weights)

    def levels(self, most: int) -> Levels:
        """The histogram of the one channel, or of luma, with enough levels for the classes."""
        if self.channels > 1 and self.survey.samples.distinct is None:
            return luma_levels(self.survey, most, 2 * self.clusters)
        values, weights, _ = self.values
        points = values if self.channels > 1 else None
        return Levels.of(luma(values), weights, points, most=most, least=2 * self.clusters)

    def to_values(self, features: Floats) -> Floats:
        """In the image's units, and inside its range whatever the rounding or the colour space."""
        extent = self.survey.extent
        return self.space.map.to_values(features).clip(extent.low, extent.high)
