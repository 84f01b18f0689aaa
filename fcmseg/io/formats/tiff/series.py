"""Finds the images in a TIFF file, checks that they are whole, and reads their stored samples."""

import io
import itertools
import math
import struct
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, Any, BinaryIO, NamedTuple

import imagecodecs
import numpy as np
import tifffile

from fcmseg.arrays import Array
from fcmseg.image import Window, shape_of, whole
from fcmseg.io.formats.tiff.tags import GEO_TAGS, NODATA_TAG
from fcmseg.io.pixels import packed
from fcmseg.io.reader import RawArray, open_source, too_short
from fcmseg.io.tiling import Windows
from fcmseg.threads import cached_property

_ICC_TAG = 34675
_FIRST_PRIVATE_TAG = 32768
# Where a window's runs of bytes are shorter than the first, up to the second is read at once.
_MIN_RUN_BYTES, _READ_AHEAD_BYTES = 256, 12_000_000
# A window whose segments hold over this much, and four times its own size, shares them on disk.
_MIN_SPILL_BYTES = 4_000_000
_MAX_SPILL_BYTES = 1_000_000_000


@dataclass
class Series:
    """One image: a series as tifffile found it, or several that are pages of one stack."""

    parts: list[Any]
    # GDAL's masks, which are pages of their own.
    masks: list[Any] = field(default_factory=list)

    @property
    def page(self) -> Any:
        return self.parts[0].keyframe

    @property
    def axes(self) -> str:
        return str(self.parts[0].axes if len(self.parts) == 1 else "I" + self.page.axes)

    @property
    def shape(self) -> tuple[int, ...]:
        if len(self.parts) == 1:
            return tuple(self.parts[0].shape)
        return (sum(part.size for part in self.parts) // self.page.size, *self.page.shape)

    def decode(self) -> Array:
        """Return all the samples. The file must be open."""
        if len(self.parts) == 1:
            return np.reshape(self.parts[0].asarray(), self.shape)
        array = np.empty(self.shape, self.page.dtype)
        stacks = (part.asarray().reshape(-1, *self.page.shape) for part in self.parts)
        for index, page in enumerate(itertools.chain.from_iterable(stacks)):
            array[index] = page
        return array


def find_series(tiff: Any) -> list[Series]:
    """Return the file's images, without their masks, thumbnails and lower resolutions."""
    # Where pages are loose, tifffile takes any smaller one for a lower resolution.
    parts = [
        level
        for series in tiff.series
        for level in (series.levels if series.kind == "generic" else [series])
        if not level.keyframe.is_subifd or level is series
    ]
    masks = [part for part in parts if part.keyframe.is_mask]
    parts = [part for part in parts if not part.keyframe.is_mask]
    found: list[Series] = []
    for part in [part for part in parts if not part.keyframe.is_reduced] or parts:
        # Appending to a file leaves loose pages of one kind, which are a stack.
        if found and (kind := _loose_kind(part)) and kind == _loose_kind(found[-1].parts[-1]):
            found[-1].parts.append(part)
        else:
            found.append(Series([part], masks if not found else []))
    return found


def _loose_kind(series: Any) -> tuple[object, ...] | None:
    """Return the shape and type of a series' pages, or None if metadata ties them together."""
    page, is_one_page = series.keyframe, series.size == series.keyframe.size
    is_loose = series.kind == "generic" or (is_one_page and series.kind in ("shaped", "uniform"))
    return (page.shape, page.dtype, page.photometric, page.bitspersample) if is_loose else None


def check_pages_are_whole(tiff: Any) -> None:
    """Raise if the chain of pages leaves the file, where tifffile only logs it."""
    if not len(tiff.pages):
        raise EOFError("it has no page")
    if tiff.is_scanimage:  # Its offsets overflow, so tifffile works out where the pages are.
        return
    layout, offset = tiff.tiff, tiff.pages.first.offset
    with suppress(struct.error):
        for _ in range(len(tiff.pages)):
            (count,) = _read(tiff, offset, layout.tagnoformat)
            end = offset + layout.tagnosize + count * layout.tagsize
            (offset,) = _read(tiff, end, layout.offsetformat)
            if not offset:
                return
    raise EOFError("some of its pages are missing")


def check_data_is_whole(series: Series) -> None:
    """Raise if any pixels, or any tag that says what they mean, lie past the end of the file."""
    for part in (*series.parts, *series.masks):
        _check_tags(part.keyframe)
        described = part.parent.imagej_metadata or {}
        if part.kind != "imagej" and described.get("images", 1) > len(part.parent.pages):
            raise EOFError("some of its slices are missing")
        # Pages that are stored end to end need not be parsed one by one.
        if part.dataoffset is not None:
            _end_of_data(part.keyframe)
            ends = [(part.dataoffset + part.nbytes, part.parent)]
        else:
            ends = [(_end_of_data(page), page.parent) for page in part]
        if any(end > tiff.filehandle.size for end, tiff in ends):
            raise too_short()


def _end_of_data(page: Any) -> int:
    """Return the offset at which a page's tiles or strips end. Raises if it lists too few."""
    key = page.keyframe
    is_one_run = key.is_final and sum(page.databytecounts) >= key.nbytes
    if len(page.dataoffsets) < math.prod(key.chunked) and not is_one_run:
        raise EOFError("some of its tiles or strips are missing")
    return int(max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))))


