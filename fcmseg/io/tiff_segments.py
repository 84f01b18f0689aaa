"""Reads a window of a TIFF series, by decoding only the tiles or strips that it touches."""

import itertools
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fcmseg.arrays import Array
from fcmseg.io.raw import RawArray
from fcmseg.io.request import NotInChunksError
from fcmseg.io.tiff_series import Series
from fcmseg.windows import Window, shape_of


class _Page(NamedTuple):
    path: Path
    offsets: Array
    sizes: Array
    jpeg_tables: bytes | None


class StoredSeries:
    """Keeps no file open, so threads share no lock. Windows have the series' own axes."""

    def __init__(self, series: Series) -> None:
        first, self._key = series.parts[0], series.page
        self._dtype = np.dtype(first.parent.byteorder + self._key.dtype.char)
        self.shape = series.shape
        self.grain = (1,) * len(self.shape)
        self._raw = None
        if len(series.parts) == 1 and first.dataoffset is not None:
            path = Path(self._key.parent.filehandle.path)
            self._raw = RawArray(path, first.dataoffset, self.shape, self._dtype)
            return
        self._pages = [_locate(page) for part in series.parts for page in part]
        # A page's axes are separate samples, depth, rows, columns and interleaved samples.
        self._places = _places(self.shape, self._key.shaped)
        self._leading = min(self._places.values(), default=len(self.shape))
        self._is_raw = self._key.is_final
        self._decode = self._key.decode
        self._segment = _segment_shape(self._key)
        if not self._is_raw:
            lengths = {place: self._segment[axis] for axis, place in self._places.items()}
            self.grain = tuple(min(lengths.get(i, 1), n) for i, n in enumerate(self.shape))

    def read(self, window: Window) -> Array:
        if self._raw is not None:
            return self._raw.read(window)
        inner = tuple(
            window[self._places[axis]] if axis in self._places else slice(0, 1) for axis in range(5)
        )
        numbers = np.arange(len(self._pages)).reshape(self.shape[: self._leading])
        numbers = numbers[window[: self._leading]].ravel()
        values = np.empty((len(numbers), *shape_of(inner)), self._key.dtype)
        for number, part in zip(numbers, values, strict=True):
            page = self._pages[number]
            if self._is_raw:
                raw = RawArray(page.path, int(page.offsets[0]), self._key.shaped, self._dtype)
                part[...] = raw.read(inner)
            else:
                self._fill(part, page, inner)
        return values.reshape(shape_of(window))

    def _fill(self, part: Array, page: _Page, window: Window) -> None:
        steps = self._segment
        counts = [-(-length // step) for length, step in zip(self._key.shaped, steps, strict=True)]
        touched = [
            range(span.start // step, -(-span.stop // step))
            for span, step in zip(window, steps, strict=True)
        ]
        with page.path.open("rb") as stream:
            for place in itertools.product(*touched):
                index = int(np.ravel_multi_index(place, counts))
                target, source = _overlap(window, place, steps)
                if not (page.offsets[index] and page.sizes[index]):
                    part[target] = self._key.nodata  # a sparse file leaves it out
                    continue
                stream.seek(page.offsets[index])
                decoded = self._decode(
                    stream.read(page.sizes[index]),
                    index,
                    jpegtables=page.jpeg_tables,
                    jpegheader=self._key.jpegheader,
                )
                part[target] = decoded[0][source[1:]]


def _locate(page: Any) -> _Page:
    offsets, sizes = np.array(page.dataoffsets), np.array(page.databytecounts)
    return _Page(Path(page.parent.filehandle.path), offsets, sizes, page.jpegtables)


def _places(shape: tuple[int, ...], page_shape: tuple[int, ...]) -> dict[int, int]:
    """For each axis of a page that is longer than 1, the series' axis that it is."""
    inner = [axis for axis, length in enumerate(page_shape) if length > 1]
    outer = [axis for axis, length in enumerate(shape) if length > 1]
    places = dict(zip(reversed(inner), reversed(outer), strict=False))
    if math.prod(shape) % math.prod(page_shape) or any(
        shape[place] != page_shape[axis] for axis, place in places.items()
    ):
        raise NotInChunksError("its pages do not follow its axes; save it again as a tiled TIFF")
    return places


def _segment_shape(page: Any) -> tuple[int, ...]:
    if page.is_tiled:
        return 1, page.tiledepth, page.tilelength, page.tilewidth, page.shaped[4]
    return 1, 1, page.rowsperstrip, page.imagewidth, page.shaped[4]


def _overlap(
    window: Window, place: tuple[int, ...], steps: tuple[int, ...]
) -> tuple[Window, Window]:
    """What a window and a segment share, in the coordinates of each."""
    target, source = [], []
    for span, index, step in zip(window, place, steps, strict=True):
        origin = index * step
        start, stop = max(span.start, origin), min(span.stop, origin + step)
        target.append(slice(start - span.start, stop - span.start))
        source.append(slice(start - origin, stop - origin))
    return tuple(target), tuple(source)
