"""Reads and writes NIfTI-1, NIfTI-2 and Analyze. Axes stay in nibabel's order: X, Y, Z."""

import gzip
import io
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import nibabel
import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from fcmseg.arrays import Array
from fcmseg.errors import InputError
from fcmseg.image import Image, find_channel_axis, header_of, split_alpha
from fcmseg.io.formats import DICOM, GZIP
from fcmseg.io.layer import Canvas
from fcmseg.io.metadata import (
    LPS_TO_RAS,
    Metadata,
    metadata_of,
    millimetres,
    unsheared,
    with_affine,
    with_metadata,
)
from fcmseg.io.pixels import packed
from fcmseg.io.reader import MAX_DEFLATE_RATIO, RawArray, Reader, Request, too_short
from fcmseg.io.tiling import Windows
from fcmseg.io.writer import Writer
from fcmseg.threads import blocks

# nibabel prints each flaw that it mends in a header.
logging.getLogger("nibabel.global").setLevel(logging.CRITICAL)

# By the header's code for its unit. Brain tools take an unstated unit for millimetres.
_MILLIMETRES = {1: 1000.0, 3: 0.001}
_MAX_NIFTI1_SIDE = 32767
# A channel is turned into NIfTI's order in this many slabs, to bound the memory.
_SLABS = 4


class NiftiReader(Reader):
    """Reads a volume whole. Axes beyond the third are channels."""

    def read_header(self, request: Request) -> None:
        pair = request.files
        if pair and not pair[1].exists():
            raise InputError(f"{pair[0]} is only a header. Put {pair[1].name} beside it.")
        request = self.request = request._replace(source=pair[1]) if pair else request
        self.is_zipped = not pair and request.read(2) == GZIP
        volume, header = _open_pair(pair[0]) if pair else self._open_single_file()
        stored = RawArray(volume.dataobj.offset, volume.shape[::-1], volume.get_data_dtype())
        self.describe(stored, (volume.dataobj.slope, volume.dataobj.inter))
        # Analyze does not say where a volume lies.
        is_placed = volume.header.get("sform_code") or volume.header.get("qform_code")
        scale = _MILLIMETRES.get(int(header["xyzt_units"]) & 7, 1.0)
        affine = np.diag([scale, scale, scale, 1]) @ volume.affine
        image = with_affine(self.header, affine, bool(is_placed))
        self.header = with_metadata(image, nifti_header=header)

    def describe(self, stored: RawArray, scaling: tuple[float, float] = (1, 0)) -> None:
        """Set `header`, without its geometry, for voxels that are stored with X the quickest."""
        request, shape, dtype = self.request, stored.shape[::-1], stored.dtype
        self._stored, self._scaling = stored, scaling
        request.choose(1)
        if stored.end > request.size * (MAX_DEFLATE_RATIO if self.is_zipped else 1):
            raise too_short()
        if dtype.kind == "c":
            raise InputError(f"{request.name} holds complex numbers. Save their magnitude.")
        last = len(shape) - 1 if len(shape) > 3 else None
        is_chosen = dtype.names is None and request.channel_axis != "auto"
        if is_chosen and find_channel_axis(shape, request.channel_axis) != last:
            raise InputError(
                f"In the {request.format.name} file {request.name}, three axes are space and any "
                "further ones are channels. Leave out --channel-axis."
            )
        rank = min(len(shape), 3)
        corner, _ = self._arrange(np.zeros((1,) * rank + shape[rank:], dtype))
        image = Image(
            corner,
            "XYZ"[:rank],
            channel_axis=rank if dtype.names or len(shape) > rank else None,
            metadata=Metadata(
                request.format,
                suffix=".nii.gz" if self.is_zipped else ".nii",
                rgb=dtype.names is not None and corner.shape[-1] == 3,
            ),
        )
        self.header = header_of(image, shape[:rank])
        self.has_alpha = len(dtype.names or ()) == 4
        self.work_bytes = math.prod(shape) * dtype.itemsize * (1 + self.has_alpha)

    def decode(self) -> Image:
        # nibabel would take all the memory that the header asks for before it finds a file short.
        array = np.empty(self._stored.shape, self._stored.dtype)
        data = array.reshape(-1).view(np.uint8)
        with self.open() as stream:
            stream.seek(self._stored.offset)
            for span in blocks(len(data), 1 << 20):
                if stream.readinto(data[span]) < span.stop - span.start:
                    raise too_short()
            stream.seek(0, io.SEEK_END)  # Only reading to the end tests gzip's checksum.
        pixels, alpha = self._arrange(array.T)
        image = replace(self.header, pixels=pixels)
        return image if alpha is None else image.with_alpha(alpha)

    @contextmanager
    def open(self) -> Iterator[Any]:
        """Yield a stream of the file's uncompressed bytes."""
        with self.request.open() as stream:
            yield gzip.GzipFile(fileobj=stream) if self.is_zipped else stream

    def _arrange(self, array: Array) -> tuple[Array, Array | None]:
        """Return stored voxels scaled and with channels last, and any alpha."""
        rank, alpha = min(array.ndim, 3), None
        slope, intercept = self._scaling
        if array.dtype.names is not None:
            array = structured_to_unstructured(array)
            if array.shape[-1] == 4 and array.ndim == rank + 1:
                array, alpha = split_alpha(array)
        elif (slope, intercept) != (1, 0):
            array = array.astype(np.float64, order="C")
            array *= slope
            array += intercept
        return packed(array).reshape(*array.shape[:rank], -1), alpha

    def _open_single_file(self) -> tuple[Any, Any]:
        """Return the nibabel image of a .nii file, with no voxel read, and its header."""
        with self.open() as stream:
            head = stream.read(348)
            stream.seek(0)
            kind = nibabel.Nifti1Image if head[344:] == b"n+1\0" else nibabel.Nifti2Image
            volume = kind.from_file_map(kind.make_file_map({"image": stream}), mmap=False)
        return volume, volume.header


