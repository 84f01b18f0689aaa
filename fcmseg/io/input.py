"""Opens the files of one input as one image, which is read whole or a window at a time."""

import itertools
import math
import os
import pickle
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from fcmseg.arrays import Array
from fcmseg.errors import FcmsegError, InputError, describe_shape, describe_size, require_dask_extra
from fcmseg.image import ChannelAxis, Image, Window, header_of, matching_window, shape_of, whole
from fcmseg.io.formats import FORMATS, SIGNATURE_BYTES, format_of_content, format_of_path, one_of
from fcmseg.io.metadata import metadata_of, with_metadata
from fcmseg.io.pixels import leave_out, select_bands, stack, without_nodata
from fcmseg.io.reader import Reader, Request, open_source
from fcmseg.io.tiling import Tiling
from fcmseg.threads import cached_property

# "auto" is the file's own value, or the zeros around an anatomical volume. None is no value.
Nodata = float | Literal["auto"] | None

# A compressed tile or strip up to this size is decoded whatever the budget.
MAX_CHUNK_BYTES = 1 << 24
# Headers round their coordinates, so equal grids differ by this part of a pixel.
_GRID_TOLERANCE = 0.02
# Sizes the windows in which a side input is checked before the work.
_SCAN_BUDGET = 50_000_000


