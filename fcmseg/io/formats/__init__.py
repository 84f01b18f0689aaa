"""The table of image formats. Content chooses a file's reader, and a name chooses its writer."""

import os
import re
import struct
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np

from fcmseg.errors import InputError, OptionError, one_of

# How many of a file's first bytes the signatures need.
SIGNATURE_BYTES = 348
_PAIR_HEADER_SIZES = {struct.pack(f"{order}i", size) for order in "<>" for size in (348, 540)}


class Format(NamedTuple):
    """One row of the table."""

    name: str
    # The `Reader` subclass, as module.Class within this package.
    reader: str
    # The suffixes, between spaces, that mark a file in a folder as an image, besides the outputs'.
    suffixes: str
    # A regular expression for a file's first bytes.
    signature: bytes | None = None
    # Recognises what is not a single file, such as a folder.
    detects: Callable[[Path], object] | None = None
    # The `Writer` subclass, and the suffixes that it writes, the usual one first.
    writer: str | None = None
    output_suffixes: tuple[str, ...] = ()
    # Whether an output can hold this many axes (channels aside) and channels, of this dtype.
    holds: Callable[[int, int, np.dtype[Any]], bool] = lambda rank, channels, dtype: True
    # The library of the dask extra that reading and writing need.
    extra_library: str | None = None
    has_windows: bool = False
    is_folder: bool = False
    is_lossy: bool = False
    # It stores a plain array, so a segmented array keeps its order of axes.
    is_array: bool = False
    # Its axes are a subject's X, Y and Z, its channels are not colours, and 0 is background.
    is_anatomical: bool = False

    def load(self, class_path: str) -> Any:
        """Import and return this format's `reader` or `writer` class."""
        module, _, name = class_path.rpartition(".")
        return getattr(import_module(f"{__name__}.{module}"), name)


def is_zarr(path: Path) -> bool:
    """Return whether `path` is the folder of a Zarr array or group, whatever its name."""
    marks = "zarr.json", ".zarray", ".zgroup"
    return any(os.path.isfile(path / mark) for mark in marks)  # noqa: PTH113 (never raises)


def pair_of(path: Path) -> tuple[Path, ...]:
    """Return the .hdr and .img files of an Analyze or NIfTI pair, given either, or else ()."""
    for suffixes in (".hdr", ".img"), (".HDR", ".IMG"):
        if path.suffix in suffixes:
            header, voxels = map(path.with_suffix, suffixes)
            # Radiance and ENVI use these names too. Opening a pipe would wait for its writer.
            with suppress(OSError):
                if header.is_file():
                    with header.open("rb") as stream:
                        return (header, voxels) if stream.read(4) in _PAIR_HEADER_SIZES else ()
    return ()


