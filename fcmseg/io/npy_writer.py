"""Writes .npy files, in the source's order of axes."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy

from fcmseg.arrays import Array
from fcmseg.image import Image
from fcmseg.io.arrays import stored_channel_axis
from fcmseg.io.layers import PIECE_BYTES, Classes, Layer
from fcmseg.io.raw import RawArray
from fcmseg.io.staging import Stage
from fcmseg.io.tiles import Encoder, Layout, Sink, Tile
from fcmseg.io.tiling import Tiling


def write(stream: BinaryIO, suffix: str, image: Image, layer: Layer) -> None:
    axis = _begin(stream, image, layer, image.shape).channel_axis
    step = max(PIECE_BYTES // layer.channels, 1)
    for piece in layer.pieces(len(image.shape) if axis is None else axis, step):
        stream.write(piece.tobytes())


@contextmanager
def open_tiles(
    stage: Stage, path: Path, image: Image, legend: Layer, tiling: Tiling
) -> Iterator[Sink]:
    with stage.open(path) as stream:
        layout = _begin(stream, image, legend, tiling.block)
        stored = RawArray(path, stream.tell(), layout.shape, legend.dtype)

        def put(tiles: Iterable[Tile]) -> None:
            for tile in tiles:
                stored.write(stream, tile.window, tile.data)

        yield Sink(Encoder(legend, layout, _raw), put)


def _begin(stream: BinaryIO, image: Image, layer: Layer, block: tuple[int, ...]) -> Layout:
    if isinstance(layer, Classes):
        layer.fill = np.array(np.nan if layer.dtype.kind == "f" else 0, layer.dtype)
    layout = Layout.of(image.shape, block, stored_channel_axis(image, layer), layer.channels)
    descr = npy.dtype_to_descr(layer.dtype)
    npy.write_array_header_1_0(
        stream, {"descr": descr, "fortran_order": False, "shape": layout.shape}
    )
    return layout


def _raw(values: Array, shape: tuple[int, ...]) -> bytes:
    return values.tobytes()
