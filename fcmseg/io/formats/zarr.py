"""Reads Zarr 2 and 3 and OME-Zarr, and writes Zarr 3 and OME-Zarr 0.5 of one resolution."""

import base64
import json
import math
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import zarr
from zarr.codecs import ZstdCodec

from fcmseg.arrays import Array
from fcmseg.errors import InputError, OutputError
from fcmseg.image import Window, default_axes, named_channel_axis, shifted
from fcmseg.io.layer import Details
from fcmseg.io.metadata import MICROMETRE, Band, band_name, millimetres, with_metadata, with_spacing
from fcmseg.io.reader import ArrayReader, Request, with_channels
from fcmseg.io.staging import Stage
from fcmseg.io.tiling import Tiling
from fcmseg.io.writer import Sink, TileEncoder, Writer

_Axes = list[dict[str, Any]]

_UNITS = {
    "picometer": "pm",
    "angstrom": "Å",
    "nanometer": "nm",
    "micrometer": MICROMETRE,
    "millimeter": "mm",
    "centimeter": "cm",
    "meter": "m",
}
_ZSTD_LEVEL = 1
_FULL_RESOLUTION = "0"
_UNMOVED = {"scale": 1.0, "translation": 0.0}
# The chunks of an image in memory are planned for this budget, whatever --memory is.
_CHUNK_BUDGET = 500_000_000


class ZarrReader(ArrayReader):
    """Reads an array, or the full resolution of an OME-Zarr image, from a folder."""

    def read_header(self, request: Request) -> None:
        assert isinstance(request.source, Path)
        name, found = request.name, _images(zarr.open(request.source, mode="r"))
        if not found:
            raise InputError(f"{name} holds no image. Name the folder of one array or image.")
        index, notices = request.choose(len(found))
        array, multiscale = found[index]
        # Some codecs would unpickle the chunks.
        codecs = [array.metadata.to_dict().get(key) for key in ("filters", "compressor", "codecs")]
        if array.dtype.kind not in "buif" or "pickle" in json.dumps(codecs, default=str):
            raise InputError(f"{name} holds no plain numbers. Save an array of real numbers.")
        axes = _axes(array, multiscale)
        self._array, self.work_bytes = array, 2 * math.prod(array.chunks) * array.dtype.itemsize
        self.describe(array.shape, array.dtype, array.chunks, _channel_axis(axes, request))
        header, rank = self.header, len(self.header.shape)
        axes = [axis for place, axis in enumerate(axes) if place != header.channel_axis]
        letters = "".join(axis["name"][:1].upper() for axis in axes)
        is_named = len(letters) == len(set(letters)) == rank and set(letters) <= {*"TZYX"}
        header = replace(header, axes=letters if is_named else default_axes(rank))
        header = replace(header, notices=(*notices, *header.notices))
        names, nodata = tuple(axis["name"] for axis in axes), _nodata(array, multiscale)
        self.header = with_metadata(header, nodata=nodata, axis_names=names, is_bare=not is_named)
        if multiscale is not None:
            axes = _placed(axes, multiscale, header.channel_axis)
            steps = {
                letter: (axis["scale"], _UNITS.get(axis.get("unit", ""), ""))
                for letter, axis in zip(header.axes, axes, strict=True)
            }
            labels = (band_name(each.get("label")) for each in multiscale["channels"])
            bands = tuple(Band(number, label) for number, label in enumerate(labels, 1))
            header = with_metadata(
                self.header, ngff_axes=tuple(axes), bands=bands, suffix=".ome.zarr"
            )
            self.header = with_spacing(header, steps)

    def fetch(self, window: Window) -> Array:
        return np.asarray(self._array[window])


def _images(node: Any) -> list[tuple[Any, Any]]:
    """Return a group's own images, or else those below it, as in a plate or a converted file.

    Each is an array, and its entry in OME-Zarr's "multiscales", with its "channels", or None.
    """
    if not hasattr(node, "members"):
        return [(node, None)] if node.ndim else []
    described = node.attrs.get("ome", node.attrs)
    if multiscales := described.get("multiscales"):
        channels = {"channels": described.get("omero", {}).get("channels", ())}
        return [(node[each["datasets"][0]["path"]], each | channels) for each in multiscales]
    # Numbered members are in the order of their numbers.
    members = sorted(node.members(), key=lambda member: (len(member[0]), member[0]))
    found = [each for _, member in members for each in _images(member)]
    # Beside images, lists of numbers are their coordinates.
    return [each for each in found if each[0].ndim > 1] or found


def _nodata(array: Any, multiscale: Any) -> float | None:
    """Return fcmseg's nodata attribute, or xarray's, which in Zarr 2 is the fill value."""
    attributes = array.attrs
    value = attributes.get("nodata", attributes.get("_FillValue"))
    if isinstance(value, str) and value.endswith("="):
        (value,) = struct.unpack("<d", base64.b64decode(value))
    # OME-Zarr names its axes in the same way, but its fill value is only the library's default.
    is_from_xarray = "_ARRAY_DIMENSIONS" in attributes and array.dtype.kind != "b"
    if value is None and is_from_xarray and (fill := array.metadata.fill_value) is not None:
        value = fill.item() if fill or multiscale is None else None
    return value if value is None or isinstance(value, int) else float(value)


