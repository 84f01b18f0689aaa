"""Reads PBM, PGM, PPM, PAM and PFM with their stored values."""

import numpy as np
from netpbmfile import NetpbmFile

from fcmseg.image import Image
from fcmseg.io.metadata import Metadata
from fcmseg.io.pixels import as_picture, picture_header
from fcmseg.io.reader import Reader, Request

_TEXT_KINDS = ("P1", "P2", "P3")


class NetpbmReader(Reader):
    """Reads the first image of a file, whole."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        with request.open() as stream:
            file = NetpbmFile(stream)
        request.choose(1)
        self._shape = (file.height, file.width, file.depth)
        dtype, self._largest = (np.uint8, 255) if file.dtype == bool else (file.dtype, file.maxval)
        self.has_mask, self._metadata = file.tupltype.endswith("_ALPHA"), Metadata(request.format)
        self.header = picture_header(
            self._shape, dtype, self.has_mask, self._largest, self._metadata
        )
        # Each number of a text file passes through a Python object.
        copies = 20 if file.magicnumber in _TEXT_KINDS else 1
        self.work_bytes = copies * request.size

    def decode(self) -> Image:
        with self.request.open() as stream:
            file = NetpbmFile(stream)
            frames = file.asarray().reshape(-1, *self._shape)
        pixels = frames[0]
        notice = "The file holds more data after its first image, which alone was read."
        notices = (notice,) if len(frames) > 1 else ()
        if pixels.dtype == bool:
            pixels = np.where(pixels, np.uint8(0), np.uint8(255))
        elif file.magicnumber in ("Pf", "PF"):
            pixels = pixels[::-1]  # PFM stores the bottom row first.
        return as_picture(pixels, self.has_mask, self._largest, self._metadata, notices)
