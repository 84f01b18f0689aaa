"""Measures numbered objects, window by window: their sizes, places, boxes and mean values."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.backends.lattice import SPACE_AXES
from fcmseg.image import Image, Window, pixel_size, shifted
from fcmseg.io.metadata import metadata_of
from fcmseg.io.tiling import Windows
from fcmseg.objects.parts import NOWHERE, Runs

# So many values are measured at once, which bounds the temporary arrays.
PIECE_VALUES = 1 << 18


class Sums(NamedTuple):
    """These are what some pixels add to the rows of the objects that they lie in."""

    rows: Array  # distinct, from 0
    pixels: Array
    indices: Floats  # (axes, rows), like the next two
    starts: Array
    stops: Array
    values: Floats  # (channels, rows), like the last
    counts: Array  # of the values that are there

    @classmethod
    def of(cls, image: Image, numbers: Array, window: Window) -> Self:
        """Return the sums of a window, given its pixels and their objects' numbers."""
        runs, values = Runs.of(numbers), np.asarray(image.pixels).reshape(-1, image.channels)
        inside = np.flatnonzero(runs.values)
        found, rows = np.unique(runs.values[inside], return_inverse=True)
        lengths, count = runs.lengths[inside], len(found)

        def total(columns: Sequence[Array] | Array) -> Floats:
            return np.array([np.bincount(rows, each, count) for each in columns], np.float64)

        def by_run(columns: Array, dtype: type) -> Array:
            return np.array([np.add.reduceat(each, runs.starts, dtype=dtype) for each in columns.T])

        firsts = np.array(np.unravel_index(runs.starts[inside], numbers.shape))
        firsts += [[span.start] for span in window]
        lasts = np.vstack([firsts[:-1], firsts[-1] + lengths - 1])
        starts, stops = np.full((len(window), count), NOWHERE), np.zeros((len(window), count), int)
        for axis in range(len(window)):
            np.minimum.at(starts[axis], rows, firsts[axis])
            np.maximum.at(stops[axis], rows, lasts[axis] + 1)

        (pixels,) = total([lengths])
        counts = np.broadcast_to(pixels, (image.channels, count))
        is_missing = ~np.isfinite(values) if values.dtype.kind == "f" else np.False_
        if image.gaps is not None:
            is_missing = is_missing | image.gaps.reshape(values.shape)
        if is_missing.any():
            values = np.where(is_missing, 0, values)
            counts = pixels - total(by_run(np.asarray(is_missing), np.intp)[:, inside])
        indices = total((firsts + lasts) * (lengths / 2))
        sums = total(by_run(values, np.float64)[:, inside])
        return cls(found - 1, pixels, indices, starts, stops, sums, counts)


def sums_of(image: Image, numbers: Array, window: Window) -> list[Sums]:
    """Return the sums of each piece of a window, given its pixels and their objects' numbers."""
    pieces = Windows.in_c_order(numbers.shape, max(PIECE_VALUES // image.channels, 1))
    return [
        Sums.of(image.crop(piece), numbers[piece], shifted(piece, window))
        for piece in pieces
        if numbers[piece].any()
    ]


class Table:
    """A table adds up the windows' sums for each object of an image."""

    def __init__(self, header: Image, classes: Array) -> None:
        """Start the table of objects that have these class numbers."""
        self._header, self._classes = header, classes
        places, values = (len(header.shape), len(classes)), (header.channels, len(classes))
        self._pixels, self._indices = np.zeros(len(classes)), np.zeros(places)
        self._starts, self._stops = np.full(places, NOWHERE), np.zeros(places, np.int64)
        self._values, self._counts = np.zeros(values), np.zeros(values)

    def add(self, window: list[Sums]) -> None:
        for rows, pixels, indices, starts, stops, values, counts in window:
            self._pixels[rows] += pixels
            self._indices[:, rows] += indices
            self._starts[:, rows] = np.minimum(self._starts[:, rows], starts)
            self._stops[:, rows] = np.maximum(self._stops[:, rows], stops)
            self._values[:, rows] += values
            self._counts[:, rows] += counts

    def columns(self) -> dict[str, Array]:
        """Return the columns by name. docs/objects.md says what each holds."""
        header, centroids = self._header, self._indices / self._pixels
        names = _axis_names(header.axes)
        space = {axis: names[axis] for axis, name in enumerate(header.axes) if name in SPACE_AXES}
        columns = {"object": np.arange(1, len(self._classes) + 1), "class": self._classes}
        columns |= {
            name: self._starts[axis] for axis, name in enumerate(names) if axis not in space
        }
        columns["pixels"] = self._pixels.astype(np.int64)
        columns["size"] = self._pixels * (pixel_size(header) or np.nan)
        columns |= {f"centroid_{name}": centroids[axis] for axis, name in space.items()}
        columns |= _world_centroids(header, centroids)
        for word, ends in ("start", self._starts), ("stop", self._stops):
            columns |= {f"{word}_{name}": ends[axis] for axis, name in space.items()}
        means = self._values / np.where(self._counts > 0, self._counts, np.nan)
        columns |= {f"mean_{number}": mean for number, mean in enumerate(means, 1)}
        long = [axis for axis in space if header.shape[axis] > 1]
        limits = np.take(header.shape, long)[:, np.newaxis]
        touches = (self._starts[long] == 0) | (self._stops[long] == limits)
        return columns | {"touches_edge": np.asarray(touches.any(axis=0))}


def _axis_names(axes: str) -> list[str]:
    """Return each axis's letter in lower case, with a number if the letter recurs."""
    return [
        letter.lower() + str(axes[:place].count(letter) + 1) * (axes.count(letter) > 1)
        for place, letter in enumerate(axes)
    ]


def _world_centroids(header: Image, centroids: Floats) -> dict[str, Array]:
    """Return the centroids in a map's or a scanner's coordinates, if the file has any."""
    if (affine := metadata_of(header).affine) is None:
        return {}
    by_letter = dict(zip(header.axes, centroids, strict=True))
    zeros = np.zeros(centroids.shape[1])
    # A map's indices count from a pixel's corner, and a scan's from a voxel's center.
    letters, shift = ("YX", 0.5) if len(affine) == 3 else ("XYZ", 0.0)
    indices = np.array([by_letter.get(letter, zeros) + shift for letter in letters])
    world = affine[:-1, :-1] @ indices + affine[:-1, -1:]
    return {f"world_{name}": values for name, values in zip("xyz", world, strict=False)}
