"""Reads TIFF and BigTIFF, with the axes and calibration of GeoTIFF, ImageJ and OME files."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import tifffile

from fcmseg.arrays import Array
from fcmseg.errors import InputError
from fcmseg.image import ChannelAxis, Image, find_channel_axis
from fcmseg.io import geotiff, microscopy, samples
from fcmseg.io.channels import leave_out, stored_value
from fcmseg.io.metadata import Metadata
from fcmseg.io.request import Request
from fcmseg.io.tiff_colours import changes_values, colour_table, shown_colours, split_alpha
from fcmseg.io.tiff_lerc import restore_masks
from fcmseg.io.tiff_series import Series, check_data_is_whole, check_pages_are_whole, find_series
from fcmseg.windows import Windowed

# Damage that tifffile only logs is found by the checks in `tiff_series`.
for _library in ("tifffile", "imagecodecs"):
    logging.getLogger(_library).addHandler(logging.NullHandler())

_ORIENTATION_TAG = 274


def read(request: Request) -> Image:
    with _choose(request) as chosen:
        series, table = chosen.series, chosen.table
        is_expanded = table is not None and table.shape[1] > 1
        request.admit((*series.shape, 3) if is_expanded else series.shape, series.page.dtype)
        check_data_is_whole(series)
        image = chosen.arrange(series.decode())
        for mask in series.masks:
            if mask.size == math.prod(image.shape):
                image = leave_out(image, mask.asarray().reshape(image.shape) != 0)
        image = chosen.describe(image)
    return replace(image, pixels=samples.packed(image.pixels))


def open_windows(request: Request) -> Windowed:
    from fcmseg.io.tiff_windows import TiffWindows

    with _choose(request) as chosen:
        check_data_is_whole(chosen.series)
        return TiffWindows(chosen)


class Chosen:
    """The series that was asked for, and what its samples mean."""

    def __init__(self, tiff: Any, request: Request, notices: tuple[str, ...] = ()) -> None:
        found = find_series(tiff)
        self._tiff, self._request = tiff, request
        self._imagej = tiff.imagej_metadata or {}
        self._index, choice = request.choose(len(found))
        self._notices = choice + notices
        self.series = found[self._index]
        page = self.series.page
        if page.dtype is None or page.dtype.kind not in "buif":
            raise InputError(f"{request.name} holds no real numbers. Save their magnitude.")
        for part in self.series.parts:
            restore_masks(part.keyframe)
        self.table = None if "C" in self.series.axes else colour_table(page, request.as_numbers)
        self._nodata = geotiff.read_nodata(page)
        if self._nodata is not None and page.dtype.kind != "b":
            # What fills a sparse file's gaps.
            page.nodata = stored_value(self._nodata, page.dtype) or 0

    @property
    def channel_axes(self) -> list[int]:
        return _channel_axes(self.series, self._request.channel_axis)

    @property
    def orientation(self) -> int:
        """GDAL, and so the georeferencing, pays no heed to it."""
        page = self.series.page
        return 1 if geotiff.is_georeferenced(page) else int(page.tags.valueof(_ORIENTATION_TAG, 1))

    def arrange(self, array: Array, alpha_is_data: bool | None = None) -> Image:
        """The decoded series, or a part of it with all its channels, as it is stored."""
        array = microscopy.with_imagej_sign(array, self._imagej)
        return _arrange(array, self.series, self.table, self._nodata, self._request, alpha_is_data)

    def describe(self, image: Image) -> Image:
        """`image` upright, with its georeferencing and calibration. No pixel is copied."""
        image = replace(image, notices=self._notices + image.notices)
        image = turned_upright(geotiff.georeferenced(image, self.series.page), self.orientation)
        kind = self.series.parts[0].kind
        if kind == "ome":
            return microscopy.with_ome_calibration(image, self._tiff.ome_metadata, self._index)
        if kind == "imagej":
            return microscopy.with_imagej_calibration(image, self._imagej)
        return image


@contextmanager
def _choose(request: Request) -> Iterator[Chosen]:
    with tifffile.TiffFile(request.stream, offset=0) as tiff:
        check_pages_are_whole(tiff)
        if not (tiff.is_ome and any(None in list(series) for series in tiff.series)):
            yield Chosen(tiff, request)
            return
    # tifffile would fill the planes that are missing with zeros.
    notice = "Some planes that the OME metadata lists are missing, so only the pages were read."
    with tifffile.TiffFile(request.stream, offset=0, is_ome=False) as tiff:
        yield Chosen(tiff, request, (notice,))


def _arrange(
    array: Array,
    series: Series,
    table: Array | None,
    nodata: float | None,
    request: Request,
    alpha_is_data: bool | None,
) -> Image:
    """Gather the channels on the last axis."""
    page = series.page
    # From here on there is a sample axis, if only of length 1.
    axes = series.axes if "S" in series.axes else series.axes + "S"
    sample_axis = axes.index("S")
    array = np.moveaxis(array, sample_axis, -1) if "S" in series.axes else array[..., np.newaxis]
    array, valid, notices = split_alpha(array, page, request.channel_axis != "auto", alpha_is_data)
    if nodata is not None and changes_values(page, table):
        # The value names a stored sample, not a colour.
        has_data = np.asarray((array != nodata).any(axis=-1))
        valid, nodata = has_data if valid is None else valid & has_data, None
    array, is_rgb, peak = shown_colours(array, page, table, request.as_numbers)

    channel_axes = _channel_axes(series, request.channel_axis)
    if "S" not in series.axes:
        channel_axes.append(sample_axis)
    pixels = _gather(np.moveaxis(array, -1, sample_axis), channel_axes)
    if valid is not None:
        valid = np.broadcast_to(valid[..., np.newaxis], array.shape)
        valid = np.asarray(_gather(np.moveaxis(valid, -1, sample_axis), channel_axes).all(axis=-1))
    channel_axis = channel_axes[0] if pixels.shape[-1] > 1 else None
    metadata = Metadata(
        "tiff",
        rgb=is_rgb and channel_axes == [sample_axis],
        icc=page.iccprofile,
        nodata=nodata,
        resolution=_resolution(page),
        channel_letter="S" if channel_axis in (None, sample_axis) else "C",
    )
    return Image(
        pixels,
        _name_axes([axis for place, axis in enumerate(axes) if place not in channel_axes]),
        None if valid is None or valid.all() else valid,
        peak=peak,
        channel_axis=channel_axis,
        metadata=metadata,
        notices=notices,
    )


def _channel_axes(series: Series, channel_axis: ChannelAxis) -> list[int]:
    """The stored axes that hold channels."""
    named = [place for place, axis in enumerate(series.axes) if axis in "CS"]
    # An array that was saved without names for its axes is taken as the Python API takes it.
    is_bare_array = series.parts[0].kind == "shaped" and "Q" in series.axes and not named
    if channel_axis == "auto" and not is_bare_array:
        return named
    chosen = find_channel_axis(series.shape, channel_axis)
    return [] if chosen is None else [chosen]


def _gather(array: Array, channel_axes: list[int]) -> Array:
    count = len(channel_axes)
    array = np.moveaxis(array, channel_axes, range(-count, 0))
    return array.reshape(*array.shape[: array.ndim - count], -1)


def _name_axes(stored: list[str]) -> str:
    """The file's letters where they are usual, and Z, Y and X for the last of the rest."""
    leading = stored[:-2]
    unnamed = [place for place, axis in enumerate(leading) if axis not in "TZ"]
    spare = [axis for axis in "ZT" if axis not in leading]
    for place in reversed(unnamed):
        leading[place] = spare.pop(0) if spare else "Q"
    return "".join(leading) + "YX"[-len(stored) :]


def _resolution(page: Any) -> tuple[float, float, int] | None:
    fractions = [page.tags.valueof(name) for name in ("XResolution", "YResolution")]
    if not all(isinstance(value, tuple) and len(value) == 2 and all(value) for value in fractions):
        return None
    x, y = (numerator / denominator for numerator, denominator in fractions)
    unit = int(page.resolutionunit)
    return x, y, unit if 1 <= unit <= 3 else 1


def turned_upright(image: Image, orientation: int) -> Image:
    if orientation == 1 or len(image.shape) < 2:
        return image
    metadata, valid = image.metadata, image.valid
    if valid is not None:
        valid = samples.packed(samples.upright(valid[..., np.newaxis], orientation)[..., 0])
    if orientation in samples.TRANSPOSED and metadata.resolution:
        x, y, unit = metadata.resolution
        metadata = replace(metadata, resolution=(y, x, unit))
    pixels = samples.upright(image.pixels, orientation)
    return replace(image, pixels=pixels, valid=valid, metadata=metadata)
