"""Keeps regions connected where left-out pixels cut them more finely than the sketch shows.

The pieces of the regions are found among the image's own pixels, window by window. They make a
graph, which is merged as that of the superpixels was.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fcmseg.algorithms.regions.graph import Graph, summed_borders
from fcmseg.algorithms.regions.superpixels import border_pixels
from fcmseg.arrays import Array
from fcmseg.errors import InputError
from fcmseg.image import Window, shape_of
from fcmseg.objects.blocks import Block, Space
from fcmseg.objects.parts import Faces, Parts, Seams, connected_parts, distinct_pairs, faces_of
from fcmseg.options import MAX_NUMBER


class Share(NamedTuple):
    """A share is what one window holds of the pieces, under numbers of its own."""

    parts: Parts
    faces: Faces
    pairs: Array  # (2, borders)
    lengths: Array

    @classmethod
    def of(cls, labels: Array, block: Block) -> "Share":
        """Return the share of a block, whose `labels` cover its overlap too."""
        numbers, count = connected_parts(labels)
        first, second = border_pixels(numbers)
        rows, columns = np.divmod(first, labels.shape[1])
        height, width = shape_of(block.window)
        is_own = (rows < height) & (columns < width)
        pairs, indices = distinct_pairs(numbers.take(first[is_own]), numbers.take(second[is_own]))
        parts = Parts.of(block, numbers, count, labels)
        return cls(parts, faces_of(block, numbers), pairs, np.bincount(indices))


def block_of(window: Window, shape: tuple[int, ...]) -> Block:
    """Return a window of a plane of this shape as a block."""
    return Block(window, Space(shape, (0, 1), (1.0, 1.0), is_held=True, threads=1, memory=0))


def join_shares(
    shares: Iterable[Share], regions: Graph, cell_area: int
) -> tuple[Graph, list[Array]]:
    """Return the graph of the pieces, and for each window, its numbers' pieces from 1.

    A piece takes its histogram and the strength of its borders from the `regions`.
    """
    seams, tables, offsets, pairs, lengths = Seams(), [], [], [], []
    for share in shares:
        offsets.append(seams.add(share.faces, len(share.parts.sizes) - 1))
        tables.append(share.parts)
        pairs.append(share.pairs + offsets[-1])
        lengths.append(share.lengths)
    groups = seams.groups()
    parts = Parts.listed(tables).merged(groups)
    check_pieces(len(parts.sizes) - 1)
    # In the order of their first pixels, so that the windows have no say.
    order, ranks = 1 + np.argsort(parts.firsts[1:]), np.zeros(len(parts.sizes), np.intp)
    ranks[order] = np.arange(1, len(ranks))
    groups, areas, parents = ranks[groups], parts.sizes[order] / cell_area, parts.classes[order] - 1

    ends, length = summed_borders(groups[np.hstack(pairs)] - 1, [np.concatenate(lengths)])
    shares_of_parent = areas / regions.areas[parents]
    graph = Graph(
        areas,
        regions.gradients[parents] * shares_of_parent,
        regions.histograms[parents] * shares_of_parent[:, np.newaxis],
        ends,
        length / cell_area**0.5 * _mean_borders(regions, parents[ends].astype(np.intp)),
    )
    spans = zip(offsets, tables, strict=True)
    return graph, [np.append(0, groups[at + 1 : at + len(own.sizes)]) for at, own in spans]


def check_pieces(count: int) -> None:
    """Raise InputError if the left-out pixels leave more pieces than can be numbered."""
    if count > MAX_NUMBER:
        raise InputError(
            f"The pixels that are left out cut the image into over {MAX_NUMBER:,} pieces, and a "
            "region is connected. Use a smoother mask, or another --algo."
        )


def _mean_borders(graph: Graph, ends: Array) -> Array:
    """Return a unit length of the border between each of (2, n) pairs, blank if they have none."""
    keys = np.append(graph.pairs[0] * len(graph.areas) + graph.pairs[1], np.iinfo(np.intp).max)
    wanted = np.minimum(*ends) * len(graph.areas) + np.maximum(*ends)
    found = keys.searchsorted(wanted)
    means = np.column_stack([graph.borders / graph.borders[0], [1, 0, 0]])
    return means[:, np.where(keys[found] == wanted, found, -1)]
