"""Equal pixels have equal memberships, so they are clustered as one sample with a count."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

from fcmseg.arrays import Array
from fcmseg.backends import host
from fcmseg.backends.keys import has_keys, keys_of
from fcmseg.backends.protocol import Backend
from fcmseg.samples.chunks import Chunk, Held, Source
from fcmseg.samples.table import CountTable


@dataclass(frozen=True)
class Samples:
    """The valid pixels' values. No chunk of the source has rows that are left out."""

    source: Source
    # All of them, ascending and with their counts, if the pixels collapse to few enough.
    distinct: Chunk | None = None

    @classmethod
    def of_distinct(cls, chunk: Chunk) -> "Samples":
        return cls(Held([chunk]), chunk)


def collect(pixels: Source, backend: Backend, most: float = math.inf) -> Samples:
    """`most` is how many distinct values of several chunks there is memory for."""
    distinct = _merge_all(pixels.map(partial(_tally, backend=backend)), most)
    if distinct is None:
        return Samples(pixels.transformed(Chunk.compacted))
    return Samples.of_distinct(distinct)


def merge(*chunks: Chunk) -> Chunk:
    """The distinct rows, ascending, with their total counts."""
    values = np.concatenate([chunk.values for chunk in chunks])
    counts = np.concatenate([chunk.counts() for chunk in chunks])
    if not len(values):
        return Chunk(values, counts)
    if has_keys(values):
        keys = keys_of(values)
        order = np.argsort(keys, kind="stable")  # which is linear on sorted runs
        changes = np.diff(keys[order]) != 0
    else:
        order = _lexical_order(values)
        changes = (values[order[1:]] != values[order[:-1]]).any(axis=1)
    firsts = np.flatnonzero(np.append(True, changes))
    return Chunk(values.take(order[firsts], axis=0), np.add.reduceat(counts[order], firsts))


def _most_distinct(values: Array) -> int:
    """Beyond this, sorting the values would cost more than it saves. Far above any class count."""
    return 1 << 16 if values.shape[1] == 1 else 1 << 13


def _tally(pixels: Chunk, backend: Backend) -> Chunk | None:
    values = pixels.values
    if has_keys(values):
        if values.dtype.kind == "u":
            return Chunk(*backend.histogram(values, pixels.valid))
        rows, counts = backend.histogram(values.view(f"u{values.itemsize}"), pixels.valid)
        return merge(Chunk(rows.view(values.dtype), counts))
    found = host.count_rows(values, pixels.valid, _most_distinct(values))
    return None if found is None else merge(Chunk(*found))


def _merge_all(tallies: Iterable[Chunk | None], most: float) -> Chunk | None:
    total, table = None, None
    for tally in tallies:
        if tally is None:
            return None
        if total is None:
            total = tally
        elif has_keys(tally.values):
            table = table or CountTable(total)
            table.add(tally)
            if table.distinct > most:
                return None
        else:
            total = merge(total, tally)
            if len(total.values) > _most_distinct(total.values):
                return None
    return table.chunk() if table else total


def _lexical_order(values: Array) -> Array:
    order = np.argsort(values[:, 0])
    leading = values[order, 0]
    tied = values.shape[1] > 1 and (leading[1:] == leading[:-1]).any()
    return np.lexsort(values.T[::-1]) if tied else order
