"""What readers keep for writers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from fcmseg.arrays import Floats
from fcmseg.image import Image

# Code, type, count, value, and whether only the first page has it, as tifffile takes them.
Tag = tuple[int, int, int, Any, bool]


@dataclass(frozen=True, eq=False)
class Metadata:
    """The `metadata` of an `Image` that came from a file."""

    family: Literal["picture", "tiff", "nifti", "npy", "zarr"]
    rgb: bool = False
    icc: bytes | None = None
    nodata: float | None = None
    # Pixels per unit along X and Y, and TIFF's code for that unit.
    resolution: tuple[float, float, int] | None = None
    # From pixel indices to the world, in homogeneous coordinates, and the world's EPSG code.
    affine: Floats | None = None
    crs: int | None = None
    geotags: tuple[Tag, ...] = ()
    # The TIFF dialect, its calibration in its own keys, and the letter of its channel axis.
    dialect: Literal["imagej", "ome"] | None = None
    calibration: Mapping[str, Any] = field(default_factory=dict)
    channel_letter: str = "S"
    # OME-Zarr's axes but for that of the channels, each with its "scale" and "translation".
    ngff_axes: tuple[Mapping[str, Any], ...] = ()
    # A Zarr array's names for the same axes.
    axis_names: tuple[str, ...] = ()
    nifti_header: Any = None
    is_zipped: bool = False


def metadata_of(image: Image) -> Metadata:
    """An image that came from no file is treated as an array."""
    return image.metadata if isinstance(image.metadata, Metadata) else Metadata("npy")


def matching_profile(image: Image, channels: int) -> bytes | None:
    """The ICC profile, if it still describes an output with this many channels."""
    icc = metadata_of(image).icc
    space = {1: b"GRAY", 3: b"RGB "}.get(channels)
    return icc if icc and channels == image.channels and icc[16:20] == space else None
