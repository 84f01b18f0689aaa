"""An image: its pixels, which of them count, what its axes mean, and its rectangular windows."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, Literal, Self, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fcmseg.arrays import Array, Mask, is_on_card
from fcmseg.errors import InputError, OptionError, describe_shape
from fcmseg.records import record

ChannelAxis = int | Literal["auto"] | None
# A value that marks no data. "file" is the file's own, and "auto" adds any fill that is found.
Nodata = float | Literal["auto", "file"] | None
# A rectangular part of an image: a start and a stop for each axis of `Image.shape`.
Window = tuple[slice, ...]

# What a file says that it shows. Of an "array" nothing is known; "channels" are not colours.
Subject = Literal["array", "picture", "channels", "map", "anatomy"]

MAX_AUTO_CHANNELS = 4
CHANNEL_NAMES = ("c", "band", "bands", "channel", "channels", "wavelength")
# A 2-D array with at most so many columns, and so many rows for each, looks like a table.
MAX_TABLE_COLUMNS, MIN_TABLE_RATIO = 64, 12


@record(eq=False)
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
    subject: Subject = "array"
    # True where a pixel lacks a channel, in the shape of `pixels`. NaN need not be marked.
    gaps: Mask | None = None
    # Each pixel's opacity, from 0 to `full_scale` of the pixels' type. None if all are opaque.
    alpha: Array | None = None
    # Whether to look for fill that the file does not declare, and whether the user gave a mask.
    finds_fill: bool = True
    is_masked: bool = False
    # For training: the number of each marked pixel's class, and 0 elsewhere.
    marks: Array | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pixels.shape[:-1]

    @property
    def channels(self) -> int:
        return int(self.pixels.shape[-1])

    def maps(self) -> dict[str, Any]:
        """Return the arrays that have an entry for each pixel, by their fields' names."""
        names = "pixels", "valid", "gaps", "alpha", "marks"
        return {name: each for name in names if (each := getattr(self, name)) is not None}

    def crop(self, window: Window) -> Self:
        """Return a window of the image, without copying it."""
        return replace(self, **{name: each[window] for name, each in self.maps().items()})

    def without_halo(
        self, window: Window, halo: tuple[int, ...] | None, shape: tuple[int, ...]
    ) -> Self:
        """Return a window's own pixels, where these are `padded(window, halo, shape)`."""
        return self.crop(within(window, padded(window, halo, shape)))

    def transposed(self, order: Sequence[int] | None = None) -> Self:
        """Return a view of the image with its axes in this order, by default the reverse."""
        rank = len(self.shape)
        order = range(rank)[::-1] if order is None else order
        maps = {
            name: each.transpose((*order, rank)[: each.ndim]) for name, each in self.maps().items()
        }
        return replace(
            self,
            **maps,
            axes="".join(self.axes[axis] for axis in order),
            spacing=self.spacing and tuple(self.spacing[axis] for axis in order),
            channel_axis=None if self.channel_axis is None else rank,
        )

    def only(self, valid: Mask | None) -> Self:
        """Return the image without the pixels where `valid` is false."""
        if valid is None or valid.all():
            return self
        return replace(self, valid=valid if self.valid is None else self.valid & valid)

    def lacking(self, gaps: Mask) -> Self:
        """Return the image without these entries of `pixels`. A pixel with none is left out."""
        if not gaps.any():
            return self
        gaps = gaps if self.gaps is None else gaps | self.gaps
        is_empty = across_channels(np.logical_and, gaps)
        is_partial = np.count_nonzero(gaps) > np.count_nonzero(is_empty) * self.channels
        return replace(self.only(~is_empty), gaps=gaps if is_partial else None)

    def without(self, nodata: float | None) -> Self:
        """Return the image without the entries that hold a nodata value, matched as GDAL does."""
        value = None if nodata is None else stored_value(nodata, self.pixels.dtype)
        if value is None or np.isnan(value):
            return self
        if value.dtype.kind != "f" or value == 0 or np.isinf(value):
            return self.lacking(self.pixels == value)
        # A tag is decimal text, which may have lost digits. -3.4e38 stands for the type's limit.
        exact, limit = float(value), float(np.finfo(value.dtype).max)
        slack = abs(exact) * (0.01 if abs(exact) > 0.99 * limit else 4 * 2.0**-23)
        low, high = np.clip([exact - slack, exact + slack], -limit, limit).astype(value.dtype)
        return self.lacking((self.pixels >= low) & (self.pixels <= high))

    def with_alpha(self, alpha: Array, opaque: float | None = None) -> Self:
        """Return the image with an opacity from 0 to `opaque`, which is by default full scale."""
        dtype, opaque = self.pixels.dtype, opaque or full_scale(alpha.dtype)
        if alpha.min() >= opaque:
            return self
        if alpha.dtype != dtype or dtype.kind != "u" or opaque != full_scale(dtype):
            scaled = np.nan_to_num(alpha / opaque).clip(0, 1) * full_scale(dtype)
            alpha = (scaled if dtype.kind == "f" else np.rint(scaled)).astype(dtype)
        return replace(self.only(alpha != 0), alpha=np.ascontiguousarray(alpha))

    @classmethod
    def from_array(
        cls, array: ArrayLike, channel_axis: ChannelAxis = "auto", mask: ArrayLike | None = None
    ) -> Self:
        """Wrap `array` without copying it. What a masked array hides is missing."""
        pixels = cast(Array, array) if is_on_card(array) else np.asarray(array)
        if pixels.dtype.kind not in "buif":
            raise InputError(f"Pixels must be real numbers, not {pixels.dtype}.")
        if pixels.ndim == 0 or pixels.size == 0:
            raise InputError(f"An array of shape {pixels.shape} holds no image.")
        axis = find_channel_axis(pixels.shape, channel_axis)
        pixels = _channels_last(pixels, axis)
        shape = pixels.shape[:-1]
        valid = None if mask is None else checked_mask(mask, shape)
        notices = shape_notices(shape) if channel_axis == "auto" and axis is None else ()
        image = cls(pixels, default_axes(len(shape)), valid, channel_axis=axis, notices=notices)
        image = replace(image, is_masked=mask is not None)
        if isinstance(array, np.ma.MaskedArray) and np.ma.is_masked(array):
            return image.lacking(_channels_last(np.ma.getmaskarray(array), axis))
        return image


