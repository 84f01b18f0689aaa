"""Decodes the segments of a TIFF, which are its tiles or strips, into windows of samples."""

import io
import itertools
import math
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, BinaryIO, NamedTuple

import imagecodecs
import numpy as np
import tifffile

from fcmseg.arrays import Array
from fcmseg.image import Window, shape_of, whole
from fcmseg.io.formats.tiff.series import Series
from fcmseg.io.pixels import packed
from fcmseg.io.reader import RawArray, open_source
from fcmseg.io.tiling import Windows
from fcmseg.threads import cached_property

# Where a window's runs of bytes are shorter than the first, up to the second is read at once.
_MIN_RUN_BYTES, _READ_AHEAD_BYTES = 256, 12_000_000
# A window whose segments hold over this much, and four times its own size, shares them on disk.
_MIN_SPILL_BYTES = 4_000_000
_MAX_SPILL_BYTES = 1_000_000_000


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