PNG = Format(
    "PNG",
    "png.PngReader",
    ".png .apng",
    rb"\x89PNG",
    writer="png.PngWriter",
    output_suffixes=(".png",),
    # Viewers would take a second or a fourth channel for alpha.
    holds=lambda rank, channels, dtype: (
        rank == 2 and channels in (1, 3) and dtype.name in ("uint8", "uint16")
    ),
)
TIFF = Format(
    "TIFF",
    "tiff.TiffReader",
    ".btf .tf8",
    rb"II[*+]\0|MM\0[*+]",
    writer="tiff.writer.TiffWriter",
    output_suffixes=(".tif", ".tiff", ".ome.tif", ".ome.tiff"),
    holds=lambda rank, channels, dtype: rank >= 2 and channels < 2**16 and dtype.itemsize <= 8,
    has_windows=True,
)
NPY = Format(
    ".npy",
    "npy.NpyReader",
    "",
    rb"\x93NUMPY",
    writer="npy.NpyWriter",
    output_suffixes=(".npy",),
    has_windows=True,
    is_array=True,
)
# The first row that matches a file reads it, so the loose signatures come last.
FORMATS = (
    PNG,
    Format(
        "JPEG", "jpeg.JpegReader", ".jpg .jpeg .jpe .jfif .mpo", rb"\xff\xd8\xff", is_lossy=True
    ),
    TIFF,
    Format(
        "NIfTI",
        "nifti.NiftiReader",
        "",
        rb"\x1f\x8b|.{344}n\+1\0|....n\+2\0",
        detects=pair_of,
        writer="nifti.NiftiWriter",
        output_suffixes=(".nii", ".nii.gz"),
        holds=lambda rank, _, dtype: rank <= 3 and dtype.name != "float16" and dtype.itemsize <= 8,
        is_anatomical=True,
    ),
    NPY,
    Format(
        "Zarr",
        "zarr.ZarrReader",
        "",
        detects=is_zarr,
        writer="zarr.ZarrWriter",
        output_suffixes=(".zarr", ".ome.zarr"),
        holds=lambda rank, channels, dtype: dtype.itemsize <= 8,
        extra_library="zarr",
        has_windows=True,
        is_folder=True,
        is_array=True,
    ),
    Format("AVIF", "heif.AvifReader", ".avif", rb"....ftyp(m[is]f1.{4,24})?avi[fs]", is_lossy=True),
    Format(
        "HEIC", "heif.HeicReader", ".heic .heif", rb"....ftyp(he[iv][cmsx]|m[is]f1)", is_lossy=True
    ),
    Format(
        "JPEG 2000",
        "jpeg2000.Jpeg2000Reader",
        ".jp2 .j2c .j2k .jpf .jpx",
        rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    ),
    Format("Netpbm", "netpbm.NetpbmReader", ".pam .pbm .pfm .pgm .pnm .ppm", rb"P[1-7Ff]\s"),
    Format("WebP", "imageio.ImageioReader", ".webp", rb"RIFF....WEBP", is_lossy=True),
    Format("GIF", "gif.GifReader", ".gif", rb"GIF8"),
    Format("BMP", "imageio.ImageioReader", ".bmp", rb"BM"),
    Format("QOI", "imageio.ImageioReader", ".qoi", rb"qoif"),
    Format("Sun raster", "imageio.ImageioReader", ".ras", rb"\x59\xa6\x6a\x95"),
    Format("PCX", "imageio.ImageioReader", ".pcx", rb"\x0a[\0\x02\x03\x05]\x01"),
    # TGA has no signature, so its header's fields must be among their few allowed values.
    Format(
        "TGA",
        "imageio.ImageioReader",
        ".tga",
        rb".[\0\x01][\x01-\x03\x09-\x0b].{13}[\x01\x08\x10\x18\x20]",
    ),
)
# The format that writes each suffix.
OUTPUT_SUFFIXES = {suffix: row for row in FORMATS for suffix in row.output_suffixes}
IMAGE_SUFFIXES = frozenset(OUTPUT_SUFFIXES).union(*(row.suffixes.split() for row in FORMATS))


def format_of_path(path: Path) -> Format | None:
    """Return the format of a folder or a set of files, and None for any single file."""
    return next((row for row in FORMATS if row.detects and row.detects(path)), None)


def format_of_content(head: bytes, name: str) -> Format:
    """Return the format of the file `name`, given its first `SIGNATURE_BYTES`."""
    for row in FORMATS:
        if row.signature and re.match(row.signature, head, re.DOTALL):
            return row
    cause = "is not an image in a known format" if head else "is empty"
    raise InputError(f"{name} {cause}. Give a {one_of(row.name for row in FORMATS)} file.")


def suffix_of(path: PurePath) -> str:
    """Return the extension in lower case, with both parts of `.nii.gz` or `.ome.tif`."""
    double = "".join(path.suffixes[-2:]).lower()
    return double if double in IMAGE_SUFFIXES else path.suffix.lower()


def stem(path: PurePath) -> str:
    """Return the name without its extension: `t1` for `t1.nii.gz`."""
    return path.name[: len(path.name) - len(suffix_of(path))]


def requested_suffix(path: PurePath) -> str:
    """Return the suffix of an output that the user named. Raises if no format writes it."""
    suffix = suffix_of(path)
    if suffix in OUTPUT_SUFFIXES:
        return suffix
    cause = (
        f"{suffix} is lossy, and would change the class values"
        if any(row.is_lossy and suffix in row.suffixes.split() for row in FORMATS)
        else "its extension is not that of an output format"
    )
    raise OptionError(f"Cannot write {path}: {cause}. Use {one_of(OUTPUT_SUFFIXES)}.")
