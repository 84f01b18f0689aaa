"""Finds a file's format from its content, and reads it as an image, a mask or a label map."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO, Literal

import numpy as np

from fcmseg.arrays import Array, Mask
from fcmseg.errors import FcmsegError, InputError
from fcmseg.image import ChannelAxis, Image
from fcmseg.io.channels import check_placement, leave_out, without_nodata
from fcmseg.io.metadata import metadata_of
from fcmseg.io.names import is_zarr, pair_of
from fcmseg.io.request import NotInChunksError, Request, describe_shape
from fcmseg.windows import Windowed

# "auto" is the file's own value, or the zeros around a NIfTI volume. None leaves out no value.
Nodata = float | Literal["auto"] | None

_SIGNATURES = {
    "picture": rb"\xff\xd8\xff|\x89PNG|GIF8|BM|RIFF....WEBP|....ftyp(m[is]f1.{4,24})?avi[fs]",
    "tiff": rb"II[*+]\0|MM\0[*+]",
    "heif": rb"....ftyp(he[iv][cmsx]|m[is]f1)",
    "jpeg2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "netpbm": rb"P[1-7Ff]\s",
    "npy": rb"\x93NUMPY",
    "nifti": rb"\x1f\x8b|.{344}n\+1\0|....n\+2\0",
}
_SIGNATURE_BYTES = 348
_FORMATS = "PNG, JPEG, TIFF, NIfTI, .npy, HEIC, AVIF, WebP, GIF, BMP, JPEG 2000 or Netpbm"


def read_image(
    source: Path | bytes,
    *,
    name: str | None = None,
    series: int | None = None,
    channel_axis: ChannelAxis = "auto",
    nodata: Nodata = "auto",
    mask: Path | None = None,
    memory: int | None = None,
) -> Image:
    """Read a file, or a file's bytes, which messages then call `name`.

    `series` counts from 1. Pixels outside `mask` are left out, and with a mask the zeros of a
    NIfTI volume are not. An image that declares over `memory` bytes raises `TooLargeError`.
    """
    image = decode(source, name, series=series, channel_axis=channel_axis, memory=memory)
    image = with_nodata(image, nodata)
    if mask is not None:
        return leave_out(image, read_mask(mask, image, memory=memory))
    if nodata == "auto" and metadata_of(image).family == "nifti":
        return _without_background(image)
    return image


def open_windows(path: Path, **how: Any) -> Windowed | None:
    """None unless the format can be read in parts. `how` holds fields of `Request`."""
    name = str(path)
    with explained(name), _open(path, name) as stream:
        reader = _reader(path, stream, name)
        if not hasattr(reader, "open_windows"):
            return None
        windows: Windowed = reader.open_windows(Request(stream, name, path=path, **how))
    return windows


def with_nodata(image: Image, nodata: Nodata) -> Image:
    """`image` without the pixels of that value."""
    if nodata != "auto":
        image = replace(image, metadata=replace(metadata_of(image), nodata=nodata))
    return without_nodata(image)


def read_mask(path: Path, image: Image, *, memory: int | None = None) -> Mask:
    """True where the file, which must lie on the grid of `image`, is not zero."""
    return np.asarray(_read_overlay(path, image, memory).any(axis=-1))


def read_labels(path: Path, image: Image, *, memory: int | None = None) -> Array:
    """Whole numbers on the grid of `image`, 0 where the file has no value.

    A colour gives the number 0xRRGGBB, so black is 0.
    """
    values = _read_overlay(path, image, memory)
    if (values == values[..., :1]).all():
        values = values[..., 0]
    elif values.dtype == np.uint8 and values.shape[-1] == 3:
        values = values @ np.array([1 << 16, 1 << 8, 1], np.int32)
    else:
        raise InputError(f"{path} has {values.shape[-1]} channels. Give a label map with one.")
    if values.dtype.kind != "f":
        return values
    # A scaled NIfTI file stores whole numbers only nearly.
    whole = np.rint(values)
    if np.abs(values - whole).max() > 0.01:
        raise InputError(f"{path} holds fractions. Give a label map of whole numbers.")
    return np.asarray(whole, np.int64)


def _read_overlay(path: Path, image: Image, memory: int | None) -> Array:
    """The numbers of a file on the grid of `image`, channels last, and 0 where it has none."""
    overlay = decode(path, None, memory=memory, as_numbers=True)
    check_overlay(overlay, image, path)
    return overlay_numbers(overlay).reshape(*image.shape, -1)


def overlay_numbers(overlay: Image) -> Array:
    overlay = without_nodata(overlay)
    values = overlay.pixels
    if values.dtype.kind == "f":
        values = np.nan_to_num(values, nan=0, posinf=0, neginf=0)
    if overlay.valid is not None:
        values = values * overlay.valid[..., np.newaxis]
    return values


def check_overlay(overlay: Image, image: Image, path: Path) -> bool:
    """Refuse another grid. True for a thin volume, whose last axis was taken for channels."""
    is_thin = _squeezed(image.shape) != _squeezed(overlay.shape)
    if is_thin and _squeezed(image.shape) != _squeezed(overlay.pixels.shape):
        raise InputError(
            f"{path} has the shape {describe_shape(overlay.shape)}, but the image has "
            f"{describe_shape(image.shape)}. Resample it to the image's grid."
        )
    check_placement(image, overlay, str(path))
    return is_thin


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length != 1]


def _without_background(image: Image) -> Image:
    """Brain tools set all that is not brain to 0, and take 0 to mean that."""
    inside = np.asarray(image.pixels.any(axis=-1))
    if inside.all() or (image.pixels < 0).any():
        return image
    notice = (
        f"{inside.size - np.count_nonzero(inside):,} voxels of value 0 were left out as "
        "background. Keep them with --nodata none."
    )
    return replace(leave_out(image, inside), notices=(*image.notices, notice))


def decode(
    source: Path | bytes,
    name: str | None,
    *,
    memory: int | None,
    series: int | None = None,
    channel_axis: ChannelAxis = "auto",
    as_numbers: bool = False,
) -> Image:
    name = name or ("the input" if isinstance(source, bytes) else str(source))
    with explained(name), _open(source, name) as stream:
        reader = _reader(source, stream, name)
        path = source if isinstance(source, Path) else Path()
        image: Image = reader.read(
            Request(stream, name, series, channel_axis, memory, as_numbers, path)
        )
    return image


@contextmanager
def explained(name: str) -> Iterator[None]:
    """Turns whatever goes wrong in a reader into an error that names the file."""
    try:
        yield
    except FcmsegError as error:
        if name in str(error):
            raise
        kind = NotInChunksError if isinstance(error, NotInChunksError) else InputError
        raise kind(f"{name}: {error}") from error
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


def _open(source: Path | bytes, name: str) -> BinaryIO:
    if isinstance(source, bytes):
        return io.BytesIO(source)
    if is_zarr(source):
        return io.BytesIO()
    try:
        # Decoders seek, which a pipe cannot.
        return source.open("rb") if source.is_file() else io.BytesIO(source.read_bytes())
    except OSError as error:
        raise InputError(
            f"Cannot open {name}: {error.strerror}. Check the path and its permissions."
        ) from error


def _reader(source: Path | bytes, stream: BinaryIO, name: str) -> ModuleType:
    if isinstance(source, Path) and is_zarr(source):
        module = "zarr"
    elif isinstance(source, Path) and pair_of(source):
        module = "nifti"
    else:
        module = _find_reader(stream, name)
    return import_module(f"fcmseg.io.{module}")


def _find_reader(stream: BinaryIO, name: str) -> str:
    head = stream.read(_SIGNATURE_BYTES)
    stream.seek(0)
    for module, signature in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return module
    cause = "is not an image in a known format" if head else "is empty"
    raise InputError(f"{name} {cause}. Give a {_FORMATS} file.")
