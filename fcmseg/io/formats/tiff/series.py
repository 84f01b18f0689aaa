"""Finds the images in a TIFF file, and checks that they are whole."""

import itertools
import math
import struct
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tifffile

from fcmseg.arrays import Array
from fcmseg.io.formats.tiff.geo import GEO_TAGS, NODATA_TAG
from fcmseg.io.reader import too_short

_ICC_TAG = 34675
_FIRST_PRIVATE_TAG = 32768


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
            # The series' own method would read the opened file, even if the pages are in another.
            part = self.parts[0]
            return np.reshape(part.keyframe.parent.asarray(series=part), self.shape)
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
