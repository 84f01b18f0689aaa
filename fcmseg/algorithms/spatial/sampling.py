"""Small images that stand for inputs of any size: a stack of patches, and a strided overview.

Each takes one pass over an input, and does not depend on how its windows are cut.
"""

import heapq
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fcmseg.algorithms.spatial.correction import BiasField, corrected_rows
from fcmseg.arrays import Array, Mask
from fcmseg.backends.lattice import Lattice
from fcmseg.errors import InputError
from fcmseg.image import Image, Window, shifted, whole
from fcmseg.threads import Threads

PATCH_AXES = "ZYX"
# A patch's pixels with their padding. Where few would fit in memory, they are made smaller.
MAX_PATCH, MIN_PATCH, MIN_PATCHES = 4096, 256, 64


class Input(NamedTuple):
    """An input is an image that is read in windows."""

    header: Image
    # Returns the results of a function on each window's pixels and position, in order.
    map: Callable[[Callable[[Image, Window], Any]], Iterable[Any]]


class Piece(NamedTuple):
    """The part of a patch, or of an overview, that lies in one window."""

    window: Window
    pixels: Array
    valid: Mask


def lattice_of(header: Image) -> Lattice:
    """Return an image's lattice. One without space gets an axis of it, a pixel long."""
    lattice = Lattice.of(header.shape, header.axes, header.spacing)
    if lattice.rank:
        return lattice
    return Lattice((*header.shape, 1), (*lattice.order, len(header.shape)), (1.0,))


def sample(
    inputs: Sequence[Input],
    fields: Sequence[BiasField | None],
    size: int,
    gray: bool,
    valid_pixels: int = 1,
) -> Image:
    """Return about `size` pixels of the inputs, corrected: all of a small one, or else patches."""

    def convert(number: int, piece: Piece) -> Array:
        image = Image(piece.pixels, inputs[number].header.axes)
        rows = corrected_rows(image, piece.window, fields[number], gray, Threads(1))
        return rows.values.reshape(*image.shape, -1)

    image: Image | None
    if len(inputs) > 1 or math.prod(inputs[0].header.shape) > size:
        image = sample_patches(inputs, size, convert, valid_pixels)
    else:
        image = overview(inputs[0], size)[0]
        assert image.valid is not None
        image = replace(
            image, pixels=convert(0, Piece(whole(image.shape), image.pixels, image.valid))
        )
    if image is None or not np.any(image.valid):
        raise InputError("Every pixel is left out, by the mask, nodata or non-finite values.")
    return image


