"""Writes TIFF files strip by strip, in the source's dialect and with its georeferencing."""

import itertools
import re
import uuid
import zlib
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
import tifffile

from fcmseg.arrays import Array
from fcmseg.image import Image, default_axes
from fcmseg.io.channels import stored_value
from fcmseg.io.geotiff import NODATA_TAG
from fcmseg.io.layers import PIECE_BYTES, Classes, Labels, Layer, Memberships
from fcmseg.io.metadata import Tag, matching_profile, metadata_of
from fcmseg.io.microscopy import millimetres
from fcmseg.io.samples import with_alpha

# Offsets have 32 bits unless the file is a BigTIFF, which fewer programs open.
_LARGEST_CLASSIC_BYTES = 4_000_000_000
_IMAGEJ_DTYPES = ("uint8", "uint16", "int16", "float32")


def write(stream: BinaryIO, suffix: str, image: Image, layer: Layer) -> None:
    source = metadata_of(image)
    is_segmented = isinstance(layer, Classes)
    is_rgb = is_segmented and source.rgb and layer.channels == 3
    icc = matching_profile(image, layer.channels) if is_segmented else None
    layer, nodata_tags, has_alpha = _mark_gaps(layer, source.nodata)
    dialect = None if has_alpha else _dialect(suffix, image, layer, is_rgb)
    axes, shape, axis = _layout(image, layer, dialect, is_rgb or has_alpha)

    height, width = image.shape[-2:]
    row_bytes = width * layer.dtype.itemsize * (layer.channels if axes[-1] == "S" else 1)
    rows = min(max(PIECE_BYTES // row_bytes, 1), height)
    strips = (strip.tobytes() for strip in layer.pieces(axis, rows * width, height * width))
    # Memberships are noise to a compressor, which would only cost time.
    compression = None if isinstance(layer, Memberships) else "zlib"
    with tifffile.TiffWriter(
        stream, bigtiff=_is_big(layer), imagej=dialect == "imagej", ome=dialect == "ome"
    ) as tiff:
        tiff.write(
            (bytes(imagecodecs.deflate_encode(data, 1)) for data in strips)
            if compression
            else strips,
            shape=shape,
            dtype=layer.dtype,
            rowsperstrip=rows,
            compression=compression,
            planarconfig={"S": "contig"}.get(axes[-1], "separate" if "S" in axes else None),
            extrasamples=_extra_samples(layer, axes, is_rgb, has_alpha),
            iccprofile=icc,
            resolution=source.resolution and source.resolution[:2],
            resolutionunit=source.resolution and source.resolution[2],
            metadata={"axes": axes, **_calibration(image, layer, dialect)},
            software="fcmseg",
            extratags=[*source.geotags, *nodata_tags],
            **_photometric(layer, is_rgb, dialect),
        )


def _is_big(layer: Layer) -> bool:
    return layer.labels.size * layer.channels * layer.dtype.itemsize > _LARGEST_CLASSIC_BYTES


def _mark_gaps(layer: Layer, preferred: float | None) -> tuple[Layer, list[Tag], bool]:
    """The layer to write, its nodata tag, and whether it has gained alpha for want of one."""
    if not (layer.has_gaps or preferred is not None or isinstance(layer, Labels)):
        return layer, [], False
    nodata = choose_nodata(layer, preferred)
    if nodata is not None:
        layer.fill = nodata
        return layer, [(NODATA_TAG, 2, 0, repr(nodata.item()), True)], False
    if isinstance(layer, Classes) and layer.has_gaps:
        return Classes(layer.labels, with_alpha(layer.palette)), [], True
    return layer, [], False


def choose_nodata(layer: Layer, preferred: float | None) -> Array | None:
    """A value that no class has. None if 8 bits leave no such value."""
    if not isinstance(layer, Classes):
        return np.array(np.nan if layer.dtype.kind == "f" else 0, layer.dtype)
    if layer.dtype.kind == "f":
        usual: list[float] = [np.nan]
    else:
        limits = np.iinfo(layer.dtype.str)
        usual = [limits.min, limits.max, *range(limits.min, limits.min + layer.palette.size + 1)]
    taken = set(layer.palette.flat)
    candidates = itertools.chain([] if preferred is None else [preferred], usual)
    values = (stored_value(candidate, layer.dtype) for candidate in candidates)
    return next((value for value in values if value is not None and value[()] not in taken), None)


def _dialect(suffix: str, image: Image, layer: Layer, is_rgb: bool) -> str | None:
    """The source's dialect if it can hold the output, or else OME where there is a voxel size."""
    source = metadata_of(image)
    axes = _stored_axes(image)
    fits_imagej = (
        re.fullmatch("T?Z?YX", axes)
        and layer.dtype.name in (("uint8",) if is_rgb else _IMAGEJ_DTYPES)
        and not _is_big(layer)
    )
    fits_ome = re.fullmatch("(T?Z?|ZT)YX", axes) and layer.dtype.name not in (
        "float16",
        "int64",
        "uint64",
    )
    if source.dialect == "imagej" and fits_imagej and not suffix.startswith(".ome"):
        return "imagej"
    wants_ome = source.dialect or suffix.startswith(".ome") or (image.unit and not source.geotags)
    return "ome" if wants_ome and fits_ome else None


def _stored_axes(image: Image) -> str:
    """A page is always Y by X, so the axes of a NIfTI volume are named by their place."""
    return image.axes if image.axes.endswith("YX") else default_axes(len(image.axes))


def _layout(
    image: Image, layer: Layer, dialect: str | None, needs_samples: bool
) -> tuple[str, tuple[int, ...], int]:
    """The file's axes and shape, and the place of the channel axis among them."""
    axes, rank = _stored_axes(image), len(image.shape)
    if layer.channels == 1:
        return axes, image.shape, rank
    source = metadata_of(image)
    # A segmented image has its channels where the source had them.
    axis = image.channel_axis if isinstance(layer, Classes) and source.family == "tiff" else None
    axis = rank if axis is None or axis == rank - 1 else axis
    if needs_samples or not dialect:
        letter = "S" if needs_samples or axis == rank else source.channel_letter
        if letter == "S" and (axis != rank - 2 or dialect == "imagej"):
            axis = rank
    else:
        letter = "C"
        axis = rank - 2 if dialect == "imagej" else min(axis, rank - 2)
    shape = (*image.shape[:axis], layer.channels, *image.shape[axis:])
    return axes[:axis] + letter + axes[axis:], shape, axis


def _extra_samples(layer: Layer, axes: str, is_rgb: bool, has_alpha: bool) -> list[str] | None:
    if "S" not in axes:
        return None
    others = layer.channels - (3 if is_rgb else 1) - has_alpha
    return ["unspecified"] * others + ["unassalpha"] * has_alpha or None


def _photometric(layer: Layer, is_rgb: bool, dialect: str | None) -> dict[str, Any]:
    if not isinstance(layer, Labels):
        return {"photometric": "rgb" if is_rgb else "minisblack"}
    # ImageJ's tables have 256 entries whatever the depth.
    entries = 256 if dialect == "imagej" else 1 << (8 * layer.dtype.itemsize)
    table = np.zeros((3, entries), np.uint16)
    colours = layer.colours[: entries - 1]
    table[:, 1 : len(colours) + 1] = colours.T * np.uint16(257)
    is_palette = entries == 1 << (8 * layer.dtype.itemsize)
    return {"photometric": "palette" if is_palette else "minisblack", "colormap": table}


def _calibration(image: Image, layer: Layer, dialect: str | None) -> dict[str, Any]:
    """The dialect's keys for the voxel size."""
    source = metadata_of(image)
    keys = dict(source.calibration) if dialect == source.dialect else {}
    if dialect == "imagej":
        # ImageJ's description is ASCII, with Java's escapes.
        return {
            key: _escaped(value) if isinstance(value, str) else value for key, value in keys.items()
        }
    if dialect == "ome":
        for axis, step in zip(_stored_axes(image), millimetres(image) or (), strict=False):
            if axis in "XYZ" and source.dialect != "ome":
                keys |= {f"PhysicalSize{axis}": step * 1000}
        # tifffile would make a new identifier on every run.
        checksum = zlib.crc32(layer.labels.data)
        keys["UUID"] = str(uuid.uuid5(uuid.NAMESPACE_OID, f"{type(layer).__name__} {checksum}"))
    return keys


def _escaped(text: str) -> str:
    return "".join(char if char.isascii() else f"\\u{ord(char):04X}" for char in text)
