"""A few weighted points that stand for all the samples while the centers find their places."""

import math
from functools import partial, reduce

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.backends.cpu import CpuBackend, CpuPoints
from fcmseg.backends.protocol import Backend, Grid, RuleKernel
from fcmseg.core.chunks import Chunk, Held, Source
from fcmseg.core.features import FeatureMap
from fcmseg.core.samples import Samples
from fcmseg.core.sampling import thin
from fcmseg.core.space import FeatureSpace
from fcmseg.records import record
from fcmseg.threads import Threads, cached_property

MAX_GRID_CHANNELS = 3
MAX_CELLS = 1 << 20
# With n cells along each channel, a photo occupies about n to this power, by channel count.
OCCUPANCY_EXPONENTS = {1: 1.0, 2: 1.8, 3: 2.4}


@record
class Summary:
    """Weighted points in place of the samples, kept on the host, where small passes are cheap."""

    values: Array  # the points themselves, unless there are `features`
    weights: Floats
    threads: Threads
    complete: bool = False  # whether the points are the samples themselves
    cell_width: float = 0.0
    features: FeatureMap | None = None
    # If the points are projections: each one's distance from the span, which holds every center.
    residuals: Array | None = None

    @cached_property
    def points(self) -> Floats:
        """The points in feature space."""
        if self.features is None:
            return self.values.astype(np.float64, copy=False)
        return self.features.to_features(self.values)

    @cached_property
    def loaded(self) -> CpuPoints:
        chunk, backend = self._chunk(), CpuBackend(self.threads)
        if self.residuals is not None:
            chunk = chunk._replace(values=np.column_stack([chunk.values, self.residuals]))
        features = self.features or FeatureMap.identity(chunk.values.shape[1])
        points = features.points(chunk, self.threads)
        return backend.load(points) if self.residuals is None else _OffSpan(points, backend)

    def reduced(self, space: FeatureSpace, size: int) -> "Summary":
        """Return a summary of this summary, of about `size` points."""
        count, channels = self.values.shape
        if count <= 1.5 * size:
            return self
        if channels > MAX_GRID_CHANNELS or not self.cell_width:
            return self._thinned(size)
        widening = (count / size) ** (1 / OCCUPANCY_EXPONENTS[channels])
        even = round(space.span / self.cell_width / widening)
        identity, cpu = FeatureMap.identity(channels), CpuBackend(self.threads)
        coarse = _cell_means(Held([self._chunk()]), identity, space, max(even, 2), cpu)
        return coarse if len(coarse.weights) >= size / 2 else self._thinned(size)

    def _thinned(self, size: int) -> "Summary":
        kept, weights = thin(self.weights, size)
        if len(kept) < size / 2:
            return self
        residuals = None if self.residuals is None else self.residuals[kept]
        return Summary(
            self.values[kept], weights, self.threads, features=self.features, residuals=residuals
        )

    def _chunk(self) -> Chunk:
        dtype = None if self.features else np.float32
        return Chunk(np.ascontiguousarray(self.values, dtype), self.weights)


class _OffSpan(CpuPoints):
    """Points with one more channel than Euclidean centers have, along which those stay at 0."""

    def sums(self, kernel: RuleKernel, parameters: Floats) -> Floats:
        size = parameters.shape[-1]
        sums = super().sums(kernel._replace(columns=size + 2), self._padded(parameters))
        kept = np.arange(sums.shape[1]) % (size + 2) != size
        return sums[:, kept]

    def labels(self, kernel: RuleKernel, parameters: Floats) -> Array:
        return super().labels(kernel._replace(columns=kernel.columns + 1), self._padded(parameters))

    @staticmethod
    def _padded(centers: Floats) -> Array:
        padded = np.zeros((*centers.shape[:-1], centers.shape[-1] + 1), np.float32)
        padded[..., :-1] = centers
        return padded


def summarise(samples: Samples, space: FeatureSpace, size: int) -> Summary:
    """Return about `size` points: the means of grid cells for a few channels, a draw for more."""
    threads, channels = samples.threads, len(space.low)
    if samples.distinct is not None and len(samples.distinct.values) <= size:
        points = space.map.to_features(samples.distinct.values)
        return Summary(points, samples.distinct.counts(), threads, complete=True)
    if channels <= MAX_GRID_CHANNELS:
        even = round(size ** (1 / OCCUPANCY_EXPONENTS[channels]))
        for finer in even, 2 * even:
            if finer**channels <= MAX_CELLS:
                summary = _cell_means(samples.source, space.map, space, finer, samples.backend)
                if len(summary.weights) >= size / 8:
                    return summary
    draw = samples.draw_of(size)
    return Summary(draw.values, draw.weights, threads, features=space.map)


def _cell_means(
    source: Source, features: FeatureMap, space: FeatureSpace, even: int, backend: Backend
) -> Summary:
    """Return the means of the occupied cells of a grid with `even` cells across the range."""
    width = space.span / even
    tail = max(3, even // 16) if space.reach > 1.05 * space.span else 0  # cells for outliers
    rate = tail / math.log2(2 + space.reach / width)
    grid = Grid(space.low.astype(np.float32), 1 / width, even, tail, rate)
    sums = reduce(np.add, source.map(partial(_cell_sums, features, grid, space.reach, backend)))
    occupied = sums.take(np.flatnonzero(sums[:, -1] != 0), axis=0)
    weights = occupied[:, -1].copy()
    return Summary((occupied.T[:-1] / weights).T, weights, backend.threads, cell_width=width)


def _cell_sums(
    features: FeatureMap, grid: Grid, reach: float, backend: Backend, chunk: Chunk
) -> Floats:
    return backend.cell_sums(features.points(chunk, backend.threads), grid, reach)
