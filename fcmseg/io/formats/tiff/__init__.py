"""Reads TIFF and BigTIFF, with the axes and calibration of GeoTIFF, ImageJ and OME files."""

import logging
import math
import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from fcmseg.arrays import Array
from fcmseg.errors import InputError
from fcmseg.image import (
    Image,
    Window,
    find_channel_axis,
    full_scale,
    header_of,
    matching_window,
    shape_notices,
    stored_value,
    whole,
)
from fcmseg.io.formats.tiff import geo, ome, tags
from fcmseg.io.formats.tiff.segments import StoredSeries, restore_lerc_masks
from fcmseg.io.formats.tiff.series import (
    Series,
    check_data_is_whole,
    check_pages_are_whole,
    find_series,
)
from fcmseg.io.metadata import Metadata, with_metadata
from fcmseg.io.pixels import (
    ORIENTATION_TAG,
    TRANSPOSED,
    is_data_band,
    packed,
    probes,
    stored_window,
    upright,
)
from fcmseg.io.reader import Reader, Request, too_short
from fcmseg.io.tiling import Tiling

# Sizes the windows in which a sample that may be alpha is looked through.
_SCAN_BUDGET = 50_000_000
_DATA_BAR_NOTE = "Left out the microscope's data bar, {} rows. Keep it with --nodata none."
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
    # Whether a fourth sample of no stated meaning is 0 throughout, and so hides nothing.
    _is_padding = False

    @staticmethod
    def files_of(path: Path) -> Sequence[Path]:
        with tifffile.TiffFile(path) as tiff:
            described = ome.describe(tiff.ome_metadata, path) if tiff.ome_metadata else None
        return described.files if described else (path,)

    def read_header(self, request: Request) -> None:
        self._lock = threading.Lock()
        self._ome: dict[str, Any] = {}
        with self._open() as tiff:
            check_pages_are_whole(tiff)
            if not tiff.is_ome:
                self._choose_series(tiff)
                return
            path = request.source if isinstance(request.source, Path) else None
            described = ome.describe(tiff.ome_metadata, path)
        if described and described.xml:
            self._ome = {"omexml": described.xml}
            with self._open() as tiff:
                if not any(None in list(each) for each in tiff.series):
                    self._choose_series(tiff)
                    return
        if described:
            lost = "Some planes that the OME metadata lists are missing"
            lost = lost if described.xml else f"{described.files[-1].name} is missing"
            self.notices = (f"{lost}, so only the pages were read.",)
        # tifffile would fill the planes that are missing with zeros.
        self._ome = {"is_ome": False}
        with self._open() as tiff:
            self._choose_series(tiff)

    def decode(self) -> Image:
        with self._open() as tiff:
            series = self._prepare(_opened(find_series(tiff)[self._index]))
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
            windows: Iterable[Window] = probes(self._shape)
            if self._is_unspecified:  # One value that is not 0 or opaque makes it data.
                chunk = tuple(self._stored.chunk_shape[axis] for axis in self._axes)
                windows = Tiling.plan(
                    header_of(self.header, self._shape), chunk, _SCAN_BUDGET
                ).windows
            axis = self._series.axes.index("S")
            self._judge_alpha(self._fetch(window).take(self._alpha, axis) for window in windows)

    def _judge_alpha(self, parts: Iterable[Array]) -> bool:
        """Decide for all later reads, from these parts of it, whether the alpha band is data."""
        if self._is_unspecified:
            is_data, self._is_padding = False, True
            for part in parts:
                self._is_padding &= not part.any()
                if is_data := not np.isin(part, (0, full_scale(part.dtype))).all():
                    break
        else:
            is_data = is_data_band(np.concatenate([part.ravel() for part in parts]))
        self.header, self._alpha_is_data = self._headers[is_data], is_data
        return is_data

    @contextmanager
    def _open(self) -> Iterator[Any]:
        with self.request.open() as file, tifffile.TiffFile(file, offset=0, **self._ome) as tiff:
            yield tiff

    def _choose_series(self, tiff: Any) -> None:
        """Choose and check the series, and set the reader's fields from it."""
        request, name, found = self.request, self.request.name, find_series(tiff)
        self._index, self._notices = request.choose(len(found))
        series, page = _opened(found[self._index]), found[self._index].page
        if page.dtype is None or page.dtype.kind not in "buif":
            raise InputError(f"{name} holds no real numbers. Save their magnitude.")
        check_data_is_whole(series)
        self._imagej, self._nodata = tiff.imagej_metadata or {}, geo.read_nodata(page)
        self._nodata_values = geo.read_nodata_values(page) if request.heeds_nodata else None
        # In a microscope's file, a table or an inversion says only how to display the values.
        self._as_stored = request.as_numbers or series.parts[0].kind in ("imagej", "ome")
        self._series = self._prepare(series)
        self._table = None if "C" in series.axes else tags.colour_table(page, self._as_stored)
        self._channel_axes = _channel_axes(series, request)
        if request.channel_axis == "auto" and _is_bare_array(series) and not self._channel_axes:
            self._notices += shape_notices(series.shape)
        # The stored axes that the image keeps, and their lengths.
        self._axes = [axis for axis in range(len(series.shape)) if axis not in self._channel_axes]
        self._shape = tuple(series.shape[axis] for axis in self._axes)
        # GDAL, and so the georeferencing, pays no heed to the orientation.
        is_turned = len(self._shape) > 1 and not geo.is_georeferenced(page)
        self._orientation = int(page.tags.valueof(ORIENTATION_TAG, 1)) if is_turned else 1
        self._stored = StoredSeries(series, request.source)
        masks = [mask for mask in series.masks if mask.size == math.prod(self._shape)]
        self._masks = [StoredSeries(Series([mask]), request.source) for mask in masks]
        samples = dict(zip(series.axes, series.shape, strict=True)).get("S")
        self._alpha = tags.alpha_index(page) if samples == page.samplesperpixel else None
        self._is_unspecified = self._alpha is not None and tags.is_unspecified(page, self._alpha)
        if self._is_unspecified and (request.channel_axis != "auto" or page.dtype.kind != "u"):
            self._alpha = None
        self.has_alpha = self._alpha is not None
        self._fei = tiff.fei_metadata or {}
        has_bar = self._fei and len(self._shape) > 1 and request.nodata is not None
        self._rows = tags.scanned_rows(self._fei, self._shape) if has_bar else None
        self._headers = [self._make_header(tiff, False)]
        if self._alpha is not None:
            self._headers.append(self._make_header(tiff, True))
        if not self._stored.is_regular:
            self.obstacle = f"the pages of {name} are irregular; save it again as a tiled TIFF"
        elif any(series.axes[axis] == "S" for axis in self._axes):
            self.obstacle = f"the samples of {name} can only be channels; drop --channel-axis"
        self.header = self._headers[0 if self.obstacle else -1]
        if self.obstacle:
            self.has_mask = bool(masks or self._rows or self._nodata_values)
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
        image = geo.georeferenced(header_of(corner, shape), series.page)
        image = with_metadata(image, is_bare=_is_bare_array(series))
        if bands := geo.read_bands(series.page):
            if self._alpha is not None and len(bands) > image.channels:
                del bands[self._alpha]
            image = with_metadata(image, bands=tuple(bands))
        if self._rows:
            image = with_metadata(image, notes=(_DATA_BAR_NOTE.format(shape[-2] - self._rows),))
        image = replace(image, pixels=upright(image.pixels, self._orientation))
        if series.parts[0].kind == "ome":
            return ome.with_calibration(image, tiff.ome_metadata, series.parts[0])
        if series.parts[0].kind == "imagej":
            return tags.with_imagej_calibration(image, self._imagej)
        return tags.with_fei_calibration(image, self._fei)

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
        if self._nodata_values:
            valid = np.asarray((array != self._nodata_values).any(axis=-1))
        if self._alpha is not None:
            if alpha_is_data is None:
                alpha_is_data = self._judge_alpha([array[..., self._alpha]])
            # On a map, alpha only marks where there is data, so one that varies is a band.
            may_be_band = request.channel_axis != "auto" or geo.is_georeferenced(page)
            if not (alpha_is_data and (may_be_band or self._is_unspecified)):
                band = page.samplesperpixel + self._alpha + 1
                notices += (_ALPHA_NOTICE.format(band),) if alpha_is_data else ()
                array, alpha = tags.separate_alpha(array, page, self._alpha)
                alpha = None if self._is_padding else alpha
        if nodata is not None and tags.changes_values(page, self._table):
            # The value names a stored sample, not a colour.
            valid, nodata = np.asarray((array != nodata).any(axis=-1)), None
        array, is_rgb, peak = tags.shown_colours(array, page, self._table, self._as_stored)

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
        if self._rows and window[-2].stop > self._rows:
            is_scanned = np.arange(window[-2].start, window[-2].stop) < self._rows
            part = part.only(np.broadcast_to(is_scanned[:, np.newaxis], part.shape))
        valid, alpha = (
            each if each is None else packed(upright(each[..., None], self._orientation)[..., 0])
            for each in (part.valid, part.alpha)
        )
        pixels = packed(upright(part.pixels, self._orientation))
        return replace(self.header, pixels=pixels, valid=valid, alpha=alpha)


def _opened(series: Series) -> Series:
    """Return a series with the file of its first page open, which in an OME set may be another."""
    series.page.parent.filehandle.open()
    return series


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
