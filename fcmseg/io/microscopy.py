"""The calibration of ImageJ, OME-TIFF and OME-Zarr files."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fcmseg.arrays import Array
from fcmseg.image import Image
from fcmseg.io.metadata import metadata_of

MICROMETRE = "\N{MICRO SIGN}m"
# Inches are missing on purpose: ImageJ makes them out of a scanner's or a screen's DPI.
_METRES = {"pm": 1e-12, "Å": 1e-10, "nm": 1e-9, MICROMETRE: 1e-6, "mm": 1e-3, "cm": 1e-2, "m": 1.0}
NGFF_UNITS = {
    "picometer": "pm",
    "angstrom": "Å",
    "nanometer": "nm",
    "micrometer": MICROMETRE,
    "millimeter": "mm",
    "centimeter": "cm",
    "meter": "m",
}
_MICROMETRE_SPELLINGS = r"(?i)microns?|micromet(er|re)s?|(u|\u03bc|\\u00b5|\\u03bc)m"
_IMAGEJ_KEYS = ("unit", "yunit", "zunit", "tunit", "spacing", "finterval", "fps")
_OME_TIME_UNITS = {
    spelling: unit
    for unit, others in {
        "ms": "msec",
        "s": "sec seconds",
        "min": "minutes",
        "h": "hr hours",
    }.items()
    for spelling in (unit, *others.split())
}
_OME_KEYS = ("PhysicalSize", "TimeIncrement")

# A length and its unit, for each axis that has them.
_Steps = Mapping[str, tuple[float, str]]


def with_imagej_calibration(image: Image, description: Mapping[str, Any]) -> Image:
    calibration = {key: description[key] for key in _IMAGEJ_KEYS if key in description}
    metadata = replace(metadata_of(image), dialect="imagej", calibration=calibration)
    unit = calibration.get("unit", "")
    # ImageJ leaves out a slice spacing of 1.
    steps = {"Z": (abs(calibration.get("spacing", 1.0)), calibration.get("zunit", unit))}
    if metadata.resolution:
        steps["X"] = (1 / metadata.resolution[0], unit)
        steps["Y"] = (1 / metadata.resolution[1], calibration.get("yunit", unit))
    return _with_steps(replace(image, metadata=metadata), steps)


def with_imagej_sign(array: Array, description: Mapping[str, Any]) -> Array:
    """ImageJ saves signed 16-bit data, such as CT, unsigned and with an offset in its text."""
    line = tuple(description.get(key) for key in ("cf", "c0", "c1"))
    if array.dtype != np.uint16 or line != (0, -(2**15), 1):
        return array
    return (array ^ np.uint16(2**15)).view(np.int16)


def with_ome_calibration(image: Image, xml: str, series: int) -> Image:
    from xml.etree import ElementTree

    pixels = ElementTree.fromstring(xml).findall("{*}Image/{*}Pixels")[series].attrib
    calibration = {key: value for key, value in pixels.items() if key.startswith(_OME_KEYS)}
    steps = {
        axis: (float(pixels[key]), pixels.get(f"{key}Unit", MICROMETRE))
        for axis in "XYZ"
        if (key := f"PhysicalSize{axis}") in pixels
    }
    metadata = replace(metadata_of(image), dialect="ome", calibration=calibration)
    return _with_steps(replace(image, metadata=metadata), steps)


def with_ngff_calibration(image: Image, axes: Sequence[Mapping[str, Any]]) -> Image:
    """`axes` are those of `Metadata.ngff_axes`."""
    steps = {
        letter: (axis["scale"], NGFF_UNITS.get(axis.get("unit", ""), ""))
        for letter, axis in zip(image.axes, axes, strict=True)
    }
    metadata = replace(metadata_of(image), ngff_axes=tuple(axes))
    return _with_steps(replace(image, metadata=metadata), steps)


def millimetres(image: Image) -> tuple[float, ...] | None:
    """The image's spacing in millimetres, if it has a true one."""
    if image.spacing is None or image.unit not in _METRES:
        return None
    return tuple(step * _METRES[image.unit] * 1000 for step in image.spacing)


def ome_frame_interval(imagej: Mapping[str, Any]) -> dict[str, Any]:
    """OME's keys for the time between frames, from an ImageJ file's calibration."""
    unit = _OME_TIME_UNITS.get(str(imagej.get("tunit", "sec")))
    if not (unit and imagej.get("finterval")):
        return {}
    return {"TimeIncrement": imagej["finterval"], "TimeIncrementUnit": unit}


def _with_steps(image: Image, steps: _Steps) -> Image:
    """Sets the spacing, in the unit of X, if every axis of space has a true length."""
    known = {
        axis: (length, name)
        for axis, (length, unit) in steps.items()
        if length > 0 and (name := _spelled(str(unit))) in _METRES
    }
    if not (set(image.axes) & set("XYZ")) <= set(known):
        return image
    unit = known["X"][1]
    lengths = {axis: step * (_METRES[name] / _METRES[unit]) for axis, (step, name) in known.items()}
    return replace(image, spacing=tuple(lengths.get(axis, 1.0) for axis in image.axes), unit=unit)


def _spelled(unit: str) -> str:
    return MICROMETRE if re.fullmatch(_MICROMETRE_SPELLINGS, unit) else unit
