"""Recognises the inputs that are more than one file, from a path and with no format's library.

None of these functions raises, and none opens a pipe, which would wait for its writer.
"""

import os
import re
import struct
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

DICOM_SUFFIXES = ".dcm .dicom .ima"
# Old files lack the preamble, and start with a group's length or with a first tag of group 2 or 8.
DICOM_SIGNATURE = (
    rb".{128}DICM"
    rb"|[\x02\x08]\0\0\0(UL|\x04\0\0\0.{4}[\x02\x08]\0[^\0])"
    rb"|[\x02\x08]\0[\x01\x05\x08\x12\x16]\0(CS|DA|OB|UI|UL|[^\0]\0\0\0[ -Z\\]{2})"
    rb"|\0\x08\0[\0\x05\x08](CS|UL)"
)
_PAIR_HEADER_SIZES = {struct.pack(f"{order}i", size) for order in "<>" for size in (348, 540)}
# What lies beside a raw raster under its name, and is not its data.
_BESIDE_RAW = r"(?i)\.(hdr|aux|clr|csv|enp|html|json|msk|ovr|prj|st[ax]|txt|xml|(?!raw)..w)"


def is_file(path: Path | str) -> bool:
    """Return whether this is a regular file. Unlike pathlib's test, it never raises."""
    return os.path.isfile(path)  # noqa: PTH113


def is_directory(path: Path | str) -> bool:
    """Return whether this is a folder. Unlike pathlib's test, it never raises."""
    return os.path.isdir(path)  # noqa: PTH112


def head_of(path: Path, count: int) -> bytes:
    """Return the first bytes of a regular file, and none of anything else."""
    with suppress(OSError):
        if is_file(path):
            with path.open("rb") as stream:
                return stream.read(count)
    return b""


def visible_in(folder: Path) -> list[Path]:
    """Return what a folder holds, in order of name and without hidden files."""
    with suppress(OSError):
        return sorted(path for path in folder.iterdir() if path.name[0] != ".")
    return []


def is_zarr(path: Path) -> bool:
    """Return whether `path` is the folder of a Zarr array or group, whatever its name."""
    marks = "zarr.json", ".zarray", ".zgroup"
    return is_directory(path) and any(is_file(path / mark) for mark in marks)


def zarr_store(path: Path) -> tuple[Path, ...]:
    """Return the folder of a Zarr store, which stands for all its files, or else ()."""
    return (path,) if is_zarr(path) else ()


def pair_of(path: Path) -> tuple[Path, ...]:
    """Return the .hdr and .img files of an Analyze or NIfTI pair, given either, or else ()."""
    for suffixes in (".hdr", ".img"), (".HDR", ".IMG"):
        if path.suffix in suffixes:
            header, voxels = map(path.with_suffix, suffixes)
            # Radiance and ENVI use these names too.
            return (header, voxels) if head_of(header, 4) in _PAIR_HEADER_SIZES else ()
    return ()


def raw_pair(path: Path, header_pattern: bytes, pictures: Container[str]) -> tuple[Path, ...]:
    """Return the text header and the data file of a raw raster, given either, or else ().

    The data has the header's name with any extension or none, but for those of `pictures`.
    """

    def is_header(file: Path) -> bool:
        return bool(re.match(header_pattern, head_of(file, 1024), re.DOTALL))

    def is_data(file: Path) -> bool:
        suffix = file.suffix.lower()
        return suffix not in pictures and not re.fullmatch(_BESIDE_RAW, suffix) and is_file(file)

    if path.suffix.lower() == ".hdr" and is_header(path):
        named = (file for file in visible_in(path.parent) if path.stem in (file.name, file.stem))
        data = max(filter(is_data, named), key=os.path.getsize, default=None)
        return (path, data) if data else ()
    names = (base + suffix for base in (path.name, path.stem) for suffix in (".hdr", ".HDR"))
    header = next(filter(is_header, map(path.parent.joinpath, names)), None)
    return (header, path) if header and is_data(path) else ()


def is_dicom(path: Path) -> bool:
    """Return whether a file begins as DICOM does, or is named so and is too short to tell."""
    head = head_of(path, 132)
    is_stump = len(head) < 132 and path.suffix.lower() in DICOM_SUFFIXES.split() and is_file(path)
    return is_stump or bool(re.match(DICOM_SIGNATURE, head, re.DOTALL))


def dicom_files(folder: Path) -> tuple[Path, ...]:
    """Return the DICOM files in a folder, and those below it too if it has a disc's DICOMDIR."""
    if not is_directory(folder) or is_zarr(folder):
        return ()
    files = visible_in(folder)
    if any(file.name.upper() == "DICOMDIR" for file in files):
        files = sorted(file for file in folder.rglob("[!.]*") if file.name.upper() != "DICOMDIR")
    return tuple(filter(is_dicom, files))


def in_natural_order(name: object) -> list[tuple[str, int]]:
    """Return the key that sorts names by the values of their numbers: z2 before z10."""
    runs = re.findall(r"(\D*)(\d*)", str(name).casefold())
    return [(text, int(digits or -1)) for text, digits in runs]
