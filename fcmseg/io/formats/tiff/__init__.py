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
    Image,
    Window,
    find_channel_axis,
    header_of,
    matching_window,
    shape_notices,
    stored_value,
    whole,
)
from fcmseg.io.formats.tiff import tags
from fcmseg.io.formats.tiff.segments import StoredSeries, restore_lerc_masks
from fcmseg.io.formats.tiff.series import (
    Series,
    check_data_is_whole,
    check_pages_are_whole,
    find_series,
)
from fcmseg.io.metadata import Metadata
from fcmseg.io.pixels import (
    ORIENTATION_TAG,
    TRANSPOSED,
    packed,
    stored_window,
    upright,
)
from fcmseg.io.reader import Reader, Request, too_short

# In windows, whether a band that is marked as alpha holds data is judged from this many squares.
_ALPHA_PROBES, _ALPHA_PROBE_SIDE = 8, 256
_ALPHA_NOTICE = (
    "The file marks band {} as alpha, so it was not clustered. "
    "If it holds data, name the axis of the bands with --channel-axis."
)


def _refuse_padding(record: logging.LogRecord) -> bool:
    """Raise where newer versions of tifffile only log that they padded a short tile or strip."""
    if re.search("truncated (tile|strip)", record.getMessage()):
        raise too_short()
    return True


logging.getLogger("tifffile").addFilter(_refuse_padding)


