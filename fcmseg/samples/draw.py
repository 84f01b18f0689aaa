"""A few thousand weighted samples, chosen by their values and not by where they lie.

So the same pixels give the same draw, however they are cut into chunks or files. Values are dealt
into buckets by a hash, and each bucket is stood for by one of its values.
"""

from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.backends.protocol import Sweeps
from fcmseg.samples.chunks import Chunk
from fcmseg.samples.collect import Samples


@dataclass(frozen=True)
class Draw:
    values: Array
    weights: Floats  # how many pixels each value stands for
    repeats: Floats  # how often it is known to occur itself

    def chunk(self) -> Chunk:
        return Chunk(self.values, self.weights)


@dataclass(frozen=True)
class _Buckets:
    records: Array
    ranked: Array  # each bucket's value of least rank: a random one, by weight
    voted: Array  # its majority value, if it has one

    def __add__(self, other: "_Buckets") -> "_Buckets":
        ours, theirs = self.records, other.records
        outranked = theirs["rank"] < ours["rank"]
        agree = ours["voted_hash"] == theirs["voted_hash"]
        votes = ours["votes"] + np.where(agree, theirs["votes"], -theirs["votes"])
        merged = ours.copy()
        merged["weight"] += theirs["weight"]
        merged["rank"] = np.minimum(ours["rank"], theirs["rank"])
        merged["votes"] = np.abs(votes)
        merged["voted_hash"] = np.where(votes < 0, theirs["voted_hash"], ours["voted_hash"])
        return _Buckets(
            merged,
            np.where(outranked[:, None], other.ranked, self.ranked),
            np.where(votes[:, None] < 0, other.voted, self.voted),
        )


def draw_samples(samples: Samples, size: int, sweeps: Sweeps) -> Draw:
    """About `size` values, or all if there are no more."""
    distinct = samples.distinct
    if distinct is not None and len(distinct.values) <= size:
        return Draw(distinct.values, distinct.counts(), distinct.counts())
    deal = partial(_deal, buckets=1 << (size - 1).bit_length(), sweeps=sweeps)
    parts = (part for part in samples.source.map(deal) if part is not None)
    buckets = reduce(_Buckets.__add__, parts)
    weights = buckets.records["weight"]
    usual = np.partition(weights, len(weights) // 2)[len(weights) // 2]
    # Uncounted repeats, such as a background, have the rank of one pixel but overfill a bucket.
    overfull = (weights > 3 * usual + 8) & (distinct is None)
    values = np.where(overfull[:, None], buckets.voted, buckets.ranked)
    filled = weights > 0
    return Draw(values[filled], weights[filled], np.where(overfull, weights - usual, 1)[filled])


def _deal(chunk: Chunk, buckets: int, sweeps: Sweeps) -> _Buckets | None:
    values, weights, _ = chunk
    if not len(values):
        return None
    parts = (
        _Buckets(records, *(values.take(records[key], axis=0) for key in ("ranked", "voted")))
        for records in sweeps.deal(values, weights, buckets)
    )
    return reduce(_Buckets.__add__, parts)
