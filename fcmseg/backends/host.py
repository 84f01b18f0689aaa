"""Single sweeps over samples that stay on the host, since a transfer would cost more."""

import numpy as np

from fcmseg.arrays import Array, Floats, Mask
from fcmseg.backends import _native
from fcmseg.backends.protocol import key_bits
from fcmseg.threads import Threads, split

SPAN_VALUES = 1 << 18
BUCKET = np.dtype(
    [
        ("weight", "f8"),
        ("rank", "f8"),
        ("ranked", "i8"),
        ("votes", "f8"),
        ("voted", "i8"),
        ("voted_hash", "u8"),
    ]
)


def sweep_spans(rows: Array, most: int = 64) -> list[slice]:
    return split(len(rows), SPAN_VALUES // rows.shape[1], most)


def count_rows(rows: Array, valid: Mask | None, limit: int) -> tuple[Array, Floats] | None:
    """The distinct valid rows and their counts, or None as soon as they exceed `limit`."""
    room = min(limit, len(rows))
    firsts, counts = np.empty(room, np.int64), np.empty(room)
    found = _native.count_rows(rows, valid, firsts, counts)
    return None if found < 0 else (rows[firsts[:found]], counts[:found])


def look_up(pixels: Array, values: Array, labels: Array, threads: Threads) -> Array:
    """Each pixel's label, given the `labels` of the distinct `values`; 0 for any other value."""
    table = np.zeros(1 << key_bits(pixels), labels.dtype)
    _native.fill_table(values, labels, table)
    found = np.empty(len(pixels), labels.dtype)
    threads.map(lambda span: _native.look_up(pixels[span], table, found[span]), sweep_spans(pixels))
    return found


def class_moments(
    rows: Array,
    weights: Floats | None,
    labels: Array,
    references: Floats,
    scale: float,
    threads: Threads,
) -> Floats:
    """(c, 1 + 2d): each class's weight, its scaled deviations from its reference, their squares."""
    shape = len(references), 1 + 2 * rows.shape[1]

    def partial(span: slice) -> Floats:
        moments = np.zeros(shape)
        counts = None if weights is None else weights[span]
        _native.class_moments(rows[span], counts, labels[span], references, scale, moments)
        return moments

    return sum(threads.map(partial, sweep_spans(rows)), np.zeros(shape))


def deal_rows(rows: Array, weights: Floats | None, buckets: int) -> Array:
    """BUCKET records for the rows, dealt by a hash of their values."""
    records = np.zeros(buckets, BUCKET)
    records["rank"] = np.inf
    _native.deal_rows(rows, weights, records.view(np.uint8))
    return records
