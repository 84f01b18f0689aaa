"""Reads JPEG 2000 at its full depth, with the georeferencing of a GeoJP2 file."""

import io
import logging
import re
import struct

import imagecodecs
import numpy as np

from fcmseg.image import Image
from fcmseg.io.metadata import Metadata
from fcmseg.io.request import Request
from fcmseg.io.samples import as_picture, cmyk_to_rgb

logging.getLogger("imagecodecs").addHandler(logging.NullHandler())

_CODESTREAM = b"\xff\x4f\xff\x51"
_CMYK, _SRGB, _GREY = (b"colr\1\0\0" + code.to_bytes(4) for code in (12, 16, 17))
_GEOTIFF_BOX = b"uuid" + bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03")


def read(request: Request) -> Image:
    data = request.stream.read()
    start = 0 if data.startswith(_CODESTREAM) else data.index(b"jp2c" + _CODESTREAM) + 4
    right, bottom, left, top, channels, depth = struct.unpack_from(">8x4I16xHB", data, start)
    bits = (depth & 0x7F) + 1
    request.admit((bottom - top, right - left, channels), np.min_scalar_type(2**bits - 1))
    request.choose(1)
    width, height, x, y = struct.unpack_from(">24x4I", data, start)
    # The decoder would leave the missing tiles black.
    if data.count(b"\xff\x90\0\x0a", start) < -((x - right) // width) * -((y - bottom) // height):
        raise EOFError("some of its tiles are missing")
    pixels = np.atleast_3d(imagecodecs.jpeg2k_decode(data, planar=False))
    boxes = data[:start]
    metadata = Metadata("picture", icc=_profile(boxes))
    if _CMYK in boxes and channels == 4:
        pixels = cmyk_to_rgb(pixels, None)
    image = as_picture(pixels, _has_alpha(boxes, pixels.shape[-1]), 2**bits - 1, metadata)
    if _GEOTIFF_BOX not in boxes:
        return image

    from tifffile import TiffFile

    from fcmseg.io.geotiff import georeferenced

    with TiffFile(io.BytesIO(boxes.partition(_GEOTIFF_BOX)[2])) as tiff:
        return georeferenced(image, tiff.pages.first)


def _has_alpha(boxes: bytes, channels: int) -> bool:
    """By the channel definitions. Without them, a channel beyond a picture's colours is alpha."""
    _, found, box = boxes.partition(b"cdef")
    if not found:
        is_one_extra = (channels == 4 and _SRGB in boxes) or (channels == 2 and _GREY in boxes)
        return is_one_extra and _GEOTIFF_BOX not in boxes
    definitions = struct.iter_unpack(">3H", box[2 : 2 + 6 * int.from_bytes(box[:2])])
    return any(kind in (1, 2) for _, kind, _ in definitions)


def _profile(boxes: bytes) -> bytes | None:
    box = re.search(rb"colr[\x02\x03]..(....)", boxes, re.DOTALL)
    return boxes[box.start(1) :][: int.from_bytes(box[1])] if box else None
