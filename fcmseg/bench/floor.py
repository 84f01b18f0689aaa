"""The least that a Python command must do for a photo: start, decode, write a palette PNG.

Run as a script, with the input and the output as arguments.
"""

import sys
import zlib

import click  # noqa: F401
import imageio.v3 as iio
import numpy as np
import PIL.Image
import rich.console  # noqa: F401

if __name__ == "__main__":
    source, target = sys.argv[1:]
    # Eight bands of green stand in for eight classes, and compress about as well.
    segmented = PIL.Image.fromarray(iio.imread(source)[..., 1] >> 5)
    segmented.putpalette(np.arange(0, 256, 32, dtype=np.uint8).repeat(3).tobytes())
    segmented.save(target, compress_level=1, compress_type=zlib.Z_RLE)
