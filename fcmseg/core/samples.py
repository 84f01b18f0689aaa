"""The samples of a fit. Equal pixels have equal memberships, so they become one weighted sample."""

import math
from collections.abc import Iterable
from functools import partial, reduce

import numpy as np

from fcmseg.arrays import Array
from fcmseg.backends.host import has_keys, key_bits, keys_of, rows_of
from fcmseg.backends.protocol import Backend
from fcmseg.core.chunks import Chunk, Held, Source, merge
from fcmseg.core.sampling import Draw, draw_all, draw_samples, quantiles
from fcmseg.errors import InputError
from fcmseg.records import record
from fcmseg.threads import CACHE_VALUES, Threads, blocks, cached_property

DRAW_SIZE = 8192
MAX_WHOLE_VALUES = 1 << 21
# So many distinct colours are kept, however little memory there is.
MIN_DISTINCT = 1 << 21
# Sorting takes about 60 bytes a row, so more weighted rows than this go through a `CountTable`.
MAX_SORTED_ROWS = 1 << 18


@record
class Extent:
    """The samples' total weight, and each channel's least and greatest value."""

    weight: float
    low: Array  # in the samples' own type
    high: Array

    @property
    def pixels(self) -> int:
        return round(self.weight)

    def scale(self, other: float = 0.0) -> float:
        """Return a power of two that brings every value, and `other`, to between -1 and 1."""
        largest = max(-float(self.low.min()), float(self.high.max()), other)
        return math.ldexp(1, min(-math.frexp(largest)[1], 1000))

    def __or__(self, other: "Extent") -> "Extent":
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Extent(self.weight + other.weight, low, high)


@record
class Samples:
    """Valid, finite rows, and the facts about them that several steps need, each found once."""

    source: Source
    backend: Backend
    distinct: Chunk | None = None  # all of them, ascending and weighted, if they are few enough
    max_distinct: float = math.inf

    @property
    def threads(self) -> Threads:
        return self.backend.threads

    @cached_property
    def extent(self) -> Extent:
        if parts := list(filter(None, self.source.map(partial(_extent, self.backend)))):
            return reduce(Extent.__or__, parts)
        raise InputError(
            "Every pixel is left out, by the mask, nodata, transparency or non-finite values."
        )

    @cached_property
    def draw(self) -> Draw:
        return self._draw(DRAW_SIZE)

    def draw_of(self, size: int) -> Draw:
        """Return about `size` values that stand for the samples, and no fewer than `draw` has."""
        return self.draw if size <= DRAW_SIZE else self._draw(size)

    def _draw(self, size: int) -> Draw:
        if self.distinct is not None and len(self.distinct.values) <= size:
            return Draw(self.distinct.values, self.distinct.counts(), self.distinct.counts())
        is_few = partial(is_drawn_whole, channels=len(self.extent.low), size=size)
        if is_few(self.extent.pixels) and is_few(sum(self.source.map(_count))):
            return draw_all(self.source)
        return draw_samples(self.source, size, self.backend)

    def quantile(self, share: float) -> Array:
        """Return each channel's exact quantile. Only values that the draw puts near are sorted."""
        draw, extent, size = self.draw, self.extent, len(self.draw.values)
        margin = (6 * np.sqrt(size * share * (1 - share)) + 6) / size
        low, high = quantiles(draw.values, draw.weights, share + np.array([-margin, margin]))
        low = extent.low if share <= margin else low
        high = extent.high if share + margin >= 1 else high
        parts = list(self.source.map(partial(_bracket, low=low, high=high)))
        found = np.empty_like(low)
        for channel, pieces in enumerate(zip(*parts, strict=True)):
            inside = merge(*(chunk for _, chunk in pieces))
            wanted = share * extent.weight - sum(below for below, _ in pieces)
            within = np.array([wanted / inside.counts().sum()])
            found[channel] = quantiles(inside.values, inside.counts(), within).item()
        return found


def collect(rows: Source, backend: Backend, max_distinct: float = math.inf) -> Samples:
    """Return the samples of finite rows: the distinct ones with their weights, if they are few.

    `max_distinct` is how many distinct 8- or 16-bit rows there is memory for.
    """
    tallies = rows.map(partial(_tally, backend, not isinstance(rows, Held)))
    distinct = _merge_tallies(tallies, max_distinct)
    source = rows.transformed(Chunk.compacted) if distinct is None else Held([distinct])
    return Samples(source, backend, distinct, max_distinct)


