"""Reads BMP, WebP and rarer pictures through imageio.

Pillow reads their headers first, since imageio tells nothing of palettes or transparency, and would
hand any file to any of Pillow's plugins, of which some start other programs.
"""

from functools import partial
from typing import Any, cast

import imageio.v3 as iio
import numpy as np

from fcmseg.arrays import Array
from fcmseg.io.formats.pillow import PillowReader, read_orientation
from fcmseg.io.pixels import upright


class ImageioReader(PillowReader):
    """Decodes a picture with imageio's Pillow plugin, in the mode that a viewer shows."""

    # TGA has no signature, so it is tried last.
    plugins = ("BMP", "WEBP", "PCX", "QOI", "SUN", "TGA")

    def decoder_bytes(self, file: Any, frames: int) -> int:
        # imageio converts the frame and copies it as bytes, and libwebp has two canvases.
        copies = (3 if file.format == "WEBP" else 1) * 4 * file.width * file.height
        return super().decoder_bytes(file, frames) + int(copies) + self.request.size

    def decode_frames(self, file: Any, frames: range, mode: str) -> Array:
        with self.request.open() as stream, iio.imopen(stream, "r", plugin="pillow") as plugin:
            read = partial(cast(Any, plugin).read, mode=mode, writeable_output=False)
            if len(frames) == 1:
                # Converting to the mode that it has would copy it.
                still = read(index=0, mode=None if file.mode == mode != "P" else mode)
                pixels = np.atleast_3d(still)[np.newaxis]
            else:
                pixels = np.empty((len(frames), file.height, file.width, len(mode)), np.uint8)
                for index in frames:
                    pixels[index] = np.atleast_3d(read(index=index))
        # imageio's own rotation mirrors the channels of a palette picture.
        return upright(pixels, read_orientation(file))
