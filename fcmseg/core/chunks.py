"""Rows of values with their weights, and sources that give them a chunk at a time."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from fcmseg.arrays import Array, Floats, Mask
from fcmseg.backends.host import has_keys, key_bits, keys_of, rows_of
from fcmseg.records import record
from fcmseg.threads import CACHE_VALUES, Threads, blocks

Part = TypeVar("Part")

# NumPy is slow along short rows, so this many are clamped as one wide row.
FOLDED_ROWS = 256
# C++ lacks these types, so rows are held in the nearest one that it has.
STAND_INS = {np.bool_: np.uint8, np.float16: np.float32, np.longdouble: np.float64}


class Chunk(NamedTuple):
    """Some rows of values: pixels, or samples that each stand for several pixels."""

    values: Array  # (n, d), contiguous, in the image's own type
    weights: Floats | None = None  # positive; None where each row counts once
    valid: Mask | None = None  # None where no row is left out

    @classmethod
    def of_pixels(cls, pixels: Array, valid: Mask | None = None) -> "Chunk":
        """Return a row for each pixel of a channels-last array, copying only if necessary."""
        values, dtype = pixels, pixels.dtype
        if dtype.type in STAND_INS or not (dtype.isnative and pixels.flags.aligned):
            values = pixels.astype(STAND_INS.get(dtype.type, dtype.newbyteorder("=")), order="C")
        values = values if values.flags.c_contiguous else values.copy()
        mask = None if valid is None else np.ascontiguousarray(valid).reshape(-1)
        return cls(values.reshape(-1, pixels.shape[-1]), None, mask)

    def finite(self, threads: Threads) -> "Chunk":
        """Return the chunk with the rows that hold a NaN or an infinity marked as not valid."""
        if self.values.dtype.kind != "f":
            return self
        valid = np.ones(len(self.values), bool)

        def check(span: slice) -> None:
            if not (finite := np.isfinite(self.values[span])).all():
                valid[span] = finite.T.copy().all(axis=0)

        threads.map(check, blocks(len(valid), 4 * CACHE_VALUES // self.values.shape[1]))
        if valid.all():
            return self
        return self._replace(valid=valid if self.valid is None else valid & self.valid)

    def part(self, span: slice) -> "Chunk":
        weights = None if self.weights is None else self.weights[span]
        return Chunk(self.values[span], weights, None if self.valid is None else self.valid[span])

    def compacted(self) -> "Chunk":
        """Return only the valid rows."""
        values, weights, valid = self
        if valid is None:
            return self
        # With a row as one item, NumPy copies each run of valid rows in one go.
        rows = values.view(f"V{values.shape[1] * values.itemsize}")[:, 0][valid]
        values = rows.view(values.dtype).reshape(-1, values.shape[1])
        return Chunk(values, None if weights is None else weights[valid])

    def counts(self) -> Floats:
        """Return each row's weight, which is 1 where the chunk has none."""
        return np.ones(len(self.values)) if self.weights is None else self.weights


class Source(Protocol):
    """Chunks that can be gone through many times. The work may be pickled and run elsewhere."""

    def map(self, work: Callable[[Chunk], Part]) -> Iterable[Part]:
        """Return `work(chunk)` for each chunk, in a fixed order."""

    def transformed(self, change: Callable[[Chunk], Chunk]) -> "Source":
        """Return the source whose chunks are `change(chunk)`."""


@record
class Held:
    """A source whose chunks are in memory."""

    chunks: Sequence[Chunk]

    def map(self, work: Callable[[Chunk], Part]) -> Iterable[Part]:
        return map(work, self.chunks)

    def transformed(self, change: Callable[[Chunk], Chunk]) -> "Held":
        return Held(list(self.map(change)))


def merge(*chunks: Chunk) -> Chunk:
    """Return the distinct rows of the chunks, ascending, with their total weights."""
    values = np.concatenate([chunk.values for chunk in chunks])
    counts = np.concatenate([chunk.counts() for chunk in chunks], dtype=np.float64)
    if not len(values):
        return Chunk(values, counts)
    if has_keys(values):
        keys = keys_of(values)
        if len(keys) >= 1 << key_bits(values):
            totals = np.bincount(keys, counts)
            return Chunk(rows_of(np.flatnonzero(totals), values), totals[totals > 0].astype(float))
        order = np.argsort(keys, kind="stable")  # which is linear on sorted runs
        changes = np.diff(keys[order]) != 0
    else:
        order = np.argsort(values[:, 0])
        if values.shape[1] > 1 and (values[order[1:], 0] == values[order[:-1], 0]).any():
            order = np.lexsort(values.T[::-1])
        changes = (values[order[1:]] != values[order[:-1]]).any(axis=1)
    firsts = np.flatnonzero(np.append(True, changes))
    return Chunk(values.take(order[firsts], axis=0), np.add.reduceat(counts[order], firsts))


def in_dtype(values: Floats, dtype: np.dtype[np.generic]) -> Array:
    """Return the nearest values that the type can hold."""
    if dtype.kind == "f":
        return values.astype(dtype)
    if dtype.kind == "b":
        return np.rint(values) > 0
    low, high = np.iinfo(dtype.name).min, np.iinfo(dtype.name).max
    # The largest 64-bit integers round up, and out of range, as floats.
    return np.rint(values).clip(float(low), float(high - (high >> 53))).astype(dtype)


def clamp_rows(rows: Array, low: Array, high: Array) -> Array:
    """Return `rows.clip(low, high)`, computed faster than NumPy does for short rows."""
    clamped = np.empty(rows.shape, np.result_type(rows, low))
    whole, width = len(rows) - len(rows) % FOLDED_ROWS, FOLDED_ROWS * rows.shape[1]
    wide, limits = rows[:whole].reshape(-1, width), np.tile([low, high], FOLDED_ROWS)
    wide.clip(*limits, out=clamped[:whole].reshape(-1, width))
    rows[whole:].clip(low, high, out=clamped[whole:])
    return clamped
