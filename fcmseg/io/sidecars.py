"""Finds the sidecar files that GDAL reads beside a picture, and hands such a picture to GDAL."""

import re
from importlib.util import find_spec
from pathlib import Path

from fcmseg.errors import describe_extra
from fcmseg.io.formats import GDAL_READER, GEO_EXTRA
from fcmseg.io.metadata import metadata_of
from fcmseg.io.paths import head_of, is_file
from fcmseg.io.reader import Reader

_PLACE = "georeferencing"
# What a .aux.xml can hold that matters. Most hold only statistics.
_AUX_ELEMENTS = {
    _PLACE: rb"<(SRS|GeoTransform|GCPList|GeodataXform)\b",
    "nodata value": rb"<NoDataValue|NODATA_VALUES",
    "band names": rb"<Description>",
    "scale and offset": rb"<(Scale|Offset)>",
}
_MAX_AUX_BYTES = 1 << 24
# GDAL takes no rational polynomials for a picture, such as a scene's quick look of the same name.
_MAY_HAVE_RPC = "tif", "tiff", "btf", "jp2", "j2k"


def sidecars_of(path: Path) -> dict[Path, str]:
    """Return the sidecar files that shape the image in `path`, each with what it holds."""
    own, stem = path.suffix[1:].lower(), str(path).removesuffix(path.suffix)
    places = (
        f".{own[:1]}{own[-1:]}w",
        f".{own}w",
        ".wld",
        *(".rpb", "_rpc.txt") * (own in _MAY_HAVE_RPC),
    )
    endings = [(stem, ending, _PLACE) for ending in places] + [(str(path), ".msk", "mask")]
    found = {}
    for base, ending, what in endings:
        if name := next(filter(is_file, (base + ending, base + ending.upper())), None):
            found[Path(name)] = what
    text = head_of(aux := Path(f"{path}.aux.xml"), _MAX_AUX_BYTES)
    if held := [
        what for what, element in _AUX_ELEMENTS.items() if text and re.search(element, text)
    ]:
        found[aux] = " and ".join(held)
    return {file: what for file, what in found.items() if file != path}


def with_sidecars(reader: Reader) -> Reader:
    """Return GDAL's reader for a file that it knows more of, or else say what is lost."""
    request, header = reader.request, reader.header
    row, own = request.format, metadata_of(header)
    # A lossy mask needs its own reader, which clears its specks.
    if row.driver is None or row.extra or (request.as_numbers and row.is_lossy):
        return reader
    is_stored = isinstance(request.source, Path)
    sidecars = sidecars_of(request.source) if isinstance(request.source, Path) else {}
    lost = [
        f"the {what} in {file.name}"
        for file, what in sidecars.items()
        # A GeoTIFF's own tags outrank its world file.
        if not (own.affine is not None and file.suffix.lower().endswith(("w", "wld")))
    ]
    lost += ["its GMLJP2 georeferencing"] * own.is_map
    # GDAL reads a JPEG 2000 map in windows.
    gains_windows = bool(own.geotags) and reader.chunk_shape is None and is_stored
    is_one_plane = len(header.shape) == 2 and not (own.dialect and header.channels > 1)
    if not (lost or gains_windows):
        return reader
    if is_one_plane and find_spec(GEO_EXTRA[1]):
        # A microscope's colour table is only for display, as a mask's is.
        request = request._replace(as_numbers=request.as_numbers or bool(own.dialect))
        with_gdal: Reader = row.load(GDAL_READER)(request)
        return with_gdal
    if lost:
        cause = f"that needs {describe_extra('geo')}" if is_one_plane else "it is not one plane"
        reader.notices = (f"The file was read without {' and '.join(lost)}, since {cause}.",)
    return reader
