"""Adds up the counts of many chunks, each in a time that does not grow with the total."""

import numpy as np

from fcmseg.backends.keys import key_bits, keys_of, rows_of
from fcmseg.samples.chunks import Chunk


class CountTable:
    """A count for every possible row, for rows that have keys."""

    def __init__(self, first: Chunk) -> None:
        self._like = first.values[:0].copy()
        self._counts = np.zeros(1 << key_bits(first.values), np.uint32)
        self.distinct = 0
        self.add(first)

    def add(self, tally: Chunk) -> None:
        """Its rows are distinct."""
        keys = keys_of(tally.values)
        before = self._counts[keys]
        self.distinct += len(keys) - int(np.count_nonzero(before))
        after = before + tally.counts()
        # Narrow counts halve the table, which for colours is the largest thing in memory.
        if after.max(initial=0) > np.iinfo(self._counts.dtype).max:
            self._counts = self._counts.astype(np.uint64)
        self._counts[keys] = after

    def chunk(self) -> Chunk:
        """The rows that occur, ascending."""
        keys = np.flatnonzero(self._counts)
        counts = self._counts[keys].astype(np.float64)
        return Chunk(rows_of(keys, self._like), counts)