class CountTable:
    """Adds up the weights of rows that have keys, in a time that does not grow with the total."""

    def __init__(self, first: Chunk) -> None:
        # One more than a row's count, or 0 if it is absent. Colours need 2^24, hence 16 bits.
        self._counts = np.zeros(1 << key_bits(first.values), np.uint16)
        self._overflow = merge(first.part(slice(0)))  # the weights that do not fit there
        self.distinct = 0
        self.add(first)

    def add(self, tally: Chunk) -> None:
        """Add rows that are distinct from each other."""
        for span in blocks(len(tally.values), CACHE_VALUES):
            part = tally.part(span)
            keys, weights = keys_of(part.values), part.counts().astype(np.float64)
            counts = self._counts[keys]
            self.distinct += len(keys) - int(np.count_nonzero(counts))
            counts = np.maximum(counts, 1)
            spills = (counts + weights >= 1 << 16) | (weights != np.floor(weights))
            self._counts[keys] = counts + np.where(spills, 0, weights)
            if spills.any():
                self._overflow = merge(self._overflow, part._replace(valid=spills).compacted())

    def drain(self) -> Chunk:
        """Return the rows that occur, ascending, with their weights. The table is used up."""
        like, spilled, start = self._overflow.values, keys_of(self._overflow.values), self.distinct
        rows, weights = np.empty((start, like.shape[1]), like.dtype), np.empty(start)
        for span in reversed(blocks(len(self._counts), 2 * CACHE_VALUES)):
            keys = np.flatnonzero(self._counts[span] != 0) + span.start
            start, end = start - len(keys), start
            weights[start:end] = self._counts[keys] - 1
            own = slice(*np.searchsorted(spilled, [span.start, span.stop]))
            weights[start + np.searchsorted(keys, spilled[own])] += self._overflow.counts()[own]
            rows[start:end] = rows_of(keys, like)
            self._counts.resize(span.start, refcheck=False)
        return Chunk(rows, weights)


def is_drawn_whole(count: int, channels: int, size: int) -> bool:
    """Return whether a draw takes all samples: it would save little, and miscount many."""
    return count <= 2 * size and count * channels <= MAX_WHOLE_VALUES


def max_sorted_distinct(channels: int) -> int:
    """Return how many distinct rows without keys are worth sorting: far above any class count."""
    return 1 << 16 if channels == 1 else 1 << 13


def _tally(backend: Backend, narrow: bool, chunk: Chunk) -> Chunk | None:
    """Return a chunk's distinct valid rows with their weights, or None if they are too many.

    `narrow` gives counts in the least type that holds them, for tallies that wait in a queue.
    """
    values, weights, valid = chunk
    if not has_keys(values):
        found = backend.count_rows(values, valid, max_sorted_distinct(values.shape[1]))
        return found and merge(Chunk(*found) if weights is None else chunk.compacted())
    if weights is not None and 2 * np.count_nonzero(is_one := weights == 1) > len(weights):
        # Such as a picture's opaque pixels, which are quicker to count than to sort.
        masks = [is_one, ~is_one] if valid is None else [is_one & valid, ~is_one & valid]
        ones, others = Chunk(values, None, masks[0]), chunk._replace(valid=masks[1]).compacted()
        return merge(*filter(None, (_tally(backend, False, each) for each in (ones, others))))
    if weights is not None:
        parts = map(chunk.part, blocks(len(values), MAX_SORTED_ROWS) or [slice(0)])
        return _merge_tallies((merge(part.compacted()) for part in parts), math.inf)
    rows, counts = backend.histogram(values.view(f"u{values.itemsize}"), valid)
    if values.dtype.kind == "i":
        return merge(Chunk(rows.view(values.dtype), counts))
    if narrow:
        return Chunk(rows.copy(), counts.astype(np.min_scalar_type(int(counts.max(initial=0)))))
    return Chunk(rows, counts)


def _merge_tallies(tallies: Iterable[Chunk | None], max_distinct: float) -> Chunk | None:
    """Return the sum of the tallies, or None as soon as it has too many distinct rows."""
    total: Chunk | CountTable | None = None
    for tally in tallies:
        if tally is None or len(tally.values) > max_distinct:
            return None
        if total is None:
            total = tally
        elif isinstance(total, CountTable) or has_keys(total.values):
            total = total if isinstance(total, CountTable) else CountTable(total)
            total.add(tally)
            if total.distinct > max_distinct:
                return None
        else:
            total = merge(total, tally)
            if len(total.values) > max_sorted_distinct(total.values.shape[1]):
                return None
    if isinstance(total, CountTable):
        return total.drain()
    return total and Chunk(total.values, total.counts().astype(np.float64, copy=False))


def _count(chunk: Chunk) -> int:
    return len(chunk.values)


def _extent(backend: Backend, chunk: Chunk) -> Extent | None:
    if not len(chunk.values):
        return None
    weight = len(chunk.values) if chunk.weights is None else float(chunk.weights.sum())
    return Extent(weight, *backend.bounds(chunk.values))


def _bracket(chunk: Chunk, low: Array, high: Array) -> list[tuple[float, Chunk]]:
    """Return each channel's weight below `low`, and its distinct values from there to `high`."""
    found, weights = [], chunk.weights
    for column, start, stop in zip(chunk.values.T, low, high, strict=True):
        column = np.ascontiguousarray(column)
        below = column < start
        inside = ~below & (column <= stop)
        under = np.count_nonzero(below) if weights is None else weights.sum(where=below)
        counts = None if weights is None else weights[inside]
        found.append((float(under), merge(Chunk(column[inside, None], counts))))
    return found
