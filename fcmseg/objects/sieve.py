"""The sieve of `--min-size`: each small connected part takes the class of its largest neighbour.

A part joins only a neighbour that is larger than itself, and follows it if that one is small too.
Rounds of this go on until no small part has a neighbour. Only the parts that lie on the seams of
blocks are known beyond their own block, so the memory does not grow with the number of parts.
"""

from typing import NamedTuple

import numpy as np

from fcmseg.arrays import Array
from fcmseg.objects.blocks import Block, PixelMap, Space
from fcmseg.objects.parts import (
    Faces,
    Parts,
    Runs,
    Seams,
    best_edges,
    connected_parts,
    faces_of,
    neighbour_offsets,
    roots_of,
)

# Work on a block of pure noise takes this much a pixel.
PIXEL_BYTES = 160
# An image of a single block takes half of the passes, which outweighs the cache and the threads.
MAX_WHOLE_PIXELS, MAX_BLOCK_PIXELS = 1 << 24, 1 << 21
# Followers beyond this share of a block, as in a dithered picture, are not kept but found again.
MAX_FOLLOWER_SHARE = 0.02


def sieve(labels: PixelMap, min_size: int, space: Space) -> PixelMap:
    """Return the labels without parts under `min_size` pixels. Label 0 neither gives nor takes."""
    is_small = np.take(space.shape, space.axes).prod() <= MAX_WHOLE_PIXELS
    blocks = space.blocks(PIXEL_BYTES, MAX_WHOLE_PIXELS if is_small else MAX_BLOCK_PIXELS)
    is_unfinished = True
    while is_unfinished:
        labels, is_unfinished = _Round(labels, min_size, space, blocks).run()
    return labels


class _Offers(NamedTuple):
    """These are the largest neighbours that small parts on seams have within one block."""

    parts: Array  # by their rows in the table of parts on seams
    neighbours: Parts  # with the classes that they end in
    leaders: Array  # or the part on a seam whose class they take, unless this is 0


class _Followers(NamedTuple):
    """These pixels of a block take the class of a small part on a seam, which is not yet known."""

    pixels: Array  # flat
    leaders: Array  # that part, for each of them


class _Draft(NamedTuple):
    """A draft is what remains to be settled after a block's own parts have chosen."""

    offers: _Offers
    followers: _Followers | None  # None if they were too many to keep
    is_unfinished: bool  # whether a small part off the seams has only smaller neighbours


