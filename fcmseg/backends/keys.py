"""Small integer rows as numbers that sort as the rows do, like the kernels' `pixel_key`."""

import numpy as np

from fcmseg.arrays import Array

MOST_KEY_BITS = 24


def key_bits(rows: Array) -> int:
    return int(8 * rows.itemsize * rows.shape[1])


def has_keys(rows: Array) -> bool:
    """Whether a table over all possible rows is small enough to index directly."""
    return rows.dtype.kind in "ui" and key_bits(rows) <= MOST_KEY_BITS


def keys_of(rows: Array) -> Array:
    keys = np.zeros(len(rows), np.intp)
    for column in rows.T:
        keys = (keys << 8) + column - _least(rows)
    return keys


def rows_of(keys: Array, like: Array) -> Array:
    """The inverse of `keys_of`. It overwrites `keys`, to save a copy of millions."""
    rows = np.empty((len(keys), like.shape[1]), like.dtype)
    for column in rows.T[::-1]:
        column[:] = keys  # keeps the lowest bits
        column += _least(rows)
        keys >>= 8
    return rows


def _least(rows: Array) -> int:
    return int(np.iinfo(rows.dtype.str).min)
