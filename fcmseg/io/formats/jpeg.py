"""Reads JPEG, and the unrelated pictures of an MPO file."""

import io
import re
from typing import Any

import numpy as np
import PIL.Image

from fcmseg.arrays import Array
from fcmseg.errors import InputError
from fcmseg.io.formats.pillow import PillowReader
from fcmseg.io.reader import Request, too_short

# Huffman coding takes at least one bit for each block of 8 by 8 pixels.
_MAX_PIXELS_PER_BYTE = 512
# Arithmetic coding has no such bound, and may rightly end before its last block.
_ARITHMETIC_FRAME = rb"(?s)\xff[\xc9\xca]\0.\x08"
_DEEP_FRAME = rb"\xff[\xc1-\xc3]\0[\x0b\x11][\x0c\x10]"
_END_OF_SCAN = rb"\xff[^\0\xd0-\xd7\xff]"


class JpegReader(PillowReader):
    """Reads a JPEG through Pillow. As a mask or a label map, it must be black and white."""

    plugins = ("JPEG",)

    def read_header(self, request: Request) -> None:
        try:
            super().read_header(request)
        except ValueError:
            if re.search(_DEEP_FRAME, request.read()):
                raise InputError(
                    f"{request.name} is a JPEG of over 8 bits, which is not read. Save it as TIFF."
                ) from None
            raise

    def inspect(self, file: Any) -> None:
        is_short = file.width * file.height > _MAX_PIXELS_PER_BYTE * self.request.size
        if is_short and not re.search(_ARITHMETIC_FRAME, self._content(file)):
            raise too_short()

    def choose_frames(self, file: Any) -> tuple[range, tuple[str, ...]]:
        index, notices = self.request.choose(getattr(file, "n_frames", 1))
        file.seek(index)
        return range(index, index + 1), notices

    def shown_mode(self, file: Any, frames: int) -> str:
        return "L" if self.request.as_numbers else super().shown_mode(file, frames)

    def decoder_bytes(self, file: Any, frames: int) -> int:
        # A progressive file's 16-bit coefficients are held to its last scan, before the result.
        per_pixel = file.layers * ("progressive" in file.info) + 3 * self.request.as_numbers
        return super().decoder_bytes(file, frames) + int(file.width * file.height * per_pixel)

    def decode_frames(self, file: Any, frames: range, mode: str) -> Array:
        pixels = super().decode_frames(file, frames, mode)
        # Where the data ends early, libjpeg leaves the last blocks mid-grey without a word.
        if {*np.ravel(file.getpixel((-1, -1)))} <= {127, 128} and _ends_early(self._content(file)):
            raise too_short()
        return _two_levels(pixels, self.request.name) if self.request.as_numbers else pixels

    def _content(self, file: Any) -> bytes:
        """Return the file's bytes, from the start of the picture that is chosen in it."""
        return self.request.read()[getattr(file, "offset", 0) :]


def _ends_early(data: bytes) -> bool:
    """Return whether the first scan lacks blocks: then bytes added to it change the picture."""

    def thumbnail(content: bytes) -> bytes:
        with PIL.Image.open(io.BytesIO(content), formats=["JPEG"]) as file:
            file.draft(None, (1, 1))
            return file.tobytes()

    stream = io.BytesIO(data)
    PIL.Image.open(stream, formats=["JPEG"])  # It stops where the first scan's data begins.
    marker = re.compile(_END_OF_SCAN).search(data, stream.tell())
    if marker is None or re.search(_ARITHMETIC_FRAME, data[: stream.tell()]):
        return False
    # The filler has each restart marker, since the decoder may be waiting for one.
    filler = b"".join(bytes([*range(1, 255), 0xFF, restart]) for restart in range(0xD0, 0xD8))
    return thumbnail(data) != thumbnail(data[: marker.start()] + filler + data[marker.start() :])


def _two_levels(grey: Array, name: str) -> Array:
    """Return a black and white JPEG without its specks, which would count as inside a mask."""
    top = int(grey.max())
    bright = np.count_nonzero(grey > 3 * top // 4)
    between = np.count_nonzero(grey > top // 4) - bright
    if between > bright // 2:
        raise InputError(
            f"{name} is a JPEG that is not black and white, and JPEG does not keep values. "
            "Give the mask or label map as PNG or TIFF."
        )
    return np.asarray((grey > top // 2) * np.uint8(255))
