"""Reads HEIC and HEIF. libheif turns the picture upright."""

from typing import Any

import numpy as np
import pillow_heif

from fcmseg.image import Image
from fcmseg.io.metadata import Metadata
from fcmseg.io.request import Request
from fcmseg.io.samples import as_picture


def read(request: Request) -> Image:
    file = pillow_heif.open_heif(request.stream, convert_hdr_to_8bit=False, hdr_to_16bit=False)
    primary_first = sorted(range(len(file)), key=lambda index: index != file.primary_index)
    index, notices = request.choose(len(file))
    picture: Any = file[primary_first[index]]
    bits = picture.info["bit_depth"]
    channels = len(picture.mode.partition(";")[0])
    request.admit((*picture.size[::-1], channels), np.uint16 if bits > 8 else np.uint8)
    # A copy, since libheif owns the decoded buffer.
    pixels = np.atleast_3d(np.array(picture))
    metadata = Metadata("picture", icc=picture.info.get("icc_profile"))
    return as_picture(pixels, picture.has_alpha, 2**bits - 1, metadata, notices)
