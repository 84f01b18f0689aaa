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
from fcmseg.threads import CACHE_VALUES, Threads, blocks, split

# So many rows show which value fills a bucket, if it has a few times a bucket's share.
VOTERS_PER_BUCKET = 16
MIN_MOVED_BYTES = 128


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
    """The buckets of some rows. Those of several chunks add up."""

    weights: Floats
    ranks: Floats
    ranked: Array  # each bucket's value of least rank: a random one, by weight
    votes: Floats  # about how often `voted` occurs, less its rivals
    voted: Array  # the value that fills the bucket, if one does

    def __add__(self, other: "_Buckets") -> "_Buckets":
        agree = (self.voted == other.voted).all(axis=1)
        votes = self.votes + np.where(agree, other.votes, -other.votes)
        return _Buckets(
            self.weights + other.weights,
            np.minimum(self.ranks, other.ranks),
            np.where((other.ranks < self.ranks)[:, None], other.ranked, self.ranked),
            np.abs(votes),
            np.where(votes[:, None] < 0, other.voted, self.voted),
        )


def draw_samples(source: Source, size: int, backend: Backend) -> Draw:
    """Return about `size` weighted values of a source whose rows are all valid."""
    fill = partial(_fill_buckets, buckets=1 << (size - 1).bit_length(), backend=backend)
    buckets = reduce(_Buckets.__add__, filter(None, source.map(fill)))
    weights, usual = buckets.weights, _median(buckets.weights)
    # Uncounted repeats, such as a background, have the rank of one pixel but overfill a bucket.
    overfull = (weights > 3 * usual + 8) & (buckets.votes > 0)
    values, repeats = buckets.ranked, np.where(overfull, weights - usual, 1)
    values[overfull] = buckets.voted[overfull]
    filled = np.flatnonzero(weights)
    if values[0].nbytes < MIN_MOVED_BYTES:
        return Draw(values.take(filled, axis=0), weights[filled], repeats[filled])
    # Long rows are not copied again: the last ones move into the few empty buckets.
    order = np.arange(len(filled))
    empty, last = np.flatnonzero(weights[order] == 0), filled[filled >= len(filled)]
    order[empty], values[empty] = last, values[last]
    return Draw(values[: len(order)], weights[order], repeats[order])


def draw_all(source: Source) -> Draw:
    """Return every distinct value of a source whose rows are all valid, sorted by hash."""
    chunks = list(source.map(Chunk.compacted))
    values = np.concatenate([chunk.values for chunk in chunks])
    hashes = host.hash_rows(values, Threads(1))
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
    rows, ranked = records["row"].copy(), np.empty((buckets, values.shape[1]), values.dtype)
    backend.threads.map(
        lambda span: values.take(rows[span], axis=0, out=ranked[span], mode="clip"),
        split(buckets, 8 * CACHE_VALUES // values.shape[1]),
    )
    votes, voted = np.zeros(buckets), ranked
    crowded = records["weight"] > 2 * _median(records["weight"]) + 8
    if weights is None and crowded.any():
        votes, voted = _modes(values, crowded)
    return _Buckets(records["weight"].copy(), records["rank"], ranked, votes, voted)


def _median(weights: Floats) -> float:
    return float(np.partition(weights, len(weights) // 2)[len(weights) // 2])


def _modes(values: Array, wanted: Mask) -> tuple[Floats, Array]:
    """Return about how often each wanted bucket's commonest value occurs, and that value."""
    voters, size = values, VOTERS_PER_BUCKET * len(wanted)
    if len(values) > size:
        voters = values.take(np.random.default_rng(0).integers(len(values), size=size), axis=0)
    hashes = host.hash_rows(voters, Threads(1))
    inside = np.flatnonzero(wanted[hashes % len(wanted)])
    found, firsts, counts = np.unique(hashes[inside], return_index=True, return_counts=True)
    votes, rows = np.zeros(len(wanted)), np.zeros(len(wanted), np.intp)
    rising = np.argsort(counts, kind="stable")  # so that a bucket's commonest is written last
    votes[found[rising] % len(wanted)] = counts[rising] * (len(values) / len(voters))
    rows[found[rising] % len(wanted)] = inside[firsts[rising]]
    return votes, voters.take(rows, axis=0)
