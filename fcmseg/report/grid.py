"""Evenly spread pixels that stand for an image in a page or a preview, gathered by window."""

import math
from typing import Self

import numpy as np

from fcmseg.arrays import Array
from fcmseg.image import Image, Window
from fcmseg.records import record


@record
class Grid:
    """A grid is a selection of indices along each axis of an image, seen as a stack of planes."""

    image_shape: tuple[int, ...]
    picks: tuple[Array, ...]
    stack_axes: tuple[int, ...]
    plane_axes: tuple[int, ...]  # down and across; a signal has only the second

    @classmethod
    def over(
        cls, image: Image, *, pixels: int, plane_pixels: range, planes: int, longest_side: int
    ) -> Self:
        """Return a grid of at most so many pixels and planes.

        A plane has at most `plane_pixels.stop`, and a stack gives up planes before it shrinks
        them below `plane_pixels.start`.
        """
        plane_axes = _plane_axes(image.axes)
        stack_axes = tuple(axis for axis in range(len(image.shape)) if axis not in plane_axes)
        stack, sides = ([image.shape[axis] for axis in axes] for axes in (stack_axes, plane_axes))
        share = min(max(pixels // math.prod(stack), plane_pixels.start), plane_pixels.stop, pixels)
        sides = _shrunk(sides, share, [min(side, longest_side) for side in sides])
        stack = _shrunk(stack, min(pixels // math.prod(sides), planes), stack)
        counts = dict(zip(stack_axes + plane_axes, stack + sides, strict=True))
        picks = (
            (2 * np.arange(counts[axis]) + 1) * size // (2 * counts[axis])
            for axis, size in enumerate(image.shape)
        )
        return cls(image.shape, tuple(picks), stack_axes, plane_axes)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.picks))

    @property
    def is_whole(self) -> bool:
        return self.shape == self.image_shape

    def within(self, window: Window) -> tuple[Window, tuple[Array, ...]]:
        """Return the part of the grid that lies in a window, and its open mesh of indices there."""
        pairs = list(zip(self.picks, window, strict=True))
        part = tuple(slice(*picks.searchsorted([at.start, at.stop])) for picks, at in pairs)
        inside = (picks[own] - at.start for (picks, at), own in zip(pairs, part, strict=True))
        return part, np.ix_(*inside)

    def as_planes(self, gathered: Array) -> Array:
        """Return an array of the grid's shape as (plane, row, column), the way that it is shown."""
        height, width = [1, *(gathered.shape[axis] for axis in self.plane_axes)][-2:]
        planes = gathered.transpose(self.stack_axes + self.plane_axes).reshape(-1, height, width)
        # X before Y is a scanner's layout, where Y points up.
        return planes[:, ::-1] if self.plane_axes[0] > self.plane_axes[-1] else planes


def _plane_axes(axes: str) -> tuple[int, ...]:
    if "X" in axes and "Y" in axes:
        return axes.index("Y"), axes.index("X")
    return tuple(range(len(axes))[-2:])


def _shrunk(sizes: list[int], budget: int, limits: list[int]) -> list[int]:
    """Scale `sizes` alike until their product fits. What a short axis spares, a long one gets."""
    counts = list(sizes)
    waiting = sorted(range(len(sizes)), key=sizes.__getitem__)
    for rank, axis in enumerate(waiting):
        rest = waiting[rank:]
        scale = (budget / math.prod(sizes[other] for other in rest)) ** (1 / len(rest))
        minimum = min(sizes[axis], 2, budget)  # an axis of one entry would lose its slider
        counts[axis] = max(minimum, min(math.floor(sizes[axis] * scale + 1e-9), limits[axis]))
        budget //= counts[axis]
    return counts
