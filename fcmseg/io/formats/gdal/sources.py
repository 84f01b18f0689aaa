"""Checks all the files that GDAL will read for an input: that they are local, and whole."""

import math
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import rasterio

from fcmseg.errors import InputError
from fcmseg.io.formats import Format
from fcmseg.io.formats.gdal.offline import check_disguise, named_files, refusal, tiff_sidecars
from fcmseg.io.opening import explained, identify
from fcmseg.io.paths import head_of
from fcmseg.io.reader import too_short

# SciPy says this when it gives up on a file that is cut short.
warnings.filterwarnings("ignore", "Cannot close a netcdf_file")

# Some writers pad a raw file to a block of this size.
_BLOCK_BYTES = 512


def vrt_files(path: Path) -> list[Path]:
    """Return a VRT and all the files that it is made of, without opening any with GDAL."""
    found, waiting = {path: None}, [path]
    for vrt in waiting:
        for file, is_raw in named_files(vrt.read_bytes(), vrt, vrt.name):
            if (file := Path(os.path.realpath(file))) not in found:
                row, files = (None, ()) if is_raw else identify(file, file.name)
                found |= dict.fromkeys((file, *files))
                waiting += [file] * bool(row and row.driver == "VRT")
    return list(found)


def check_source(
    source: Path | bytes, row: Format, name: str, above: tuple[Path, ...] = ()
) -> None:
    """Raise unless a file and all that it names are local and whole. `above` are VRTs over it."""
    path = source if isinstance(source, Path) else None
    if row.driver == "VRT":
        xml = source if isinstance(source, bytes) else source.read_bytes()
        above += (path.resolve(),) if path else ()
        for file, is_raw in dict.fromkeys(named_files(xml, path, name)):
            if file.resolve() in above:
                raise ValueError("it is made of itself")
            if not is_raw:
                _check_named(file, name, above)
    if path is None:
        return
    for sidecar in _sidecars(path):
        _check_opened(sidecar, "GTiff", sidecar.name)
    if row.driver == "netCDF":
        _check_classic_netcdf(path)
    else:
        _check_opened(path, str(row.driver), name)


def _check_named(file: Path, name: str, above: tuple[Path, ...]) -> None:
    """Check a file that the VRT `name` is made of. GDAL will choose its driver by its content."""
    try:
        row, _ = identify(file, str(file))
    except InputError:
        check_disguise(file)
        raise
    if row.driver is None:
        raise InputError(f"{name} is made of {file}, and {row.name} is not read through a VRT.")
    if row.driver != "VRT":
        check_disguise(file)
    with explained(str(file)):
        check_source(file, row, str(file), above)


def _sidecars(path: Path) -> Iterator[Path]:
    """Yield a file's masks and overviews, and theirs in turn."""
    for sidecar in tiff_sidecars(path):
        yield sidecar
        yield from _sidecars(sidecar)


def _check_opened(path: Path, driver: str, name: str) -> None:
    """Refuse a file whose overviews are elsewhere, or whose raw values do not fit its header."""
    with rasterio.open(path, driver=driver) as dataset:
        if any(key.upper() == "OVERVIEW_FILE" for key in dataset.tags(ns="OVERVIEWS")):
            raise refusal(name, "overviews in another place")
        if driver == "ENVI":
            fields = {key.lower(): text for key, text in dataset.tags(ns="ENVI").items()}
            if fields.get("file_compression", "0") == "0" and "major_frame_offsets" not in fields:
                _check_length(dataset, path, int(fields.get("header_offset", 0)))
        elif driver == "EHdr":
            header = next(Path(file) for file in dataset.files if file.lower().endswith(".hdr"))
            fields = dict(re.findall(r"(?m)^\s*(\w+)\s+(\d+)", header.read_text("latin-1").lower()))
            _check_length(
                dataset, path, int(fields.get("skipbytes", 0)), int(fields.get("nbits", 0))
            )
        elif driver == "VRT":
            _check_raw_bands(dataset, path)


def _check_length(dataset: Any, path: Path, offset: int, bits: int = 0) -> None:
    """Raise if a raw file is not as long as its header says. GDAL would make up zeros."""
    bits = bits or 8 * np.dtype(dataset.dtypes[0]).itemsize
    size, line = path.stat().st_size, math.ceil(dataset.width * bits / 8)
    end = offset + line * dataset.height * dataset.count
    if size < end:
        raise too_short()
    if size >= end + max(line, _BLOCK_BYTES):
        raise ValueError("it holds more values than its header declares")


def _check_raw_bands(dataset: Any, path: Path) -> None:
    """Raise if a VRT's band of raw values ends past its file. GDAL would make up zeros."""
    # GDAL's own account of the VRT gives the offsets that the file leaves to their defaults.
    root = ElementTree.fromstring(dataset.tags(ns="xml:VRT")["xml:VRT"])
    for band, dtype in zip(root.findall("VRTRasterBand"), dataset.dtypes, strict=True):
        if (name := band.find("SourceFilename")) is None:
            continue
        file = (path.resolve().parent if name.get("relativeToVRT") == "1" else Path()) / str(
            name.text
        )
        start, across, down = (
            int(band.findtext(f"{key}Offset", 0)) for key in ("Image", "Pixel", "Line")
        )
        last = start + max(across * (dataset.width - 1), 0) + max(down * (dataset.height - 1), 0)
        if last + np.dtype(dtype).itemsize > file.stat().st_size:
            raise EOFError(f"{file.name} is too short for the size that is declared")


def _check_classic_netcdf(path: Path) -> None:
    """Raise if a NetCDF-3 file is cut short. The netCDF library would make up zeros."""
    if re.search(rb"(?i)OVERVIEW_FILE", head_of(Path(f"{path}.aux.xml"), -1)):
        raise refusal(path.name, "overviews in another place")
    if head_of(path, 4) in (b"CDF\x01", b"CDF\x02"):
        from scipy.io import netcdf_file

        try:
            netcdf_file(path, mmap=True).close()
        except (ValueError, IndexError):
            raise too_short() from None
