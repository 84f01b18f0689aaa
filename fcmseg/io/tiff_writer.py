"""Writes TIFF files in the source's dialect and with its georeferencing."""

import math
import re
import uuid
from collections.abc import Iterator
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
import tifffile

from fcmseg.image import Image, default_axes
from fcmseg.io.geotiff import NODATA_TAG
from fcmseg.io.layers import PIECE_BYTES, Classes, Labels, Layer, Memberships, choose_nodata
from fcmseg.io.metadata import Tag, matching_profile, metadata_of
from fcmseg.io.microscopy import millimetres, ome_frame_interval
from fcmseg.io.samples import with_alpha
from fcmseg.threads import round_up

# Offsets have 32 bits unless the file is a BigTIFF, which fewer programs open.
_LARGEST_CLASSIC_BYTES = 4_000_000_000
_IMAGEJ_DTYPES = ("uint8", "uint16", "int16", "float32")


def write(stream: BinaryIO, suffix: str, image: Image, layer: Layer) -> None:
    header = Header(suffix, image, layer)
    layer, (height, width) = header.layer, image.shape[-2:]
    row_bytes = width * layer.dtype.itemsize * (layer.channels if header.axes[-1] == "S" else 1)
    rows = min(max(PIECE_BYTES // row_bytes, 1), height)
    pieces = layer.pieces(header.channel_axis, rows * width, height * width)
    strips = (piece.tobytes() for piece in pieces)
    header.write(stream, map(deflated, strips) if header.is_deflated else strips, rowsperstrip=rows)


class Header:
    """What a file says of its pixels. `layer` is the one to draw them from."""

    def __init__(
        self, suffix: str, image: Image, layer: Layer, tile: tuple[int, int] | None = None
    ) -> None:
        source = metadata_of(image)
        is_segmented = isinstance(layer, Classes)
        is_rgb = is_segmented and source.rgb and layer.channels == 3
        icc = matching_profile(image, layer.channels) if is_segmented else None
        layer, nodata_tags, has_alpha = _mark_gaps(layer, source.nodata)
        is_big = _stored_bytes(image, layer, tile or (1, 1)) > _LARGEST_CLASSIC_BYTES
        # ImageJ reads neither BigTIFF nor tiles.
        is_plain = not (is_big or tile)
        dialect = None if has_alpha else _dialect(suffix, image, layer, is_rgb, is_plain)
        axes, self.shape, self.channel_axis = _layout(image, layer, dialect, is_rgb or has_alpha)
        self.layer, self.axes = layer, axes
        # Memberships are noise to a compressor, which would only cost time.
        self.is_deflated = not isinstance(layer, Memberships)
        self._kind: dict[str, Any] = {
            "bigtiff": is_big,
            "imagej": dialect == "imagej",
            "ome": dialect == "ome",
        }
        self._tags: dict[str, Any] = {
            "shape": self.shape,
            "dtype": layer.dtype,
            "compression": "zlib" if self.is_deflated else None,
            "planarconfig": {"S": "contig"}.get(axes[-1], "separate" if "S" in axes else None),
            "extrasamples": _extra_samples(layer, axes, is_rgb, has_alpha),
            "iccprofile": icc,
            "resolution": source.resolution and source.resolution[:2],
            "resolutionunit": source.resolution and source.resolution[2],
            "metadata": {"axes": axes, **_calibration(image, layer, dialect)},
            "software": "fcmseg",
            "extratags": [*source.geotags, *nodata_tags],
            **_photometric(layer, is_rgb, dialect),
        }

    def write(self, stream: BinaryIO, segments: Iterator[bytes], **cutting: Any) -> None:
        with tifffile.TiffWriter(stream, **self._kind) as tiff:
            tiff.write(segments, **cutting, **self._tags)


def deflated(data: bytes) -> bytes:
    return bytes(imagecodecs.deflate_encode(data, 1))


def _stored_bytes(image: Image, layer: Layer, tile: tuple[int, int]) -> int:
    sides = map(round_up, image.shape[-2:], tile)
    return math.prod((*image.shape[:-2], *sides)) * layer.channels * layer.dtype.itemsize


def _mark_gaps(layer: Layer, preferred: float | None) -> tuple[Layer, list[Tag], bool]:
    """The layer to write, its nodata tag, and whether it has gained alpha for want of one."""
    if not layer.declares_nodata(preferred):
        return layer, [], False
    nodata = choose_nodata(layer, preferred)
    if nodata is not None:
        layer.fill = nodata
        return layer, [(NODATA_TAG, 2, 0, repr(nodata.item()), True)], False
    if isinstance(layer, Classes) and layer.has_gaps:
        layer.palette = with_alpha(layer.palette)
        layer.channels += 1
        return layer, [], True
    return layer, [], False


def _dialect(suffix: str, image: Image, layer: Layer, is_rgb: bool, is_plain: bool) -> str | None:
    """The source's dialect if it can hold the output, or else OME where there is a voxel size."""
    source = metadata_of(image)
    axes = _stored_axes(image)
    fits_imagej = (
        re.fullmatch("T?Z?YX", axes)
        and layer.dtype.name in (("uint8",) if is_rgb else _IMAGEJ_DTYPES)
        and is_plain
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
        if source.dialect == "imagej":
            keys |= ome_frame_interval(source.calibration)
        # tifffile would make a new identifier on every run.
        name = f"{type(layer).__name__} {layer.checksum}"
        keys["UUID"] = str(uuid.uuid5(uuid.NAMESPACE_OID, name))
    return keys


def _escaped(text: str) -> str:
    return "".join(char if char.isascii() else f"\\u{ord(char):04X}" for char in text)
