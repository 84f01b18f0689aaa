"""How an image lies in the flat, padded planes of the spatial passes, and who neighbours whom."""

import itertools
import math
from typing import Self

import numpy as np

from fcmseg.arrays import Array
from fcmseg.backends._native import ROW_ALIGNMENT
from fcmseg.records import record
from fcmseg.threads import cached_property

SPACE_AXES = "XYZ"
# A stencil's weights add up to this, but for rounding. Whole numbers keep its sums exact.
STENCIL_WEIGHT = 4096


@record(eq=False)
class Stencil:
    """The neighbours of a site, in pairs at plus and minus a step."""

    steps: Array  # (pairs, rank)
    offsets: Array  # the same, in sites
    weights: Array

    @property
    def total(self) -> int:
        return 2 * int(self.weights.sum())


@record
class Lattice:
    """The layout of an image as frames of space, such as time points, that padding keeps apart."""

    image_shape: tuple[int, ...]
    order: tuple[int, ...]  # the image's axes: those of the frames, then those of space
    spacing: tuple[float, ...]  # of the axes of space

    @classmethod
    def of(cls, shape: tuple[int, ...], axes: str, spacing: tuple[float, ...] | None) -> Self:
        """Return the lattice of an image with these axes, whose spacing may be unknown."""
        space = [axis for axis, name in enumerate(axes) if name in SPACE_AXES and shape[axis] > 1]
        if space and shape[space[-1]] < ROW_ALIGNMENT:
            space.sort(key=lambda axis: shape[axis])  # short rows would be mostly padding
        frames = [axis for axis in range(len(shape)) if axis not in space]
        steps = [1.0 if spacing is None else abs(spacing[axis]) for axis in space]
        known = all(0 < step < math.inf for step in steps)
        return cls(shape, (*frames, *space), tuple(step if known else 1.0 for step in steps))

    @property
    def rank(self) -> int:
        return len(self.spacing)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The number of frames, then the extent of each axis of space."""
        extents = [self.image_shape[axis] for axis in self.order]
        split = len(extents) - self.rank
        return math.prod(extents[:split]), *extents[split:]

    @cached_property
    def padded(self) -> tuple[int, ...]:
        frames, *outer, width = self.shape
        pitch = (width // ROW_ALIGNMENT + 1) * ROW_ALIGNMENT
        return frames, *(extent + 1 for extent in outer), pitch

    @property
    def pitch(self) -> int:
        return self.padded[-1]

    @cached_property
    def strides(self) -> Array:
        """The sites from one pixel to the next along each axis of space."""
        return np.array([math.prod(self.padded[axis + 2 :]) for axis in range(self.rank)])

    @cached_property
    def margin(self) -> int:
        """The rows of padding before and after the image, as far as a neighbour can reach."""
        return int(self.strides.sum()) // self.pitch + 1

    @property
    def sites(self) -> int:
        return math.prod(self.padded) + 2 * self.margin * self.pitch

    def row_starts(self) -> Array:
        """Return each padded row's first pixel in an arranged image, or -1 for padding."""
        starts = np.arange(0, math.prod(self.shape), self.shape[-1]).reshape(self.shape[:-1])
        rows = np.full(self.sites // self.pitch, -1, np.int64)
        inner = rows[self.margin : -self.margin].reshape(self.padded[:-1])
        inner[tuple(slice(extent) for extent in self.shape[:-1])] = starts
        return rows

    def arrange(self, array: Array) -> Array:
        """Return an array that starts with the image's axes, made to start with `shape`."""
        rank = len(self.order)
        moved = array.transpose(*self.order, *range(rank, array.ndim))
        return moved.reshape(*self.shape, *array.shape[rank:])

    def restore(self, arranged: Array) -> Array:
        """Return an arranged array of one value a pixel in the image's shape."""
        moved = arranged.reshape([self.image_shape[axis] for axis in self.order])
        return moved.transpose(np.argsort(self.order))

    def image_of(self, plane: Array) -> Array:
        """Return the pixels of a plane, in the image's shape."""
        margin = self.margin * self.pitch
        inner = plane[margin:-margin].reshape(self.padded)
        return self.restore(inner[tuple(slice(extent) for extent in self.shape)])

    def locate(self, pixels: Array) -> Array:
        """Return the coordinates in `shape`, an axis to a row, of flat indices into the image."""
        along = np.unravel_index(pixels, self.image_shape)
        extents = [self.image_shape[axis] for axis in self.order]
        arranged = np.ravel_multi_index([along[axis] for axis in self.order], extents)
        return np.array(np.unravel_index(arranged, self.shape))

    def sites_at(self, coordinates: Array) -> Array:
        """Return the sites at these coordinates in `shape`."""
        inner = np.ravel_multi_index(tuple(coordinates), self.padded)
        return np.asarray(inner + self.margin * self.pitch, np.int64)

    def stencil(self, max_axes: int = 2) -> Stencil:
        """Return the neighbours a step along up to `max_axes` axes, weighted by 1 / distance^2."""
        around, origin = itertools.product((-1, 0, 1), repeat=self.rank), (0,) * self.rank
        steps = np.array([step for step in around if step > origin])
        steps = steps[np.count_nonzero(steps, axis=1) <= max_axes]
        closeness = 1 / np.square(steps * np.divide(self.spacing, min(self.spacing))).sum(axis=1)
        weights = np.rint(closeness / closeness.sum() * STENCIL_WEIGHT / 2).astype(np.int64)
        return Stencil(steps, steps @ self.strides, weights)
