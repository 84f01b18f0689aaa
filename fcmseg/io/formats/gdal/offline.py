"""Keeps GDAL off the network, whatever a file says.

GDAL follows the names in a VRT, and opens sidecar files with any driver that knows them. So all
that it could open is looked at first, and must be a local file in a format of the table. Besides,
its drivers for services are not loaded, and its file systems for URLs refuse every name.
"""

import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import rasterio
from rasterio.errors import NotGeoreferencedWarning

from fcmseg.errors import InputError
from fcmseg.io.paths import head_of, is_file

warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)
# Conda turns this on, and PROJ would then fetch the datum grids that a warped VRT calls for.
os.environ["PROJ_NETWORK"] = "OFF"
# OpenJPEG's own threads take the place of GDAL's, and do report failures.
os.environ.setdefault("OPJ_NUM_THREADS", "ALL_CPUS")

_SETTINGS = {
    # This counts only if nothing else in the process has used GDAL before.
    "GDAL_SKIP": (
        "DAAS EEDA EEDAI GTI HTTP KMLSUPEROVERLAY MRF NGW OGCAPI PLMOSAIC PLSCENES STACIT STACTA "
        "WCS WMS WMTS"
    ),
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",
    "GDAL_VRT_ENABLE_PYTHON": "NO",
    # Other threads would not have these settings.
    "VRT_NUM_THREADS": "1",
    # rasterio misses a failure in another thread, and returns zeros for a damaged JPEG 2000 file.
    "GDAL_NUM_THREADS": "1",
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "TRUE",
    # Or GDAL's quick path would read a PNG that is cut short.
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",
}
# The text by which a driver that follows names or URLs would claim a file of another format.
_CLAIMS = (
    rb"(?i)[^\0]*(<(VRT|GDAL|W[CM]S|WMT|\w*:?Capabilities|TileMap|Services|MRF|kml)|stac_|\"tiles)"
)
_NAMING_KEYS = re.compile(r"(?i).*(filename|sourcedataset)")
# Parts of a VRT that name files in other ways.
_UNCHECKED = re.compile(
    r"(?i)dem(path)?|grids|geoloc\w*|processingsteps|overview_file|[xy]_dataset|rpc_dem|ooi"
)
_VARIABLE = re.compile(r'NETCDF:"?([^":]+)"?:[\w/. +-]+')
_NOT_A_PATH = re.compile(r"(?is)[/\\]+vsi|\w{2,}:|\{|.*(://|service=|[<\0-\x1f])")
# GDAL fetches a coordinate system that is given as a URL, unless it is one of OGC's own names.
_REMOTE_CRS = re.compile(r"(?is)(?!\s*\w+\[|http://www\.opengis\.net/def/crs/).*(://|/vsi\w+[/?])")
_TIFF = rb"II[*+]\0|MM\0[*+]"


def offline() -> Any:
    """Return the context in which to use GDAL."""
    return rasterio.Env(**_SETTINGS)


def refusal(name: object, what: str) -> InputError:
    """Return the error for the file `name`, which would have GDAL open `what`."""
    return InputError(
        f"{name} refers to {what}. fcmseg reads only images on this machine, and never the "
        "network. Save the scene as a GeoTIFF, as gdal_translate does."
    )


def check_disguise(path: Path) -> None:
    """Refuse a file that GDAL could take for a VRT or for the description of a service."""
    if re.match(_CLAIMS, head_of(path, 1 << 15)):
        raise refusal(path.name, "other files or a service")


def tiff_sidecars(path: Path) -> Iterator[Path]:
    """Yield the masks and overviews beside a file, and refuse any that is not a plain TIFF."""
    # GDAL finds them whatever their case.
    names = f"{path.name}.msk".casefold(), f"{path.name}.ovr".casefold()
    erdas_names = f"{path.name}.aux".casefold(), f"{path.stem}.aux".casefold()
    for name in os.listdir(path.parent):  # noqa: PTH208 (a large folder's paths are slow to make)
        if name.casefold() in erdas_names:
            check_disguise(path.parent / name)
        elif name.casefold() in names:
            if not re.match(_TIFF, head_of(path.parent / name, 4)):
                raise refusal(path.name, f"{name}, which is not a TIFF")
            yield path.parent / name


def named_files(xml: bytes, path: Path | None, name: str) -> Iterator[tuple[Path, bool]]:
    """Yield each file that the VRT at `path` names, and whether it holds raw values.

    Like GDAL, this ignores case and takes an attribute for an element.
    """
    if re.search(rb"<!(?!--)", xml):  # The two parsers could read these differently.
        raise refusal(name, "XML entities or CDATA")
    # Where the name is relative, both the VRT's folder and the current one are looked at.
    folders = [] if path is None else [path.parent, path.resolve().parent]
    for parent in ElementTree.fromstring(xml, ElementTree.XMLParser(encoding="utf-8")).iter():
        if parent.tag not in ("MDI", "Description"):  # These are free text.
            for text in filter(_REMOTE_CRS.match, [parent.text or "", *parent.attrib.values()]):
                raise refusal(name, text.strip()[:200])
        children = [(child.tag, "".join(child.itertext()), child) for child in parent]
        fields = [*((key, text, parent) for key, text in parent.attrib.items()), *children]
        is_raw = (parent.tag, parent.get("subClass")) == ("VRTRasterBand", "VRTRawRasterBand")
        for key, text, element in fields:
            key = key.rpartition("}")[2]
            if _UNCHECKED.fullmatch(key) or (key.lower() == "key" and _UNCHECKED.fullmatch(text)):
                raise refusal(name, f"other data by {text if key.lower() == 'key' else key}")
            if _NAMING_KEYS.fullmatch(key):
                is_relative = element.get("relativeToVRT", "1" if is_raw else "0") != "0"
                for file in _local_files(text.lstrip(), folders, is_relative, name):
                    yield file, is_raw


def _local_files(text: str, folders: list[Path], is_relative: bool, name: str) -> list[Path]:
    """Return the files that a name in a VRT can stand for, the intended one first."""
    variable = _VARIABLE.fullmatch(text)
    target = variable[1] if variable else text
    if _NOT_A_PATH.match(target):
        raise refusal(name, f"{text[:200]}, which is not a plain file")
    beside, here = [folder / target for folder in folders], [Path(target).absolute()]
    if not any(map(is_file, beside if is_relative else here)):
        raise InputError(f"{name} is made of {target}, which is missing. Put it back.")
    return list(
        dict.fromkeys(filter(os.path.exists, beside + here if is_relative else here + beside))
    )