def _open_pair(path: Path) -> tuple[Any, Any]:
    """Return the nibabel image of a pair, and its header as the outputs' .nii files have it."""
    volume = nibabel.load(path)
    kind = nibabel.Nifti2Image if isinstance(volume, nibabel.Nifti2Pair) else nibabel.Nifti1Image
    return volume, kind.from_image(volume).header


class NiftiWriter(Writer):
    """Writes a volume under the source's header, one channel at a time."""

    is_x_first = True

    def configure(self) -> None:
        self.layer = self.layer.with_blank(self.source.nodata)
        layer, source, shape = self.layer, self.source, self.header.shape
        self._slabs = Windows(shape, (*shape[:-1], -(-shape[-1] // _SLABS)))
        self._is_like_source = layer.kind == "image" and layer.channels == self.header.channels
        # The output has NIfTI's RGB type if its source is a scan in such colours.
        is_colour = source.rgb and layer.dtype == np.uint8 and _is_scan(source)
        self._is_rgb = is_colour and self._is_like_source

    def held_bytes(self) -> int:
        slab = math.prod(self._slabs.window_shape)
        voxel_bytes = self.layer.pixel_bytes if self._is_rgb else self.layer.dtype.itemsize
        # Drawing RGB widens the labels to indices.
        slab_bytes = slab * (voxel_bytes + 8 * self._is_rgb)
        return super().held_bytes() + self.gathered_bytes() + slab_bytes

    def write(self, stream: BinaryIO, canvas: Canvas) -> None:
        # No name and no time in the gzip header, so that the bytes repeat.
        zipped = gzip.GzipFile("", "wb", 1, stream, mtime=0) if ".gz" in self.suffix else None
        with zipped or nullcontext(stream) as target:
            self._nifti_header().write_to(target)
            for index in range(1 if self._is_rgb else self.layer.channels):
                for slab in self._slabs:
                    if self._is_rgb:
                        _write_voxels(target, canvas.pixels(slab).view("V3")[..., 0])
                    else:
                        _write_voxels(target, canvas.channel(index, slab))

    def _nifti_header(self) -> Any:
        """Return the output's header: the source's own, if it has one, with the layer's type."""
        source, layer, shape = self.source.nifti_header, self.layer, self.header.shape
        header = _new_header(self.header) if source is None else source.as_byteswapped("=")
        if source is None and self.source.format is DICOM:
            shape = (*shape, 1)[:3]  # A slice, too, has a place along Z.
        if layer.channels > 1 and not self._is_rgb:
            shape = (*(*shape, 1, 1)[:3], layer.channels)
        if source is not None and self._is_like_source:
            own = source.get_data_shape()
            shape = own if math.prod(own[3:]) == layer.channels else shape
        steps = header["pixdim"].copy()
        header.set_data_shape(shape)
        # Setting the shape resets the steps of the unused axes, which the affine may still need.
        header["pixdim"][:4] = steps[:4]
        if not self._is_like_source:
            header["pixdim"][4:] = 1
        header.set_data_dtype("RGB" if self._is_rgb else layer.dtype)
        header.set_slope_inter(1, 0)
        header.set_intent("label" if layer.is_numbered else "none")
        header["cal_min"] = header["cal_max"] = 0
        header.extensions.clear()
        header.set_data_offset(header.single_vox_offset)
        return header


def _write_voxels(target: Any, voxels: Array) -> None:
    """Write voxels in NIfTI's order, in which the first axis is the quickest."""
    for plane in np.atleast_2d(voxels.T):
        target.write(plane.tobytes())


def _is_scan(source: Metadata) -> bool:
    """Return whether a source's outputs are NIfTI unless the user asks for another format."""
    return (source.suffix or "").startswith(".nii")


def _new_header(image: Image) -> Any:
    """Return a header with the place or the voxel size of an image from another format."""
    is_long = max(image.shape) > _MAX_NIFTI1_SIDE
    header: Any = nibabel.Nifti2Header() if is_long else nibabel.Nifti1Header()
    source, spacing = metadata_of(image), millimetres(image)
    affine, world = source.affine, "scanner"
    if affine is None or not _is_scan(source):
        affine, world = np.diag([*(*(spacing or ()), 1, 1, 1)[:3], 1.0]), "aligned"
        affine = LPS_TO_RAS @ affine if _is_scan(source) else affine
    header.set_qform(unsheared(affine), world)  # A qform cannot be sheared.
    header.set_sform(affine, world)
    header.set_xyzt_units("mm" if spacing or world == "scanner" else "unknown")
    return header
