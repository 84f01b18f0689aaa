"""Reads a map in windows as GDAL does: ENVI, VRT, NetCDF, GMLJP2, or any with sidecar files."""

import io
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import RasterioIOError
from rasterio.io import MemoryFile
from tifffile import TiffFile

from fcmseg.arrays import Array
from fcmseg.errors import InputError
from fcmseg.image import Image, Window, placeholder
from fcmseg.io.formats import TIFF
from fcmseg.io.formats.gdal.offline import offline
from fcmseg.io.formats.gdal.sources import check_source, vrt_files
from fcmseg.io.formats.tiff.geo import georeferenced
from fcmseg.io.metadata import Band, Metadata, band_name, metadata_of, with_metadata
from fcmseg.io.pixels import is_data_band, is_grey, peak_of, probes
from fcmseg.io.reader import Reader, Request

_RGB = [ColorInterp.red, ColorInterp.green, ColorInterp.blue]
# NetCDF variables that only say where the others lie.
_COORDINATES = re.compile(r"(?i).*_(bnds|bounds)|(nav_)?(lat(itude)?|lon(gitude)?)")
# These drivers take any window of the file at no extra cost.
_RAW_DRIVERS = "ENVI", "EHdr"


class GdalReader(Reader):
    """Reads the bands of one dataset, or of the NetCDF variables that GDAL made of one's bands."""

    def read_header(self, request: Request) -> None:
        source = request.files[1] if request.files else request.source
        self._source = source.absolute() if isinstance(source, Path) else source
        self._variables: Sequence[str] = [""]
        if isinstance(source, bytes) and request.format.driver == "netCDF":
            raise InputError(f"{request.name} is NetCDF, which is read only from a file. Save it.")
        with _gdal():
            check_source(self._source, request.format, request.name)
        with self._open() as (container, *_):
            self._variables, notices = _choose_variables(container, request)
        with self._open() as datasets:
            self._describe(datasets, notices)

    def read(self, window: Window) -> Image:
        header, spans = self.header, tuple((span.start, span.stop) for span in window)
        with self._open() as datasets:
            stored = [each for dataset in datasets for each in _read_bands(dataset, spans)]
            masks = [datasets[0].read_masks(band + 1, window=spans) for band in self._masked]
        planes = [stored[band] for band in self._bands]
        if self._table is None:
            pixels = np.stack(planes, axis=-1, dtype=header.pixels.dtype)
        else:
            pixels = self._table[planes[0]]
        image = replace(header, pixels=pixels)
        if len(masks) == 1:
            image = image.only(masks[0] != 0)
        elif masks:
            image = image.lacking(np.stack(masks, axis=-1) == 0)
        if self._own_nodata:
            gaps = list(map(_where_nodata, planes, self._own_nodata))
            image = image.lacking(np.broadcast_to(np.stack(gaps, axis=-1), pixels.shape))
        if self._opacity is not None:
            return image.with_alpha(self._opacity[planes[0]])
        return image if self._alpha is None else image.with_alpha(stored[self._alpha], header.peak)

    @contextmanager
    def _open(self) -> Iterator[list[Any]]:
        """Yield the file's dataset, or those of its chosen variables. Threads share none."""
        source, driver = self._source, self.request.format.driver
        with _gdal(), ExitStack() as stack:
            if isinstance(source, bytes):
                source = stack.enter_context(MemoryFile(source)).name
            names = (f'NETCDF:"{source}":{each}' if each else source for each in self._variables)
            yield [stack.enter_context(rasterio.open(name, driver=driver)) for name in names]

    def _describe(self, datasets: Sequence[Any], notices: tuple[str, ...]) -> None:
        """Set `header`, and what `read` needs to know of the bands."""
        request, first = self.request, datasets[0]

        def each_band(field: str) -> list[Any]:
            return [value for dataset in datasets for value in getattr(dataset, field)]

        dtypes, roles, nodatas = map(each_band, ("dtypes", "colorinterp", "nodatavals"))
        if any("complex" in dtype for dtype in dtypes):
            raise InputError(f"{request.name} holds complex numbers. Save their magnitude.")
        self._alpha = _find_alpha(first)
        self._bands = [band for band in range(len(dtypes)) if band != self._alpha]
        self._table, self._opacity = _colour_table(first, request)
        self._masked = _masked_bands(first, self._bands, request)
        self.has_alpha = self._alpha is not None or self._opacity is not None
        nodatas = [nodatas[band] for band in self._bands]
        is_common = len(set(map(repr, nodatas))) == 1 and self._table is None
        self._own_nodata = nodatas if request.heeds_nodata and not is_common else []
        dtype = np.result_type(*(dtypes[band] for band in self._bands))
        bits = int(first.tags(1, "IMAGE_STRUCTURE").get("NBITS", 64))
        fields = zip(*map(each_band, ("descriptions", "scales", "offsets", "units")), strict=True)
        bands = [Band(0, band_name(name), *others) for name, *others in fields]
        if request.format.driver == "netCDF" and len(datasets) == 1:
            names = _layer_names(first)
            bands = [band._replace(name=name) for band, name in zip(bands, names, strict=True)]
        channels = len(self._bands) if self._table is None else self._table.shape[1]
        is_rgb = [roles[band] for band in self._bands] == _RGB or channels > len(self._bands)
        is_picture = not request.format.extra and request.format is not TIFF
        image = Image(
            placeholder((*first.shape, channels), dtype),
            "YX",
            peak=peak_of(2**bits - 1, dtype) if self._table is None else None,
            channel_axis=2 if channels > 1 else None,
            metadata=Metadata(
                request.format,
                suffix=".tif",
                rgb=is_rgb,
                nodata=nodatas[0] if is_common else None,
                bands=tuple(
                    bands[band]._replace(number=number)
                    for number, band in enumerate(self._bands, 1)
                ),
            ),
            notices=notices,
        )
        image = placed(image, **_place_of(first))
        if not (is_picture or metadata_of(image).geotags):
            image = with_metadata(image, subject="array")
        self.header = image
        is_raw = request.format.driver in _RAW_DRIVERS
        self.chunk_shape = (1, first.width) if is_raw else tuple(first.block_shapes[0])
        # A block is held both as it is stored and decoded.
        self.work_bytes = 2 * math.prod(self.chunk_shape) * dtype.itemsize


