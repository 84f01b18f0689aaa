"""Reads PBM, PGM, PPM, PAM and PFM with their stored values."""

import numpy as np
from netpbmfile import NetpbmFile

from fcmseg.image import Image
from fcmseg.io.metadata import Metadata
from fcmseg.io.request import Request
from fcmseg.io.samples import as_picture


def read(request: Request) -> Image:
    file = NetpbmFile(request.stream)
    shape = (file.height, file.width, file.depth)
    request.admit(shape, file.dtype)
    request.choose(1)
    frames = file.asarray().reshape(-1, *shape)
    pixels = frames[0]
    notice = "The file holds more data after its first image, which alone was read."
    notices = (notice,) if len(frames) > 1 else ()
    largest = file.maxval
    if pixels.dtype == bool:
        pixels, largest = np.where(pixels, np.uint8(0), np.uint8(255)), 255
    elif file.magicnumber in ("Pf", "PF"):
        pixels = pixels[::-1]  # PFM stores the bottom row first.
    has_alpha = file.tupltype.endswith("_ALPHA")
    return as_picture(pixels, has_alpha, largest, Metadata("picture"), notices)
