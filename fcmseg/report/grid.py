"""The pixels that a page shows: evenly spread, and few enough that any image makes a small page."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from fcmseg.arrays import Array
from fcmseg.image import Image

# Three megabytes hold a plane of this many pixels, even one of pure noise in 1,024 classes.
PLANE_PIXELS = 1_000_000
STACK_PIXELS = 4_000_000
# A stack gives up slices rather than shrink them below this.
LEAST_PLANE_PIXELS = 256 * 256
MOST_PLANES = 512
LONGEST_SIDE = 4096


@dataclass(frozen=True)
class Grid:
    """A selection of indices along each axis of an image, seen as a stack of planes."""

    shape: tuple[int, ...]
    picks: tuple[Array, ...]
    stack_axes: tuple[int, ...]
    plane_axes: tuple[int, ...]  # down and across; a signal has only the second

    @classmethod
    def over(cls, image: Image) -> Self:
        plane_axes = _plane_axes(image.axes)
        stack_axes = tuple(axis for axis in range(len(image.shape)) if axis not in plane_axes)
        stack = [image.shape[axis] for axis in stack_axes]
        sides = [min(image.shape[axis], LONGEST_SIDE) for axis in plane_axes]
        share = max(STACK_PIXELS // math.prod(stack), LEAST_PLANE_PIXELS)
        sides = _shrunk([image.shape[axis] for axis in plane_axes], min(share, PLANE_PIXELS), sides)
        stack = _shrunk(stack, min(STACK_PIXELS // math.prod(sides), MOST_PLANES), stack)
        counts = dict(zip(stack_axes + plane_axes, stack + sides, strict=True))
        picks = [_spread(size, counts[axis]) for axis, size in enumerate(image.shape)]
        if plane_axes[0] > plane_axes[-1]:  # X before Y is a scanner's layout, where Y points up
            picks[plane_axes[0]] = picks[plane_axes[0]][::-1]
        return cls(image.shape, tuple(picks), stack_axes, plane_axes)

    @property
    def is_whole(self) -> bool:
        return tuple(map(len, self.picks)) == self.shape

    def take(self, array: Array) -> Array:
        """The shown part of an array of the image's shape, as (plane, row, column)."""
        return self._as_planes(array[np.ix_(*self.picks)])

    def flat_indices(self) -> Array:
        """Where each shown pixel lies in the flattened image, as (plane, row, column)."""
        return self._as_planes(np.ravel_multi_index(np.ix_(*self.picks), self.shape))

    def _as_planes(self, picked: Array) -> Array:
        height, width = [1, *(picked.shape[axis] for axis in self.plane_axes)][-2:]
        return picked.transpose(self.stack_axes + self.plane_axes).reshape(-1, height, width)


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
        least = min(sizes[axis], 2, budget)  # an axis of one entry would lose its slider
        counts[axis] = max(least, min(math.floor(sizes[axis] * scale + 1e-9), limits[axis]))
        budget //= counts[axis]
    return counts


def _spread(size: int, count: int) -> Array:
    return (2 * np.arange(count) + 1) * size // (2 * count)