def _check_tags(page: Any) -> None:
    """Raise if tifffile dropped a tag that matters because its value lies outside the file."""
    tiff, layout = page.parent, page.parent.tiff
    (count,) = _read(tiff, page.offset, layout.tagnoformat)
    for index in range(count if len(page.tags) < count else 0):
        offset = page.offset + layout.tagnosize + index * layout.tagsize
        code, kind = _read(tiff, offset, layout.tagformat1)
        matters = code < _FIRST_PRIVATE_TAG or code in (*GEO_TAGS, NODATA_TAG, _ICC_TAG)
        if matters and code not in page.tags and kind in tifffile.TIFF.DATA_FORMATS:
            length, place = _read(tiff, offset + 4, layout.tagformat2)
            if length and any(place):
                raise EOFError(f"tag {code} lies past the end of the file")


def _read(tiff: Any, offset: int, layout: str) -> tuple[Any, ...]:
    """Return the numbers at an offset of the file, by their `struct` layout."""
    tiff.filehandle.seek(offset)
    return struct.unpack(layout, tiff.filehandle.read(struct.calcsize(layout)))


class _Page(NamedTuple):
    """Where a page's segments, which are its tiles or strips, lie."""

    source: Path | bytes
    offsets: Array
    sizes: Array
    tables: bytes | None  # JPEG's


