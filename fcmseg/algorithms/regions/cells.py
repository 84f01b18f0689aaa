"""The grid of cells over which a large image is averaged, so that all are seen at one scale."""

import math
from typing import Self

import numpy as np

from fcmseg.arrays import Array, Mask
from fcmseg.errors import InputError, describe_shape
from fcmseg.image import Image, Window, shape_of, whole
from fcmseg.records import record

# Every length in the method is for a photo of this many pixels, which is the size of BSDS500's.
USUAL_PIXELS = 481 * 321


@record
class Plane:
    """A plane says which of an image's axes are its rows and columns. A signal is one row."""

    axes: tuple[int, ...]

    @classmethod
    def of(cls, header: Image) -> Self:
        """Return the plane of an image, or raise InputError if it is a volume or a series."""
        axes = tuple(axis for axis, length in enumerate(header.shape) if length > 1)
        if len(axes) > 2:
            raise InputError(
                f"--algo regions is for 2-D images, but this one has "
                f"{describe_shape(header.shape)} pixels. If an axis holds bands, name it with "
                "--channel-axis. For a volume, use --algo sfcm with --objects."
            )
        return cls(axes)

    def window(self, window: Window) -> Window:
        """Return the rows and the columns of a window of the image."""
        return (slice(0, 1), slice(0, 1), *(window[axis] for axis in self.axes))[-2:]

    def halo(self, cells: "Cells", rank: int) -> tuple[int, ...]:
        """Return how far labels reach along each of the image's axes: a cell and a pixel more."""
        sides = dict(zip(self.axes[::-1], cells.sides[::-1], strict=False))
        return tuple(sides[axis] + 1 if axis in sides else 0 for axis in range(rank))

    def arrays(self, image: Image, window: Window) -> tuple[Array, Mask | None]:
        """Return the pixels and the mask of an image that covers `window`, by row and column."""
        shape, valid = shape_of(self.window(window)), image.valid
        pixels = np.asarray(image.pixels).reshape(*shape, image.channels)
        return pixels, None if valid is None else np.asarray(valid).reshape(shape)


@record
class Cells:
    """Cells of equal sides cover a box of a plane. Those of the last row and column may be cut."""

    box: Window
    sides: tuple[int, int]

    @classmethod
    def over(cls, box: Window) -> Self:
        """Return the cells of which about `USUAL_PIXELS` cover the box."""
        shape = shape_of(box)
        return cls(box, block_sides(shape, math.prod(shape) / USUAL_PIXELS))

    @property
    def shape(self) -> tuple[int, ...]:
        pairs = zip(shape_of(self.box), self.sides, strict=True)
        return tuple(-(-length // side) for length, side in pairs)

    @property
    def area(self) -> int:
        return math.prod(self.sides)

    def edges(self, axis: int) -> Array:
        """Return where each cell starts along an axis of the plane, and where the last ends."""
        span = self.box[axis]
        return np.append(np.arange(span.start, span.stop, self.sides[axis]), span.stop)

    def starting_in(self, window: Window) -> Window:
        """Return the cells whose first pixel lies in a window of the plane."""
        return tuple(
            slice(*self.edges(axis)[:-1].searchsorted([span.start, span.stop]).tolist())
            for axis, span in enumerate(window)
        )

    def pixels_of(self, cells: Window) -> Window:
        """Return the window of the plane that some cells cover."""
        return tuple(
            slice(box.start + span.start * side, min(box.start + span.stop * side, box.stop))
            for span, box, side in zip(cells, self.box, self.sides, strict=True)
        )


def max_halo(header: Image) -> tuple[int, ...]:
    """Return the halo of an image that has no pixel left out, or raise InputError for a volume."""
    plane = Plane.of(header)
    return plane.halo(Cells.over(plane.window(whole(header.shape))), len(header.shape))


def block_sides(shape: tuple[int, ...], area: float) -> tuple[int, int]:
    """Return the sides of a block of about this area, which is square if the shape has room."""
    side = math.sqrt(area)
    short, long = min(side, *shape), max(side, area / min(shape))
    sides = max(round(short), 1), max(round(long), 1)
    return sides if shape[0] <= shape[1] else sides[::-1]
