"""Writes NIfTI volumes under the source's header, one channel at a time."""

import gzip
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any, BinaryIO

import nibabel
import numpy as np

from fcmseg.arrays import Array
from fcmseg.image import Image
from fcmseg.io.layers import Classes, Labels, Layer
from fcmseg.io.metadata import metadata_of
from fcmseg.io.microscopy import millimetres

_LONGEST_NIFTI1_AXIS = 32767


def write(stream: BinaryIO, suffix: str, image: Image, layer: Layer) -> None:
    source = metadata_of(image)
    is_rgb = source.family == "nifti" and source.rgb and _is_like_source(image, layer)
    # No name and no time in the gzip header, so that the bytes repeat.
    zipped = gzip.GzipFile("", "wb", 1, stream, mtime=0) if suffix.endswith(".gz") else None
    with zipped or nullcontext(stream) as target:
        _header(image, layer, is_rgb).write_to(target)
        for volume in _volumes(layer, is_rgb):
            for plane in np.atleast_2d(volume.reshape(image.shape).T):
                target.write(plane.tobytes())


def _is_like_source(image: Image, layer: Layer) -> bool:
    return isinstance(layer, Classes) and layer.channels == image.channels


def _volumes(layer: Layer, is_rgb: bool) -> Iterator[Array]:
    if is_rgb:
        yield layer.pixels(0, layer.labels.size).view("V3")
    else:
        yield from (layer.channel(index, 0, layer.labels.size) for index in range(layer.channels))


def _header(image: Image, layer: Layer, is_rgb: bool) -> Any:
    source = metadata_of(image).nifti_header
    header = _new_header(image) if source is None else source.as_byteswapped("=")
    shape = (
        image.shape
        if layer.channels == 1 or is_rgb
        else (*(*image.shape, 1, 1)[:3], layer.channels)
    )
    if source is not None and _is_like_source(image, layer) and _count(source) == layer.channels:
        shape = source.get_data_shape()
    steps = header["pixdim"].copy()
    header.set_data_shape(shape)
    # Setting the shape resets the steps of the unused axes, which the affine may still need.
    header["pixdim"][:4] = steps[:4]
    if not _is_like_source(image, layer):
        header["pixdim"][4:] = 1
    header.set_data_dtype("RGB" if is_rgb else layer.dtype)
    header.set_slope_inter(1, 0)
    header.set_intent("label" if isinstance(layer, Labels) else "none")
    header["cal_min"] = header["cal_max"] = 0
    header.extensions.clear()
    header.set_data_offset(header.single_vox_offset)
    return header


def _count(header: Any) -> int:
    """The number of channels in a header's shape."""
    return int(np.prod(header.get_data_shape()[3:]))


def _new_header(image: Image) -> Any:
    is_long = max(image.shape) > _LONGEST_NIFTI1_AXIS
    header: Any = nibabel.Nifti2Header() if is_long else nibabel.Nifti1Header()
    spacing = millimetres(image)
    steps = (*(spacing or ()), 1, 1, 1)[:3]
    affine = np.diag([*steps, 1.0])
    header.set_qform(affine, "aligned")
    header.set_sform(affine, "aligned")
    header.set_xyzt_units("mm" if spacing else "unknown")
    return header