class NamedBytes(NamedTuple):
    """A file's content, and what messages call it."""

    name: str
    content: bytes


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Says which files make one input, and what to take from them."""

    # Several sources are stacked as channels.
    sources: tuple[Path | NamedBytes, ...]
    # Series and bands count from 1.
    series: int | None = None
    bands: tuple[int, ...] | None = None
    channel_axis: ChannelAxis = "auto"
    nodata: Nodata = "auto"
    # The side inputs, which are the rows of `SIDE_INPUTS`.
    mask: Path | NamedBytes | None = None
    truth: Path | NamedBytes | None = None
    # Where relative paths start. Messages give the paths without it.
    folder: Path = field(default_factory=Path)


def open_input(selection: Selection) -> "Input":
    """Return the input with its headers read, and no pixel decoded. A pipe is drained now."""
    sources = tuple(_drained(source, selection.folder) for source in selection.sources)
    sides = {role: _drained(getattr(selection, role), selection.folder) for role in SIDE_INPUTS}
    opened = Input(replace(selection, sources=sources, **sides))
    _ = opened.held_bytes, opened.header  # These open the files.
    return opened


def read_image(source: Path | bytes, *, name: str = "the input", **fields: Any) -> Image:
    """Return a whole image from a file, or from its bytes. `fields` are those of `Selection`."""
    named = NamedBytes(name, source) if isinstance(source, bytes) else source
    return open_input(Selection(sources=(named,), **fields)).read()


class Input:
    """The image that a `Selection` names, with its side inputs. `open_input` makes one.

    Files that have no windows are decoded once and held. It pickles as its selection, and another
    process opens the files at first use, once.
    """

    def __init__(self, selection: Selection) -> None:
        self.selection = selection
        self._token = os.urandom(16)
        self._lock = threading.Lock()
        self._is_decoded = False
        self._held: Image | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        selection = replace(self.selection, folder=self.selection.folder.absolute())
        return _reopen, (self._token, pickle.dumps(selection))

    @property
    def header(self) -> Image:
        """The image with pixels that take no memory. Exact after `load` or a whole `read`."""
        if self._held is not None:
            return header_of(self._held)
        headers = [file.header for file in self._sources]
        corner = self._combine([header_of(each, (1,) * len(headers[0].shape)) for each in headers])
        return header_of(corner, headers[0].shape)

    @property
    def chunk_shape(self) -> tuple[int, ...]:
        """The shape of the parts that are decoded as one, such as tiles. Ones if all is held."""
        shapes = (file.reader.chunk_shape for file in self._sources)
        return next(filter(None, shapes), (1,) * len(self._sources[0].header.shape))

    @property
    def held_bytes(self) -> int:
        """The memory that stays taken by pipes, and by the files that have no windows."""
        return sum(file.held_bytes for file in self._files)

    @property
    def decode_bytes(self) -> int:
        """The peak while the held files, or one oversized chunk, are decoded, `held_bytes` too."""
        is_copied = self._is_all_held and (len(self._sources) > 1 or self.selection.bands)
        # Stacking may widen the dtype, and comes before the choice of bands.
        header = self.header
        channels = header.channels + sum(file.header.channels for file in self._sources)
        copies = math.prod(header.shape) * channels * header.pixels.itemsize if is_copied else 0
        return self.held_bytes + max(copies, *(file.work_bytes for file in self._files))

    @property
    def obstacle(self) -> str | None:
        """A clause that says which file cannot be read in small windows, and why, or None."""
        return next(filter(None, (file.obstacle for file in self._files)), None)

    def load(self) -> None:
        """Decode what has to be held, check the files against each other, and settle `header`.

        A `read` does the first two itself, so this is needed only for reading in windows.
        """
        self._decode()
        for file in self._sources:
            file.settle()

    def read(self, window: Window | None = None) -> Image:
        """Return a window of the image, or all of it, without its masked and nodata pixels.

        Thread-safe. Held pixels are not copied. Partial nodata is for `count_partial_nodata`.
        """
        self._decode()
        window = window or whole(self._sources[0].header.shape)
        if self._held is None:
            image = self._combine([file.read(window) for file in self._sources])
        else:
            image = self._held.crop(window)
        mask = self._sides.get("mask")
        return leave_out(image, mask.numbers(window) if mask else None)

    def read_truth(self, window: Window) -> Array:
        """Return the true labels in a window. A number means the same in all. Thread-safe."""
        self._decode()
        return self._sides["truth"].numbers(window)

    @cached_property
    def _sources(self) -> list["_File"]:
        return [_File(source, self.selection) for source in self.selection.sources]

    @cached_property
    def _sides(self) -> dict[str, "SideInput"]:
        chosen = self.selection
        return {role: SideInput(role, chosen) for role in SIDE_INPUTS if getattr(chosen, role)}

    @property
    def _files(self) -> list["_File"]:
        return [*self._sources, *self._sides.values()]

    @property
    def _is_all_held(self) -> bool:
        return not any(file.reader.chunk_shape for file in self._sources)

    def _decode(self) -> None:
        """Decode the files that have no windows, once, and refuse any that is on another grid."""
        with self._lock:
            if self._is_decoded:
                return
            for file in self._sources:
                file.hold()
            first, *others = headers = [file.header for file in self._sources]
            for other, file in zip(others, self._sources[1:], strict=True):
                if other.shape != first.shape:
                    raise _other_shape(file.name, other, first, "the inputs of --stack to one grid")
                _check_placement(first, other, file.name)
            for side in self._sides.values():
                side.prepare(headers)
            if self._is_all_held:
                self._held = self._combine([file.release() for file in self._sources])
            self._is_decoded = True

    def _combine(self, parts: Sequence[Image]) -> Image:
        """Return the same window of each source as one image, with the chosen bands."""
        image, bands = stack(parts), self.selection.bands
        return select_bands(image, bands) if bands else image


@lru_cache(maxsize=2)
def _reopen(token: bytes, selection: bytes) -> Input:
    """Return a pickled input, as one object for all its tasks. The token tells runs apart."""
    return Input(pickle.loads(selection))


def _drained(source: Any, folder: Path) -> Any:
    """Return the content of a pipe, in which a decoder could not seek, or else `source` itself."""
    if not isinstance(source, Path):
        return source
    path = folder / source
    with _opening(str(source)):
        is_stored = path.is_file() or format_of_path(path)
        return source if is_stored else NamedBytes(str(source), path.read_bytes())


class _File:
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
        self._finds_background = (
            row.is_anatomical and (chosen.nodata, chosen.mask) == ("auto", None) and not as_numbers
        )
        self._held: Image | None = None

        header, reader = self.header, self.reader
        self.held_bytes = len(content) if isinstance(content, bytes) else 0
        self.work_bytes, self.obstacle = reader.work_bytes, None
        if reader.chunk_shape is None:
            has_nodata = metadata_of(header).nodata is not None or self._finds_background
            mask_bytes = math.prod(header.shape) if reader.has_mask or has_nodata else 0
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
        return self._with_nodata_value(self.reader.header)

    def hold(self) -> None:
        """Decode and keep the image, if the file has no windows."""
        if self.reader.chunk_shape is None and self._held is None:
            with _explained(self.name):
                image = without_nodata(self._with_nodata_value(self.reader.decode()))
            self._held = _without_background(image) if self._finds_background else image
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
        return without_nodata(self._with_nodata_value(part))

    def _with_nodata_value(self, image: Image) -> Image:
        """Return `image` with the user's nodata value, if any, in place of the file's."""
        return image if self._nodata == "auto" else with_metadata(image, nodata=self._nodata)


# Turns a side input's values, which have channels last, into one number for each pixel.
_Convert = Callable[[Array], Array]


def _prepare_mask(parts: Iterable[Array], header: Image, name: str) -> _Convert:
    """Return the conversion for a mask, which is true where any channel is not 0."""
    return lambda values: np.asarray(values.any(axis=-1))


def _prepare_labels(parts: Iterable[Array], header: Image, name: str) -> _Convert:
    """Return the conversion for a label map. A colour gives the number 0xRRGGBB, so black is 0."""
    is_float = header.pixels.dtype.kind == "f"
    for values in parts if is_float or header.channels > 1 else ():
        if (values != values[..., :1]).any():
            if values.dtype == np.uint8 and values.shape[-1] == 3:
                return lambda values: values @ np.array([1 << 16, 1 << 8, 1], np.int32)
            raise InputError(f"{name} has {values.shape[-1]} channels. Give a label map with one.")
        # A scaled NIfTI file stores whole numbers only nearly.
        if is_float and np.abs(values - np.rint(values)).max() > 0.01:
            raise InputError(f"{name} holds fractions. Give a label map of whole numbers.")
    if is_float:
        return lambda values: np.rint(values[..., 0]).astype(np.int64)
    return lambda values: values[..., 0]


# By the field of `Selection`. Each row may look through all the file's `parts` before the work.
SIDE_INPUTS = {"mask": _prepare_mask, "truth": _prepare_labels}


class SideInput(_File):
    """A file of numbers on the image's grid, which `SIDE_INPUTS[role]` gives their meaning."""

    def __init__(self, role: str, chosen: Selection) -> None:
        # The choices of series, channels and nodata are for the sources alone.
        defaults = Selection(sources=(), folder=chosen.folder)
        super().__init__(getattr(chosen, role), defaults, as_numbers=True)
        self._role = role

    def prepare(self, images: Sequence[Image]) -> None:
        """Refuse the file unless it is on the images' grid, and find how to convert its values."""
        self.hold()
        self.settle()
        header, self._shape = self.header, images[0].shape
        # The last axis of a thin volume is taken for channels.
        self._is_thin = _squeezed(self._shape) != _squeezed(header.shape)
        self._own_shape = header.pixels.shape if self._is_thin else header.shape
        if _squeezed(self._shape) != _squeezed(self._own_shape):
            raise _other_shape(self.name, header, images[0], "it to the image's grid")
        for image in images:
            _check_placement(image, header, self.name)
        chunk_shape = self.reader.chunk_shape or (1,) * len(header.shape)
        windows = Tiling.plan(header, chunk_shape, _SCAN_BUDGET).windows
        parts = (each[..., None] if self._is_thin else each for each in map(self._values, windows))
        self._convert = SIDE_INPUTS[self._role](parts, header, self.name)

    def numbers(self, window: Window) -> Array:
        """Return one number for each pixel in a window of the image."""
        own = matching_window(window, self._shape, self._own_shape)
        values = self._values(own[:-1])[..., own[-1]] if self._is_thin else self._values(own)
        return self._convert(values.reshape(*shape_of(window), -1))

    def _values(self, window: Window) -> Array:
        """Return a window of the file's own grid, with 0 where it has no value."""
        part = self.read(window)
        values = part.pixels
        if values.dtype.kind == "f":
            values = np.nan_to_num(values, nan=0, posinf=0, neginf=0)
        return values if part.valid is None else values * part.valid[..., np.newaxis]


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length != 1]


