"""Cuts a sketch into superpixels by a watershed, and describes them and their borders."""

import math

import numpy as np

from fcmseg.algorithms.regions.cells import USUAL_PIXELS, block_sides
from fcmseg.algorithms.regions.graph import Graph, summed_borders
from fcmseg.algorithms.regions.sketch import Sketch
from fcmseg.arrays import Array, Mask
from fcmseg.backends import _native
from fcmseg.backends.cpu import CpuBackend
from fcmseg.backends.protocol import Points
from fcmseg.core.chunks import Chunk, merge
from fcmseg.core.rules.fuzzy import FuzzyRule
from fcmseg.core.rules.hard import nearest_center
from fcmseg.core.seeding import plus_plus_seeds
from fcmseg.core.solver import Update, advance
from fcmseg.options import USUAL_FUZZINESS

# In pixels, for a sketch of the usual size: the superpixels' side and the blurs' sigmas.
SPACING, EDGE_BLUR, SEED_BLUR = 11.0, 1.0, 2.0
# They shrink with the sketch, down to this share. A tiny one still has so many superpixels.
MIN_SCALE, MIN_SUPERPIXELS = 0.6, 100
# The watershed floods by the gradient's root, which gives the weak edges more of its 256 levels.
LEVELS_PER_ROOT = 40
# The fuzzy classes are fitted in a few steps to a sample.
CLASSES, CLASS_SAMPLE, CLASS_STEPS = 32, 4000, 5
# Texture is the first feature's slope: flat, or one of four directions at one of these sizes.
SLOPE_STEPS = (0.4, 1.0, 2.5, 6.0)


def find_superpixels(sketch: Sketch, at_least: int, backend: CpuBackend) -> tuple[Array, Graph]:
    """Return each pixel's superpixel, from 1 and with 0 where it is not valid, and their graph.

    The sketch must have the usual contrast. There are `at_least` so many, if the pixels suffice.
    """
    planes, valid = sketch
    pixels = int(np.count_nonzero(valid))
    scale = _scale(pixels)
    blurred = _blur(planes, valid, EDGE_BLUR * scale)
    gradient = scale * np.sqrt(sum(np.square(slope).sum(axis=0) for slope in _slopes(blurred)))
    area = superpixel_area(pixels, at_least)
    labels = _seeds(_blur(gradient, valid, SEED_BLUR * scale), valid, area)
    levels = np.minimum(LEVELS_PER_ROOT * np.sqrt(gradient), 255).astype(np.uint8)
    count = _native.flood(levels, valid, planes, labels)

    kinds = _classes(sketch, backend), _textures(np.where(valid, planes[0], blurred[0]))
    flat = labels.ravel().astype(np.intp)
    histograms = np.hstack([_histograms(flat, kind.ravel(), count) for kind in kinds])
    areas, gradients = (np.bincount(flat, each.ravel())[1:] for each in (valid, gradient))
    first, second = border_pixels(labels)
    jumps = np.sqrt(sum(np.square(plane.take(first) - plane.take(second)) for plane in planes))
    # The blur spreads an edge to borders that only run beside it, but those have no jump.
    strengths = np.maximum(gradient.take(first), gradient.take(second)).clip(max=2 * scale * jumps)
    ones = np.ones(len(first))
    pairs, borders = summed_borders(flat[np.stack([first, second])] - 1, [ones, strengths, ones])
    graph = Graph(areas, gradients, histograms, pairs, borders)
    borders[2] *= graph.distances()
    return labels, graph


def superpixel_area(pixels: float, regions: int) -> float:
    """Return the mean area of superpixels that can make so many regions of so many pixels."""
    return min((SPACING * _scale(pixels)) ** 2, pixels / max(2 * regions, MIN_SUPERPIXELS))


def _scale(pixels: float) -> float:
    """Return what the lengths are multiplied by, in a sketch of so many valid pixels."""
    return max(math.sqrt(pixels / USUAL_PIXELS), MIN_SCALE)


