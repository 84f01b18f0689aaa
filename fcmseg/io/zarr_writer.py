"""Writes a Zarr 3 array, or an OME-Zarr 0.5 image of one resolution."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np

from fcmseg.arrays import Array
from fcmseg.errors import OutputError
from fcmseg.image import Image
from fcmseg.io.arrays import stored_channel_axis
from fcmseg.io.layers import Layer, choose_nodata
from fcmseg.io.metadata import metadata_of
from fcmseg.io.microscopy import millimetres
from fcmseg.io.names import suffix_of
from fcmseg.io.staging import Stage
from fcmseg.io.tiles import Encoder, Layout, Sink, Tile, padded
from fcmseg.io.tiling import Tiling

_ZSTD_LEVEL = 1
_FULL_RESOLUTION = "0"


@contextmanager
def open_tiles(
    stage: Stage, path: Path, image: Image, legend: Layer, tiling: Tiling
) -> Iterator[Sink]:
    source = metadata_of(image)
    axes = _ome_axes(image, path)
    axis = stored_channel_axis(image, legend)
    if axes is not None and axis is not None:
        axis = int(axes[0].get("type") == "time" or axes[0]["name"] == "t")
        axes.insert(axis, {"name": "c", "type": "channel", "scale": 1.0, "translation": 0.0})
    names = [each["name"] for each in axes] if axes else _plain_names(image, axis)
    layout = Layout.of(image.shape, tiling.block, axis, legend.channels)
    attributes = {}
    if legend.declares_nodata(source.nodata) and (
        (nodata := choose_nodata(legend, source.nodata)) is not None
    ):
        legend.fill = nodata
        attributes["nodata"] = nodata.item() if np.isfinite(nodata) else str(nodata)
    chunks = Path(_FULL_RESOLUTION if axes else "", "c")
    with stage.open_folder(path) as add:

        def put(tiles: Iterable[Tile]) -> None:
            for tile in tiles:
                add(chunks.joinpath(*map(str, layout.place(tile))), tile.data)

        for name, document in _documents(layout, legend, names, attributes, axes).items():
            add(Path(name), document.to_bytes())
        yield Sink(Encoder(legend, layout, _compress), put)


def _compress(values: Array, shape: tuple[int, ...]) -> bytes:
    little = padded(values, shape).astype(values.dtype.newbyteorder("<"), copy=False)
    return bytes(imagecodecs.zstd_encode(little.tobytes(), _ZSTD_LEVEL))


def _plain_names(image: Image, channel_axis: int | None) -> list[str]:
    names = list(metadata_of(image).axis_names or image.axes.lower())
    if channel_axis is not None:
        names.insert(channel_axis, "c")
    return names


def _ome_axes(image: Image, path: Path) -> list[dict[str, Any]] | None:
    """None for a plain array, which has no place for a voxel size."""
    if own := metadata_of(image).ngff_axes:
        return [dict(axis) for axis in own]
    steps = None if metadata_of(image).geotags else millimetres(image)
    is_asked_for = suffix_of(path).startswith(".ome")
    if not re.fullmatch("T?[XYZ]{2,3}", image.axes):
        if is_asked_for:
            raise OutputError(f"OME-Zarr cannot hold the axes {image.axes}. Use .zarr.")
        return None
    if not (is_asked_for or steps):
        return None
    axes = []
    for place, letter in enumerate(image.axes):
        kind = "time" if letter == "T" else "space"
        axis = {"name": letter.lower(), "type": kind, "scale": 1.0, "translation": 0.0}
        if steps and kind == "space":
            axis |= {"unit": "micrometer", "scale": abs(steps[place]) * 1000}
        axes.append(axis)
    return axes


def _documents(
    layout: Layout,
    legend: Layer,
    names: list[str],
    attributes: dict[str, Any],
    axes: list[dict[str, Any]] | None,
) -> dict[str, Any]:
    """The store's metadata files, by name."""
    import zarr
    from zarr.codecs import ZstdCodec

    documents: dict[str, Any] = {}
    if axes:
        zarr.create_group(documents, attributes={"ome": _multiscales(axes)})
    zarr.create_array(
        documents,
        name=_FULL_RESOLUTION if axes else None,
        shape=layout.shape,
        chunks=layout.tile,
        dtype=legend.dtype,
        compressors=ZstdCodec(level=_ZSTD_LEVEL),
        fill_value=legend.fill.item(),
        dimension_names=names,
        attributes=attributes,
        zarr_format=3,
    )
    return documents


def _multiscales(axes: list[dict[str, Any]]) -> dict[str, Any]:
    kinds = "scale", "translation"
    placement = [{"type": kind, kind: [axis[kind] for axis in axes]} for kind in kinds]
    image = {
        "axes": [{key: axis[key] for key in axis if key not in kinds} for axis in axes],
        "datasets": [{"path": _FULL_RESOLUTION, "coordinateTransformations": placement}],
    }
    return {"version": "0.5", "multiscales": [image]}
