"""What readers keep for writers, and the units of voxel sizes."""

import re
from collections.abc import Mapping
from dataclasses import field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from fcmseg.arrays import Floats
from fcmseg.image import Image, Subject
from fcmseg.io.formats import NPY, TIFF, Format
from fcmseg.records import record

# A TIFF tag as tifffile takes it: code, type, count, value, and whether only page 1 has it.
Tag = tuple[int, int, int, Any, bool]

# DICOM's and ITK's world has its first two axes the other way round from NIfTI's.
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
INCH = 2  # TIFF's code for this unit of resolution
MICROMETRE = "\N{MICRO SIGN}m"
# Inches are missing on purpose: ImageJ makes them out of a scanner's or a screen's DPI.
_METRES = {"pm": 1e-12, "Å": 1e-10, "nm": 1e-9, MICROMETRE: 1e-6, "mm": 1e-3, "cm": 1e-2, "m": 1.0}
_MICROMETRE_SPELLINGS = r"(?i)microns?|micromet(er|re)s?|(u|\u03bc|\\u00b5|\\u03bc)m"


class Band(NamedTuple):
    """What a file says of one channel."""

    number: int  # in the file or the stack, from 1
    name: str | None = None
    # A stored value times `scale`, plus `offset`, is a quantity in `unit`.
    scale: float = 1.0
    offset: float = 0.0
    unit: str | None = None


@record(eq=False)
class Metadata:
    """The `metadata` of an `Image` that came from a file."""

    format: Format
    # The outputs' suffix, where it is not the usual one of the format.
    suffix: str | None = None
    rgb: bool = False
    icc: bytes | None = None
    # The other descriptions of the colours, as PNG's chunks: each a type and its data.
    colour_chunks: tuple[tuple[bytes, bytes], ...] = ()
    # One for each channel, or none if the file says nothing of them.
    bands: tuple[Band, ...] = ()
    # What the image shows, where that does not follow from the other fields.
    subject: Subject | None = None
    # A line for each decision that was made in reading.
    notes: tuple[str, ...] = ()
    # Whether the file holds a plain array, whose axes were named by their places.
    is_bare: bool = False
    nodata: float | None = None
    # Pixels per unit along X and Y, and TIFF's code for that unit.
    resolution: tuple[float, float, int] | None = None
    # From pixel indices to the world, in homogeneous coordinates, and the world's EPSG code.
    # A map's indices are row and column. A scan's are X, Y and Z, and its world is RAS in mm.
    affine: Floats | None = None
    crs: int | None = None
    geotags: tuple[Tag, ...] = ()
    is_map: bool = False  # whether the file is georeferenced in a form that has no `geotags`
    # The TIFF dialect, its calibration in its own keys, and the letter of its channel axis.
    dialect: Literal["imagej", "ome"] | None = None
    calibration: Mapping[str, Any] = field(default_factory=dict)
    channel_letter: str = "S"
    # OME-Zarr's axes but for that of the channels, each with its "scale" and "translation".
    ngff_axes: tuple[Mapping[str, Any], ...] = ()
    # A Zarr array's names for the same axes.
    axis_names: tuple[str, ...] = ()
    nifti_header: Any = None


_NO_FILE = Metadata(NPY, is_bare=True)


def metadata_of(image: Image) -> Metadata:
    """Return the image's metadata. An image that came from no file is treated as a .npy array."""
    return image.metadata if isinstance(image.metadata, Metadata) else _NO_FILE


def subject_of(image: Image) -> Subject:
    """Return what an image's file says that it shows."""
    metadata = metadata_of(image)
    if metadata.subject:
        return metadata.subject
    if metadata.format.is_anatomical:
        return "anatomy"
    if metadata.geotags or metadata.is_map:
        return "map"
    if (metadata.dialect or metadata.ngff_axes) and not metadata.rgb:
        return "channels"
    return "array" if metadata.format.is_array or metadata.format == TIFF else "picture"