def _axes(array: Any, multiscale: dict[str, Any] | None) -> _Axes:
    """Return an array's axes as OME-Zarr describes them, or none if they have no names."""
    if multiscale is not None:
        named = multiscale.get("axes", "tczyx"[-array.ndim :])
    else:
        named = getattr(array.metadata, "dimension_names", None)
        named = named or array.attrs.get("_ARRAY_DIMENSIONS", ())
    return [axis if isinstance(axis, dict) else {"name": axis or ""} for axis in named]


def _channel_axis(axes: _Axes, request: Request) -> Any:
    """Return the channel axis that the user or the axes' names give, or else "auto"."""
    if request.channel_axis != "auto":
        return request.channel_axis
    return named_channel_axis(["c" if a.get("type") == "channel" else a["name"] for a in axes])


def _placed(axes: _Axes, multiscale: dict[str, Any], channel_axis: int | None) -> _Axes:
    """Return the axes, each with the scale and translation that its transformations add up to."""
    axes = [axis | _UNMOVED for axis in axes]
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


class ZarrWriter(Writer):
    """Writes a store with one chunk for each window. It is OME-Zarr if there is a voxel size."""

    def held_bytes(self) -> int:
        return 0 if self.tiling.is_tiled else self._chunks().work_bytes

    def put_whole(self, stage: Stage, labels: Array, details: Details) -> None:
        with self.open_tiled(stage) as sink:
            for window in self._chunks().windows:
                within = partial(lambda window, part: details(shifted(part, window)), window)
                sink.put(sink.encode(window, labels[window], within))

    @contextmanager
    def open_tiled(self, stage: Stage) -> Iterator[Sink]:
        layer, attributes = self.layer, {}
        if marked := layer.with_nodata(self.source.nodata):
            layer, nodata = marked, marked.fill
            attributes["nodata"] = nodata.item() if np.isfinite(nodata) else str(nodata)
        axes, axis = self._ome_axes(), self.array_channel_axis()
        if axes is not None and axis is not None:
            axis = int(axes[0].get("type") == "time" or axes[0]["name"] == "t")
            axes.insert(axis, {"name": "c", "type": "channel", **_UNMOVED})
        chunk_shape = with_channels(self._chunks().window_shape, axis, layer.channels)
        compress: Any = partial(imagecodecs.zstd_encode, level=_ZSTD_LEVEL)
        encoder = TileEncoder(layer, axis, chunk_shape, compress)
        with stage.open_folder(self.path) as add:

            def put(window: Window, data: bytes) -> None:
                place = map(str, encoder.place(window))
                add(Path(_FULL_RESOLUTION if axes else "", "c", *place), data)

            for name, document in self._documents(encoder, attributes, axes).items():
                add(Path(name), document.to_bytes())
            yield encoder.sink(put)

    def _chunks(self) -> Tiling:
        """Return the tiling whose windows are the store's chunks."""
        if self.tiling.is_tiled:
            return self.tiling
        extra_bytes = 3 * self.layer.pixel_bytes * self.layer.is_detailed
        return Tiling.plan(self.header, (1,) * len(self.header.shape), _CHUNK_BUDGET, extra_bytes)

    def _ome_axes(self) -> _Axes | None:
        """Return OME-Zarr's description of the axes but for channels, or None for a plain array."""
        if self.source.ngff_axes:
            return [dict(axis) for axis in self.source.ngff_axes]
        letters, is_asked_for = self.header.axes, self.suffix.startswith(".ome")
        steps = None if self.source.geotags else millimetres(self.header)
        fits = re.fullmatch("T?[XYZ]{2,3}", letters)
        if is_asked_for and not fits:
            raise OutputError(f"OME-Zarr cannot hold the axes {letters}. Use .zarr.")
        if not (is_asked_for or (fits and steps)):
            return None
        axes = []
        for place, letter in enumerate(letters):
            kind = "time" if letter == "T" else "space"
            axis = {"name": letter.lower(), "type": kind, **_UNMOVED}
            if steps and kind == "space":
                axis |= {"unit": "micrometer", "scale": abs(steps[place]) * 1000}
            axes.append(axis)
        return axes

    def _documents(self, encoder: TileEncoder, attributes: Any, axes: _Axes | None) -> Any:
        """Return the store's metadata files, by name."""
        layer, axis = encoder.layer, encoder.channel_axis
        names = with_channels(self.source.axis_names or tuple(self.header.axes.lower()), axis, "c")
        documents: dict[str, Any] = {}
        if axes:
            zarr.create_group(documents, attributes={"ome": _multiscales(axes)})
        zarr.create_array(
            documents,
            name=_FULL_RESOLUTION if axes else None,
            shape=with_channels(self.header.shape, axis, layer.channels),
            chunks=encoder.tile,
            dtype=layer.dtype,
            compressors=ZstdCodec(level=_ZSTD_LEVEL),
            fill_value=np.array(layer.fill, layer.dtype).item(),
            dimension_names=[each["name"] for each in axes] if axes else names,
            attributes=attributes,
            zarr_format=3,
        )
        return documents


def _multiscales(axes: _Axes) -> dict[str, Any]:
    """Return the "ome" attribute of an image with these axes and one resolution."""
    placement = [{"type": kind, kind: [axis[kind] for axis in axes]} for kind in _UNMOVED]
    image = {
        "axes": [{key: axis[key] for key in axis if key not in _UNMOVED} for axis in axes],
        "datasets": [{"path": _FULL_RESOLUTION, "coordinateTransformations": placement}],
    }
    return {"version": "0.5", "multiscales": [image]}
