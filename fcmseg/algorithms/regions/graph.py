"""The region adjacency graph, and the merging of the neighbours that are most alike."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fcmseg.arrays import Array, Floats, Mask
from fcmseg.objects.parts import distinct_pairs, renumbered, roots_of

# The terms of the cost, which docs/regions.md explains. They were chosen on photos of BSDS500.
EDGE_POWER, EDGE_FLOOR, TEXTURE_POWER = 2.3, 0.5, 0.7
# Left to itself, merging stops at this cost.
MAX_COST = 10.5
# A piece that a mask cuts off uses up one of a count only if it has this share of a mean region.
MIN_COUNTED_SHARE = 0.1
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


class Goal(NamedTuple):
    """A goal says where merging stops."""

    regions: int | None  # without a count, merging stops where it is too dear
    speck_area: float  # no region stays smaller, unless the count needs it
    min_area: float  # no region stays smaller in any case

    def next_merges(self, graph: Graph, costs: Floats, touches: Mask) -> tuple[Mask, int]:
        """Return the borders that may go next, and how many. `touches` says who has a neighbour."""
        areas, floor = graph.areas, max(self.speck_area, self.min_area)

        def of_smaller(area: float) -> tuple[Mask, int]:
            is_small = touches & (areas < area)
            return np.logical_or(*is_small[graph.pairs]), int(np.count_nonzero(is_small))

        if self.regions is None:
            cheap = int(np.count_nonzero(is_cheap := costs <= MAX_COST))
            return (is_cheap, cheap) if cheap else of_smaller(floor)
        is_counted = touches | (areas >= MIN_COUNTED_SHARE * areas.sum() / self.regions)
        surplus = int(np.count_nonzero(is_counted)) - self.regions
        if surplus <= 0:
            return of_smaller(self.min_area)
        beside_small, small = of_smaller(floor)
        # The last merges are kept for the small regions.
        return (
            (np.ones_like(beside_small), surplus - small)
            if surplus > small
            else (beside_small, surplus)
        )


def merge(graph: Graph, goal: Goal) -> tuple[Graph, Array]:
    """Return the graph that meets the goal, and each former region's number in it."""
    numbers = np.arange(len(graph.areas))
    while graph.pairs.size:
        costs, touches = graph.costs(), np.zeros(len(graph.areas), bool)
        touches[graph.pairs] = True
        is_open, limit = goal.next_merges(graph, costs, touches)
        if not limit:
            break
        regions, order = np.count_nonzero(touches), np.argsort(costs, kind="stable")
        merges = max(int(regions * ROUND_SHARE * min(regions / MANY_REGIONS, 1)), 1)
        groups = _joined(graph.pairs[:, order[is_open[order]]], len(touches), min(merges, limit))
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
