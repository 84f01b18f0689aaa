"""The watershed of `--split`, which parts objects at their necks and at dim seams.

A pixel's height is its distance from the outline, plus a little for its contrast, smoothed.
Each pixel climbs to its highest neighbour, which gives a basin for each peak. A basin whose peak
hardly rises above its highest saddle then joins the basin across that saddle. This is a flooding
from the h-maxima, in steps that are local, so that it takes linear time and crosses seams.
"""

import math
import threading
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import combinations
from operator import attrgetter
from typing import NamedTuple, Self

import edt  # type: ignore[import-not-found]
import numpy as np
from scipy.ndimage import gaussian_filter

from fcmseg.arrays import Array, Mask
from fcmseg.errors import InputError, describe_size
from fcmseg.image import Window
from fcmseg.objects.blocks import Block, PixelMap, Space
from fcmseg.objects.contrast import FULL_CONTRAST, roughness
from fcmseg.objects.parts import (
    Parts,
    best_edges,
    distinct_pairs,
    neighbour_offsets,
    renumbered,
    roots_of,
)

# Lengths are in the shortest side of a voxel. The blur evens out the steps of a digital outline,
# and a peak counts if it stands this high above its saddle.
SIGMA, MIN_PROMINENCE = 1.0, 0.5
BLUR_SIGMAS = 3
# What full contrast adds to the distance. It finds the dim seam between two objects with no neck.
CONTRAST_HEIGHT = 1.5
# In a noisy image it adds less: at most this from one pixel to the next, lest noise make peaks.
MAX_ROUGHNESS = 0.2
# With voxel sides in whole sixteenths, squared distances are exact, and so alike in every block.
STEP_FRACTIONS = 16
# How far around a block the nearest outline is sought at first, and what that takes a pixel.
FIRST_REACH, DISTANCE_BYTES = 16, 8
# The distance of a frame's pixels if it has no outline at all.
NO_OUTLINE = 1e9


class Relief(NamedTuple):
    """A relief is the height of each basin's peak, and of the saddle between each touching pair."""

    peaks: Array
    pairs: Array  # (2, n)
    saddles: Array


class Terrain(NamedTuple):
    """A terrain is all that gives the pixels of an image their heights."""

    labels: PixelMap
    chosen: Array  # each label itself, or 0 if its class has no objects
    contrasts: PixelMap
    contrast_height: float
    large_work: "threading.Lock"  # is held by a thread that needs over its share of the memory

    @classmethod
    def of(cls, labels: PixelMap, chosen: Array, contrasts: PixelMap, blocks: list[Block]) -> Self:
        """Return the terrain of an image, which takes a pass over its blocks."""
        noise = roughness(contrasts, blocks) * CONTRAST_HEIGHT
        height = CONTRAST_HEIGHT / max(noise / MAX_ROUGHNESS, 1)
        return cls(labels, chosen, contrasts, height, threading.Lock())

    def classes(self, window: Window, space: Space) -> Array:
        """Return a window's labels, with 0 for the classes that have no objects."""
        return np.asarray(self.chosen.take(space.read(self.labels, window)))


def basins(terrain: Terrain, block: Block) -> tuple[Array, int, Relief]:
    """Return the basin, from 1, of each pixel of a block's overlap, their count and relief."""
    space = block.space
    # A pixel in this margin only stands for the basin that pixels of the block climb into.
    around = space.widened(block.overlapped, 1, 1)
    classes = np.pad(terrain.classes(around, space), 1)
    inner = tuple(slice(at.start + 1, at.stop + 1) for at in space.within(block.overlapped, around))
    is_inner = np.zeros(classes.shape, bool)
    is_inner[inner] = True
    pixels = np.flatnonzero(classes != 0)
    heights = np.zeros(classes.shape, np.float32)
    if len(pixels):
        heights[(slice(1, -1),) * heights.ndim] = _heights(terrain, around, space)

    neighbours = _neighbours(classes, pixels, _steps(space))
    moves = _steepest_ascents(heights, pixels, neighbours)
    numbers = np.zeros(classes.shape, np.uint32)
    numbers.reshape(-1)[pixels] = np.arange(len(pixels))
    roots = roots_of(numbers.take(pixels + moves * is_inner.take(pixels)))
    # Only the trees that reach into the block are basins of it.
    is_basin = np.zeros(len(pixels), bool)
    is_basin[roots[is_inner.take(pixels)]] = True
    numbers.reshape(-1)[pixels] = np.cumsum(is_basin, dtype=np.uint32).take(roots)
    peaks = np.concatenate([[0], heights.take(pixels[is_basin])], dtype=np.float32)
    relief = Relief(peaks, *_saddles(numbers * is_inner, heights, pixels, neighbours))
    return numbers[inner], len(peaks) - 1, relief


