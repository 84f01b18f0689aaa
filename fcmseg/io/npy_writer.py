"""Writes .npy files, in the source's order of axes."""

from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy

from fcmseg.image import Image
from fcmseg.io.layers import PIECE_BYTES, Classes, Layer, Memberships
from fcmseg.io.metadata import metadata_of


def write(stream: BinaryIO, suffix: str, image: Image, layer: Layer) -> None:
    axis = len(image.shape)
    has_channel_axis = isinstance(layer, Memberships) or layer.channels > 1
    if isinstance(layer, Classes):
        layer.fill = np.array(np.nan if layer.dtype.kind == "f" else 0, layer.dtype)
        if image.channel_axis is not None and metadata_of(image).family == "npy":
            axis = image.channel_axis
            has_channel_axis |= layer.channels == image.channels
    shape = list(image.shape)
    if has_channel_axis:
        shape.insert(axis, layer.channels)
    header = {
        "descr": npy.dtype_to_descr(layer.dtype),
        "fortran_order": False,
        "shape": tuple(shape),
    }
    npy.write_array_header_1_0(stream, header)
    for piece in layer.pieces(axis, max(PIECE_BYTES // layer.channels, 1)):
        stream.write(piece.tobytes())