class TiffReader(Reader):
    """Reads one series, whole through tifffile or in windows. The samples mean the same in both."""

    # Whether a band that is marked as alpha holds data, once judged, and the header by that.
    _alpha_is_data: bool | None = None
    _headers: list[Image]

    def read_header(self, request: Request) -> None:
        self._lock, self._lacks_ome_planes = threading.Lock(), False
        with self._open() as tiff:
            check_pages_are_whole(tiff)
            self._lacks_ome_planes = tiff.is_ome and any(None in list(each) for each in tiff.series)
            if not self._lacks_ome_planes:
                self._choose_series(tiff)
                return
        with self._open() as tiff:
            self._choose_series(tiff)

    def decode(self) -> Image:
        with self._open() as tiff:
            series = self._prepare(find_series(tiff)[self._index])
            image = self._arrange(series.decode(), self._alpha_is_data)
        return self._finish(image, whole(self._shape))

    def read(self, window: Window) -> Image:
        self.settle()
        window = stored_window(window, self.header.shape, self._orientation)
        return self._finish(self._arrange(self._fetch(window), self._alpha_is_data), window)

    def settle(self) -> None:
        with self._lock:
            if self._alpha is None or self._alpha_is_data is not None:
                return
            sample_axis, alphas = self._series.axes.index("S"), []
            sides = [1] * (len(self._shape) - 2) + [_ALPHA_PROBE_SIDE] * 2
            for probe in range(_ALPHA_PROBES):
                starts = [length * probe // _ALPHA_PROBES for length in self._shape]
                spans = zip(starts, sides, self._shape, strict=False)
                window = tuple(slice(start, min(start + side, end)) for start, side, end in spans)
                alphas.append(self._fetch(window).take(self._alpha, sample_axis).ravel())
            self._judge_alpha(np.concatenate(alphas))

    def _judge_alpha(self, alpha: Array) -> bool:
        """Decide for all later reads whether the alpha band is data: most is not 0 or opaque.

        GDAL and tifffile mark any fourth band as alpha unless told otherwise, near infrared too.
        """
        is_data = bool(2 * np.count_nonzero(alpha == alpha.max()) < np.count_nonzero(alpha))
        self.header, self._alpha_is_data = self._headers[is_data], is_data
        return is_data

    @contextmanager
    def _open(self) -> Iterator[Any]:
        # tifffile would fill the OME planes that are missing with zeros.
        flags: Any = {"is_ome": False} if self._lacks_ome_planes else {}
        with self.request.open() as stream, tifffile.TiffFile(stream, offset=0, **flags) as tiff:
            yield tiff

    def _choose_series(self, tiff: Any) -> None:
        """Choose and check the series, and set the reader's fields from it."""
        request, name, found = self.request, self.request.name, find_series(tiff)
        self._index, self._notices = request.choose(len(found))
        if self._lacks_ome_planes:
            self._notices += (
                "Some planes that the OME metadata lists are missing, so only the pages were read.",
            )
        series, page = found[self._index], found[self._index].page
        if page.dtype is None or page.dtype.kind not in "buif":
            raise InputError(f"{name} holds no real numbers. Save their magnitude.")
        check_data_is_whole(series)
        self._imagej, self._nodata = tiff.imagej_metadata or {}, tags.read_nodata(page)
        self._series = self._prepare(series)
        self._table = None if "C" in series.axes else tags.colour_table(page, request.as_numbers)
        self._channel_axes = _channel_axes(series, request)
        if request.channel_axis == "auto" and _is_bare_array(series) and not self._channel_axes:
            self._notices += shape_notices(series.shape)
        # The stored axes that the image keeps, and their lengths.
        self._axes = [axis for axis in range(len(series.shape)) if axis not in self._channel_axes]
        self._shape = tuple(series.shape[axis] for axis in self._axes)
        # GDAL, and so the georeferencing, pays no heed to the orientation.
        is_turned = len(self._shape) > 1 and not tags.is_georeferenced(page)
        self._orientation = int(page.tags.valueof(ORIENTATION_TAG, 1)) if is_turned else 1
        self._stored = StoredSeries(series, request.source)
        masks = [mask for mask in series.masks if mask.size == math.prod(self._shape)]
        self._masks = [StoredSeries(Series([mask]), request.source) for mask in masks]
        samples = dict(zip(series.axes, series.shape, strict=True)).get("S")
        self._alpha = tags.alpha_index(page) if samples == page.samplesperpixel else None
        self.has_alpha = self._alpha is not None
        self._headers = [self._make_header(tiff, False)]
        if self._alpha is not None:
            self._headers.append(self._make_header(tiff, True))
        if not self._stored.is_regular:
            self.obstacle = f"the pages of {name} are irregular; save it again as a tiled TIFF"
        elif any(series.axes[axis] == "S" for axis in self._axes):
            self.obstacle = f"the samples of {name} can only be channels; drop --channel-axis"
        self.header = self._headers[0 if self.obstacle else -1]
        if self.obstacle:
            self.has_mask = bool(masks)
            self.work_bytes = 2 * math.prod(series.shape) * page.dtype.itemsize
            return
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
        image = tags.georeferenced(header_of(corner, shape), series.page)
        image = replace(image, pixels=upright(image.pixels, self._orientation))
        if series.parts[0].kind == "ome":
            return tags.with_ome_calibration(image, tiff.ome_metadata, self._index)
        is_imagej = series.parts[0].kind == "imagej"
        return tags.with_imagej_calibration(image, self._imagej) if is_imagej else image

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
        valid, alpha, notices = None, None, self._notices
        if self._alpha is not None:
            if alpha_is_data is None:
                alpha_is_data = self._judge_alpha(array[..., self._alpha])
            # On a map, alpha only marks where there is data, so one that varies is a band.
            may_be_band = request.channel_axis != "auto" or tags.is_georeferenced(page)
            if not (alpha_is_data and may_be_band):
                band = page.samplesperpixel + self._alpha + 1
                notices += (_ALPHA_NOTICE.format(band),) if alpha_is_data else ()
                array, alpha = tags.separate_alpha(array, page, self._alpha)
        if nodata is not None and tags.changes_values(page, self._table):
            # The value names a stored sample, not a colour.
            valid, nodata = np.asarray((array != nodata).any(axis=-1)), None
        array, is_rgb, peak = tags.shown_colours(array, page, self._table, request.as_numbers)

        channel_axes = self._channel_axes if has_samples else [*self._channel_axes, sample_axis]
        pixels = _gather(array, sample_axis, channel_axes)

        def least(plane: Array) -> Array:
            """Return a pixel's least value, where its channels lie in several stored planes."""
            if channel_axes == [sample_axis]:
                return plane
            spread = np.broadcast_to(plane[..., np.newaxis], array.shape)
            return np.asarray(_gather(spread, sample_axis, channel_axes).min(axis=-1))

        channel_axis = channel_axes[0] if pixels.shape[-1] > 1 else None
        metadata = Metadata(
            request.format,
            rgb=is_rgb and channel_axes == [sample_axis],
            icc=page.iccprofile,
            nodata=nodata,
            resolution=_resolution(page, self._orientation),
            channel_letter="S" if channel_axis in (None, sample_axis) else "C",
        )
        axes = _name_axes([axis for place, axis in enumerate(axes) if place not in channel_axes])
        image = Image(
            pixels, axes, peak=peak, channel_axis=channel_axis, metadata=metadata, notices=notices
        )
        image = image if valid is None else image.only(least(valid))
        return image if alpha is None else image.with_alpha(least(alpha), peak)

    def _finish(self, part: Image, window: Window) -> Image:
        """Return an arranged window upright and under the header, without its masked pixels."""
        for mask in self._masks:
            inside = mask.read(matching_window(window, self._shape, mask.shape))
            part = part.only(inside.reshape(part.shape) != 0)
        valid, alpha = (
            each if each is None else packed(upright(each[..., None], self._orientation)[..., 0])
            for each in (part.valid, part.alpha)
        )
        pixels = packed(upright(part.pixels, self._orientation))
        return replace(self.header, pixels=pixels, valid=valid, alpha=alpha)


def _channel_axes(series: Series, request: Request) -> list[int]:
    """Return the stored axes that hold channels."""
    named = [place for place, axis in enumerate(series.axes) if axis in "CS"]
    if request.channel_axis == "auto" and not _is_bare_array(series):
        return named
    chosen = find_channel_axis(series.shape, request.channel_axis)
    return [] if chosen is None else [chosen]


def _is_bare_array(series: Series) -> bool:
    """Return whether an array was saved without names for its axes. It is read as the API would."""
    return series.parts[0].kind == "shaped" and "Q" in series.axes and not {*"CS"} & {*series.axes}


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


def _resolution(page: Any, orientation: int) -> tuple[float, float, int] | None:
    """Return an upright page's pixels per unit along X and Y and the unit's code, or None."""
    fractions = [page.tags.valueof(name) for name in ("XResolution", "YResolution")]
    if not all(isinstance(value, tuple) and len(value) == 2 and all(value) for value in fractions):
        return None
    x, y = (numerator / denominator for numerator, denominator in fractions)
    unit = int(page.resolutionunit) if 1 <= page.resolutionunit <= 3 else 1
    return (y, x, unit) if orientation in TRANSPOSED else (x, y, unit)