def joined(reliefs: Sequence[Relief], offsets: Sequence[int], groups: Array) -> Relief:
    """Return the relief of whole basins, from those of blocks and what `Seams` made of them."""
    peaks = np.concatenate([reliefs[0].peaks[:1], *(each.peaks[1:] for each in reliefs)])
    pairs = [each.pairs + offset for each, offset in zip(reliefs, offsets, strict=True)]
    saddles = np.concatenate([each.saddles for each in reliefs])
    return Relief(_highest_of(groups, peaks), groups[np.concatenate(pairs, axis=1)], saddles)


def flooded(parts: Parts, relief: Relief, min_size: int) -> Array:
    """Return the object, numbered from 1, that each basin belongs to. None is under `min_size`."""
    objects, (peaks, pairs, saddles) = np.arange(len(parts.sizes)), relief
    pairs, saddles = np.concatenate([pairs, pairs[::-1]], axis=1), np.tile(saddles, 2)
    while True:
        is_open = pairs[0] != pairs[1]
        pairs, saddles, count = pairs[:, is_open], saddles[is_open], len(peaks)
        best = best_edges(count, pairs[0], saddles, parts.firsts[pairs[1]])
        # Shallow basins go first, since it is only then that the sizes of the others are known.
        is_weak = peaks[pairs[0, best]] - saddles[best] < MIN_PROMINENCE
        weak = best[is_weak if is_weak.any() else parts.sizes[pairs[0, best]] < min_size]
        if not len(weak):
            return objects
        nodes = np.arange(count)
        parents = nodes.copy()
        parents[pairs[0, weak]] = pairs[1, weak]
        # Two that have chosen each other need a root.
        parents = np.where(parents[parents] == nodes, np.minimum(parents, nodes), parents)
        groups = renumbered(roots_of(parents))
        parts, peaks = parts.merged(groups), _highest_of(groups, peaks)
        objects, pairs = groups[objects], groups[pairs]


def _highest_of(groups: Array, heights: Array) -> Array:
    """Return the greatest height in each group."""
    highest = np.zeros(int(groups.max(initial=-1)) + 1, heights.dtype)
    np.maximum.at(highest, groups, heights)
    return highest


class _Neighbour(NamedTuple):
    """This is the neighbour in one direction, for each of some pixels."""

    offset: int  # flat
    length: float
    is_joined: Mask  # whether it is of the pixel's class, as is all that lies between them


def _neighbours(classes: Array, pixels: Array, steps: Array) -> list[_Neighbour]:
    """Return the neighbours across faces and edges, by rising offset, of pixels off the border.

    With faces alone, the cuts between objects would follow the axes.
    """
    own, offsets = classes.take(pixels), neighbour_offsets(classes.shape)
    faces = [
        _Neighbour(offset, float(step), classes.take(pixels + offset) == own)
        for offset, step in zip(offsets, [*steps, *steps[::-1]], strict=True)
    ]
    edges = [
        _Neighbour(
            offset,
            math.hypot(one.length, other.length),
            one.is_joined & other.is_joined & (classes.take(pixels + offset) == own),
        )
        for one, other in combinations(faces, 2)
        if (offset := one.offset + other.offset)
    ]
    return sorted(faces + edges, key=attrgetter("offset"))


