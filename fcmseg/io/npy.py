"""Reads NumPy's .npy files, but never a pickle."""

from dataclasses import replace

import numpy as np
from numpy.lib import format as npy

from fcmseg.errors import InputError
from fcmseg.image import Image
from fcmseg.io.metadata import Metadata
from fcmseg.io.request import Request
from fcmseg.io.samples import packed


def read(request: Request) -> Image:
    stream = request.stream
    is_first_version = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if dtype.kind not in "buif":
        held = "pickled objects" if dtype.hasobject else f"values of type {dtype}"
        raise InputError(f"{request.name} holds {held}. Save an array of real numbers.")
    request.admit(shape, dtype)
    request.choose(1)
    stream.seek(0)
    image = Image.from_array(npy.read_array(stream, allow_pickle=False), request.channel_axis)
    pixels, peak = (image.pixels.view(np.uint8), 1.0) if dtype.kind == "b" else (image.pixels, None)
    return replace(image, pixels=packed(pixels), peak=peak, metadata=Metadata("npy"))
