"""Reads TIFF and BigTIFF, with the axes and calibration of GeoTIFF, ImageJ and OME files."""

import logging
import math
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import tifffile

from fcmseg.arrays import Array
from fcmseg.errors import InputError
from fcmseg.image import (
    ChannelAxis,
    Image,
    Window,
    find_channel_axis,
    header_of,
    matching_window,
    shape_of,
    whole,
)
from fcmseg.io.formats.tiff import tags
from fcmseg.io.formats.tiff.series import (
    Series,
    StoredSeries,
    check_data_is_whole,
    check_pages_are_whole,
    find_series,
    restore_lerc_masks,
)
from fcmseg.io.metadata import Metadata
from fcmseg.io.pixels import TRANSPOSED, leave_out, packed, stored_value, stored_window, upright
from fcmseg.io.reader import Reader, Request, too_short

_ORIENTATION_TAG = 274
# In windows, whether a band that is marked as alpha holds data is judged from this many squares.
_ALPHA_PROBES, _ALPHA_PROBE_SIDE = 8, 256


def _refuse_padding(record: logging.LogRecord) -> bool:
    """Raise where newer versions of tifffile only log that they padded a short tile or strip."""
    if re.search("truncated (tile|strip)", record.getMessage()):
        raise too_short()
    return True


logging.getLogger("tifffile").addFilter(_refuse_padding)
# Other damage that tifffile only logs is found by the checks in `series`.
for _library in ("tifffile", "imagecodecs"):
    logging.getLogger(_library).addHandler(logging.NullHandler())