def sample_patches(
    inputs: Sequence[Input], size: int, convert: Callable[[int, Piece], Array], valid_pixels: int
) -> Image | None:
    """Return patches of all the inputs as the frames of one image, or None if no pixel is valid.

    They are the non-empty cells of lowest priority on a fixed grid, about `size` pixels in all.
    `convert` gives the pixels for a piece of the input of that number. `valid_pixels`, the inputs'
    total or any less, lets windows keep back the cells that cannot be chosen.
    """
    headers = [source.header for source in inputs]
    sides = _patch_sides(headers, min(max(size // MIN_PATCHES, MIN_PATCH), MAX_PATCH))
    shape = tuple(sides[name] for name in PATCH_AXES)
    lattice = Lattice.of(shape, PATCH_AXES, None)
    count = max(size // math.prod(lattice.padded if lattice.rank else shape), 1)
    max_priority = 2 * count * math.prod(shape) / valid_pixels
    chosen: dict[tuple[float, int, tuple[int, ...]], list[Piece]] = {}
    for number, source in enumerate(inputs):
        cell = tuple(sides.get(name, 1) for name in source.header.axes)
        for pieces in source.map(partial(_first_cells, number, cell, count, max_priority)):
            for priority, index, piece in pieces:
                chosen.setdefault((priority, number, index), []).append(piece)
            chosen = {key: chosen[key] for key in heapq.nsmallest(count, chosen)}
    if not chosen:
        return None
    pixels, valid = None, np.zeros((len(chosen), *shape), bool)
    for frame, key in enumerate(list(chosen)):
        for piece in chosen.pop(key):
            values, axes = convert(key[1], piece), headers[key[1]].axes
            if pixels is None:
                pixels = np.zeros((*valid.shape, values.shape[-1]), values.dtype)
            grid = dict(zip(axes, np.ogrid[piece.window], strict=True))
            z, y, x = (grid.get(name, 0) % sides[name] for name in PATCH_AXES)
            at = np.full((1,) * len(axes), frame), z, y, x
            pixels[at], valid[at] = values, piece.valid
    assert pixels is not None
    # The neighbours' weights follow the spacing of the first input that has the most axes.
    first = max(headers, key=lambda header: Lattice.of(header.shape, header.axes, None).rank)
    steps = dict(zip(first.axes, first.spacing or (), strict=False))
    return Image(pixels, "T" + PATCH_AXES, valid, (1, *(steps.get(name, 1) for name in PATCH_AXES)))


def overview(source: Input, size: int) -> tuple[Image, tuple[int, ...]]:
    """Return every n-th pixel along each axis, `size` pixels at most, and each axis's n."""
    header = source.header
    shape, steps = list(header.shape), [1] * len(header.shape)
    while math.prod(shape) > size:
        axis = shape.index(max(shape))
        steps[axis] += steps[axis] // 16 + 1
        shape[axis] = math.ceil(header.shape[axis] / steps[axis])
    pixels, valid = np.zeros((*shape, header.channels), header.pixels.dtype), np.zeros(shape, bool)
    for piece in source.map(partial(_strided, steps)):
        pixels[piece.window], valid[piece.window] = piece.pixels, piece.valid
    spacing = tuple(np.multiply(steps, header.spacing or 1.0).tolist())
    return Image(pixels, header.axes, valid, spacing), tuple(steps)


def _patch_sides(headers: Sequence[Image], size: float) -> dict[str, int]:
    """Return a patch's extent along each axis of space: as near a cube as the inputs allow."""
    lengths = [dict(zip(header.axes, header.shape, strict=True)) for header in headers]
    sides = {name: max(each.get(name, 1) for each in lengths) for name in PATCH_AXES}
    long_axes = sorted((name for name in sides if sides[name] > 1), key=sides.__getitem__)
    for done, name in enumerate(long_axes):
        # One short of a round number, since a pixel of padding follows.
        sides[name] = min(sides[name], round(size ** (1 / (len(long_axes) - done))) - 1)
        size /= sides[name] + 1
    return sides


def _first_cells(
    number: int, cell: Sequence[int], count: int, max_priority: float, image: Image, window: Window
) -> list[tuple[float, tuple[int, ...], Piece]]:
    """Return the priority, index and pixels of a window's `count` first non-empty grid cells."""
    first, last = (np.array([[span.start, span.stop - 1] for span in window]).T) // cell
    indices = np.indices(last - first + 1).reshape(len(cell), -1).T + first
    # Roberts's low-discrepancy sequence spreads the lowest priorities over the grid.
    ratio = np.roots([1, *[0] * (len(cell) - 1), -1, -1]).real.max()
    steps = ratio ** -np.arange(1.0, len(cell) + 1)
    priorities = (number * math.sqrt(2) + (indices * steps).sum(axis=1)) % 1

    found: list[tuple[float, tuple[int, ...], Piece]] = []
    for row in np.argsort(priorities):
        if len(found) == count or priorities[row] > max_priority:
            break
        index = tuple(indices[row].tolist())
        inside = tuple(
            slice(max(at * side - span.start, 0), min(at * side + side, span.stop) - span.start)
            for at, side, span in zip(index, cell, window, strict=True)
        )
        piece = _cut(image, inside, shifted(inside, window))
        if piece.valid.any():
            found.append((float(priorities[row]), index, piece))
    return found


def _strided(steps: Sequence[int], image: Image, window: Window) -> Piece:
    """Return the part of an overview in a window: the pixels at multiples of `steps`."""
    axes = list(zip(window, steps, strict=True))
    inside = tuple(slice(-span.start % step, None, step) for span, step in axes)
    place = tuple(slice(math.ceil(at.start / step), math.ceil(at.stop / step)) for at, step in axes)
    return _cut(image, inside, place)


def _cut(image: Image, inside: Window, place: Window) -> Piece:
    """Return a copy of a part of `image`, which keeps no window alive, to be put at `place`."""
    pixels = np.array(image.pixels[inside], order="C")
    finite = np.ones(pixels.shape[:-1], bool)
    if pixels.dtype.kind == "f":
        finite = np.asarray(np.isfinite(pixels).all(axis=-1))
    return Piece(place, pixels, finite if image.valid is None else finite & image.valid[inside])
