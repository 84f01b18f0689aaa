"""Reads PBM, PGM, PPM, PAM and PFM with their stored values."""

import numpy as np
from netpbmfile import NetpbmFile

from fcmseg.image import Image
from fcmseg.io.reader import PictureReader, Request


class NetpbmReader(PictureReader):
    """Reads the first image of a file, whole."""

    def read_header(self, request: Request) -> None:
        with request.open() as stream:
            file = NetpbmFile(stream)
        request.choose(1)
        self._shape = (file.height, file.width, file.depth)
        dtype, largest = (np.uint8, 255) if file.dtype == bool else (file.dtype, file.maxval)
        self.has_alpha = file.tupltype.endswith("_ALPHA")
        self.describe(self._shape, dtype, largest)
        # Each number of a text file passes through a Python object.
        self.work_bytes = request.size * (20 if file.magicnumber in ("P1", "P2", "P3") else 1)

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
        return self.picture(pixels, self.has_alpha, notices)