class StoredSeries:
    """Reads windows of a series, in its own axes, by decoding only the segments that they touch.

    Threads can decode at once. tifffile's Zarr view is slower, and needs the dask extra.
    """

    def __init__(self, series: Series, source: Path | bytes) -> None:
        first = series.parts[0]
        key = self._key = series.page
        self._dtype = np.dtype(first.parent.byteorder + key.dtype.char)
        self.shape = series.shape
        self.chunk_shape = (1,) * len(self.shape)
        self.segment_bytes = 0
        # False if the pages are unlike each other or do not follow the axes.
        self.is_regular = True
        self._raw, self._lock = None, threading.Lock()
        if len(series.parts) == 1 and first.dataoffset is not None:
            self._pages = [_locate(key, source)]
            self._ahead: tuple[Window, Array] | None = None
            self._raw = RawArray(first.dataoffset, self.shape, self._dtype)
            return
        self._pages = [_locate(page, source) for part in series.parts for page in part]
        # A page's axes are separate samples, depth, rows, columns and interleaved samples.
        inner, outer = (np.flatnonzero(np.greater(n, 1))[::-1] for n in (key.shaped, self.shape))
        # For each of them that is longer than 1, the series' axis that it is.
        self._places = dict(zip(inner.tolist(), outer.tolist(), strict=False))
        self._leading = min(self._places.values(), default=len(self.shape))
        self.is_regular = (
            all(part.keyframe.hash == key.hash for part in series.parts)
            and all(self.shape[place] == key.shaped[axis] for axis, place in self._places.items())
            and len(self._pages) == math.prod(self.shape[: self._leading])
        )
        self._is_raw = all(part.keyframe.is_final for part in series.parts)
        self._decode = partial(key.decode, jpegheader=key.jpegheader)
        tile = key.tiledepth, key.tilelength, key.tilewidth
        strip = 1, key.rowsperstrip, key.imagewidth
        self._segment = (1, *(tile if key.is_tiled else strip), key.shaped[4])
        self._spill = _Spill()
        if not self._is_raw:
            lengths = {place: self._segment[axis] for axis, place in self._places.items()}
            self.chunk_shape = tuple(min(lengths.get(i, 1), n) for i, n in enumerate(self.shape))
            self.segment_bytes = math.prod(self._segment) * self._dtype.itemsize

    def read(self, window: Window) -> Array:
        """Return a window's samples, in the machine's byte order."""
        if self._raw is not None:
            return packed(self._read_ahead(self._raw, window))
        inner = tuple(
            window[self._places[axis]] if axis in self._places else slice(0, 1) for axis in range(5)
        )
        numbers = np.arange(len(self._pages)).reshape(self.shape[: self._leading])
        numbers = numbers[window[: self._leading]].ravel()
        values = np.empty((len(numbers), *shape_of(inner)), self._key.dtype)
        decoded_bytes = math.prod(values.shape[:2]) * self.segment_bytes
        spills = decoded_bytes > max(4 * values.nbytes, _MIN_SPILL_BYTES)
        for number, part in zip(numbers, values, strict=True):
            page = self._pages[number]
            with open_source(page.source) as stream:
                if self._is_raw:
                    raw = RawArray(int(page.offsets[0]), self._key.shaped, self._dtype)
                    part[...] = raw.read(stream, inner)
                else:
                    self._fill(part, stream, page, inner, spills)
        return values.reshape(shape_of(window))

    def _read_ahead(self, raw: RawArray, window: Window) -> Array:
        """Return a window of an uncompressed array, read together with those to its right.

        A window of many planes is thousands of short runs, and a longer run costs little more.
        """
        *outer, columns = window
        width, sample_bytes = columns.stop - columns.start, raw.dtype.itemsize
        count = _READ_AHEAD_BYTES // (math.prod(shape_of(window)) * sample_bytes)
        if count < 2 or width == raw.shape[-1] or width * sample_bytes >= _MIN_RUN_BYTES:
            with open_source(self._pages[0].source) as stream:
                return raw.read(stream, window)
        with self._lock:
            held, values = self._ahead or ((), np.empty(0))
            has_rows = held and list(held[:-1]) == outer
            if not (has_rows and held[-1].start <= columns.start < columns.stop <= held[-1].stop):
                stop = min(columns.start + count * width, raw.shape[-1])
                held = (*outer, slice(columns.start, stop))
                with open_source(self._pages[0].source) as stream:
                    values = raw.read(stream, held)
            self._ahead = (held, values) if columns.stop < held[-1].stop else None
        return values[..., columns.start - held[-1].start :][..., :width].copy()

    def _fill(
        self, out: Array, stream: BinaryIO, page: _Page, window: Window, spills: bool
    ) -> None:
        """Decode the segments that a window of one page touches into `out`."""

        def decode(index: int) -> Any:
            stream.seek(page.offsets[index])
            return self._decode(stream.read(page.sizes[index]), index, jpegtables=page.tables)[0]

        counts = Windows(self._key.shaped, self._segment).grid
        strides = [math.prod(counts[axis + 1 :]) for axis in range(len(counts))]
        for overlaps in itertools.product(*map(_overlaps, window, self._segment, strides)):
            terms, target, source = zip(*overlaps, strict=True)
            index, source = sum(terms), source[1:]
            if not (page.offsets[index] and page.sizes[index]):
                out[target] = self._key.nodata  # A sparse file leaves it out.
            elif spills:
                out[target] = self._spill.read((id(page), index), partial(decode, index), source)
            else:
                out[target] = decode(index)[source]