class _Round:
    """In one round, every small part that has a larger neighbour joins the largest."""

    def __init__(self, labels: PixelMap, min_size: int, space: Space, blocks: list[Block]) -> None:
        self._labels, self._min_size, self._space, self._blocks = labels, min_size, space, blocks
        self._sieved = space.new_map(labels.dtype)
        # Each block's numbers for its parts on seams, and their rows in the table of those.
        self._on_seams = [(np.zeros(1, np.intp),) * 2] * len(blocks)
        self._shared = Parts(*np.zeros((3, 1), np.int64))

    def run(self) -> tuple[PixelMap, bool]:
        """Return the new labels, and whether small parts with neighbours may be left."""
        space, count = self._space, len(self._blocks)
        if self._blocks[0].overlapped != self._blocks[0].window:
            self._join_seams()
        drafts = list(space.map(self._draft, count))
        classes, is_unfinished = self._settle_seams([each.offers for each in drafts])

        def finish(index: int) -> None:
            followers = drafts[index].followers or self._draft(index, keeps_all=True).followers
            assert followers is not None
            if len(followers.pixels):
                window = self._blocks[index].window
                labels = self._sieved.read(window).flatten()
                labels[followers.pixels] = classes[followers.leaders]
                self._sieved.write(window, labels)

        list(space.map(finish, count))
        return self._sieved, is_unfinished or any(each.is_unfinished for each in drafts)

    def _parts(self, block: Block) -> tuple[Array, Parts]:
        labels = self._space.read(self._labels, block.overlapped)
        numbers, count = connected_parts(labels)
        return numbers, Parts.of(block, numbers, count, labels)

    def _join_seams(self) -> None:
        """Make the table of the whole parts that lie on seams."""

        def survey(index: int) -> tuple[Array, Faces, Parts]:
            numbers, parts = self._parts(self._blocks[index])
            faces = faces_of(self._blocks[index], numbers)
            is_shared = np.zeros(len(parts.sizes), bool)
            is_shared[np.concatenate([[0], *faces.values()])] = True
            shared, rows = np.flatnonzero(is_shared), np.cumsum(is_shared) - 1
            return shared, {key: rows[face] for key, face in faces.items()}, parts.take(shared)

        seams, tables, numbered = Seams(), [], []
        for shared, faces, parts in self._space.map(survey, len(self._blocks)):
            numbered.append((shared[1:], seams.add(faces, len(shared) - 1) + 1))
            tables.append(parts)
        groups = seams.groups()
        self._shared = Parts.listed(tables).merged(groups)
        self._on_seams = [(own, groups[start : start + len(own)]) for own, start in numbered]

    def _settle_seams(self, offers: list[_Offers]) -> tuple[Array, bool]:
        """Return the new class of each part on a seam, and whether a small one has kept its own."""
        shared = self._shared
        parts = np.concatenate([each.parts for each in offers])
        leaders = np.concatenate([each.leaders for each in offers])
        columns = zip(*(each.neighbours for each in offers), strict=True)
        neighbours = Parts(*map(np.concatenate, columns))
        best = best_edges(len(shared.sizes), parts, neighbours.sizes, neighbours.firsts)
        rises = _is_larger(neighbours.take(best), shared.take(parts[best]))
        joining, best = parts[best[rises]], best[rises]
        classes, parents = shared.classes.copy(), np.arange(len(shared.sizes))
        classes[joining] = neighbours.classes[best]
        parents[joining] = np.where(leaders[best] != 0, leaders[best], joining)
        return classes[roots_of(parents)], not rises.all()

    def _draft(self, index: int, keeps_all: bool = False) -> _Draft:
        """Write a block's new labels, as far as the block can tell what its small parts join."""
        block = self._blocks[index]
        numbers, parts = self._parts(block)
        own, rows = self._on_seams[index]
        shared, parents = np.zeros(len(parts.sizes), np.intp), np.arange(len(parts.sizes))
        shared[own] = rows
        for column, whole in zip(parts, self._shared, strict=True):
            column[own] = whole[rows]
        small, neighbours = _largest_neighbours(numbers, parts, self._min_size)
        is_inner = shared[small] == 0
        rises = _is_larger(parts.take(neighbours), parts.take(small))
        parents[small[is_inner & rises]] = neighbours[is_inner & rises]
        roots = roots_of(parents)
        classes, leaders, offered = parts.classes[roots], shared[roots], neighbours[~is_inner]
        offers = _Offers(
            shared[small[~is_inner]],
            parts.take(offered)._replace(classes=classes[offered]),
            leaders[offered],
        )
        runs = Runs.of(numbers[block.own])
        self._sieved.write(block.window, classes[runs.values].repeat(runs.lengths))
        follows = (leaders != 0) & (parts.sizes[roots] < self._min_size)
        led = np.flatnonzero(follows[runs.values])
        pixels, followers = runs.pixels(led), None
        if keeps_all or len(pixels) <= MAX_FOLLOWER_SHARE * numbers.size:
            followers = _Followers(pixels, leaders[runs.values[led]].repeat(runs.lengths[led]))
        return _Draft(offers, followers, bool((is_inner & ~rises).any()))


def _largest_neighbours(numbers: Array, parts: Parts, min_size: int) -> tuple[Array, Array]:
    """Return the parts under `min_size` that have neighbours, and the largest of each."""
    is_small = parts.sizes < min_size
    is_small[0] = False
    if not is_small.any():
        return np.empty(0, np.intp), np.empty(0, np.intp)
    # Each part's rank by size, so that the largest neighbour is the greatest number.
    order = np.concatenate([[0], 1 + np.lexsort([-parts.firsts[1:], parts.sizes[1:]])])
    ranks = np.empty(len(order), np.uint32)
    ranks[order] = np.arange(len(order))
    padded = np.pad(ranks.take(numbers), 1)
    flat = padded.reshape(-1)
    pixels = np.flatnonzero(flat - np.uint32(1) < np.count_nonzero(is_small))
    own, largest = flat[pixels], np.zeros(len(pixels), np.uint32)
    for offset in neighbour_offsets(padded.shape):
        beside = flat.take(pixels + offset)
        np.maximum(largest, beside * (beside != own), out=largest)
    best = np.zeros(len(order), np.uint32)
    np.maximum.at(best, own, largest)
    found = np.flatnonzero(best)
    return order[found], order[best[found]]


def _is_larger(parts: Parts, others: Parts) -> Array:
    """Return whether each part is larger than the other, or as large and earlier in the image."""
    is_earlier = (parts.sizes == others.sizes) & (parts.firsts < others.firsts)
    return np.asarray((parts.sizes > others.sizes) | is_earlier)