class VrtReader(GdalReader):
    """Reads a VRT, whose sources must all be local files."""

    @staticmethod
    def files_of(path: Path) -> Sequence[Path]:
        return vrt_files(path)


@contextmanager
def _gdal() -> Iterator[None]:
    """Keep GDAL offline, and raise its own account of a failure in place of rasterio's."""
    try:
        with offline():
            yield
    except RasterioIOError as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise ValueError(str(cause)) from error


def _choose_variables(dataset: Any, request: Request) -> tuple[Sequence[str], tuple[str, ...]]:
    """Return the variables to read of a file that has several, or else one blank, and notices."""
    if dataset.count:
        return [""], request.choose(1)[1]
    listed = (text for key, text in dataset.tags(ns="SUBDATASETS").items() if key.endswith("_NAME"))
    names = [text.rpartition('":')[2] for text in listed]
    names = [name for name in names if not _COORDINATES.fullmatch(name.rpartition("/")[2])] or names
    if not names:
        raise InputError(f"{request.name} holds no variable with rows and columns. Give a raster.")
    if names == [f"Band{number + 1}" for number in range(len(names))] and request.series is None:
        return names, ()
    index, notices = request.choose(len(names), names)
    return [names[index]], notices


def _layer_names(dataset: Any) -> list[str | None]:
    """Return a NetCDF variable's name for each band, with its place on the other dimensions."""
    names = []
    for band in dataset.indexes:
        tags = dataset.tags(band)
        places = (f"{k.removeprefix('NETCDF_DIM_')}={v}" for k, v in tags.items() if "_DIM_" in k)
        names.append(band_name(" ".join([tags.get("NETCDF_VARNAME", ""), *places])))
    return names


def _read_bands(dataset: Any, spans: Any) -> Sequence[Array]:
    """Return a window of each band. rasterio reads them at once only if they are of one type."""
    if len(set(dataset.dtypes)) == 1:
        return list(dataset.read(window=spans))
    return [dataset.read(band, window=spans) for band in dataset.indexes]


def _find_alpha(dataset: Any) -> int | None:
    """Return the index of a band that is marked as alpha and does not look like data."""
    if dataset.count < 2 or ColorInterp.alpha not in dataset.colorinterp:
        return None
    index: int = dataset.colorinterp.index(ColorInterp.alpha)
    spans = (tuple((at.start, at.stop) for at in probe) for probe in probes(dataset.shape))
    values = np.concatenate([dataset.read(index + 1, window=each).ravel() for each in spans])
    return None if is_data_band(values) else index


def _colour_table(dataset: Any, request: Request) -> tuple[Array | None, Array | None]:
    """Return the colour of each value of an 8-bit palette image, and any opacity of each."""
    is_indexed = dataset.colorinterp == (ColorInterp.palette,) and dataset.dtypes == ("uint8",)
    if request.as_numbers or not is_indexed:
        return None, None
    entries = dataset.colormap(1)
    table = np.array([entries.get(value, (0, 0, 0, 255)) for value in range(256)], np.uint8)
    # GDAL shows the nodata value's entry as clear.
    has_alpha = table[:, 3].min() < 255 and dataset.nodata is None
    return table[:, : 1 if is_grey(table) else 3], table[:, 3] if has_alpha else None


def _masked_bands(dataset: Any, bands: list[int], request: Request) -> list[int]:
    """Return the bands whose masks must be read: the first if all share one, or all, or none."""
    flags = [set(each) for each in dataset.mask_flag_enums]
    shared = [{MaskFlags.per_dataset}]
    # This pair stands for NODATA_VALUES.
    shared += [{MaskFlags.per_dataset, MaskFlags.nodata}] * request.heeds_nodata
    return bands[:1] if flags[0] in shared else bands if set() in flags else []


def _where_nodata(plane: Array, nodata: float | None) -> Array:
    valid = Image(plane[..., np.newaxis], "YX").without(nodata).valid
    return np.zeros(plane.shape, bool) if valid is None else ~valid


def _place_of(dataset: Any) -> dict[str, Any]:
    """Return a dataset's georeferencing, as the keywords with which rasterio writes a file."""
    (points, crs), place = dataset.gcps, {"crs": dataset.crs, "rpcs": dataset.rpcs}
    if not dataset.transform.is_identity:
        place["transform"] = dataset.transform
    elif points:
        place |= {"gcps": points, "crs": crs or rasterio.CRS()}
    return place


def placed(image: Image, **place: Any) -> Image:
    """Return `image` with a `crs`, a `transform` and the like, in the tags that GDAL writes."""
    with MemoryFile() as file:
        file.open(driver="GTiff", width=1, height=1, count=1, dtype="uint8", **place).close()
        content = file.read()
    with MemoryFile(content) as file, file.open(driver="GTiff") as written:
        if place["crs"] and not (written.crs or written.gcps[1]):
            notice = (
                "A GeoTIFF cannot name this file's coordinate system, so the outputs have none."
            )
            image = replace(image, notices=(*image.notices, notice))
    with TiffFile(io.BytesIO(content)) as tiff:
        return georeferenced(image, tiff.pages.first)
