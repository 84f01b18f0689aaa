"""Stored arrays as images, for the formats that hold one as it is: .npy and Zarr."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fcmseg.arrays import Array
from fcmseg.image import ChannelAxis, Image
from fcmseg.io.layers import Classes, Layer, Memberships
from fcmseg.io.metadata import metadata_of
from fcmseg.io.samples import packed
from fcmseg.windows import Window, hollow, with_channels


class ArrayWindows:
    """`fetch` gives a window of the stored array, whose parts have the shape `grain`."""

    def __init__(self, outline: Image, fetch: Callable[[Window], Array], grain: tuple[int, ...]):
        self.outline, self._fetch = outline, fetch
        self.grain = tuple(n for axis, n in enumerate(grain) if axis != outline.channel_axis)

    def read(self, window: Window) -> Image:
        outline, axis = self.outline, self.outline.channel_axis
        stored = self._fetch(with_channels(window, axis, outline.channels))
        pixels = Image.from_array(stored, axis).pixels
        return replace(outline, pixels=packed(pixels.astype(outline.pixels.dtype, copy=False)))


def stored_channel_axis(image: Image, layer: Layer) -> int | None:
    """A segmented array has its channels where the source had them, and other outputs last."""
    axis, is_array = image.channel_axis, metadata_of(image).family in ("npy", "zarr")
    if isinstance(layer, Classes) and is_array and axis is not None:
        return axis if layer.channels > 1 or image.channels == 1 else None
    return len(image.shape) if isinstance(layer, Memberships) or layer.channels > 1 else None


def array_outline(
    shape: tuple[int, ...], dtype: np.dtype[np.generic], channel_axis: ChannelAxis
) -> Image:
    """Booleans become the bytes 0 and 1."""
    is_boolean = dtype.kind == "b"
    pixels = hollow(shape, np.uint8 if is_boolean else dtype.newbyteorder("="))
    outline = Image.from_array(pixels, channel_axis)
    return replace(outline, peak=1.0 if is_boolean else None)
