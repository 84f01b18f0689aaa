"""Reads OME-XML: which images are a file's own, which files they span, and their calibration."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import tifffile

from fcmseg.image import Image
from fcmseg.io.metadata import MICROMETRE, Band, band_name, with_metadata, with_spacing
from fcmseg.io.paths import head_of, is_file
from fcmseg.io.pixels import peak_of

_KEPT_KEYS = ("PhysicalSize", "TimeIncrement", "SignificantBits")
_PLANE_FILES = "{*}Pixels/{*}TiffData/{*}UUID"


class Description(NamedTuple):
    """The OME-XML of one file. Its images are named by their indices, so that series find them."""

    xml: str | None  # None if the file that holds it is missing
    # All the files that its images lie in, and any that only describes them.
    files: tuple[Path, ...]


def describe(xml: str, path: Path | None) -> Description | None:
    """Return the description of the images that have planes in this file, or None if it is void.

    Each file of a set may describe them all, such as one for each position of the stage.
    """
    try:
        root = ElementTree.fromstring(xml)
        own, files = root.get("UUID"), [path] if path else []
        if (pointer := root.find("{*}BinaryOnly")) is not None:
            master = (path or Path()).parent / pointer.get("MetadataFile", "")
            if not (path and is_file(master)):
                return Description(None, (*files, master))
            root = ElementTree.fromstring(_xml_in(master))
            files.append(master)
    except ElementTree.ParseError:
        return None
    planes = root.findall(f"{{*}}Image/{_PLANE_FILES}")
    if path and own not in {each.text for each in planes}:
        own = next((each.text for each in planes if each.get("FileName") == path.name), own)
    images = root.findall("{*}Image")
    holders = [{each.text for each in image.findall(_PLANE_FILES)} or {own} for image in images]
    for image, uuids in zip(images, holders, strict=True):
        if own not in uuids and any(own in each for each in holders):
            root.remove(image)
    for index, image in enumerate(root.findall("{*}Image")):
        image.set("Name", str(index))
        others = (each for each in image.findall(_PLANE_FILES) if each.text != own)
        files += (path.parent / each.get("FileName", "") for each in others if path)
    if own:
        root.set("UUID", own)
    return Description(ElementTree.tostring(root, "unicode"), tuple(sorted(set(files))))


def _xml_in(master: Path) -> bytes | str:
    """Return the OME-XML of a companion file, or of the TIFF that describes a set."""
    if head_of(master, 2) not in (b"II", b"MM"):
        return master.read_bytes()
    with tifffile.TiffFile(master) as tiff:
        return tiff.pages.first.description


def with_calibration(image: Image, xml: str, series: Any) -> Image:
    """Return `image` with the voxel size, frame interval, depth and channel names of its series."""
    described = ElementTree.fromstring(xml).findall("{*}Image/{*}Pixels")[int(series.name)]
    calibration = {key: text for key, text in described.items() if key.startswith(_KEPT_KEYS)}
    steps = {
        axis: (float(calibration[key]), calibration.get(f"{key}Unit", MICROMETRE))
        for axis in "XYZ"
        if (key := f"PhysicalSize{axis}") in calibration
    }
    if (bits := calibration.get("SignificantBits", "")).isdigit() and 1 < int(bits) < 64:
        image = replace(image, peak=peak_of(2 ** int(bits) - 1, image.pixels.dtype) or image.peak)
    names = (band_name(channel.get("Name")) for channel in described.findall("{*}Channel"))
    bands = tuple(Band(number, name) for number, name in enumerate(names, 1))
    image = with_metadata(
        image, dialect="ome", calibration=calibration, bands=bands, suffix=".ome.tif"
    )
    return with_spacing(image, steps)
