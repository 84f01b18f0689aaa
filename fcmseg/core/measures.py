"""Each class's size, mean and spread, and the segmented image's error, in the image's units."""

import math
from dataclasses import replace
from typing import Self

import numpy as np

from fcmseg.arrays import Array, Floats, Mask
from fcmseg.backends.protocol import Backend
from fcmseg.core.chunks import Chunk
from fcmseg.core.samples import Extent
from fcmseg.records import record


@record
class Measures:
    """Measures are each class's sums of deviations from the palette. Those of chunks add up."""

    palette: Floats  # the value that each class is written with
    extent: Extent
    scale: float  # what deviations were multiplied by, lest their squares overflow or vanish
    moments: Floats  # (c, 1 + 2d)
    weights: Floats  # (c, d): of the samples that have each channel
    # The same pixels weighed by their alpha, which the error is taken from, if any is translucent.
    visible: "Measures | None" = None

    @classmethod
    def of(
        cls, samples: Chunk, labels: Array, palette: Array, extent: Extent, backend: Backend
    ) -> Self:
        """Measure labelled samples. `extent` is that of all the chunks that will be added."""
        references = palette.astype(np.float64)
        scale = extent.scale(np.abs(references).max())
        values, weights, _ = samples
        moments = backend.class_moments(values, weights, labels, references, scale)
        totals = moments[:, :1].repeat(references.shape[1], axis=1)
        return cls(references, extent, scale, moments, totals)

    def without(self, pixels: Chunk, labels: Array, gaps: Mask) -> Self:
        """Return the measures less the values that were put into these (n, d) `gaps`."""
        weights, (classes, channels) = self.weights.copy(), self.weights.shape
        moments, references = self.moments.copy(), self.palette * self.scale
        for channel in np.flatnonzero(gaps.any(axis=0)):
            rows = np.flatnonzero(gaps[:, channel] & (labels != 0))
            own = labels[rows].astype(np.intp) - 1
            weight = np.ones(len(rows)) if pixels.weights is None else pixels.weights[rows]
            values = pixels.values[rows, channel] * np.float64(self.scale)
            deviations = values - references[own, channel]
            weights[:, channel] -= np.bincount(own, weight, classes)
            moments[:, 1 + channel] -= np.bincount(own, weight * deviations, classes)
            moments[:, 1 + channels + channel] -= np.bincount(own, weight * deviations**2, classes)
        # Rounding must not leave a band that a class lacks with an error or a weight.
        has_values = np.abs(weights) > 1e-12 * np.abs(moments[:, :1])
        moments[:, 1:] *= np.tile(has_values, 2)
        return replace(self, moments=moments, weights=weights * has_values)

    def __add__(self, other: Self) -> Self:
        moments, weights = self.moments + other.moments, self.weights + other.weights
        visible = self.visible and other.visible and self.visible + other.visible
        return replace(self, moments=moments, weights=weights, visible=visible)

    @property
    def counts(self) -> Array:
        return self.moments[:, 0].astype(np.int64)

    @property
    def means(self) -> Floats:
        return self.palette + self._averages()[0] / self.scale

    @property
    def spreads(self) -> Floats:
        deviations, squares = self._averages()
        return np.asarray(np.sqrt((squares - deviations**2).clip(min=0)) / self.scale)

    @property
    def rmse(self) -> float:
        if self.visible:
            return self.visible.rmse
        squares = self.moments[:, -self.palette.shape[1] :].sum(axis=0).mean()
        return math.sqrt(max(squares, 0) / self.weights.sum(axis=0).mean()) / self.scale

    @property
    def squared_error(self) -> float:
        return self.rmse * self.rmse * float((self.visible or self).weights.sum())

    def default_peak(self, dtype: np.dtype[np.generic]) -> float:
        if dtype.kind in "bu":
            return 1.0 if dtype.kind == "b" else float(np.iinfo(dtype.name).max)
        spread = float(self.extent.high.max()) - float(self.extent.low.min())
        return min(spread, float(np.finfo(np.float64).max))

    def psnr(self, peak: float) -> float | None:
        """Return the PSNR in dB, or None where the images are equal or the peak is 0."""
        rmse = self.rmse
        return 20 * (math.log10(peak) - math.log10(rmse)) if rmse and peak else None

    def _averages(self) -> list[Floats]:
        """Return the mean deviations and the mean squares, which are NaN for no values."""
        weights = np.where(self.weights > 0, self.weights, np.nan)
        return [sums / weights for sums in np.hsplit(self.moments[:, 1:], 2)]
