"""The table of image formats. Content chooses a file's reader, and a name chooses its writer."""

import re
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path, PurePath
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from fcmseg.errors import InputError, OptionError, one_of
from fcmseg.io import paths

# How many of a file's first bytes the signatures need.
SIGNATURE_BYTES = 348
GZIP = b"\x1f\x8b"
_ARCHIVE = rb"PK\x03\x04|BZh\d1AY|\xfd7zXZ|7z\xbc\xaf|\x28\xb5\x2f\xfd|.{257}ustar"


class Format(NamedTuple):
    """One row of the table."""

    name: str
    # The `Reader` subclass, as module.Class within this package.
    reader: str
    # The suffixes, between spaces, that mark a file in a folder as an image, besides the outputs'.
    suffixes: str
    # A regular expression for a file's first bytes.
    signature: bytes | None = None
    # Recognises what is not a single file, such as a folder, and returns its files.
    detects: Callable[[Path], tuple[Path, ...]] | None = None
    # The `Writer` subclass, and the suffixes that it writes, the usual one first.
    writer: str | None = None
    output_suffixes: tuple[str, ...] = ()
    # Whether an output can hold this many axes (channels aside) and channels, of this dtype.
    holds: Callable[[int, int, np.dtype[Any]], bool] = lambda rank, channels, dtype: True
    # The extra that reading and writing need, and its library.
    extra: tuple[str, str] | None = None
    # GDAL's name for the format, if a file of it can be a map.
    driver: str | None = None
    # Whether the signature may lie behind gzip.
    may_be_zipped: bool = False
    is_folder: bool = False
    is_lossy: bool = False
    # It stores a plain array, so a segmented array keeps its order of axes.
    is_array: bool = False
    # Its axes are a subject's X, Y and Z, in that order, and 0 is background.
    is_anatomical: bool = False

    def load(self, class_path: str) -> Any:
        """Import and return this format's `reader` or `writer` class."""
        module, _, name = class_path.rpartition(".")
        return getattr(import_module(f"{__name__}.{module}"), name)

    def __reduce__(self) -> tuple[Any, ...]:
        return _row_at, (FORMATS.index(self),)  # since its functions have no names


def _row_at(index: int) -> Format:
    return FORMATS[index]


def _raw_pair(header_pattern: bytes, path: Path) -> tuple[Path, ...]:
    """Return the files of a raw raster. A picture beside its header is only a quick look."""
    is_picture = suffix_of(path) in IMAGE_SUFFIXES
    pair = () if is_picture else paths.raw_pair(path, header_pattern, IMAGE_SUFFIXES)
    return pair and (*pair, *filter(paths.is_file, [pair[1].with_suffix(".prj")]))


def _through_gdal(name: str, driver: str, suffixes: str, **fields: Any) -> Format:
    """Return the row of a format that only GDAL reads."""
    return Format(name, GDAL_READER, suffixes, extra=GEO_EXTRA, driver=driver, **fields)


