"""Single sweeps over rows in the image's own type, on the host, and the keys of small rows."""

from collections.abc import Callable

import numpy as np

from fcmseg.arrays import Array, Floats, Mask
from fcmseg.backends import _native
from fcmseg.backends.protocol import BUCKET
from fcmseg.threads import Threads, split

SPAN_VALUES = 1 << 18
MAX_KEY_BITS = 24


class HostSweeps:
    """The statistics of a `Backend`, on the CPU's threads. Every back end inherits them."""

    def __init__(self, threads: Threads) -> None:
        self.threads = threads

    def count_rows(
        self, rows: Array, valid: Mask | None, limit: int
    ) -> tuple[Array, Floats] | None:
        rows, room = np.asarray(rows), min(limit, len(rows))
        firsts, counts = np.empty(room, np.int64), np.empty(room)
        found = _native.count_rows(rows, valid, firsts, counts)
        return None if found < 0 else (rows[firsts[:found]], counts[:found])

    def look_up(self, pixels: Array, values: Array, labels: Array) -> Array:
        table, found = label_table(values, labels), np.empty(len(pixels), labels.dtype)
        self.threads.map(
            lambda span: _native.look_up(pixels[span], table, found[span]), _spans(pixels)
        )
        return found

    def bounds(self, rows: Array) -> Array:
        return self._bounds(rows, lambda span: bounds(rows[span]))

    def _bounds(self, rows: Array, sweep: Callable[[slice], Array]) -> Array:
        parts = np.array(self.threads.map(sweep, _spans(rows)))
        if len(parts) == 1:
            return np.asarray(parts[0])
        return np.array([parts[:, 0].min(axis=0), parts[:, 1].max(axis=0)])

    def hash_sample(self, rows: Array, weights: Floats | None, buckets: int) -> Array:
        keys = self._hashes(rows)

        def partial(span: slice) -> Array:
            records = np.zeros(buckets, BUCKET)
            records["rank"] = np.inf
            counts = None if weights is None else weights[span]
            _native.hash_sample(keys[span], keys is not rows, counts, records.view(np.uint8))
            records["row"] += span.start
            return records

        merged, *others = self.threads.map(partial, _spans(keys, self.threads.count))
        for other in others:
            merged["weight"] += other["weight"]
            merged["row"] = np.where(other["rank"] < merged["rank"], other["row"], merged["row"])
            merged["rank"] = np.minimum(other["rank"], merged["rank"])
        return merged

    def _hashes(self, rows: Array) -> Array:
        """Return the rows' hashes as a column, if a back end keeps those, or else the rows."""
        return rows

    def class_moments(
        self, rows: Array, weights: Floats | None, labels: Array, references: Floats, scale: float
    ) -> Floats:
        shape = len(references), 1 + 2 * rows.shape[1]

        def partial(span: slice) -> Floats:
            moments = np.zeros(shape)
            counts = None if weights is None else weights[span]
            values, classes = np.asarray(rows[span]), np.asarray(labels[span])
            _native.class_moments(values, counts, classes, references, scale, moments)
            return moments

        return self.threads.sum(partial, _spans(rows), np.zeros(shape))


def _spans(rows: Array, max_spans: int = 64) -> list[slice]:
    return split(len(rows), SPAN_VALUES // rows.shape[1], max_spans)


def bounds(rows: Array, hashes: Array | None = None) -> Array:
    """Return (2, d): each channel's least and greatest value, found on the calling thread.

    The rows' `hashes` are written on the way.
    """
    found = rows[:1].repeat(2, axis=0)
    _native.widen_bounds(rows, found, hashes)
    return found


def solid_bounds(upper: Array, lower: Array, columns: int, valid: Mask | None) -> Array:
    """Return (2, d): the least maximum and the greatest minimum of 2 x 2 blocks of pixels.

    `upper` and `lower` are the rows of pairs of lines of `columns` pixels. `valid` marks blocks.
    """
    found = np.empty((2, upper.shape[1]), upper.dtype)
    _native.solid_bounds(np.asarray(upper), np.asarray(lower), columns, valid, found)
    return found


def hash_rows(rows: Array) -> Array:
    """Return the hash of each row, by which `hash_sample` chooses its bucket."""
    hashes = np.empty(len(rows), np.uint64)
    _native.hash_rows(np.asarray(rows), hashes)
    return hashes


def label_table(values: Array, labels: Array) -> Array:
    """Return the label for every key, given those of some values, and 0 for the others."""
    table = np.zeros(1 << key_bits(values), labels.dtype)
    _native.fill_table(values, labels, table)
    return table


def key_bits(rows: Array) -> int:
    return int(8 * rows.itemsize * rows.shape[1])


def has_keys(rows: Array) -> bool:
    """Return whether the rows are integers so small that a table can list all possible ones."""
    return rows.dtype.kind in "ui" and key_bits(rows) <= MAX_KEY_BITS


def keys_of(rows: Array) -> Array:
    """Return a number for each row that sorts as the rows do, like the kernels' `pixel_key`."""
    keys = np.zeros(len(rows), np.intp)
    for column in rows.T:
        keys = (keys << 8) + column - np.iinfo(rows.dtype.str).min
    return keys


def rows_of(keys: Array, like: Array) -> Array:
    """Return the rows of the type of `like` that have these keys, which are overwritten."""
    rows = np.empty((len(keys), like.shape[1]), like.dtype)
    for column in rows.T[::-1]:
        column[:] = keys  # keeps the lowest bits
        column += np.iinfo(rows.dtype.str).min
        keys >>= 8
    return rows
