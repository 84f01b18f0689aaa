"""An image: its pixels, which of them count, what its axes mean, and its rectangular windows."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fcmseg.arrays import Array, Mask
from fcmseg.errors import InputError, OptionError

ChannelAxis = int | Literal["auto"] | None
# A rectangular part of an image: a start and a stop for each axis of `Image.shape`.
Window = tuple[slice, ...]

MAX_AUTO_CHANNELS = 4


@dataclass(frozen=True, eq=False)
class Image:
    """An image's pixels, with the channels last even if there is one, and what describes them."""

    pixels: Array
    # One letter for each axis of `shape`: X, Y and Z are space; any other, such as T, is not.
    axes: str
    # False where a pixel is left out; None keeps all. Non-finite pixels need not be marked.
    valid: Mask | None = None
    # The step along each axis. It is a true length only where `unit` is set.
    spacing: tuple[float, ...] | None = None
    unit: str | None = None
    # The largest value of the file's bit depth, where that is less than the dtype's.
    peak: float | None = None
    # Where the source had its channel axis, so that results can be given in its layout.
    channel_axis: int | None = None
    # What the reader kept for the writer, such as georeferencing. Only `fcmseg.io` looks inside.
    metadata: Any = None
    notices: tuple[str, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pixels.shape[:-1]

    @property
    def channels(self) -> int:
        return int(self.pixels.shape[-1])

    def crop(self, window: Window) -> Self:
        """Return a window of the image, without copying it."""
        valid = None if self.valid is None else self.valid[window]
        return replace(self, pixels=self.pixels[window], valid=valid)

    @classmethod
    def from_array(
        cls, array: ArrayLike, channel_axis: ChannelAxis = "auto", mask: ArrayLike | None = None
    ) -> Self:
        """Wrap `array` without copying it. A masked array's hidden pixels are left out."""
        pixels = np.asarray(array)
        if pixels.dtype.kind not in "buif":
            raise InputError(f"Pixels must be real numbers, not {pixels.dtype}.")
        if pixels.ndim == 0 or pixels.size == 0:
            raise InputError(f"An array of shape {pixels.shape} holds no image.")
        axis = find_channel_axis(pixels.shape, channel_axis)
        pixels = _channels_last(pixels, axis)
        shape = pixels.shape[:-1]
        valid = None if mask is None else np.asarray(mask).astype(bool, copy=False)
        if valid is not None and valid.shape != shape:
            raise InputError(
                f"The mask has shape {valid.shape}, but the image has {shape} without its channels."
            )
        if isinstance(array, np.ma.MaskedArray) and np.ma.is_masked(array):
            shown = ~np.asarray(_channels_last(np.ma.getmaskarray(array), axis).any(axis=-1))
            valid = shown if valid is None else valid & shown
        return cls(pixels, default_axes(len(shape)), valid, channel_axis=axis)


def find_channel_axis(shape: tuple[int, ...], channel_axis: ChannelAxis) -> int | None:
    """Return the channel axis of an array as a number from 0, or None if it has none."""
    rank = len(shape)
    if channel_axis == "auto":
        return rank - 1 if rank >= 3 and shape[-1] <= MAX_AUTO_CHANNELS else None
    if channel_axis is None:
        return None
    if (
        rank < 2
        or not isinstance(channel_axis, int | np.integer)
        or not -rank <= channel_axis < rank
    ):
        raise OptionError(f"An array of shape {shape} has no channel axis {channel_axis!r}.")
    return int(channel_axis) % rank


def default_axes(rank: int) -> str:
    """Return the letters of unnamed axes: Z, Y and X for the last three, and T for any others."""
    return "ZYX".rjust(rank, "T")[-rank:]


def placeholder(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return read-only zeros of this shape that take no memory."""
    return np.broadcast_to(np.zeros((), dtype), shape)


def header_of(image: Image, shape: tuple[int, ...] | None = None) -> Image:
    """Return `image` with placeholder pixels and no mask, in another shape if one is given."""
    pixels = placeholder((*(shape or image.shape), image.channels), image.pixels.dtype)
    return replace(image, pixels=pixels, valid=None)


def whole(shape: tuple[int, ...]) -> Window:
    """Return the window that covers an image of this shape."""
    return tuple(slice(0, length) for length in shape)


def shape_of(window: Window) -> tuple[int, ...]:
    """Return a window's length along each axis."""
    return tuple(span.stop - span.start for span in window)


def shifted(part: Window, window: Window) -> Window:
    """Return a part of a window, which is given relative to it, in the image's coordinates."""
    spans = zip(part, window, strict=True)
    return tuple(slice(base.start + span.start, base.start + span.stop) for span, base in spans)


def matching_window(window: Window, shape: tuple[int, ...], other: tuple[int, ...]) -> Window:
    """Return the same window in `other`, which differs from `shape` only by axes of length 1."""
    spans = (span for span, length in zip(window, shape, strict=True) if length > 1)
    return tuple(next(spans) if length > 1 else slice(0, 1) for length in other)


def _channels_last(array: Array, axis: int | None) -> Array:
    return array[..., np.newaxis] if axis is None else np.moveaxis(array, axis, -1)
