"""Gives pydicom a plugin that decodes every kind of JPEG with imagecodecs.

pydicom's own plugins for lossless JPEG, JPEG-LS and 12-bit JPEG would need three more libraries.
"""

import re
from typing import Any

import imagecodecs
import numpy as np
from pydicom import uid
from pydicom.pixels import get_decoder

PLUGIN = "fcmseg"
_JPEG = uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1
_JPEG_LS = uid.JPEGLSLossless, uid.JPEGLSNearLossless
_JPEG_2000 = uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K
SYNTAXES = (*_JPEG, *_JPEG_LS, *_JPEG_2000)
_ADOBE_YCBCR = rb".{2,256}\xff\xee\0\x0eAdobe.{6}\x01"
_END_OF_IMAGE = b"\xff\xd9"


def is_available(syntax: str) -> bool:
    """Return whether the plugin decodes a transfer syntax. pydicom asks for it by this name."""
    return syntax in SYNTAXES


def decode_frame(data: bytes, runner: Any) -> bytearray:
    """Return one frame's samples, interleaved. pydicom corrects their signs and colours."""
    syntax, samples = runner.transfer_syntax, runner.samples_per_pixel
    # libjpeg would fill the rest with grey.
    if _END_OF_IMAGE not in data:
        raise EOFError("a frame is cut short")
    if syntax in _JPEG:
        # The samples are left as they are stored, for pydicom to convert.
        space = "RGB" if samples == 3 else None
        pixels = imagecodecs.jpeg8_decode(data, colorspace=space, outcolorspace=space)
        if samples == 3 and re.match(_ADOBE_YCBCR, data, re.DOTALL):
            runner.set_option("photometric_interpretation", "YBR_FULL")
    elif syntax in _JPEG_LS:
        pixels = imagecodecs.jpegls_decode(data)
    else:
        pixels = imagecodecs.jpeg2k_decode(data, planar=False)
        if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):
            runner.set_option("photometric_interpretation", "RGB")
    if np.atleast_3d(pixels).shape != (runner.rows, runner.columns, samples):
        raise ValueError("a frame is not of the size that the header declares")
    runner.set_option("planar_configuration", 0)
    # pydicom may correct the signs in place.
    return bytearray(pixels.astype(runner.pixel_dtype, copy=False).tobytes())


for _syntax in SYNTAXES:
    get_decoder(_syntax).add_plugin(PLUGIN, (__name__, "decode_frame"))
