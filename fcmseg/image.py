"""An image in memory: its pixels, which of them count, and what its axes mean."""

from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from fcmseg.arrays import Array, Mask
from fcmseg.errors import InputError, OptionError

ChannelAxis = int | Literal["auto"] | None

MOST_AUTO_CHANNELS = 4


@dataclass(frozen=True, eq=False)
class Image:
    """Pixels with the channels last, even where there is one channel."""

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
    """Resolve "auto" and negative numbers. None means that there is no channel axis."""
    rank = len(shape)
    if channel_axis == "auto":
        return rank - 1 if rank >= 3 and shape[-1] <= MOST_AUTO_CHANNELS else None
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
    return "ZYX".rjust(rank, "T")[-rank:]


def _channels_last(array: Array, axis: int | None) -> Array:
    return array[..., np.newaxis] if axis is None else np.moveaxis(array, axis, -1)