def checked_mask(mask: ArrayLike, shape: tuple[int, ...]) -> Mask:
    """Return where a mask is not 0, or raise InputError unless it has the image's shape."""
    inside = np.asarray(mask).astype(bool, copy=False)
    if inside.shape != shape:
        raise InputError(
            f"The mask has shape {inside.shape}, but the image has {shape} without its channels."
        )
    return inside


def checked_marks(train: ArrayLike, shape: tuple[int, ...]) -> Array:
    """Return `train` as the marks of an image of this shape. NaN and masked entries mark none."""
    marks = np.ma.filled(np.asanyarray(train), 0)
    if marks.shape != shape or marks.dtype.kind not in "buif":
        raise InputError(
            f"train must hold class numbers in the image's shape without its channels, {shape}, "
            f"but has {marks.dtype} in the shape {marks.shape}."
        )
    return np.asarray(np.nan_to_num(marks, nan=0) if marks.dtype.kind == "f" else marks)


def is_table_like(shape: Sequence[int]) -> bool:
    """Return whether a shape has so many rows for its few columns that it may be a table's."""
    return len(shape) == 2 and 1 < shape[1] <= min(MAX_TABLE_COLUMNS, shape[0] / MIN_TABLE_RATIO)


def shape_notices(shape: tuple[int, ...]) -> tuple[str, ...]:
    """Return how an array of unnamed axes was read, if it was taken for grey but may have bands."""
    lengths = [length for length in shape if length > 1]
    is_table = is_table_like(lengths)
    if len(lengths) < 3 and not is_table:
        return ()
    kind = "image" if is_table else "volume"
    return (
        f"The {describe_shape(shape)} array was read as one grey {kind}. "
        "If an axis holds bands, name it with --channel-axis. "
        "If none does, give --channel-axis none.",
    )


def named_channel_axis(names: Sequence[str]) -> ChannelAxis:
    """Return the channel axis that the axes' names give, or "auto" if they do not tell."""
    names = [name.lower() for name in names]
    if found := [place for place, name in enumerate(names) if name in CHANNEL_NAMES]:
        return found[0]
    return None if names and names[-1] in ("x", "y", "z", "lon", "longitude") else "auto"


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