GDAL_READER, GEO_EXTRA = "gdal.reader.GdalReader", ("geo", "rasterio")
DICOM = Format(
    "DICOM",
    "dicom.reader.DicomReader",
    paths.DICOM_SUFFIXES,
    paths.DICOM_SIGNATURE,
    detects=paths.dicom_files,
)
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
    driver="PNG",
)
TIFF = Format(
    "TIFF",
    "tiff.TiffReader",
    ".btf .tf8",
    rb"II[*+]\0|MM\0[*+]",
    writer="tiff.writer.TiffWriter",
    output_suffixes=(".tif", ".tiff", ".ome.tif", ".ome.tiff"),
    holds=lambda rank, channels, dtype: rank >= 2 and channels < 2**16 and dtype.itemsize <= 8,
    driver="GTiff",
)
NPY = Format(
    ".npy",
    "npy.NpyReader",
    "",
    rb"\x93NUMPY",
    writer="npy.NpyWriter",
    output_suffixes=(".npy",),
    is_array=True,
)
# The first row that matches a file reads it, so the loose signatures come last.
FORMATS = (
    PNG,
    Format(
        "JPEG",
        "jpeg.JpegReader",
        ".jpg .jpeg .jpe .jfif .mpo",
        rb"\xff\xd8\xff",
        driver="JPEG",
        is_lossy=True,
    ),
    DICOM,  # Its preamble may be the header of a TIFF.
    TIFF,
    Format(
        "NIfTI",
        "nifti.NiftiReader",
        "",
        rb".{344}n\+1\0|....n\+2\0",
        detects=paths.pair_of,
        writer="nifti.NiftiWriter",
        output_suffixes=(".nii", ".nii.gz"),
        holds=lambda rank, _, dtype: rank <= 3 and dtype.name != "float16" and dtype.itemsize <= 8,
        may_be_zipped=True,
        is_anatomical=True,
    ),
    Format("NRRD", "nrrd.NrrdReader", ".nrrd .nhdr", rb"NRRD000", is_anatomical=True),
    # Its signature is only a version, four lengths and one of a few types.
    Format(
        "MGZ",
        "mgh.MghReader",
        ".mgz .mgh .mgh.gz",
        rb"\0\0.\x01(\0...){4}\0\0\0[\0\x01\x03\x04\x0a]",
        may_be_zipped=True,
        is_anatomical=True,
    ),
    NPY,
    Format(
        "Zarr",
        "zarr.ZarrReader",
        "",
        detects=paths.zarr_store,
        writer="zarr.ZarrWriter",
        output_suffixes=(".zarr", ".ome.zarr"),
        holds=lambda rank, channels, dtype: dtype.itemsize <= 8,
        extra=("dask", "zarr"),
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
        driver="JP2OpenJPEG",
    ),
    _through_gdal("ENVI", "ENVI", "", detects=partial(_raw_pair, rb"\s*ENVI")),
    _through_gdal("Esri BIL", "EHdr", "", detects=partial(_raw_pair, rb"(?i).*\bnrows\s")),
    Format(
        "VRT", "gdal.reader.VrtReader", ".vrt", rb"[^\0]*<VRTDataset", extra=GEO_EXTRA, driver="VRT"
    ),
    _through_gdal("NetCDF", "netCDF", ".nc .nc4", signature=rb"CDF[\x01\x02]|\x89HDF"),
    Format("Netpbm", "netpbm.NetpbmReader", ".pam .pbm .pfm .pgm .pnm .ppm", rb"P[1-7Ff]\s"),
    Format(
        "WebP", "imageio.ImageioReader", ".webp", rb"RIFF....WEBP", driver="WEBP", is_lossy=True
    ),
    Format("GIF", "gif.GifReader", ".gif", rb"GIF8", driver="GIF"),
    Format("BMP", "imageio.ImageioReader", ".bmp", rb"BM", driver="BMP"),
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


def format_of_path(path: Path) -> tuple[Format, tuple[Path, ...]] | None:
    """Return the format and the files of a folder or a pair, and None for any single file."""
    found = ((row, row.detects(path)) for row in FORMATS if row.detects)
    return next(((row, files) for row, files in found if files), None)


def format_of_content(stream: BinaryIO, name: str) -> Format:
    """Return the format of the file `name`, by the first bytes of its stream."""
    head = stream.read(SIGNATURE_BYTES)
    if is_zipped := head.startswith(GZIP):
        import gzip

        stream.seek(0)
        head = gzip.GzipFile(fileobj=stream).read(SIGNATURE_BYTES)
    signed = (row for row in FORMATS if row.signature and re.match(row.signature, head, re.DOTALL))
    row = next(signed, None)
    if row and (row.may_be_zipped or not is_zipped):
        return row
    if row:
        raise InputError(f"{name} is {row.name} data inside gzip. Unpack it first.")
    if re.match(_ARCHIVE, head, re.DOTALL):
        raise InputError(f"{name} is an archive. Unpack it first.")
    if head.startswith(b"ENVI"):
        raise InputError(f"{name} is only an ENVI header. Put its data file beside it.")
    cause = "is not an image in a known format" if head else "is empty"
    raise InputError(f"{name} {cause}. Give a {one_of(row.name for row in FORMATS)} file.")


def is_image(path: Path) -> bool:
    """Return whether a file in a folder is an image by its name, or is the header of a pair."""
    is_header = path.suffix.lower() == ".hdr" and format_of_path(path) is not None
    return is_header or suffix_of(path) in IMAGE_SUFFIXES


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
    cause = "its extension is not that of an output format"
    if row := next((row for row in FORMATS if suffix in row.suffixes.split()), None):
        lossy = f"{suffix} is lossy, and would change the class values"
        cause = lossy if row.is_lossy else f"fcmseg reads {suffix} files, but does not write them"
    raise OptionError(f"Cannot write {path}: {cause}. Use {one_of(OUTPUT_SUFFIXES)}.")