class TiffReader(Reader):
    """Reads one series, whole through tifffile or in windows. The samples mean the same in both."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._lock = threading.Lock()
        self._alpha_is_data: bool | None = None
        self._lacks_ome_planes = False
        with self._open() as tiff:
            check_pages_are_whole(tiff)
            self._lacks_ome_planes = tiff.is_ome and any(None in list(each) for each in tiff.series)
            if not self._lacks_ome_planes:
                self._read_header(tiff)
                return
        with self._open() as tiff:
            self._read_header(tiff)

    def decode(self) -> Image:
        with self._open() as tiff:
            series = self._prepare(find_series(tiff)[self._index])
            image = self._arrange(series.decode(), self._alpha_is_data)
            for mask in series.masks:
                if mask.size == math.prod(image.shape):
                    image = leave_out(image, mask.asarray().reshape(image.shape) != 0)
            image = self._describe(image, tiff, series)
        self.header = header_of(image)
        if (if_data := self._header_if_data) is not None:  # Later windows follow this judgement.
            self._alpha_is_data = (image.channels, image.notices) == (
                if_data.channels,
                if_data.notices,
            )
        return replace(image, pixels=packed(image.pixels))

    def read(self, window: Window) -> Image:
        self.settle()
        window = stored_window(window, self.header.shape, self._orientation)
        part = self._arrange(self._fetch(window), self._alpha_is_data)
        for mask in self._masks:
            inside = mask.read(matching_window(window, self._shape, mask.shape))
            part = leave_out(part, inside.reshape(shape_of(window)) != 0)
        part = _turned_upright(part, self._orientation)
        return replace(self.header, pixels=packed(part.pixels), valid=part.valid)

    def settle(self) -> None:
        with self._lock:
            if self._header_if_data is None or self._alpha_is_data is not None:
                return
            series, alphas = self._series, []
            index = tags.alpha_index(series.page) or 0
            sides = [1] * (len(self._shape) - 2) + [_ALPHA_PROBE_SIDE] * 2
            for probe in range(_ALPHA_PROBES):
                starts = [length * probe // _ALPHA_PROBES for length in self._shape]
                spans = zip(starts, sides, self._shape, strict=False)
                window = tuple(slice(start, min(start + side, end)) for start, side, end in spans)
                alphas.append(self._fetch(window).take(index, series.axes.index("S")).ravel())
            self._alpha_is_data = tags.looks_like_data(np.concatenate(alphas))
            self.header = self._header_if_data if self._alpha_is_data else self._header_if_alpha

    def obstacle(self) -> str:
        if self._stored.is_regular:
            return f"the samples of {self.request.name} can only be channels; drop --channel-axis"
        return f"the pages of {self.request.name} are irregular; save it again as a tiled TIFF"

    @contextmanager
    def _open(self) -> Iterator[Any]:
        """Yield the file, opened by tifffile."""
        # tifffile would fill the OME planes that are missing with zeros.
        flags: Any = {"is_ome": False} if self._lacks_ome_planes else {}
        with self.request.open() as stream, tifffile.TiffFile(stream, offset=0, **flags) as tiff:
            yield tiff

    def _read_header(self, tiff: Any) -> None:
        """Choose and check the series, and set the reader's fields from it."""
        request, found = self.request, find_series(tiff)
        self._index, self._notices = request.choose(len(found))
        if self._lacks_ome_planes:
            self._notices += (
                "Some planes that the OME metadata lists are missing, so only the pages were read.",
            )
        series, page = found[self._index], found[self._index].page
        if page.dtype is None or page.dtype.kind not in "buif":
            raise InputError(f"{request.name} holds no real numbers. Save their magnitude.")
        check_data_is_whole(series)
        self._imagej, self._nodata = tiff.imagej_metadata or {}, tags.read_nodata(page)
        self._series = self._prepare(series)
        self._table = None if "C" in series.axes else tags.colour_table(page, request.as_numbers)
        self._channel_axes = _channel_axes(series, request.channel_axis)
        # The stored axes that the image keeps, and their lengths.
        self._axes = [axis for axis in range(len(series.shape)) if axis not in self._channel_axes]
        self._shape = tuple(series.shape[axis] for axis in self._axes)
        # GDAL, and so the georeferencing, pays no heed to the orientation.
        is_turned = len(self._shape) > 1 and not tags.is_georeferenced(page)
        self._orientation = int(page.tags.valueof(_ORIENTATION_TAG, 1)) if is_turned else 1
        self._stored = StoredSeries(series, request.source)
        self._masks = [
            StoredSeries(Series([mask]), request.source)
            for mask in series.masks
            if mask.size == math.prod(self._shape)
        ]
        has_alpha = tags.alpha_index(page) is not None and "S" in series.axes
        self.header = self._header_if_alpha = self._make_header(tiff, alpha_is_data=False)
        self._header_if_data = None
        if not self._stored.is_regular or any(series.axes[axis] == "S" for axis in self._axes):
            self.has_mask = has_alpha or bool(self._masks)
            self.work_bytes = 2 * math.prod(series.shape) * page.dtype.itemsize
            return
        if has_alpha:
            self.header = self._header_if_data = self._make_header(tiff, alpha_is_data=True)
        chunk = tuple(self._stored.chunk_shape[axis] for axis in self._axes)
        is_transposed = self._orientation in TRANSPOSED
        self.chunk_shape = (*chunk[:-2], chunk[-1], chunk[-2]) if is_transposed else chunk
        # A segment is held both compressed and decoded.
        self.work_bytes = 2 * self._stored.segment_bytes

    def _prepare(self, series: Series) -> Series:
        """Return the series, set to decode LERC's masks and to fill a sparse file with nodata."""
        for part in series.parts:
            restore_lerc_masks(part.keyframe)
        if self._nodata is not None and series.page.dtype.kind != "b":
            series.page.nodata = stored_value(self._nodata, series.page.dtype) or 0
        return series

    def _make_header(self, tiff: Any, alpha_is_data: bool) -> Image:
        """Return the header, by arranging one blank pixel as the real ones will be."""
        series = self._series
        is_cut = [axis in self._axes and letter != "S" for axis, letter in enumerate(series.axes)]
        blank = np.zeros(np.where(is_cut, 1, series.shape), series.page.dtype)
        corner = self._arrange(blank, alpha_is_data)
        shape = tuple(
            series.shape[axis] if is_cut[axis] else length
            for axis, length in zip(self._axes, corner.shape, strict=True)
        )
        return header_of(self._describe(header_of(corner, shape), tiff, series))

    def _fetch(self, window: Window) -> Array:
        """Return the stored samples of a window that is not yet upright, with all its channels."""
        spans = dict(zip(self._axes, window, strict=True))
        stored = whole(self._stored.shape)
        return self._stored.read(tuple(spans.get(i, span) for i, span in enumerate(stored)))

    def _arrange(self, array: Array, alpha_is_data: bool | None) -> Image:
        """Return stored samples as an image: in the colours shown, with the channels last."""
        series, request, page, nodata = self._series, self.request, self._series.page, self._nodata
        array = tags.with_imagej_sign(array, self._imagej)
        # From here on there is a sample axis, if only of length 1.
        has_samples = "S" in series.axes
        axes = series.axes if has_samples else series.axes + "S"
        sample_axis = axes.index("S")
        array = np.moveaxis(array, sample_axis, -1) if has_samples else array[..., np.newaxis]
        is_chosen = request.channel_axis != "auto"
        array, valid, notices = tags.split_alpha(array, page, is_chosen, alpha_is_data)
        if nodata is not None and tags.changes_values(page, self._table):
            # The value names a stored sample, not a colour.
            has_data = np.asarray((array != nodata).any(axis=-1))
            valid, nodata = has_data if valid is None else valid & has_data, None
        array, is_rgb, peak = tags.shown_colours(array, page, self._table, request.as_numbers)

        channel_axes = self._channel_axes if has_samples else [*self._channel_axes, sample_axis]
        pixels = _gather(array, sample_axis, channel_axes)
        if valid is not None:
            valid = np.broadcast_to(valid[..., np.newaxis], array.shape)
            valid = np.asarray(_gather(valid, sample_axis, channel_axes).all(axis=-1))
        channel_axis = channel_axes[0] if pixels.shape[-1] > 1 else None
        metadata = Metadata(
            request.format,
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

    def _describe(self, image: Image, tiff: Any, series: Series) -> Image:
        """Return `image` upright, with its georeferencing and calibration. No pixel is copied."""
        image = replace(image, notices=self._notices + image.notices)
        image = _turned_upright(tags.georeferenced(image, series.page), self._orientation)
        if series.parts[0].kind == "ome":
            return tags.with_ome_calibration(image, tiff.ome_metadata, self._index)
        if series.parts[0].kind == "imagej":
            return tags.with_imagej_calibration(image, self._imagej)
        return image


def _channel_axes(series: Series, channel_axis: ChannelAxis) -> list[int]:
    """Return the stored axes that hold channels."""
    named = [place for place, axis in enumerate(series.axes) if axis in "CS"]
    # An array that was saved without names for its axes is taken as the Python API takes it.
    is_bare_array = series.parts[0].kind == "shaped" and "Q" in series.axes and not named
    if channel_axis == "auto" and not is_bare_array:
        return named
    chosen = find_channel_axis(series.shape, channel_axis)
    return [] if chosen is None else [chosen]


def _gather(array: Array, sample_axis: int, channel_axes: list[int]) -> Array:
    """Return an array, whose last axis was stored as `sample_axis`, with one axis of channels."""
    count = len(channel_axes)
    array = np.moveaxis(np.moveaxis(array, -1, sample_axis), channel_axes, range(-count, 0))
    return array.reshape(*array.shape[: array.ndim - count], -1)


def _name_axes(stored: list[str]) -> str:
    """Return the axes' letters: the file's where usual, or else Z, Y and X from the end."""
    leading = stored[:-2]
    unnamed = [place for place, axis in enumerate(leading) if axis not in "TZ"]
    spare = [axis for axis in "ZT" if axis not in leading]
    for place in reversed(unnamed):
        leading[place] = spare.pop(0) if spare else "Q"
    return "".join(leading) + "YX"[-len(stored) :]


def _resolution(page: Any) -> tuple[float, float, int] | None:
    """Return a page's pixels per unit along X and Y and the unit's code, if it has them."""
    fractions = [page.tags.valueof(name) for name in ("XResolution", "YResolution")]
    if not all(isinstance(value, tuple) and len(value) == 2 and all(value) for value in fractions):
        return None
    x, y = (numerator / denominator for numerator, denominator in fractions)
    unit = int(page.resolutionunit)
    return x, y, unit if 1 <= unit <= 3 else 1


def _turned_upright(image: Image, orientation: int) -> Image:
    """Return `image` as its orientation tag says to show it, with a view of its pixels."""
    if orientation == 1:
        return image
    metadata, valid = image.metadata, image.valid
    if valid is not None:
        valid = packed(upright(valid[..., np.newaxis], orientation)[..., 0])
    if orientation in TRANSPOSED and metadata.resolution:
        x, y, unit = metadata.resolution
        metadata = replace(metadata, resolution=(y, x, unit))
    pixels = upright(image.pixels, orientation)
    return replace(image, pixels=pixels, valid=valid, metadata=metadata)
