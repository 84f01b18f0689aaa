"""What a file's name says. Readers go by content; names choose inputs and output formats."""

import os
import struct
from contextlib import suppress
from pathlib import Path, PurePath

from fcmseg.errors import OptionError

# The family that writes each suffix.
OUTPUT_FAMILIES = {
    ".png": "png",
    ".tif": "tiff",
    ".tiff": "tiff",
    ".ome.tif": "tiff",
    ".ome.tiff": "tiff",
    ".nii": "nifti",
    ".nii.gz": "nifti",
    ".npy": "npy",
    ".zarr": "zarr",
    ".ome.zarr": "zarr",
}
LOSSY_SUFFIXES = frozenset(
    {".avif", ".gif", ".heic", ".heif", ".jfif", ".jpe", ".jpeg", ".jpg", ".mpo", ".webp"}
)
IMAGE_SUFFIXES = LOSSY_SUFFIXES.union(
    OUTPUT_FAMILIES,
    (".apng", ".bmp", ".btf", ".tf8", ".j2c", ".j2k", ".jp2", ".jpf", ".jpx"),
    (".pam", ".pbm", ".pfm", ".pgm", ".pnm", ".ppm"),
)
_PAIR_HEADER_SIZES = {struct.pack(f"{order}i", size) for order in "<>" for size in (348, 540)}


def is_zarr(path: Path) -> bool:
    """Whether it is the folder of a Zarr array or group, whatever its name."""
    marks = "zarr.json", ".zarray", ".zgroup"
    return any(os.path.isfile(path / mark) for mark in marks)  # noqa: PTH113 (never raises)


def pair_of(path: Path) -> tuple[Path, ...]:
    """The .hdr and .img files of an Analyze or NIfTI pair, given either. Otherwise nothing."""
    for suffixes in (".hdr", ".img"), (".HDR", ".IMG"):
        if path.suffix in suffixes:
            header, voxels = map(path.with_suffix, suffixes)
            # Radiance and ENVI use these names too.
            with suppress(OSError):
                if header.is_file():  # opening a pipe could wait for ever
                    with header.open("rb") as stream:
                        return (header, voxels) if stream.read(4) in _PAIR_HEADER_SIZES else ()
    return ()


def suffix_of(path: PurePath) -> str:
    """The extension in lower case, whole for `.nii.gz` and `.ome.tif`."""
    double = "".join(path.suffixes[-2:]).lower()
    return double if double in IMAGE_SUFFIXES else path.suffix.lower()


def family_of(output: PurePath) -> str:
    """The format of an image that is written, and "" for any other file."""
    return OUTPUT_FAMILIES.get(suffix_of(output), "")


def stem(path: PurePath) -> str:
    """The name without its extension: `t1` for `t1.nii.gz`."""
    return path.name[: len(path.name) - len(suffix_of(path))]


def requested_suffix(path: PurePath) -> str:
    """The suffix of an output that the user named. Refuses one that no image is written in."""
    suffix = suffix_of(path)
    if suffix in OUTPUT_FAMILIES:
        return suffix
    cause = (
        f"{suffix} is lossy, and would change the class values"
        if suffix in LOSSY_SUFFIXES
        else "its extension is not that of an output format"
    )
    raise OptionError(
        f"Cannot write {path}: {cause}. Use .png, .tif, .nii, .nii.gz, .npy or .zarr."
    )