def _other_shape(name: str, other: Image, image: Image, remedy: str) -> InputError:
    """Return the error for the file `name`, whose shape is not the image's."""
    return InputError(
        f"{name} has the shape {describe_shape(other.shape)}, but the image has "
        f"{describe_shape(image.shape)}. Resample {remedy}."
    )


def _check_placement(image: Image, other: Image, name: str) -> None:
    """Refuse `other` if both files say where they lie in the world, and they disagree."""
    ours, theirs = metadata_of(image), metadata_of(other)
    if ours.affine is None or theirs.affine is None or ours.affine.shape != theirs.affine.shape:
        return
    rank = len(ours.affine) - 1
    extent = image.shape[-2:] if rank == 2 else (*image.shape, 1, 1)[:3]
    corners = np.array([(*corner, 1) for corner in itertools.product(*((0, n) for n in extent))])
    shifts = (theirs.affine - ours.affine) @ corners.T
    pixel = np.linalg.norm(ours.affine[:rank, :rank], axis=0).min()
    if ours.crs and theirs.crs and ours.crs != theirs.crs:
        cause = f"it is in EPSG:{theirs.crs}, not EPSG:{ours.crs}"
    elif np.abs(shifts).max() > _GRID_TOLERANCE * pixel:
        cause = "its origin, spacing or orientation differs"
    else:
        return
    raise InputError(f"{name} is on another grid: {cause}. Resample it to the image's grid.")


def _without_background(image: Image) -> Image:
    """Return a volume without its zeros, which brain tools put wherever there is no brain."""
    inside = np.asarray(image.pixels.any(axis=-1))
    if inside.all() or (image.pixels < 0).any():
        return image
    notice = (
        f"{inside.size - np.count_nonzero(inside):,} voxels of value 0 were left out as "
        "background. Keep them with --nodata none."
    )
    return replace(leave_out(image, inside), notices=(*image.notices, notice))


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
