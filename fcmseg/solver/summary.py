"""A few weighted points that stand for all the samples while the centers find their places."""

import math
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from fcmseg.arrays import Floats
from fcmseg.backends.cpu import CpuBackend, CpuPoints, Grid
from fcmseg.backends.protocol import Sums
from fcmseg.features.map import FeatureMap
from fcmseg.features.space import FeatureSpace
from fcmseg.samples.chunks import Chunk, Held, Source
from fcmseg.samples.draw import draw_samples
from fcmseg.samples.survey import DRAW_SIZE, Survey
from fcmseg.threads import Threads, cached_property

MOST_GRID_CHANNELS = 3
MOST_CELLS = 1 << 20
# With n cells along each channel, a photo occupies about n to this power, by channel count.
OCCUPANCY_EXPONENTS = {1: 1.0, 2: 1.8, 3: 2.4}


@dataclass(frozen=True)
class Summary:
    """It is always on the host, where many small passes cost least."""

    points: Floats  # in feature space
    weights: Floats
    threads: Threads
    complete: bool = False  # whether the points are the samples themselves
    cell_width: float = 0.0

    @cached_property
    def loaded(self) -> CpuPoints:
        return _load(self._chunk(), FeatureMap.identity(self.points.shape[1]), self.threads)

    def sums(self, centers: Floats, m: float | None) -> Sums:
        return self.loaded.sums(centers, m)

    def reduced(self, space: FeatureSpace, size: int) -> "Summary":
        """A summary of this summary, of about `size` points."""
        count, channels = self.points.shape
        if count <= 1.5 * size:
            return self
        if channels > MOST_GRID_CHANNELS or not self.cell_width:
            return self._thinned(size)
        widening = (count / size) ** (1 / OCCUPANCY_EXPONENTS[channels])
        even = round(space.span / self.cell_width / widening)
        identity = FeatureMap.identity(channels)
        coarse = _cell_means(Held([self._chunk()]), identity, space, max(even, 2), self.threads)
        return coarse if len(coarse.points) >= size / 2 else self._thinned(size)

    def _thinned(self, size: int) -> "Summary":
        """Points at even steps of the running weight, so that heavy ones are kept."""
        running = np.cumsum(self.weights)
        step = running[-1] / size
        picks = np.searchsorted(running, step * (np.arange(size) + 0.5))
        kept, times = np.unique(picks, return_counts=True)
        if len(kept) < size / 2:
            return self
        return Summary(self.points[kept], times * step, self.threads)

    def _chunk(self) -> Chunk:
        return Chunk(self.points.astype(np.float32, order="C"), self.weights)


def summarise(survey: Survey, space: FeatureSpace, size: int) -> Summary:
    """About `size` points: means of grid cells for a few channels, and a draw for more."""
    samples, threads, channels = survey.samples, survey.threads, len(space.low)
    if samples.distinct is not None and len(samples.distinct.values) <= size:
        points = space.map.to_features(samples.distinct.values)
        return Summary(points, samples.distinct.counts(), threads, complete=True)
    if channels <= MOST_GRID_CHANNELS:
        even = round(size ** (1 / OCCUPANCY_EXPONENTS[channels]))
        for finer in even, 2 * even:
            if finer**channels <= MOST_CELLS:
                summary = _cell_means(samples.source, space.map, space, finer, threads)
                if len(summary.points) >= size / 8:
                    return summary
    draw = survey.draw if size <= DRAW_SIZE else draw_samples(samples, size, survey.sweeps)
    return Summary(space.map.to_features(draw.values), draw.weights, threads)


def _cell_means(
    source: Source, features: FeatureMap, space: FeatureSpace, even: int, threads: Threads
) -> Summary:
    width = space.span / even
    tail = max(3, even // 16) if space.has_outliers else 0
    rate = tail / math.log2(2 + space.reach / width)
    grid = Grid(space.low.astype(np.float32), 1 / width, even, tail, rate)
    sums = reduce(np.add, source.map(partial(_cell_sums, features, grid, threads)))
    occupied = sums.take(np.flatnonzero(sums[:, -1] != 0), axis=0)
    weights = occupied[:, -1].copy()
    return Summary((occupied.T[:-1] / weights).T, weights, threads, cell_width=width)


def _cell_sums(features: FeatureMap, grid: Grid, threads: Threads, chunk: Chunk) -> Floats:
    return _load(chunk, features, threads).cell_sums(grid)


def _load(chunk: Chunk, features: FeatureMap, threads: Threads) -> CpuPoints:
    return CpuBackend(threads).load(features.points(chunk, threads))
