"""Opens an output that takes its pixels a block at a time, in any order."""

import zlib
from contextlib import AbstractContextManager
from importlib import import_module
from pathlib import Path

import numpy as np

from fcmseg.arrays import Array
from fcmseg.backends.protocol import label_dtype
from fcmseg.image import Image
from fcmseg.io.layers import Classes, Labels, Layer, Memberships
from fcmseg.io.names import family_of
from fcmseg.io.staging import Stage
from fcmseg.io.tiles import Sink
from fcmseg.io.tiling import Tiling

# The module that writes each family in tiles.
TILED_FAMILIES = {"tiff": "tiff_tiles", "npy": "npy_writer", "zarr": "zarr_writer"}


def open_tiled(
    stage: Stage,
    kind: str,
    path: Path,
    image: Image,
    tiling: Tiling,
    *,
    palette: Array,
    colours: Array,
    has_gaps: bool,
) -> AbstractContextManager[Sink]:
    """`kind` is "image", "labels" or "memberships". No pixel of `image` is looked at."""
    legend = _legend(kind, palette, colours)
    # A header comes before the labels that these are otherwise found from.
    legend.has_gaps = has_gaps
    legend.checksum = zlib.crc32(ascii((path.name, image.shape, palette.tolist())).encode())
    writer = import_module(f"fcmseg.io.{TILED_FAMILIES[family_of(path)]}")
    opened: AbstractContextManager[Sink] = writer.open_tiles(stage, path, image, legend, tiling)
    return opened


def _legend(kind: str, palette: Array, colours: Array) -> Layer:
    """The output for an image with one pixel of each label."""
    classes = len(palette)
    labels = np.arange(classes + 1, dtype=label_dtype(classes))
    if kind == "image":
        return Classes(labels, palette)
    if kind == "labels":
        return Labels(labels, colours)
    return Memberships(labels, (), classes)
