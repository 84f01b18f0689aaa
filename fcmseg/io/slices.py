"""Reads files of one plane each as the slices of a volume, with only the slices that are asked."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fcmseg.errors import InputError, describe_shape
from fcmseg.image import Image, Window, full_scale, header_of, shape_of
from fcmseg.io.formats import DICOM, NPY, TIFF
from fcmseg.io.grids import check_placement, squeezed
from fcmseg.io.metadata import (
    MICROMETRE,
    Metadata,
    is_x_first,
    metadata_of,
    millimetres,
    millimetres_in,
    with_metadata,
    with_spacing,
)
from fcmseg.io.opening import explained, open_reader
from fcmseg.io.reader import Reader, Request


def open_slices(requests: Sequence[Request]) -> Reader:
    """Return one reader for these slices. DICOM files have their own order and spacing."""
    first = requests[0]
    if all(each.format is DICOM and isinstance(each.source, Path) for each in requests):
        files: Any = [file for each in requests for file in each.files or [each.source]]
        return open_reader(first._replace(files=tuple(files)))
    readers = list(map(open_reader, requests))
    return readers[0] if len(readers) == 1 else SlicesReader(readers)


class SlicesReader(Reader):
    """Reads planes of one shape and type as a volume. It holds none of them."""

    def __init__(self, readers: Sequence[Reader]) -> None:
        self._readers, self.request = readers, readers[0].request
        self._lock, self._is_settled = threading.Lock(), False
        self._describe()
        self.notices = next((each.notices for each in readers if each.notices), ())
        self.has_alpha = any(each.has_alpha for each in readers)
        plane = self._first.shape
        is_stored_so = all(each.header.shape == plane for each in readers)
        chunk = readers[0].chunk_shape if is_stored_so else None
        self.chunk_shape = (1, *(chunk or plane))
        self.work_bytes = max(
            each.work_bytes + each.header.pixels.nbytes * (each.chunk_shape is None)
            for each in readers
        )
        if chunk is None:
            self.obstacle = f"each slice, such as {self.request.name}, is decoded whole"

    def settle(self) -> None:
        with self._lock:
            if self._is_settled:
                return
            for reader in self._readers:
                with explained(reader.request.name):
                    reader.settle()
                    # Only its pixels show whether a mask's palette stands for numbers.
                    if reader.request.as_numbers and reader.header.channels > 1:
                        reader.header = header_of(reader.decode())
            self._describe()
            self._is_settled = True

    def read(self, window: Window) -> Image:
        self.settle()
        header, shape = self.header, shape_of(window)
        dtype = header.pixels.dtype
        maps: dict[str, Any] = {"pixels": np.empty((*shape, header.channels), dtype)}
        blanks = {"valid": True, "gaps": False, "alpha": full_scale(dtype)}
        for index, reader in enumerate(self._readers[window[0]]):
            for name, values in self._read_slice(reader, window[1:]).maps().items():
                if name not in maps:
                    maps[name] = np.full((shape[0], *values.shape), blanks[name], values.dtype)
                maps[name][index] = values
        return replace(header, **maps)

    def _read_slice(self, reader: Reader, window: Window) -> Image:
        """Return a window of one slice, without what its own nodata value marks."""
        with explained(reader.request.name):
            if reader.chunk_shape and _as_plane(reader.header).axes == reader.header.axes:
                part = reader.read(window)
            else:
                part = self._checked(reader.decode(), reader.request.name).crop(window)
        own, common = metadata_of(part).nodata, metadata_of(self.header).nodata
        return part.without(own) if self.request.heeds_nodata and common is None else part

    def _describe(self) -> None:
        """Set `header` from those of the slices, which must agree."""
        headers = [(each.header, each.request.name) for each in self._readers]
        for header, name in headers:
            if len(header.shape) < 2 or len(squeezed(header.shape)) > 2:
                raise InputError(
                    f"{name} has the shape {describe_shape(header.shape)}, and so is no slice. "
                    "Leave it out, or leave out --slices."
                )
        self._first = _as_plane(headers[0][0])
        self.header = _volume([self._checked(*each) for each in headers])

    def _checked(self, image: Image, name: str) -> Image:
        """Return a slice as a plane, and refuse one that is unlike the first."""
        plane, first = _as_plane(image), self._first
        if _describe_plane(plane) != _describe_plane(first):
            raise InputError(
                f"{name} has {_describe_plane(plane)}, but the first slice, {self.request.name}, "
                f"has {_describe_plane(first)}. Give --slices only the files of one volume."
            )
        if metadata_of(first).geotags:
            check_placement(first, plane, name)
        return plane


def _describe_plane(plane: Image) -> str:
    channels = f"{plane.channels} channel{'s' * (plane.channels > 1)}"
    return f"{describe_shape(plane.shape)} pixels in {channels} of {plane.pixels.dtype.name}"


def _as_plane(image: Image) -> Image:
    """Return an image of one plane with two axes, rows first."""
    image = image.transposed() if is_x_first(image) else image
    while len(image.shape) > 2:
        axis = image.shape.index(1)
        image = replace(
            image,
            **{name: each.squeeze(axis) for name, each in image.maps().items()},
            axes=image.axes[:axis] + image.axes[axis + 1 :],
            spacing=image.spacing and image.spacing[:axis] + image.spacing[axis + 1 :],
        )
    return image


def _volume(planes: Sequence[Image]) -> Image:
    """Return the header of the volume that these planes make."""
    first, own = planes[0], metadata_of(planes[0])
    has_one_nodata = len({repr(metadata_of(plane).nodata) for plane in planes}) == 1
    metadata = Metadata(
        NPY if own.format is NPY else TIFF,
        rgb=own.rgb,
        icc=own.icc,
        bands=own.bands,
        subject="anatomy" if own.format.is_anatomical else None,
        notes=own.notes,
        is_bare=own.format is NPY,
        nodata=own.nodata if has_one_nodata else None,
        resolution=None if own.dialect else own.resolution,
        affine=own.affine if own.geotags else None,
        crs=own.crs,
        geotags=own.geotags,
    )
    volume = Image(
        header_of(first, (len(planes), *first.shape)).pixels,
        "ZYX",
        peak=first.peak if all(plane.peak == first.peak for plane in planes) else None,
        channel_axis=3 if first.channels > 1 else None,
        metadata=metadata,
        notices=tuple(dict.fromkeys(notice for plane in planes for notice in plane.notices)),
    )
    is_calibrated = not own.geotags and len(set(map(millimetres, planes))) == 1
    return _calibrated(volume, first) if is_calibrated else volume


def _calibrated(volume: Image, plane: Image) -> Image:
    """Return a volume with a slice's pixel size, and with the step between slices if that is given.

    The sizes are kept as OME's, since ImageJ would take a missing step for 1.
    """
    steps, keys = (
        dict(zip("YX", millimetres(plane) or (), strict=False)),
        metadata_of(plane).calibration,
    )
    if not steps:
        return volume
    step = keys.get("PhysicalSizeZ", keys.get("spacing"))
    unit = keys.get("PhysicalSizeZUnit", keys.get("zunit", keys.get("unit", MICROMETRE)))
    if step and (scale := millimetres_in(unit)):
        steps["Z"] = abs(float(step)) * scale
    calibration = {f"PhysicalSize{axis}": 1000 * length for axis, length in steps.items()}
    volume = with_metadata(volume, dialect="ome", calibration=calibration)
    if "Z" not in steps:
        notice = "The slices do not say how far apart they lie, so the classes have no volume."
        return replace(volume, notices=(*volume.notices, notice))
    return with_spacing(volume, {axis: (1000 * each, MICROMETRE) for axis, each in steps.items()})