def _steepest_ascents(heights: Array, pixels: Array, neighbours: list[_Neighbour]) -> Array:
    """Return the offset by which each pixel climbs, which is 0 at a peak."""
    own, moves = heights.take(pixels), np.zeros(len(pixels), np.int32)
    steepest = np.full(len(pixels), -np.inf, np.float32)
    for offset, length, is_joined in neighbours:
        slopes = (heights.take(pixels + offset) - own) / length
        # A plateau drains toward the start of the image.
        rises = (slopes > steepest) & is_joined & (slopes >= 0 if offset < 0 else slopes > 0)
        np.copyto(steepest, slopes, where=rises)
        np.copyto(moves, offset, where=rises)
    return moves


def _saddles(
    numbers: Array, heights: Array, pixels: Array, neighbours: list[_Neighbour]
) -> tuple[Array, Array]:
    """Return the pairs of basins that touch, and the height of the highest pass between each."""
    own, found = numbers.take(pixels), []
    for offset, _, is_joined in neighbours[len(neighbours) // 2 :]:
        beside = numbers.take(pixels + offset)
        at = np.flatnonzero((beside != own) & is_joined & (own != 0) & (beside != 0))
        passes = np.minimum(heights.take(pixels[at]), heights.take(pixels[at] + offset))
        found.append((own[at], beside[at], passes))
    left, right, passes = map(np.concatenate, zip(*found, strict=True))
    pairs, indices = distinct_pairs(np.minimum(left, right), np.maximum(left, right))
    return pairs, _highest_of(indices, passes)


def _steps(space: Space) -> Array:
    """Return a voxel's sides, as multiples of the shortest."""
    steps = np.divide(space.steps, min(space.steps))
    return np.asarray(np.rint(steps * STEP_FRACTIONS) / STEP_FRACTIONS)


def _heights(terrain: Terrain, window: Window, space: Space) -> Array:
    """Return the smoothed sum of the distance map and the contrast, in a window."""
    steps = _steps(space)
    radii = np.ceil(BLUR_SIGMAS * SIGMA / steps).astype(int)
    blurred = space.widened(window, radii, radii)
    distances = _distances(terrain, blurred, space, steps)
    scale = np.float32(terrain.contrast_height / FULL_CONTRAST)
    heights = distances + scale * space.read(terrain.contrasts, blurred)
    smooth = gaussian_filter(heights, SIGMA / steps, mode="nearest", radius=radii.tolist())
    return np.asarray(smooth[space.within(window, blurred)])


def _distances(terrain: Terrain, window: Window, space: Space, steps: Array) -> Array:
    """Return the distance map in a window, from as much of the frame around it as that takes."""
    reach, frame = float(FIRST_REACH), np.take(space.shape, space.axes)
    while True:
        halo = np.ceil(reach / steps).astype(int)
        around = space.widened(window, halo, halo)
        shape = space.shape_of(around)
        if (need := math.prod(shape) * DISTANCE_BYTES) > space.memory and reach > FIRST_REACH:
            raise InputError(
                f"An object is so thick that --split needs {describe_size(need)} for it. Raise "
                "--memory, or name only the classes of the things in --objects."
            )
        with terrain.large_work if need * space.threads > space.memory else nullcontext():
            distances = _distance_map(terrain.classes(around, space), steps)
            distances = distances[space.within(window, around)].copy()
        if (farthest := float(distances.max())) <= reach or (frame == shape).all():
            return distances
        reach = min(farthest, 2 * reach)


def _distance_map(classes: Array, steps: Array) -> Array:
    """Return each pixel's distance from the nearest of another class, and 0 for class 0."""
    anisotropy = tuple(steps.tolist()) if len(steps) > 1 else float(steps[0])
    squares: Array = edt.edtsq(classes, anisotropy=anisotropy)
    return np.sqrt(np.fmin(squares, NO_OUTLINE**2, out=squares), out=squares)
