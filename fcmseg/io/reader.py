"""What a format's reader is given and must offer, and the parts that several readers share."""

import io
import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fcmseg.arrays import Array
from fcmseg.errors import InputError
from fcmseg.image import (
    ChannelAxis,
    Image,
    Nodata,
    Window,
    header_of,
    placeholder,
    shape_of,
    shifted,
    split_alpha,
    whole,
)
from fcmseg.io.formats import Format
from fcmseg.io.metadata import Metadata
from fcmseg.io.pixels import packed, peak_of
from fcmseg.io.tiling import Windows

# Both log flaws in a file, which the readers either ignore or find for themselves.
for _library in ("tifffile", "imagecodecs"):
    logging.getLogger(_library).addHandler(logging.NullHandler())

# Deflate, as in PNG and gzip, cannot expand its input by more than this.
MAX_DEFLATE_RATIO = 1032
# Reading through a gap of this size is quicker than a seek and another call.
_MAX_GAP_BYTES = 1 << 14
_BATCH_BYTES = 1 << 19
_MAX_TITLES = 24


class Request(NamedTuple):
    """A file or its content, and how to read it."""

    source: Path | bytes
    name: str
    format: Format
    series: int | None
    channel_axis: ChannelAxis
    # Masks and label maps are numbers: a colour table only decorates them.
    as_numbers: bool
    nodata: Nodata = "auto"
    # All the files of an input that is not a single one, such as a folder's.
    files: tuple[Path, ...] = ()

    @property
    def heeds_nodata(self) -> bool:
        """Whether the file's own nodata values count, which the user can replace or turn off."""
        return isinstance(self.nodata, str)

    @property
    def size(self) -> int:
        return len(self.source) if isinstance(self.source, bytes) else self.source.stat().st_size

    def open(self) -> BinaryIO:
        """Return a new stream at the start of the file, so that threads share none."""
        return open_source(self.source)

    def read(self, count: int = -1) -> bytes:
        """Return the file's first `count` bytes, or all of them."""
        with self.open() as stream:
            return stream.read(count)

    def choose(self, count: int, titles: Sequence[str] = ()) -> tuple[int, tuple[str, ...]]:
        """Return the index of the image to read among `count` unrelated ones, and any notice."""
        listed = [f"{number}: {title}" for number, title in enumerate(titles[:_MAX_TITLES], 1)]
        choices = f" ({'; '.join(listed + ['...'] * (count > _MAX_TITLES))})" if titles else ""
        if self.series is None:
            notice = (
                f"The {'input' if self.files else 'file'} holds {count} images, and the first was "
                f"read. Choose one with --series, from 1 to {count}{choices}."
            )
            return 0, (notice,) if count > 1 else ()
        if not 1 <= self.series <= count:
            raise InputError(
                f"{self.name} has no series {self.series}: it holds {count}{choices}. "
                "--series counts from 1."
            )
        return self.series - 1, ()


def open_source(source: Path | bytes) -> BinaryIO:
    """Return a seekable stream over a file or its content."""
    return io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")


def too_short() -> EOFError:
    """Return the error for a file whose header promises more pixels than follow it."""
    return EOFError("it is too short for the size that it declares")


class Reader:
    """Reads one file, and never keeps it open. A subclass has `read`, `decode` or both.

    It may raise any exception for a damaged file; the caller names the file.
    """

    # Its pixels take no memory. It may be provisional until `settle` or `decode`.
    header: Image
    # Whether the file has alpha, and whether it can mark pixels as left out in some other way.
    has_alpha = has_mask = False
    # The memory that decoding needs besides its result: for the whole image, or else one chunk.
    work_bytes = 0
    # The shape of the parts that are decoded as one. None if there is only `decode`.
    chunk_shape: tuple[int, ...] | None = None
    # A clause that says why this file has no `chunk_shape`, if others of its format do.
    obstacle: str | None = None
    # What the reader passes over beside the file, to be added to the image's own notices.
    notices: tuple[str, ...] = ()

    def __init__(self, request: Request) -> None:
        self.request = request
        self.read_header(request)

    @staticmethod
    def files_of(path: Path) -> Sequence[Path]:
        """Return the files that hold the image of the file `path`. It may raise."""
        return (path,)

    def read_header(self, request: Request) -> None:
        """Set `header` and the other fields, without decoding a pixel."""
        raise NotImplementedError

    def decode(self) -> Image:
        """Return the whole image."""
        return self.read(whole(self.header.shape))

    def read(self, window: Window) -> Image:
        """Return one window of the image, if there is a `chunk_shape`. Thread-safe."""
        raise NotImplementedError

    def settle(self) -> None:
        """Make `header` exact for reading in windows, if that takes a look at some pixels."""


