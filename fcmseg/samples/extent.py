"""How many samples there are, and the least and greatest value in each channel."""

from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from fcmseg.arrays import Array
from fcmseg.backends.protocol import Sweeps
from fcmseg.errors import InputError
from fcmseg.samples.chunks import Chunk
from fcmseg.samples.collect import Samples


@dataclass(frozen=True)
class Extent:
    pixels: int
    low: Array  # in the samples' own type
    high: Array

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite([self.low, self.high]).all())

    def __or__(self, other: "Extent") -> "Extent":
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Extent(self.pixels + other.pixels, low, high)


def find_extent(samples: Samples, sweeps: Sweeps) -> Extent:
    parts = [part for part in samples.source.map(partial(_extent, sweeps)) if part is not None]
    if not parts:
        raise InputError(
            "Every pixel is left out, by the mask, nodata, transparency or non-finite values."
        )
    return reduce(Extent.__or__, parts)


def _extent(sweeps: Sweeps, chunk: Chunk) -> Extent | None:
    if not len(chunk.values):
        return None
    pixels = len(chunk.values) if chunk.weights is None else int(chunk.weights.sum())
    return Extent(pixels, *sweeps.bounds(chunk.values))
