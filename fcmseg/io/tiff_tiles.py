"""Writes a tiled TIFF in any order: an empty file first, then the tiles, then where they are."""

import itertools
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import tifffile

from fcmseg.arrays import Array
from fcmseg.image import Image
from fcmseg.io.layers import Layer
from fcmseg.io.names import suffix_of
from fcmseg.io.staging import Stage
from fcmseg.io.tiff_writer import Header, deflated
from fcmseg.io.tiles import Encoder, Layout, Sink, Tile, padded
from fcmseg.io.tiling import Tiling


@contextmanager
def open_tiles(
    stage: Stage, path: Path, image: Image, legend: Layer, tiling: Tiling
) -> Iterator[Sink]:
    header = Header(suffix_of(path), image, legend, tiling.tile)
    channels = header.layer.channels
    sides = (*tiling.tile, channels) if header.axes.endswith("S") else tiling.tile
    tile = (1,) * (len(header.shape) - len(sides)) + sides
    layout = Layout(header.shape, tile, header.channel_axis if channels > 1 else None)
    offsets, sizes = np.zeros((2, *layout.grid), np.int64)
    with stage.open(path) as stream:

        def put(tiles: Iterable[Tile]) -> None:
            for each in tiles:
                place = layout.place(each)
                offsets[place], sizes[place] = stream.tell(), len(each.data)
                stream.write(each.data)

        header.write(stream, itertools.repeat(b"", math.prod(layout.grid)), tile=tiling.tile)
        stream.seek(0, 2)
        yield Sink(Encoder(header.layer, layout, _deflate if header.is_deflated else _raw), put)
        stream.seek(0)
        with tifffile.TiffFile(stream) as tiff:
            for name, numbers in ("TileOffsets", offsets), ("TileByteCounts", sizes):
                for page, own in zip(tiff.pages, numbers.reshape(len(tiff.pages), -1), strict=True):
                    page.aspage().tags[name].overwrite(tuple(own.tolist()))


def _raw(values: Array, shape: tuple[int, ...]) -> bytes:
    return padded(values, shape).tobytes()


def _deflate(values: Array, shape: tuple[int, ...]) -> bytes:
    return deflated(_raw(values, shape))
