"""Opens one file of an input with the reader of its format, and names it in every error."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import field, replace
from pathlib import Path
from typing import NamedTuple

from fcmseg.errors import (
    FcmsegError,
    InputError,
    describe_shape,
    describe_size,
    one_of,
    require_dask_extra,
)
from fcmseg.image import ChannelAxis, Image, Nodata, Window, header_of, shape_of
from fcmseg.io.formats import FORMATS, SIGNATURE_BYTES, format_of_content, format_of_path
from fcmseg.io.metadata import metadata_of, subject_of, with_metadata
from fcmseg.io.reader import Reader, Request, open_source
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

    # Several sources are stacked as channels.
    sources: tuple[Path | NamedBytes, ...]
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
    with _opening(str(source)):
        is_stored = path.is_file() or format_of_path(path)
        return source if is_stored else NamedBytes(str(source), path.read_bytes())


class InputFile:
    """One file behind its reader. It names the file in errors, and holds what has no windows."""

    def __init__(
        self, source: Path | NamedBytes, chosen: Selection, as_numbers: bool = False
    ) -> None:
        self.name, content = (
            (str(source), chosen.folder / source) if isinstance(source, Path) else source
        )
        row = format_of_path(content) if isinstance(content, Path) else None
        if row is None:
            with _opening(self.name), open_source(content) as stream:
                row = format_of_content(stream.read(SIGNATURE_BYTES), self.name)
        if row.extra_library:
            require_dask_extra(f"{self.name} is a {row.name} image, which", row.extra_library)
        request = Request(content, self.name, row, chosen.series, chosen.channel_axis, as_numbers)
        with _explained(self.name):
            self.reader: Reader = row.load(row.reader)(request)
        self._nodata = chosen.nodata
        self._held: Image | None = None

        header, reader = self.header, self.reader
        self.held_bytes = len(content) if isinstance(content, bytes) else 0
        self.work_bytes, self.obstacle = reader.work_bytes, None
        if reader.chunk_shape is None:
            has_nodata = metadata_of(header).nodata is not None or row.is_anatomical
            can_leave_out = reader.has_alpha or reader.has_mask or has_nodata
            mask_bytes = math.prod(header.shape) if can_leave_out else 0
            self.held_bytes += reader.has_alpha * mask_bytes * header.pixels.itemsize
            self.held_bytes += header.pixels.nbytes + mask_bytes
            self.work_bytes = max(reader.work_bytes, 2 * mask_bytes)
            names = one_of(each.name for each in FORMATS if each.has_windows)
            self.obstacle = reader.obstacle or f"{self.name} is not a {names} image"
        elif reader.work_bytes > 2 * MAX_CHUNK_BYTES:
            self.obstacle = (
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
            with _explained(self.name):
                self._held = self._with_data(self.reader.decode())
            self.reader.header = header_of(self._held)

    def release(self) -> Image:
        """Return the held image, and keep it no longer."""
        image, self._held = self._held, None
        assert image is not None
        return image

    def settle(self) -> None:
        with _explained(self.name):
            self.reader.settle()

    def read(self, window: Window) -> Image:
        """Return a window without its nodata pixels. `hold` must have been called."""
        if self._held is not None:
            return self._held.crop(window)
        with _explained(self.name):
            is_whole = shape_of(window) == self.reader.header.shape
            part = self.reader.decode() if is_whole else self.reader.read(window)
        return self._with_data(part)

    def _described(self, image: Image) -> Image:
        """Return `image` with its subject, and the user's nodata value in place of the file's."""
        image = replace(image, subject=subject_of(image))
        return image if isinstance(self._nodata, str) else with_metadata(image, nodata=self._nodata)

    def _with_data(self, decoded: Image) -> Image:
        """Return decoded pixels without those at the nodata value."""
        image = self._described(decoded)
        # On a map, alpha only marks where there is data.
        image = replace(image, alpha=None) if image.subject == "map" else image
        return image.without(metadata_of(image).nodata)


@contextmanager
def _opening(name: str) -> Iterator[None]:
    """Turn the system's refusal to open a file into an error that names it."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot open {name}: {error.strerror}. Check the path and its permissions."
        ) from error


@contextmanager
def _explained(name: str) -> Iterator[None]:
    """Turn whatever goes wrong in a reader into an error that names the file."""
    try:
        yield
    except FcmsegError as error:
        if name in str(error):
            raise
        raise InputError(f"{name}: {error}") from error
    except ImportError as error:
        raise InputError(
            f"Cannot read {name}: a library that its format needs does not load ({error}). "
            "Install fcmseg again."
        ) from error
    except MemoryError as error:
        raise InputError(f"{name} does not fit in memory. Free some, or crop it.") from error
    except Exception as error:  # Decoders raise every kind of exception for a damaged file.
        cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        raise InputError(
            f"Cannot read {name}: it is truncated, damaged or of an unsupported kind "
            f"({cause}). Copy or export it again."
        ) from error
