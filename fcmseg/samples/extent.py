"""How many samples there are, and the least and greatest value in each channel."""

from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from fcmseg.arrays import Array
from fcmseg.errors import InputError
from fcmseg.samples.chunks import Chunk
from fcmseg.samples.collect import Samples
from fcmseg.threads import CACHE_VALUES, Threads, blocks

# NumPy reduces narrow rows slowly, so this many are taken as one wide row.
FOLD = 512


@dataclass(frozen=True)
class Extent:
    pixels: int
    low: Array  # in the samples' own type
    high: Array

    def __or__(self, other: "Extent") -> "Extent":
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Extent(self.pixels + other.pixels, low, high)


def find_extent(samples: Samples, threads: Threads) -> Extent:
    parts = [
        part for parts in samples.source.map(partial(_parts, threads=threads)) for part in parts
    ]
    if not parts:
        raise InputError(
            "Every pixel is left out, by the mask, nodata, transparency or non-finite values."
        )
    return reduce(Extent.__or__, parts)


def _parts(chunk: Chunk, threads: Threads) -> list[Extent]:
    size = 16 * CACHE_VALUES // (chunk.values.shape[1] * chunk.values.itemsize)
    spans = blocks(len(chunk.values), size // FOLD * FOLD or FOLD)
    return threads.map(lambda span: _extent(chunk.part(span)), spans)


def _extent(chunk: Chunk) -> Extent:
    count, channels = chunk.values.shape
    whole = count - count % FOLD
    wide, spare = chunk.values[:whole].reshape(-1, FOLD * channels), chunk.values[whole:]

    def extreme(pick: np.ufunc) -> Array:
        rows = [pick.reduce(wide).reshape(FOLD, channels), spare] if whole else [spare]
        return np.asarray(pick.reduce(np.concatenate(rows).T.copy(), axis=1))

    pixels = count if chunk.weights is None else int(chunk.weights.sum())
    return Extent(pixels, extreme(np.minimum), extreme(np.maximum))
