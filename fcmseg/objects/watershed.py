"""The watershed of `--split`, which parts objects at the necks of their smoothed distance map.

Each pixel climbs to its highest neighbour, which gives a basin for each peak. A basin whose peak
hardly rises above its highest saddle then joins the basin across that saddle. This is a flooding
from the h-maxima, in steps that are local, so that it takes linear time and crosses seams.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import edt
import numpy as np
from scipy.ndimage import gaussian_filter

from fcmseg.arrays import Array
from fcmseg.errors import InputError, describe_size
from fcmseg.image import Window
from fcmseg.objects.blocks import Block, PixelMap, Space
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


def basins(labels: PixelMap, chosen: Array, block: Block) -> tuple[Array, int, Relief]:
    """Return the basin, from 1, of each pixel of a block's overlap, their count and their relief.

    `chosen` gives each label itself, or 0 if its class has no objects.
    """
    space = block.space
    # A pixel in this margin only stands for the basin that pixels of the block climb into.
    around = space.widened(block.overlapped, 1, 1)
    classes = np.pad(chosen.take(space.read(labels, around)), 1)
    inner = tuple(slice(at.start + 1, at.stop + 1) for at in space.within(block.overlapped, around))
    is_inner = np.zeros(classes.shape, bool)
    is_inner[inner] = True
    pixels, flat = np.flatnonzero(classes != 0), classes.reshape(-1)
    heights = np.zeros(classes.shape, np.float32)
    if len(pixels):
        heights[(slice(1, -1),) * heights.ndim] = _heights(labels, chosen, around, space)

    # Of equal heights the first in the image wins, so a plateau drains too.
    own, moves = flat[pixels], np.zeros(len(pixels), np.int32)
    highest = np.full(len(pixels), -1, np.float32)
    for offset in sorted([0, *neighbour_offsets(classes.shape)]):
        beside = heights.take(places := pixels + offset)
        is_higher = (beside > highest) & (flat.take(places) == own)
        highest, moves = np.where(is_higher, beside, highest), np.where(is_higher, offset, moves)
    numbers = np.zeros(classes.shape, np.uint32)
    numbers.reshape(-1)[pixels] = np.arange(len(pixels))
    roots = roots_of(numbers.take(pixels + moves * is_inner.take(pixels)))
    # Only the trees that reach into the block are basins of it.
    is_basin = np.zeros(len(pixels), bool)
    is_basin[roots[is_inner.take(pixels)]] = True
    numbers.reshape(-1)[pixels] = np.cumsum(is_basin, dtype=np.uint32).take(roots)
    peaks = np.concatenate([[0], heights.take(pixels[is_basin])], dtype=np.float32)
    found = numbers[inner]
    return found, len(peaks) - 1, Relief(peaks, *_saddles(found, classes[inner], heights[inner]))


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


def _saddles(numbers: Array, classes: Array, heights: Array) -> tuple[Array, Array]:
    """Return the pairs of basins of one class that touch, and the highest pass between each."""
    found = []
    for axis in range(numbers.ndim):
        low, high = ((*[slice(None)] * axis, end) for end in (slice(-1), slice(1, None)))
        is_saddle = (numbers[low] != numbers[high]) & (classes[low] == classes[high])
        at = np.unravel_index(np.flatnonzero(is_saddle & (classes[low] != 0)), is_saddle.shape)
        passes = np.minimum(heights[low][at], heights[high][at])
        found.append((numbers[low][at], numbers[high][at], passes))
    left, right, passes = map(np.concatenate, zip(*found, strict=True))
    pairs, indices = distinct_pairs(np.minimum(left, right), np.maximum(left, right))
    return pairs, _highest_of(indices, passes)


def _heights(labels: PixelMap, chosen: Array, window: Window, space: Space) -> Array:
    """Return the smoothed distance from each pixel of a window to the outline of its class."""
    steps = np.rint(np.divide(space.steps, min(space.steps)) * STEP_FRACTIONS) / STEP_FRACTIONS
    radii = np.ceil(BLUR_SIGMAS * SIGMA / steps).astype(int)
    blurred = space.widened(window, radii, radii)
    distances = _distances(labels, chosen, blurred, space, steps)
    smooth = gaussian_filter(distances, SIGMA / steps, mode="nearest", radius=radii.tolist())
    return np.asarray(smooth[space.within(window, blurred)])


def _distances(
    labels: PixelMap, chosen: Array, window: Window, space: Space, steps: Array
) -> Array:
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
        classes = chosen.take(space.read(labels, around))
        anisotropy = tuple(steps.tolist()) if len(steps) > 1 else float(steps[0])
        squares = edt.edtsq(classes, anisotropy=anisotropy)[space.within(window, around)]
        distances: Array = np.sqrt(np.fmin(squares, np.float32(NO_OUTLINE**2)))
        if (farthest := float(distances.max())) <= reach or (frame == shape).all():
            return distances
        reach = min(farthest, 2 * reach)
