"""Reads a Zarr array, or the full resolution of an OME-Zarr image, from a folder."""

import base64
import json
import struct
from dataclasses import replace
from typing import Any, NamedTuple

from fcmseg.errors import InputError
from fcmseg.extras import require_dask_extra
from fcmseg.image import Image, default_axes
from fcmseg.io.arrays import ArrayWindows, array_outline
from fcmseg.io.metadata import Metadata
from fcmseg.io.microscopy import with_ngff_calibration
from fcmseg.io.request import Request
from fcmseg.windows import whole

_CHANNEL_NAMES = ("c", "band", "bands", "channel", "channels")


class _Found(NamedTuple):
    array: Any
    # An entry of OME-Zarr's "multiscales".
    multiscale: dict[str, Any] | None = None


def read(request: Request) -> Image:
    windows = open_windows(request)
    outline = windows.outline
    request.admit(outline.pixels.shape, outline.pixels.dtype)
    return windows.read(whole(outline.shape))


def open_windows(request: Request) -> ArrayWindows:
    require_dask_extra(f"{request.name} is a Zarr store, which", "zarr")
    import zarr

    found = _images(zarr.open(request.path, mode="r"))
    if not found:
        raise InputError(f"{request.name} holds no image. Name the folder of one array or image.")
    index, notices = request.choose(len(found))
    array, multiscale = found[index]
    _check_numbers(array, request.name)
    axes = _axes(array, multiscale)
    outline = array_outline(array.shape, array.dtype, _channel_axis(axes, request))
    axes = [axis for place, axis in enumerate(axes) if place != outline.channel_axis]
    letters = "".join(axis["name"][:1].upper() for axis in axes)
    is_named = len(letters) == len(set(letters)) == len(outline.shape) and set(letters) <= {*"TZYX"}
    outline = replace(
        outline,
        axes=letters if is_named else default_axes(len(outline.shape)),
        metadata=Metadata(
            "zarr",
            nodata=_nodata(array),
            axis_names=tuple(axis["name"] for axis in axes),
        ),
        notices=notices,
    )
    if multiscale is not None:
        outline = with_ngff_calibration(outline, _placed(axes, multiscale, outline.channel_axis))
    return ArrayWindows(outline, array.__getitem__, array.chunks)


def _images(node: Any) -> list[_Found]:
    """A group's own images, or else those below it, as in a plate or a converted file."""
    if not hasattr(node, "members"):
        return [_Found(node)] if node.ndim else []
    if multiscales := node.attrs.get("ome", node.attrs).get("multiscales"):
        return [_Found(node[each["datasets"][0]["path"]], each) for each in multiscales]
    # Numbered members are in the order of their numbers.
    members = sorted(node.members(), key=lambda member: (len(member[0]), member[0]))
    found = [each for _, member in members for each in _images(member)]
    # Beside images, lists of numbers are their coordinates.
    return [each for each in found if each.array.ndim > 1] or found


def _check_numbers(array: Any, name: str) -> None:
    described = array.metadata.to_dict()
    codecs = [described.get(key) for key in ("filters", "compressor", "codecs")]
    if array.dtype.kind not in "buif" or "pickle" in json.dumps(codecs, default=str):
        raise InputError(f"{name} holds no plain numbers. Save an array of real numbers.")


def _nodata(array: Any) -> float | None:
    """Ours, or else xarray's, which is an attribute in Zarr 3 and the fill value in Zarr 2."""
    attributes = array.attrs
    value = attributes.get("nodata", attributes.get("_FillValue"))
    if isinstance(value, str) and value.endswith("="):
        (value,) = struct.unpack("<d", base64.b64decode(value))
    # A fill value of 0 is the library's default, and says nothing.
    if value is None and "_ARRAY_DIMENSIONS" in attributes and array.fill_value:
        value = array.fill_value.item()
    return value if value is None or isinstance(value, int) else float(value)


def _axes(array: Any, multiscale: dict[str, Any] | None) -> list[dict[str, Any]]:
    """As OME-Zarr describes them; none if they have no names."""
    if multiscale is not None:
        named = multiscale.get("axes", "tczyx"[-array.ndim :])
    else:
        named = getattr(array.metadata, "dimension_names", None)
        named = named or array.attrs.get("_ARRAY_DIMENSIONS", ())
    return [axis if isinstance(axis, dict) else {"name": axis or ""} for axis in named]


def _channel_axis(axes: list[dict[str, Any]], request: Request) -> Any:
    if request.channel_axis != "auto":
        return request.channel_axis
    for place, axis in enumerate(axes):
        if axis.get("type") == "channel" or axis["name"].lower() in _CHANNEL_NAMES:
            return place
    return None if axes and axes[-1]["name"].lower() in ("x", "y", "z") else "auto"


def _placed(
    axes: list[dict[str, Any]], multiscale: dict[str, Any], channel_axis: int | None
) -> list[dict[str, Any]]:
    """The axes, each with the scale and the translation that its transformations add up to."""
    axes = [axis | {"scale": 1.0, "translation": 0.0} for axis in axes]
    for owner in multiscale["datasets"][0], multiscale:
        for step in owner.get("coordinateTransformations", ()):
            kind = step["type"]
            values = [v for place, v in enumerate(step.get(kind, ())) if place != channel_axis]
            for axis, value in zip(axes, values, strict=False):
                if kind == "scale":
                    axis["scale"] *= value
                    axis["translation"] *= value
                elif kind == "translation":
                    axis["translation"] += value
    return axes