def pixel_size(image: Image) -> float | None:
    """Return the area or volume of a pixel, if the image's spacing is in true lengths."""
    if image.unit is None or image.spacing is None:
        return None
    steps = zip(image.axes, image.spacing, strict=True)
    return math.prod(abs(step) for axis, step in steps if axis in "XYZ")


def size_unit(image: Image) -> str | None:
    """Return the unit of a pixel's area or volume, if the file gives true lengths."""
    rank = sum(axis in "XYZ" for axis in image.axes)
    return f"{image.unit}^{rank}" if image.unit and image.spacing else None


def placeholder(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return read-only zeros of this shape that take no memory."""
    return np.broadcast_to(np.zeros((), dtype), shape)


def header_of(image: Image, shape: tuple[int, ...] | None = None) -> Image:
    """Return `image` with placeholder pixels and no masks, in another shape if one is given."""
    pixels = placeholder((*(shape or image.shape), image.channels), image.pixels.dtype)
    marks = None if image.marks is None else placeholder(pixels.shape[:-1], np.uint16)
    return replace(image, pixels=pixels, valid=None, gaps=None, alpha=None, marks=marks)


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


def padded(window: Window, halo: tuple[int, ...] | None, shape: tuple[int, ...]) -> Window:
    """Return a window widened by a halo along each axis, but not beyond an image of this shape."""
    spans = zip(window, halo or (0,) * len(shape), shape, strict=True)
    return tuple(slice(max(at.start - by, 0), min(at.stop + by, end)) for at, by, end in spans)


def within(part: Window, window: Window) -> Window:
    """Return a part of an image as a part of one of its windows."""
    pairs = zip(part, window, strict=True)
    return tuple(slice(at.start - on.start, at.stop - on.start) for at, on in pairs)


def matching_window(window: Window, shape: tuple[int, ...], other: tuple[int, ...]) -> Window:
    """Return the same window in `other`, which differs from `shape` only by axes of length 1."""
    spans = (span for span, length in zip(window, shape, strict=True) if length > 1)
    return tuple(next(spans) if length > 1 else slice(0, 1) for length in other)


def split_alpha(pixels: Array, index: int = -1) -> tuple[Array, Array]:
    """Return the channels but for alpha, and alpha."""
    others = np.empty((*pixels.shape[:-1], pixels.shape[-1] - 1), pixels.dtype)
    # Copying channel by channel is several times faster than np.delete.
    for place, channel in enumerate(np.delete(np.arange(pixels.shape[-1]), index)):
        others[..., place] = pixels[..., channel]
    return others, np.ascontiguousarray(pixels[..., index])


def full_scale(dtype: np.dtype[np.generic]) -> float:
    """Return the value of white, and of full opacity, in a dtype."""
    return 1.0 if dtype.kind in "fb" else np.iinfo(dtype.str).max


def translucent(alpha: Array) -> Mask:
    """Return where an opacity is neither clear nor full."""
    return np.asarray((alpha > 0) & (alpha < full_scale(alpha.dtype)))


def stored_value(value: float, dtype: np.dtype[np.generic]) -> Array | None:
    """Return `value` as pixels of `dtype` hold it, or None if they cannot."""
    if dtype.kind == "b":
        return np.array(value, dtype) if value in (0, 1) else None
    if dtype.kind == "f":
        limit = float(np.finfo(dtype.str).max)
        # Text such as -3.40282e+38 stands for the type's limit.
        if abs(abs(value) / limit - 1) < 1e-5:
            value = limit if value > 0 else -limit
        return None if limit < abs(value) < np.inf else np.array(value, dtype)
    limits = np.iinfo(dtype.str)
    fits = limits.min <= value <= limits.max and value == int(value)
    return np.array(int(value), dtype) if fits else None


def across_channels(combine: np.ufunc, values: Array) -> Array:
    """Return `combine.reduce(values, axis=-1)`, which NumPy does slowly along a short axis."""
    if values.shape[-1] > 16:
        return np.asarray(combine.reduce(values, axis=-1))
    first, *others = np.moveaxis(values, -1, 0)
    return np.asarray(reduce(combine, others, first))


def _channels_last(array: Array, axis: int | None) -> Array:
    return array[..., np.newaxis] if axis is None else np.moveaxis(array, axis, -1)