class PictureReader(Reader):
    """Reads a picture, or the frames of an animation, whole. A subclass calls `describe`."""

    def describe(self, shape: tuple[int, ...], dtype: DTypeLike, largest: int) -> None:
        """Set `header` for stored values up to `largest`, which end in alpha if `has_alpha`."""
        self._largest = largest
        corner = np.zeros((*(1 for _ in shape[:-1]), shape[-1]), dtype)
        self.header = header_of(self.picture(corner, self.has_alpha), shape[:-1])

    def picture(
        self, pixels: Array, has_alpha: bool, notices: tuple[str, ...] = (), **metadata: Any
    ) -> Image:
        """Return decoded values, (Y, X, channels) or a stack of those, as an image."""
        pixels, alpha = split_alpha(pixels) if has_alpha else (pixels, None)
        image = Image(
            packed(pixels),
            "TYX"[1 - pixels.ndim :],
            peak=peak_of(self._largest, pixels.dtype),
            channel_axis=pixels.ndim - 1 if pixels.shape[-1] > 1 else None,
            metadata=Metadata(self.request.format, rgb=pixels.shape[-1] == 3, **metadata),
            notices=notices,
        )
        return image if alpha is None else image.with_alpha(alpha, image.peak)


class ArrayReader(Reader):
    """Reads a format that stores a plain array. A subclass calls `describe` and has `fetch`."""

    def describe(self, shape: Any, dtype: Any, chunks: Any, channel_axis: ChannelAxis) -> None:
        """Set `header` and `chunk_shape` from the stored array's. Booleans become 0 and 1."""
        is_boolean = dtype.kind == "b"
        pixels = placeholder(shape, np.uint8 if is_boolean else dtype.newbyteorder("="))
        header = Image.from_array(pixels, channel_axis)
        metadata = Metadata(self.request.format, is_bare=True)
        self.header = replace(header, peak=1.0 if is_boolean else None, metadata=metadata)
        self.chunk_shape = tuple(n for axis, n in enumerate(chunks) if axis != header.channel_axis)

    def fetch(self, window: Window) -> Array:
        """Return a window of the stored array, in its own order of axes."""
        raise NotImplementedError

    def read(self, window: Window) -> Image:
        header, axis = self.header, self.header.channel_axis
        stored = self.fetch(with_channels(window, axis, slice(0, header.channels)))
        pixels = Image.from_array(stored, axis).pixels
        return replace(header, pixels=packed(pixels.astype(header.pixels.dtype, copy=False)))


def with_channels(axes: tuple[Any, ...], axis: int | None, channels: Any) -> tuple[Any, ...]:
    """Return a shape or a window with the entry for its channels put in at `axis`, if any."""
    return axes if axis is None else (*axes[:axis], channels, *axes[axis:])


class RawArray(NamedTuple):
    """An array that lies in a file uncompressed, in C order.

    It is not memory-mapped, since mapped pages count against a limit on memory.
    """

    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def end(self) -> int:
        """The offset just past the last value."""
        return self.offset + math.prod(self.shape) * self.dtype.itemsize

    def read(self, stream: Any, window: Window) -> Array:
        """Return a window's values, in the stored byte order."""
        values = np.empty(shape_of(window), self.dtype)
        cut = self._last_cut_axis(window)
        pitch = math.prod(self.shape[cut:]) * self.dtype.itemsize
        if cut and pitch <= _MAX_GAP_BYTES:
            for part in Windows.in_c_order(values.shape[:cut], _BATCH_BYTES // pitch):
                wide = self.read(stream, shifted(part, window[:cut]) + whole(self.shape[cut:]))
                values[part] = wide[whole(wide.shape[:cut]) + window[cut:]]
            return values
        for start, run in self._runs(window, values):
            stream.seek(start)
            if stream.readinto(run) < len(run):
                raise too_short()
        return values

    def write(self, stream: IO[bytes], window: Window, data: bytes) -> None:
        """Put a window's values, given as bytes in C order, at their places in the file."""
        for start, run in self._runs(window, np.frombuffer(data, np.uint8)):
            stream.seek(start)
            stream.write(run)

    def _last_cut_axis(self, window: Window) -> int:
        """Return the last axis that the window does not span, from which its bytes run unbroken."""
        return max((i for i, n in enumerate(shape_of(window)) if n < self.shape[i]), default=0)

    def _runs(self, window: Window, values: Array) -> Any:
        """Return, for each unbroken run of a window, its offset and its bytes within `values`."""
        cut, starts = self._last_cut_axis(window), np.array(self.offset)
        for axis, span in enumerate(window[: cut + 1]):
            step = math.prod(self.shape[axis + 1 :]) * self.dtype.itemsize
            indices = np.arange(span.start, span.stop if axis < cut else span.start + 1)
            starts = np.add.outer(starts, step * indices)
        runs = values.reshape(starts.size, -1).view(np.uint8)
        return zip(starts.ravel().tolist(), runs, strict=True)
