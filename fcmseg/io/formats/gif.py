"""Reads GIF through Pillow. imageio composes frames wrongly when their palettes differ."""

import struct
from typing import Any

from fcmseg.arrays import Array
from fcmseg.io.formats.pillow import PillowReader
from fcmseg.io.pixels import is_grey
from fcmseg.io.reader import too_short

# One code of LZW stands for at most this many pixels, and takes over a byte.
_MAX_GIF_PIXELS_PER_BYTE = 4096
# A GIF may draw on a part of its canvas, but on a huge one not on so small a share.
_HUGE_CANVAS_PIXELS, _MIN_DRAWN_SHARE = 4096**2, 0.01


class GifReader(PillowReader):
    """Reads a GIF, after stepping over its blocks to see that it is whole."""

    plugins = ("GIF",)

    def inspect(self, file: Any) -> None:
        drawn = _drawn_pixels(self.request.read())
        canvas = file.width * file.height
        if drawn > _MAX_GIF_PIXELS_PER_BYTE * self.request.size:
            raise too_short()
        if canvas > _HUGE_CANVAS_PIXELS and drawn < _MIN_DRAWN_SHARE * canvas:
            raise ValueError(f"its frames cover under {_MIN_DRAWN_SHARE:.0%} of its canvas")

    def shown_mode(self, file: Any, frames: int) -> str:
        # Each frame may bring its own colours and transparency.
        return "RGBA" if frames > 1 else super().shown_mode(file, frames)

    def decode_frames(self, file: Any, frames: range, mode: str) -> Array:
        pixels = super().decode_frames(file, frames, mode)
        return pixels[..., 2:] if len(frames) > 1 and is_grey(pixels) else pixels


def _drawn_pixels(data: bytes) -> int:
    """Return the total area of a GIF's frames. Raises if it has no end marker.

    Pillow takes a file that was cut between two frames for a shorter animation.
    """

    def table_bytes(flags: int) -> int:
        return 6 << (flags & 7) if flags & 0x80 else 0

    place, drawn = 13 + table_bytes(data[10]), 0
    try:
        while (kind := data[place]) != ord(";"):
            if kind not in b",!":
                place += 1  # Some writers pad between blocks.
                continue
            if kind == ord(","):
                width, height, flags = struct.unpack_from("<2HB", data, place + 5)
                drawn += width * height
                place += 9 + table_bytes(flags)
            place += 2
            while data[place]:
                place += data[place] + 1
            place += 1
    except (IndexError, struct.error):
        raise EOFError("the GIF has no end marker") from None
    return drawn
