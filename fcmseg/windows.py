"""An image that is not in memory, and is read a rectangular part at a time."""

from dataclasses import replace
from typing import Protocol

import numpy as np
from numpy.typing import DTypeLike

from fcmseg.arrays import Array
from fcmseg.image import Image

# A start and a stop for each axis of `Image.shape`.
Window = tuple[slice, ...]


class Windowed(Protocol):
    @property
    def outline(self) -> Image:
        """The shape, the type and the metadata. Its pixels are zeros that take no memory."""

    @property
    def grain(self) -> tuple[int, ...]:
        """The shape of the parts that are decoded as one, such as tiles."""

    def read(self, window: Window) -> Image:
        """Thread-safe."""


def hollow(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Zeros that take no memory."""
    return np.broadcast_to(np.zeros((), dtype), shape)


def outline_of(part: Image, shape: tuple[int, ...]) -> Image:
    """The outline of an image of this shape, given any part of it."""
    return replace(part, pixels=hollow((*shape, part.channels), part.pixels.dtype), valid=None)


def whole(shape: tuple[int, ...]) -> Window:
    return tuple(slice(0, length) for length in shape)


def first_pixel(rank: int) -> Window:
    return whole((1,) * rank)


def shape_of(window: Window) -> tuple[int, ...]:
    return tuple(span.stop - span.start for span in window)


def with_channels(window: Window, axis: int | None, channels: int) -> Window:
    """The window of the stored array, which has its channels as `axis`, if it has any."""
    return window if axis is None else (*window[:axis], slice(0, channels), *window[axis:])


def matching_window(window: Window, shape: tuple[int, ...], other: tuple[int, ...]) -> Window:
    """The same window in `other`, which differs from `shape` only by axes of length 1."""
    spans = (span for span, length in zip(window, shape, strict=True) if length > 1)
    return tuple(next(spans) if length > 1 else slice(0, 1) for length in other)
