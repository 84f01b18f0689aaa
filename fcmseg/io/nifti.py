"""Reads NIfTI-1, NIfTI-2 and Analyze volumes. Their axes stay in nibabel's order: X, Y, Z."""

import gzip
import io
import logging
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from fcmseg.arrays import Array
from fcmseg.errors import InputError
from fcmseg.image import Image, find_channel_axis
from fcmseg.io.metadata import Metadata
from fcmseg.io.names import pair_of
from fcmseg.io.request import Request
from fcmseg.io.samples import packed, split_alpha
from fcmseg.threads import blocks

# nibabel prints each flaw that it mends in a header.
logging.getLogger("nibabel.global").setLevel(logging.CRITICAL)

# By the header's code for its unit. Brain tools take an unstated unit for millimetres.
_MILLIMETRES = {1: 1000.0, 3: 0.001}


def read(request: Request) -> Image:
    pair = pair_of(request.path)
    is_zipped = not pair and request.stream.read(2) == b"\x1f\x8b"
    request.stream.seek(0)
    stream: Any = gzip.GzipFile(fileobj=request.stream) if is_zipped else request.stream
    volume = _open_pair(*pair) if pair else _open(stream, request.name)
    request.choose(1)
    array = _decode(volume, request, io.BytesIO(pair[1].read_bytes()) if pair else stream)
    if is_zipped:
        stream.seek(0, io.SEEK_END)  # Only reading to the end tests the checksum.

    valid, is_rgb = None, array.dtype.names is not None
    rank = min(array.ndim, 3)
    if is_rgb:
        array = structured_to_unstructured(array)
        if array.shape[-1] == 4 and array.ndim == rank + 1:
            array, valid = split_alpha(array)
    elif request.channel_axis != "auto":
        _check_channel_axis(array.shape, request)
    pixels = packed(array).reshape(*array.shape[:rank], -1)

    header = _single_file_header(volume) if pair else volume.header
    # Analyze does not say where a volume lies.
    is_placed = volume.header.get("sform_code") or volume.header.get("qform_code")
    scale = _MILLIMETRES.get(int(header["xyzt_units"]) & 7, 1.0)
    affine = np.diag([scale, scale, scale, 1]) @ volume.affine
    return Image(
        pixels,
        "XYZ"[:rank],
        valid,
        spacing=tuple(np.linalg.norm(affine[:3, :rank], axis=0).tolist()),
        unit="mm",
        channel_axis=rank if array.ndim > rank else None,
        metadata=Metadata(
            "nifti",
            rgb=is_rgb and pixels.shape[-1] == 3,
            affine=affine if is_placed else None,
            nifti_header=header,
            is_zipped=is_zipped,
        ),
    )


def _open(stream: Any, name: str) -> Any:
    head = stream.read(348)
    stream.seek(0)
    if head[344:] != b"n+1\0" and head[4:8] != b"n+2\0":
        raise InputError(f"{name} is compressed, and holds no whole NIfTI volume. Unpack it first.")
    kind = nibabel.Nifti1Image if head[344:] == b"n+1\0" else nibabel.Nifti2Image
    return kind.from_file_map(kind.make_file_map({"image": stream}), mmap=False)


def _open_pair(header: Path, voxels: Path) -> Any:
    if not voxels.exists():
        raise InputError(f"{header} is only a header. Put {voxels.name} beside it.")
    return nibabel.load(header, mmap=False)


def _single_file_header(volume: Any) -> Any:
    """The header of a pair as a .nii file has it, which is what the outputs are."""
    kind: Any = (
        nibabel.Nifti2Image if isinstance(volume, nibabel.Nifti2Pair) else nibabel.Nifti1Image
    )
    return kind.from_image(volume).header


def _decode(volume: Any, request: Request, stream: Any) -> Array:
    stored = volume.get_data_dtype()
    if stored.kind == "c":
        raise InputError(f"{request.name} holds complex numbers. Save their magnitude.")
    is_scaled = (volume.dataobj.slope, volume.dataobj.inter) != (1, 0) and stored.names is None
    request.admit(volume.shape, np.float64 if is_scaled else stored)
    # nibabel would take all the memory that the header asks for before it finds the file short.
    array = np.empty(volume.shape[::-1], stored)
    stream.seek(volume.dataobj.offset)
    data = array.reshape(-1).view(np.uint8)
    for span in blocks(len(data), 1 << 20):
        if stream.readinto(data[span].data) < span.stop - span.start:
            raise EOFError("its voxels run past the end of the file")
    if is_scaled:
        array = array.astype(np.float64) * volume.dataobj.slope + volume.dataobj.inter
    return array.T


def _check_channel_axis(shape: tuple[int, ...], request: Request) -> None:
    """The affine ties the first three axes to space, so only a later one can be channels."""
    axis = find_channel_axis(shape, request.channel_axis)
    if axis != (len(shape) - 1 if len(shape) > 3 else None):
        raise InputError(
            f"In the NIfTI file {request.name}, three axes are space and any further ones are "
            "channels. Leave out --channel-axis."
        )
