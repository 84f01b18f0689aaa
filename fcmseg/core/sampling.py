"""Hash sampling: a few thousand weighted values, chosen by what they are and not where they lie.

Rows are hashed into buckets, and one value stands for each bucket. So the same pixels give the
same draw, however they are cut into chunks or files.
"""

from functools import partial, reduce

import numpy as np

from fcmseg.arrays import Array, Floats, Mask
from fcmseg.backends import host
from fcmseg.backends.protocol import Backend
from fcmseg.core.chunks import Chunk, Source
from fcmseg.records import record
from fcmseg.threads import CACHE_VALUES, blocks, split

# So many rows show which value fills a bucket, if it has a few times a bucket's share.
VOTERS_PER_BUCKET = 16


@record
class Draw:
    """Weighted values that stand for all the samples."""

    values: Array
    weights: Floats  # how many pixels each value stands for
    repeats: Floats  # how often it is known to occur itself

    def thinned(self, size: int) -> "Draw":
        """Return at most `size` of the values, which stand for them all."""
        if len(self.values) <= size:
            return self
        kept, weights = thin(self.weights, size)
        return Draw(self.values.take(kept, axis=0), weights, self.repeats[kept])


@record
class _Buckets:
    """The buckets of some rows. Values are kept for all of them, or for those that have one."""

    weights: Floats
    ranks: Floats
    ranked: Array  # where there is weight, the value of least rank: a random one, by weight
    votes: Floats  # about how often `voted` occurs, less its rivals
    voted: Array  # where there are votes, the value that fills the bucket

    def absorb(self, other: "_Buckets") -> "_Buckets":
        """Return the buckets of both, in a time that follows the other's. These are used up."""
        ranked, voted = _for_all(self.ranked, self.weights), _for_all(self.voted, self.votes)
        is_lower = other.ranks < self.ranks
        ranked[is_lower] = other.ranked[is_lower[other.weights > 0]]
        votes, rivals = self.votes.copy(), np.flatnonzero(other.votes)
        agree = (voted[rivals] == other.voted).all(axis=1)
        votes[rivals] += np.where(agree, 1, -1) * other.votes[rivals]
        voted[votes < 0] = other.voted[votes[rivals] < 0]
        weights, ranks = self.weights + other.weights, np.minimum(self.ranks, other.ranks)
        return _Buckets(weights, ranks, ranked, np.abs(votes), voted)


def draw_samples(source: Source, size: int, backend: Backend) -> Draw:
    """Return about `size` weighted values of a source whose rows are all valid."""
    fill = partial(_fill_buckets, buckets=1 << (size - 1).bit_length(), backend=backend)
    buckets = reduce(_Buckets.absorb, filter(None, source.map(fill)))
    weights, usual, filled = buckets.weights, _median(buckets.weights), buckets.weights > 0
    values, kept = buckets.ranked, np.flatnonzero(filled)
    if len(values) > len(kept):  # closed up in place, since they can be a fit's largest table
        for span in blocks(len(kept), CACHE_VALUES // values.shape[1]):
            values[span] = values[kept[span]]
        values = values[: len(kept)]
    # Uncounted repeats, such as a background, have the rank of one pixel but overfill a bucket.
    overfull = (weights > 3 * usual + 8) & (buckets.votes > 0)
    if overfull.any():
        values[overfull[filled]] = _for_all(buckets.voted, buckets.votes)[overfull]
    return Draw(values, weights[filled], np.where(overfull, weights - usual, 1)[filled])


def draw_all(source: Source) -> Draw:
    """Return every distinct value of a source whose rows are all valid, sorted by hash."""
    chunks = list(source.map(Chunk.compacted))
    values = np.concatenate([chunk.values for chunk in chunks])
    hashes = host.hash_rows(values)
    _, firsts, kinds = np.unique(hashes, return_index=True, return_inverse=True)
    weights = np.bincount(kinds, np.concatenate([chunk.counts() for chunk in chunks]))
    return Draw(values.take(firsts, axis=0), weights.astype(float), weights.astype(float))


def thin(weights: Floats, size: int) -> tuple[Array, Floats]:
    """Return the indices at `size` even steps of the running weight, and their new weights.

    That keeps the heavy ones.
    """
    running = np.cumsum(weights)
    step = running[-1] / size
    times = np.bincount(running.searchsorted(step * (np.arange(size) + 0.5)))
    kept = np.flatnonzero(times)
    return kept, times[kept] * step


def quantiles(values: Array, weights: Floats, shares: Floats) -> Array:
    """Return, as (shares, d), each channel's least value with that share of the weight up to it."""
    found = np.empty((len(shares), values.shape[1]), values.dtype)
    for span in blocks(values.shape[1], CACHE_VALUES // len(values)):
        columns = np.ascontiguousarray(values.T[span])
        order = columns.argsort(axis=1)
        ranks = [each.searchsorted(shares * each[-1]) for each in weights[order].cumsum(axis=1)]
        lines = np.arange(len(order))[:, np.newaxis]
        found[:, span] = columns[lines, order[lines, np.minimum(ranks, len(values) - 1)]].T
    return found


def _fill_buckets(chunk: Chunk, buckets: int, backend: Backend) -> _Buckets | None:
    values, weights, _ = chunk
    if not len(values):
        return None
    records = backend.hash_sample(values, weights, buckets)
    rows = records["row"][records["weight"] > 0]
    ranked = np.empty((len(rows), values.shape[1]), values.dtype)
    backend.threads.map(
        # Any other mode would make NumPy copy them twice.
        lambda span: values.take(rows[span], axis=0, out=ranked[span], mode="clip"),
        split(len(rows), 8 * CACHE_VALUES // values.shape[1]),
    )
    votes, voted = np.zeros(buckets), values[:0]
    crowded = records["weight"] > 2 * _median(records["weight"]) + 8
    if weights is None and crowded.any():
        votes, voted = _modes(values, crowded)
    return _Buckets(records["weight"].copy(), records["rank"], ranked, votes, voted)


def _for_all(values: Array, amounts: Floats) -> Array:
    """Return a row for each bucket, given those, or the rows of the buckets that have an amount."""
    if len(values) == len(amounts):
        return values
    every = np.zeros((len(amounts), values.shape[1]), values.dtype)
    every[amounts > 0] = values
    return every


def _median(weights: Floats) -> float:
    return float(np.partition(weights, len(weights) // 2)[len(weights) // 2])


def _modes(values: Array, wanted: Mask) -> tuple[Floats, Array]:
    """Return about how often each wanted bucket's commonest value occurs, and those values."""
    voters, size = values, VOTERS_PER_BUCKET * len(wanted)
    if len(values) > size:
        voters = values.take(np.random.default_rng(0).integers(len(values), size=size), axis=0)
    hashes = host.hash_rows(voters)
    inside = np.flatnonzero(wanted[hashes % len(wanted)])
    found, firsts, counts = np.unique(hashes[inside], return_index=True, return_counts=True)
    votes, rows = np.zeros(len(wanted)), np.zeros(len(wanted), np.intp)
    rising = np.argsort(counts, kind="stable")  # so that a bucket's commonest is written last
    votes[found[rising] % len(wanted)] = counts[rising] * (len(values) / len(voters))
    rows[found[rising] % len(wanted)] = inside[firsts[rising]]
    return votes, voters.take(rows[votes > 0], axis=0)