def with_metadata(image: Image, **fields: Any) -> Image:
    """Return `image` with these fields of its metadata replaced."""
    return replace(image, metadata=replace(metadata_of(image), **fields))


def bands_of(image: Image) -> tuple[Band, ...]:
    """Return what is known of each of an image's channels."""
    bands = metadata_of(image).bands
    return bands if len(bands) == image.channels else tuple(map(Band, range(1, image.channels + 1)))


def band_name(text: str | None) -> str | None:
    """Return a file's name for a band on one line, or None if it is blank."""
    return " ".join((text or "").split()) or None


def is_x_first(image: Image) -> bool:
    """Return whether an image's axes are in a scan's order, X, Y, Z, and not in a picture's."""
    return image.axes.startswith("XY")


def picture_order(image: Image) -> tuple[int, ...]:
    """Return the indices of an image's axes in a picture's order, which ends in Z, Y and X."""
    axes = tuple(range(len(image.axes)))
    if is_x_first(image):
        return axes[::-1]
    if image.axes.endswith("YX") or not metadata_of(image).axis_names:
        return axes
    return tuple(sorted(axes, key=lambda axis: "ZYX".find(image.axes[axis])))


def with_affine(image: Image, affine: Floats, is_placed: bool = True) -> Image:
    """Return a scan with the voxel size of a 4 x 4 affine, and its place if `is_placed`.

    Each step is measured across the earlier axes, so their product is the volume even if sheared.
    """
    steps = np.abs(np.diag(np.linalg.qr(affine[:3, :3], mode="r"))).tolist()
    spacing = tuple(dict(zip("XYZ", steps, strict=True)).get(axis, 1.0) for axis in image.axes)
    is_true = all(0 < step < np.inf for step in spacing)
    image = with_metadata(image, affine=affine if is_placed else None)
    return replace(image, spacing=spacing, unit="mm") if is_true else image


def unsheared(affine: Floats) -> Floats:
    """Return the grid that ITK gives tilted slices: their own plane, and their step across it."""
    rotation, triangle = np.linalg.qr(affine[:3, :3])
    upright = affine.copy()
    upright[:3, :3] = rotation * np.copysign(np.linalg.norm(triangle, axis=0), np.diag(triangle))
    return upright


def millimetres_in(unit: str) -> float | None:
    """Return the length of a metric unit, under any of its usual spellings, in millimetres."""
    name = _standard_unit(unit)
    return _METRES[name] * 1000 if name in _METRES else None


def _standard_unit(unit: str) -> str:
    return MICROMETRE if re.fullmatch(_MICROMETRE_SPELLINGS, str(unit)) else unit


def matching_profile(image: Image, channels: int) -> bytes | None:
    """Return the image's ICC profile, if it still describes an output with this many channels."""
    icc = metadata_of(image).icc
    space = {1: b"GRAY", 3: b"RGB "}.get(channels)
    return icc if icc and channels == image.channels and icc[16:20] == space else None


def millimetres(image: Image) -> tuple[float, ...] | None:
    """Return the image's spacing in millimetres, or None unless it is a true length."""
    if image.spacing is None or image.unit not in _METRES:
        return None
    return tuple(step * _METRES[image.unit] * 1000 for step in image.spacing)


def with_spacing(image: Image, steps: Mapping[str, tuple[float, str]]) -> Image:
    """Return `image` with a spacing in the unit of X, if every axis of space has a true length.

    `steps` gives a length and its unit by the letter of the axis.
    """
    known = {}
    for axis, (length, unit) in steps.items():
        name = _standard_unit(unit)
        if length > 0 and name in _METRES:
            known[axis] = length, name
    if "X" not in known or not (set(image.axes) & set("XYZ")) <= set(known):
        return image
    unit = known["X"][1]
    lengths = {axis: step * (_METRES[name] / _METRES[unit]) for axis, (step, name) in known.items()}
    return replace(image, spacing=tuple(lengths.get(axis, 1.0) for axis in image.axes), unit=unit)
