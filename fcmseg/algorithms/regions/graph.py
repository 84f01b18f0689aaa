"""The region adjacency graph, and the merging of the neighbours that are most alike."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.objects.parts import distinct_pairs, renumbered, roots_of

# The terms of the cost, which docs/regions.md explains. They were chosen on photos of BSDS500.
EDGE_POWER, EDGE_FLOOR, TEXTURE_POWER = 2.3, 0.5, 0.7
# Left to itself, merging stops at this cost.
MAX_COST = 11.0
# A round merges at most this share of the regions. Under so many, the share falls with their count.
ROUND_SHARE, MANY_REGIONS = 0.25, 500


class Graph(NamedTuple):
    """A graph holds sums over each region's pixels and over each border, so merging adds rows."""

    areas: Array
    gradients: Array
    histograms: Array  # (regions, bins)
    pairs: Array  # (2, borders): the regions on both sides, the lower number first
    # (3, borders): the length, and the sums along it of the edge's strength and of the distance
    # between the histograms of the superpixels on both sides.
    borders: Floats

    def merged(self, groups: Array) -> "Graph":
        """Return the graph in which each region has become its group, numbered from 0."""
        ends, bins = groups[self.pairs], self.histograms.shape[1]
        places = groups[:, np.newaxis] * bins + np.arange(bins)
        kept = ends[0] != ends[1]
        return Graph(
            np.bincount(groups, self.areas),
            np.bincount(groups, self.gradients),
            np.bincount(places.ravel(), self.histograms.ravel()).reshape(-1, bins),
            *summed_borders(ends[:, kept], self.borders[:, kept]),
        )

    def distances(self) -> Array:
        """Return the squared Hellinger distance, doubled, between the sides of each border."""
        roots = np.sqrt(self.histograms / self.areas[:, np.newaxis], dtype=np.float32)
        differences = roots[self.pairs[0]] - roots[self.pairs[1]]
        return np.asarray(np.vecdot(differences, differences))

    def costs(self) -> Floats:
        """Return the cost of merging across each border."""
        (lengths, *sums), (first, second) = self.borders, self.areas[self.pairs]
        edge, step = (each / lengths for each in sums)
        texture = np.minimum(*(self.gradients / self.areas)[self.pairs]) + 1
        size = first * second / (first + second) / self.areas.sum()
        contact = lengths / np.sqrt(np.minimum(first, second))
        clarity = (edge + EDGE_FLOOR) ** EDGE_POWER / texture**TEXTURE_POWER
        return np.asarray(self.distances() * step**2 * clarity * np.sqrt(size / contact))


def summed_borders(ends: Array, values: Iterable[Array]) -> tuple[Array, Floats]:
    """Return the distinct pairs among (2, n) `ends`, and each pair's sum of each of the values."""
    pairs, indices = distinct_pairs(np.minimum(*ends), np.maximum(*ends))
    return pairs, np.array([np.bincount(indices, each) for each in values], np.float64)


def merge(
    graph: Graph, count: int | None, speck_area: float, min_area: float = 0
) -> tuple[Graph, Array]:
    """Return the graph of `count` regions, and each former region's number in it.

    Without a count, merging stops where it is too dear. Pieces that touch no other and are smaller
    than `speck_area` are not counted, so that they do not use up the regions that were asked for.
    In any case it goes on until no region under `min_area` has a neighbour.
    """
    numbers = np.arange(len(graph.areas))
    while graph.pairs.size:
        costs, touches = graph.costs(), np.zeros(len(graph.areas), bool)
        touches[graph.pairs] = True
        is_open = costs <= (MAX_COST if count is None else np.inf)
        if count is None:
            surplus = int(np.count_nonzero(is_open))
        else:
            surplus = int(np.count_nonzero(touches | (graph.areas >= speck_area))) - count
        small = np.count_nonzero(touches & (graph.areas < min_area))
        if surplus <= (small if count else 0):  # the merges that remain are for the small ones
            is_open, surplus = graph.areas[graph.pairs].min(axis=0) < min_area, int(small)
        if not surplus:
            break
        regions = np.count_nonzero(touches)
        merges = max(int(regions * ROUND_SHARE * min(regions / MANY_REGIONS, 1)), 1)
        order = np.argsort(costs, kind="stable")
        pairs = graph.pairs[:, order[is_open[order]]]
        groups = _joined(pairs, len(graph.areas), min(merges, surplus))
        graph, numbers = graph.merged(groups), groups[numbers]
    return graph, numbers


def _joined(pairs: Array, regions: int, merges: int) -> Array:
    """Return each region's group after at most so many merges, of `pairs` in rising cost.

    As in Boruvka's algorithm, only a region's cheapest border is taken, so there is no cycle.
    """
    cheapest = np.full(regions, pairs.shape[1])
    np.minimum.at(cheapest, pairs.T.ravel(), np.arange(pairs.size) // 2)
    is_cheapest = cheapest[pairs] == np.arange(pairs.shape[1])
    taken = np.flatnonzero(is_cheapest.any(axis=0))[:merges]
    joiners, joined = np.where(is_cheapest[1, taken], pairs[::-1, taken], pairs[:, taken])
    parents = np.arange(regions)
    parents[joiners] = joined
    return renumbered(roots_of(parents))
