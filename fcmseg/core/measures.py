"""Each class's size, mean and spread, and the segmented image's error, in the image's units."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.backends.protocol import Backend
from fcmseg.core.chunks import Chunk
from fcmseg.core.samples import Extent


@dataclass(frozen=True)
class Measures:
    """Measures are each class's sums of deviations from the palette. Those of chunks add up."""

    palette: Floats  # the value that each class is written with
    extent: Extent
    scale: float  # what deviations were multiplied by, lest their squares overflow or vanish
    moments: Floats  # (c, 1 + 2d)

    @classmethod
    def of(
        cls, samples: Chunk, labels: Array, palette: Array, extent: Extent, backend: Backend
    ) -> Self:
        """Measure labelled samples. `extent` is that of all the chunks that will be added."""
        references = palette.astype(np.float64)
        scale = extent.scale(np.abs(references).max())
        values, weights, _ = samples
        moments = backend.class_moments(values, weights, labels, references, scale)
        return cls(references, extent, scale, moments)

    def __add__(self, other: Self) -> Self:
        return replace(self, moments=self.moments + other.moments)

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
        squares = self.moments[:, -self.palette.shape[1] :].sum(axis=0).mean()
        return math.sqrt(squares / self.extent.pixels) / self.scale

    @property
    def squared_error(self) -> float:
        return self.rmse * self.rmse * self.extent.pixels * int(self.palette.shape[1])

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
        """Return the mean deviations and the mean squares, which are NaN for an empty class."""
        counts = self.moments[:, :1]
        return np.hsplit(self.moments[:, 1:] / np.where(counts > 0, counts, np.nan), 2)
