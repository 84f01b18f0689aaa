"""Finds the connected parts of one block, and joins those that meet at the seams of blocks."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import cc3d
import numpy as np

from fcmseg.arrays import Array
from fcmseg.image import shape_of
from fcmseg.objects.blocks import Block

# The planes of part numbers that a block shares with others, by their axis and their corner.
Faces = dict[tuple[int, ...], Array]
# The `first` pixel of a part that has none in a block.
NOWHERE = np.iinfo(np.int64).max


class Runs(NamedTuple):
    """These are the runs of one value along the rows of an array."""

    starts: Array  # flat indices
    lengths: Array
    values: Array

    @classmethod
    def of(cls, array: Array) -> Self:
        is_start = np.ones(array.shape, bool)
        np.not_equal(array[..., 1:], array[..., :-1], out=is_start[..., 1:])
        starts = np.flatnonzero(is_start)
        return cls(starts, np.diff(starts, append=array.size), array.reshape(-1)[starts])

    def pixels(self, runs: Array) -> Array:
        """Return the flat indices of the pixels in the runs with these indices."""
        lengths = self.lengths[runs]
        shifts = self.starts[runs] - (np.cumsum(lengths) - lengths)
        return np.asarray(shifts.repeat(lengths) + np.arange(lengths.sum()))


class Parts(NamedTuple):
    """This is a table with a row for each part. Row 0 stands for the pixels of none."""

    sizes: Array
    firsts: Array  # the flat index in the image of each one's first pixel, which breaks ties
    classes: Array

    @classmethod
    def of(cls, block: Block, numbers: Array, count: int, labels: Array) -> Self:
        """Return the block's own share of `count` parts. Both arrays cover its overlap too."""
        runs, own = Runs.of(numbers[block.own]), shape_of(block.window)
        sizes = np.bincount(runs.values, runs.lengths, count + 1).astype(np.int64)
        firsts, classes = np.full(count + 1, NOWHERE), np.zeros(count + 1, labels.dtype)
        np.minimum.at(firsts, runs.values, runs.starts)
        present = np.flatnonzero(sizes)
        classes[present] = labels[block.own].reshape(-1)[firsts[present]]
        places = zip(np.unravel_index(firsts[present], own), block.window, strict=True)
        indices = [place + span.start for place, span in places]
        firsts[present] = np.ravel_multi_index(indices, block.space.shape)
        return cls(sizes, firsts, classes)

    @classmethod
    def listed(cls, tables: Sequence["Parts"]) -> Self:
        """Return the rows of several tables in turn, under the row 0 of the first."""
        columns = zip(*tables, strict=True)
        return cls(*(np.concatenate([each[0][:1], *(own[1:] for own in each)]) for each in columns))

    def take(self, rows: Array) -> "Parts":
        return Parts(*(column[rows] for column in self))

    def merged(self, groups: Array) -> "Parts":
        """Return a row for each group of parts of one class, given each part's group from 0."""
        count = int(groups.max()) + 1
        firsts, classes = np.full(count, NOWHERE), np.zeros(count, self.classes.dtype)
        np.minimum.at(firsts, groups, self.firsts)
        np.maximum.at(classes, groups, self.classes)
        return Parts(np.bincount(groups, self.sizes).astype(np.int64), firsts, classes)


def connected_parts(labels: Array) -> tuple[Array, int]:
    """Return the number, from 1, of each pixel's connected part of one label, and their count."""
    volume = np.array(labels, order="C", ndmin=3)
    numbers, count = cc3d.connected_components(
        volume, connectivity=6, return_N=True, out_dtype=np.dtype(np.uint32)
    )
    return numbers.reshape(labels.shape), count


def faces_of(block: Block, numbers: Array) -> Faces:
    """Return the planes that a block shares with its neighbours, of an array of its overlap."""
    faces, corner = {}, [span.start for span in block.window]
    for place, axis in enumerate(block.space.axes):
        span = block.window[axis]
        for end, index in (span.start, 0), (span.stop, -1):
            if 0 < end < block.space.shape[axis]:
                key = axis, *corner[:axis], end, *corner[axis + 1 :]
                faces[key] = numbers.take([index], place).reshape(-1)
    return faces


class Seams:
    """Seams number the parts of one block after another, and find those that are the same part."""

    def __init__(self) -> None:
        self.count = 0
        self._unmatched: Faces = {}
        self._pairs: list[Array] = []

    def add(self, faces: Faces, count: int) -> int:
        """Take a block's faces, whose parts go up to `count`, and return what is added to those."""
        offset, self.count = self.count, self.count + count
        for key, face in faces.items():
            numbers = face[face != 0].astype(np.int64) + offset
            if (other := self._unmatched.pop(key, None)) is None:
                self._unmatched[key] = numbers
                continue
            is_new = (np.diff(numbers, prepend=0) != 0) | (np.diff(other, prepend=0) != 0)
            self._pairs.append(distinct_pairs(other[is_new], numbers[is_new])[0])
        return offset

    def groups(self) -> Array:
        """Return the whole part, numbered from 1, that each block's part belongs to; 0 for 0."""
        size = self.count + 1
        if not self._pairs:
            return np.arange(size)
        ends = np.concatenate(self._pairs, axis=1)
        parents = np.arange(size)
        while (ends := parents[ends[:, ends[0] != ends[1]]]).size:
            np.minimum.at(parents, ends.max(axis=0), ends.min(axis=0))
            parents = roots_of(parents)
        return renumbered(parents)


def distinct_pairs(left: Array, right: Array) -> tuple[Array, Array]:
    """Return the distinct pairs of two arrays of parts as (2, n), and each pair's index there."""
    base = int(right.max(initial=0)) + 1
    keys, indices = np.unique(left.astype(np.int64) * base + right, return_inverse=True)
    return np.stack(np.divmod(keys, base)), indices


def roots_of(parents: Array) -> Array:
    """Return the root of each node of a forest, in which a root is its own parent."""
    while not np.array_equal(further := parents.take(parents), parents):
        parents = further
    return parents


def renumbered(roots: Array) -> Array:
    """Return each node's tree, numbered from 0 in the order of the roots."""
    return np.asarray((np.cumsum(roots == np.arange(len(roots))) - 1).take(roots))


def best_edges(count: int, sources: Array, scores: Array, ties: Array) -> Array:
    """Return the index of each source's edge with the highest score, and of those the least tie."""
    highest, least = np.zeros(count, scores.dtype), np.full(count, NOWHERE)
    np.maximum.at(highest, sources, scores)
    edges = np.flatnonzero(scores == highest[sources])
    np.minimum.at(least, sources[edges], ties[edges])
    return np.asarray(edges[ties[edges] == least[sources[edges]]])


def neighbour_offsets(shape: tuple[int, ...]) -> list[int]:
    """Return the rising flat offsets from a pixel of an array to those that share a face."""
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return sorted([*strides, *(-stride for stride in strides)])
