"""Looks at pixels beside their neighbours, in a way that does not depend on the windows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple, TypeVar

import numpy as np

from fcmseg.arrays import Array, Mask
from fcmseg.backends import host
from fcmseg.core.features import pixel_rows
from fcmseg.image import Image, Window, padded, within
from fcmseg.pipeline.passes import Machine, Raster
from fcmseg.threads import Threads

Part = TypeVar("Part")

# Steps between neighbours are measured on about this many pixels of an image.
MEASURED_PIXELS = 1 << 18
_ONE_THREAD = Threads(1)


class Planes(NamedTuple):
    """A window with its rows and columns as the last axes, and some pixels beyond its far sides."""

    image: Image
    window: Window  # its own part, in those axes of the whole image
    shape: tuple[int, ...]  # of the whole image, likewise

    @property
    def own(self) -> tuple[slice, ...]:
        """The index of the window itself."""
        return tuple(slice(span.stop - span.start) for span in self.window)

    @property
    def valid(self) -> Mask:
        """Where pixels are not left out."""
        return np.ones(self.image.shape, bool) if self.image.valid is None else self.image.valid

    def measured_rows(self) -> slice:
        """Return the window's share of a few evenly spaced rows of the whole image."""
        rows, step = self.window[-2], 1 + int(np.prod(self.shape)) // MEASURED_PIXELS
        step = min(step, max(self.shape[-2] // 16, 1))
        return slice(-rows.start % step, rows.stop - rows.start, step)


def plane_axes(header: Image) -> tuple[int, ...]:
    """Return the two axes along which pixels are neighbours, or none for a table of samples."""
    return _plane_axes(header.shape, header.axes)


@lru_cache(16)
def _plane_axes(shape: tuple[int, ...], names: str) -> tuple[int, ...]:
    long = [axis for axis, length in enumerate(shape) if length > 1]
    named = [axis for axis in long if names[axis] in "XY"]
    return tuple(named if len(named) == 2 else long[-2:] if len(long) > 1 else ())


def in_planes(image: Image, axes: tuple[int, ...]) -> Image:
    """Return a view of the pixels and their mask, with the two `axes` as rows and columns."""
    if axes == (len(image.shape) - 2, len(image.shape) - 1):
        return image
    valid = None if image.valid is None else np.moveaxis(image.valid, axes, (-2, -1))
    pixels = np.moveaxis(image.pixels, axes, (-3, -2))
    return replace(image, pixels=pixels, valid=valid, gaps=None, alpha=None, marks=None)


def map_planes(
    machine: Machine, rasters: Sequence[Raster], work: Callable[[Planes], Part], reach: int = 1
) -> Iterator[Part]:
    """Yield `work` on each window that has planes, with `reach` more rows and columns."""
    for raster in rasters:
        shape, axes = raster.header.shape, plane_axes(raster.header)
        halo = tuple(reach * (axis in axes) for axis in range(len(shape)))
        if axes:
            yield from machine.run(
                "screening", [raster.cut()], partial(_on, work, shape, axes, halo), halo
            )


def _on(
    work: Callable[[Planes], Part],
    shape: tuple[int, ...],
    axes: tuple[int, ...],
    halo: tuple[int, ...],
    image: Image,
    window: Window,
) -> Part:
    onward = tuple(slice(span.start, None) for span in within(window, padded(window, halo, shape)))
    order = [*(axis for axis in range(len(shape)) if axis not in axes), *axes]
    window, shape = tuple(window[axis] for axis in order), tuple(shape[axis] for axis in order)
    return work(Planes(in_planes(image.crop(onward), axes), window, shape))


def over_blocks(combine: np.ufunc, values: Array, step: int = 1) -> Array:
    """Return `combine` over the 2 x 2 blocks of (..., rows, columns, d), each `step` rows."""
    rows = combine(values[..., :-1:step, :, :], values[..., 1::step, :, :])
    return np.asarray(combine(rows[..., :-1, :], rows[..., 1:, :]))


def solid_range(image: Image, gray: bool, step: int = 1) -> Array | None:
    """Return (2, d): how low and how high all four pixels of a valid 2 x 2 block get.

    That is the range of the image's morphological closing and opening, which no lone pixel or thin
    line widens. With a `step`, only some rows are looked at, and the range may be narrower.
    """
    pixels, valid = image.pixels, image.valid
    if min(pixels.shape[-3:-1]) < 2:
        return None
    if valid is not None:
        valid = over_blocks(np.logical_and, valid[..., np.newaxis], step)
        if not valid.any():
            return None
    upper = pixel_rows(pixels[..., :-1:step, :, :], None, gray, _ONE_THREAD).values
    lower = pixel_rows(pixels[..., 1::step, :, :], None, gray, _ONE_THREAD).values
    blocks = None if valid is None else np.ascontiguousarray(valid)
    return host.solid_bounds(upper, lower, pixels.shape[-2], blocks)


def widest(ranges: Sequence[Array | None]) -> Array | None:
    """Return the (2, d) range that covers all those given."""
    found = np.array([each for each in ranges if each is not None])
    return np.array([found[:, 0].min(axis=0), found[:, 1].max(axis=0)]) if len(found) else None