def border_pixels(labels: Array) -> tuple[Array, Array]:
    """Return the flat indices of the pairs of adjacent pixels whose labels differ and are not 0."""
    across, down = np.zeros((2, *labels.shape), bool)
    np.not_equal(labels[:, :-1], labels[:, 1:], out=across[:, :-1])
    np.not_equal(labels[:-1], labels[1:], out=down[:-1])
    lefts, tops = np.flatnonzero(across), np.flatnonzero(down)
    first, second = np.append(lefts, tops), np.append(lefts + 1, tops + labels.shape[1])
    kept = (labels.take(first) != 0) & (labels.take(second) != 0)
    return first[kept], second[kept]


def _blur(planes: Array, valid: Mask, sigma: float) -> Array:
    """Return the Gaussian mean of the valid pixels around each, along the last two axes."""
    # Importing SciPy for this would take longer than finding the regions of a photo.
    radius = round(2.5 * sigma)
    taps = np.exp(-0.5 * np.square(np.arange(1, radius + 1) / sigma)).astype(np.float32)

    def along(values: Array, axis: int) -> Array:
        total = values.copy()
        source, target = values.swapaxes(axis, 0), total.swapaxes(axis, 0)
        for shift, tap in enumerate(taps, 1):
            weighted = source * tap
            target[shift:] += weighted[:-shift]
            target[:-shift] += weighted[shift:]
        return total

    if valid.all():
        weights = np.outer(*(along(np.ones(length, np.float32), 0) for length in valid.shape))
    else:
        planes, weights = planes * valid, along(along(valid.astype(np.float32), 0), 1)
    return np.asarray(along(along(planes, -2), -1) / np.maximum(weights, 1e-20))


def _slopes(planes: Array) -> list[Array]:
    """Return the central differences down and across the last two axes."""
    return [
        np.gradient(planes, axis=axis) if planes.shape[axis] > 1 else np.zeros_like(planes)
        for axis in (-2, -1)
    ]


def _seeds(relief: Array, valid: Mask, area: float) -> Array:
    """Return a map that numbers the lowest valid pixel of each block of about this area."""
    (height, width), (down, across) = valid.shape, block_sides(valid.shape, area)
    margins = (0, -height % down), (0, -width % across)
    padded = np.pad(np.where(valid, relief, np.inf), margins, constant_values=np.inf)
    tiles: Array = padded.reshape(len(padded) // down, down, -1, across).swapaxes(1, 2)
    tiles = tiles.reshape(*tiles.shape[:2], -1)
    rows, columns = np.nonzero(tiles.min(axis=2) < np.inf)
    y, x = np.divmod(tiles.argmin(axis=2)[rows, columns], across)
    seeds = np.zeros(valid.shape, np.int32)
    seeds[rows * down + y, columns * across + x] = np.arange(1, len(rows) + 1)
    return seeds


def _classes(sketch: Sketch, backend: CpuBackend) -> Array:
    """Return each pixel's class under fuzzy c-means."""
    rows = np.stack([plane.ravel() for plane in sketch.planes], axis=1)
    rng, zeros = np.random.default_rng(0), np.zeros(rows.shape[1], np.float32)
    sample, counts, _ = merge(Chunk(rows[rng.choice(np.flatnonzero(sketch.valid), CLASS_SAMPLE)]))
    assert counts is not None
    starts = plus_plus_seeds(sample.astype(float), counts, min(CLASSES, len(sample)), 1, 3, rng)
    loaded = backend.load(Points(sample, counts.astype(np.float32), zeros, zeros + 1))
    (centers,), _ = advance(Update(loaded.sums, FuzzyRule(USUAL_FUZZINESS)), starts, CLASS_STEPS)
    return nearest_center(backend.load(Points(rows, None, zeros, zeros + 1)), centers)


def _textures(plane: Array) -> Array:
    """Return each pixel's kind of slope: 0 if it is flat, and otherwise its size and direction."""
    down, across = _slopes(plane)
    squares = down * down + across * across
    sizes = sum((squares > step**2).view(np.uint8) for step in SLOPE_STEPS)
    directions = np.rint(np.arctan2(down, across) * (4 / math.pi)).astype(np.int8) & 3
    return np.asarray((4 * sizes - directions) * (sizes > 0))


def _histograms(labels: Array, kinds: Array, count: int) -> Array:
    """Return how many pixels of each kind lie in each of the superpixels from 1 to `count`."""
    bins = int(kinds.max()) + 1
    counts = np.bincount(labels * bins + kinds, minlength=(count + 1) * bins)
    return counts.reshape(-1, bins)[1:]