class _Spill:
    """Keeps decoded segments in a temporary file, for the many windows that take a part of each."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._stored: dict[object, RawArray] = {}

    def read(self, key: object, decode: Callable[[], Array], window: Window) -> Array:
        """Return a window of the segment that `decode` gives. Without room, it is decoded again."""
        with suppress(OSError), self._lock:
            if key not in self._stored:
                if self._file.seek(0, io.SEEK_END) > _MAX_SPILL_BYTES:
                    self._stored.clear()
                    self._file.truncate(self._file.seek(0))
                offset, values = self._file.tell(), decode()
                values.tofile(self._file)
                self._stored[key] = RawArray(offset, values.shape, values.dtype)
            stored = self._stored[key]
            rows = stored.read(self._file, window[:2] + whole(stored.shape[2:]))
            return rows[:, :, window[2], window[3]]
        return decode()[window]

    @cached_property
    def _file(self) -> IO[bytes]:
        import tempfile

        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (closed with this object)
        weakref.finalize(self, file.close)
        return file


def _locate(page: Any, source: Path | bytes) -> _Page:
    """Return where a page's segments lie. The pages of an OME image may be in other files."""
    source = source if isinstance(source, bytes) else Path(page.parent.filehandle.path)
    return _Page(source, np.array(page.dataoffsets), np.array(page.databytecounts), page.jpegtables)


def _overlaps(span: slice, side: int, stride: int) -> Iterator[tuple[int, slice, slice]]:
    """Yield, along one axis, the segments that a span touches.

    Each comes as its term of the segment's index, and the shared range in the span and in itself.
    """
    for place in range(span.start // side, -(-span.stop // side)):
        origin = place * side
        start, stop = max(span.start, origin), min(span.stop, origin + side)
        target = slice(start - span.start, stop - span.start)
        yield place * stride, target, slice(start - origin, stop - origin)


def restore_lerc_masks(page: Any) -> None:
    """Give a LERC page a decoder that applies its masks, which tifffile drops.

    GDAL stores NaN and transparency in those masks alone, so without them both would read as 0.
    """
    if page.compression != tifffile.COMPRESSION.LERC:
        return
    locate = page.decode

    def decode(data: bytes | None, index: int, **_: Any) -> tuple[Array | None, Any, Any]:
        _nothing, place, shape = locate(None, index)
        return None if data is None else _decode_lerc(data, shape), place, shape

    page.decode = decode


def _decode_lerc(data: bytes, shape: tuple[int, ...]) -> Array:
    """Return a LERC segment with its masks applied. `shape` is depth, rows, columns and samples."""
    values, masks = imagecodecs.lerc_decode(data, masks=True)
    depth, _, columns, samples = shape
    if masks is not None and masks.ndim == 3:
        # Bands with masks of their own are stored one after another.
        values, masks = np.moveaxis(values, 0, -1), np.moveaxis(masks, 0, -1)
    elif masks is not None:
        values, masks = np.atleast_3d(values), np.atleast_3d(masks)
    if masks is not None and values.dtype.kind == "f":
        values = np.where(masks, values, np.nan)
    if values.dtype == np.uint8 and np.atleast_3d(values).shape[-1] == samples - 1:
        alpha = np.full(values.shape[:2], 255, np.uint8)
        values = np.dstack([values, alpha if masks is None else alpha * masks[..., 0]])
    return np.reshape(values, (depth, -1, columns, samples))
