"""Holds one file of an input behind its reader, and says what memory it takes."""

import math
from dataclasses import field, replace
from pathlib import Path
from typing import NamedTuple

from fcmseg.errors import describe_shape, describe_size
from fcmseg.image import ChannelAxis, Image, Nodata, Window, header_of, shape_of
from fcmseg.io.metadata import metadata_of, subject_of, with_metadata
from fcmseg.io.opening import explained, identify, open_reader, system_errors
from fcmseg.io.reader import Request
from fcmseg.records import record

# A compressed tile or strip up to this size is decoded whatever the budget.
MAX_CHUNK_BYTES = 1 << 24


class NamedBytes(NamedTuple):
    """A file's content, and what messages call it."""

    name: str
    content: bytes


class Side(NamedTuple):
    """A side input: a file of numbers on the image's grid, such as a mask."""

    role: str  # a key of `SIDE_INPUTS`
    source: Path | NamedBytes
    values: tuple[float, ...] = ()  # for a mask: those that count, if not all but 0


@record(kw_only=True)
class Selection:
    """Says which files make one input, and what to take from them."""

    # Several sources are stacked as channels, unless they are the slices of a volume.
    sources: tuple[Path | NamedBytes, ...]
    slices: bool = False
    # Series and bands count from 1.
    series: int | None = None
    bands: tuple[int, ...] | None = None
    channel_axis: ChannelAxis = "auto"
    nodata: Nodata = "auto"
    sides: tuple[Side, ...] = ()
    # Where relative paths start. Messages give the paths without it.
    folder: Path = field(default_factory=Path)


def drained(source: Path | NamedBytes, folder: Path) -> Path | NamedBytes:
    """Return the content of a pipe, in which a decoder could not seek, or else `source` itself."""
    if not isinstance(source, Path):
        return source
    path = folder / source
    with system_errors(str(source)):
        is_stored = path.is_file() or path.is_dir()
        return source if is_stored else NamedBytes(str(source), path.read_bytes())


def _request(source: Path | NamedBytes, chosen: Selection, as_numbers: bool) -> Request:
    """Return what a reader is asked for one source."""
    name, content = (str(source), chosen.folder / source) if isinstance(source, Path) else source
    row, files = identify(content, name)
    choices = chosen.series, chosen.channel_axis, as_numbers, chosen.nodata
    return Request(content, name, row, *choices, files)


class InputFile:
    """The image of one source, or of a selection's slices. It holds what has no windows."""

    def __init__(self, chosen: Selection, as_numbers: bool = False) -> None:
        requests = [_request(source, chosen, as_numbers) for source in chosen.sources]
        self.name = requests[0].name
        if chosen.slices:
            from fcmseg.io.slices import open_slices

            self.reader = open_slices(requests)
        else:
            self.reader = open_reader(*requests)
        self._piped_bytes = sum(each.size for each in requests if isinstance(each.source, bytes))
        self._nodata = chosen.nodata
        self._held: Image | None = None
        self._count_bytes()

    def lay_on(self, grid: Image) -> None:
        """Give the image on another's grid from now on, if it is only turned or coarser."""
        from fcmseg.io.grids import on_grid

        self.reader = on_grid(self.reader, grid)
        self._count_bytes()

    def _count_bytes(self) -> None:
        """Set `held_bytes` and `work_bytes`, and any `obstacle` to reading in small windows."""
        header, reader = self.header, self.reader
        self.held_bytes, self.work_bytes, self.obstacle = self._piped_bytes, reader.work_bytes, None
        if reader.chunk_shape is None:
            row = reader.request.format
            has_nodata = metadata_of(header).nodata is not None or row.is_anatomical
            can_leave_out = reader.has_alpha or reader.has_mask or has_nodata
            mask_bytes = math.prod(header.shape) if can_leave_out else 0
            self.held_bytes += reader.has_alpha * mask_bytes * header.pixels.itemsize
            self.held_bytes += header.pixels.nbytes + mask_bytes
            self.work_bytes = max(reader.work_bytes, 2 * mask_bytes)
            self.obstacle = reader.obstacle or (
                f"{self.name} is not a TIFF, .npy or Zarr image, and {row.name} is decoded whole"
            )
        elif reader.work_bytes > 2 * MAX_CHUNK_BYTES:
            self.obstacle = reader.obstacle or (
                f"{self.name} is compressed in pieces of {describe_shape(reader.chunk_shape)} "
                f"pixels, which take {describe_size(reader.work_bytes)} each to decode; save it "
                "in smaller tiles"
            )
        else:
            self.work_bytes = 0

    @property
    def header(self) -> Image:
        return self._described(self.reader.header)

    def hold(self) -> None:
        """Decode and keep the image, if the file has no windows."""
        if self.reader.chunk_shape is None and self._held is None:
            with explained(self.name):
                self._held = self._with_data(self.reader.decode())
            self.reader.header = header_of(self._held)

    def release(self) -> Image:
        """Return the held image, and keep it no longer."""
        image, self._held = self._held, None
        assert image is not None
        return image

    def settle(self) -> None:
        with explained(self.name):
            self.reader.settle()

    def read(self, window: Window) -> Image:
        """Return a window without its nodata pixels. `hold` must have been called."""
        if self._held is not None:
            return self._held.crop(window)
        with explained(self.name):
            is_whole = shape_of(window) == self.reader.header.shape
            part = self.reader.decode() if is_whole else self.reader.read(window)
        return self._with_data(part)

    def _described(self, image: Image) -> Image:
        """Return `image` with its subject, and the user's nodata value in place of the file's."""
        notices = tuple(dict.fromkeys((*self.reader.notices, *image.notices)))
        image = replace(image, subject=subject_of(image), notices=notices)
        return image if isinstance(self._nodata, str) else with_metadata(image, nodata=self._nodata)

    def _with_data(self, decoded: Image) -> Image:
        """Return decoded pixels without those at the nodata value."""
        image = self._described(decoded)
        # On a map, alpha only marks where there is data.
        image = replace(image, alpha=None) if image.subject == "map" else image
        return image.without(metadata_of(image).nodata)
