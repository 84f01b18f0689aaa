"""Reads JPEG 2000 at its full depth, with the georeferencing of a GeoJP2 file."""

import io
import math
import re
import struct

import imagecodecs
import numpy as np

from fcmseg.image import Image
from fcmseg.io.metadata import with_metadata
from fcmseg.io.pixels import cmyk_to_rgb
from fcmseg.io.reader import PictureReader, Request

_CODESTREAM = b"\xff\x4f\xff\x51"
_START_OF_TILE = b"\xff\x90\0\x0a"
_CMYK, _SRGB, _GREY = (b"colr\1\0\0" + code.to_bytes(4) for code in (12, 16, 17))
_GEOTIFF_BOX = b"uuid" + bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03")


class Jpeg2000Reader(PictureReader):
    """Reads a JP2 file or a bare codestream, whole."""

    def read_header(self, request: Request) -> None:
        with request.open() as stream:
            head = stream.read(4096)
            marker = b"" if head.startswith(_CODESTREAM) else b"jp2c"
            while marker + _CODESTREAM not in head and (more := stream.read(len(head))):
                head += more
            start = head.index(marker + _CODESTREAM) + len(marker)
            size = struct.unpack_from(">8x8IHB", head + stream.read(64), start)
        right, bottom, left, top, tile_width, tile_height, tile_x, tile_y, channels, depth = size
        request.choose(1)
        self._tiles = -((tile_x - right) // tile_width) * -((tile_y - bottom) // tile_height)
        self._boxes, largest = head[:start], 2 ** ((depth & 0x7F) + 1) - 1
        self._is_cmyk = _CMYK in self._boxes and channels == 4
        shape = (bottom - top, right - left, channels - self._is_cmyk)
        dtype = f"{'i' if depth & 0x80 else 'u'}{np.min_scalar_type(largest).itemsize}"
        self.has_alpha = _has_alpha(self._boxes, shape[-1])
        self.describe(shape, dtype, largest)
        self.header = self._georeferenced(self.header)
        # OpenJPEG decodes to 32 bits, and copies the coded data.
        self.work_bytes = 3 * request.size + 5 * math.prod(shape[:2]) * channels

    def decode(self) -> Image:
        data = self.request.read()
        # The decoder would leave missing tiles black.
        if data.count(_START_OF_TILE, len(self._boxes)) < self._tiles:
            raise EOFError("some of its tiles are missing")
        pixels = np.atleast_3d(imagecodecs.jpeg2k_decode(data, planar=False))
        if self._is_cmyk:
            pixels = cmyk_to_rgb(pixels, None)
        has_alpha = _has_alpha(self._boxes, pixels.shape[-1])
        box = re.search(rb"colr[\x02\x03]..(....)", self._boxes, re.DOTALL)
        icc = self._boxes[box.start(1) :][: int.from_bytes(box[1])] if box else None
        return self._georeferenced(self.picture(pixels, has_alpha, icc=icc))

    def _georeferenced(self, image: Image) -> Image:
        """Return `image` with the georeferencing of the file's GeoTIFF box, if it has one."""
        if _GEOTIFF_BOX not in self._boxes:
            return with_metadata(image, is_map=b"gml.root-instance" in self._boxes)

        from tifffile import TiffFile

        from fcmseg.io.formats.tiff.geo import georeferenced

        with TiffFile(io.BytesIO(self._boxes.partition(_GEOTIFF_BOX)[2])) as tiff:
            return georeferenced(image, tiff.pages.first)


def _has_alpha(boxes: bytes, channels: int) -> bool:
    """Return whether a channel is defined as alpha or, undefined, is one more than the colours."""
    _, found, box = boxes.partition(b"cdef")
    if not found:
        is_one_extra = (channels == 4 and _SRGB in boxes) or (channels == 2 and _GREY in boxes)
        return is_one_extra and _GEOTIFF_BOX not in boxes
    definitions = struct.iter_unpack(">3H", box[2 : 2 + 6 * int.from_bytes(box[:2])])
    return any(kind in (1, 2) for _, kind, _ in definitions)
