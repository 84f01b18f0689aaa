"""Two small programs that suites run by path. Each imports only what it is measured with."""

import sys


def floor(source: str, target: str) -> None:
    """Do the least that a Python command must for a photo: start, decode, write a palette PNG."""
    import zlib

    import click  # noqa: F401
    import imageio.v3 as iio
    import numpy as np
    import PIL.Image
    import rich.console  # noqa: F401

    # Eight bands of green stand in for eight classes, and compress about as well.
    segmented = PIL.Image.fromarray(iio.imread(source)[..., 1] >> 5)
    segmented.putpalette(np.arange(0, 256, 32, dtype=np.uint8).repeat(3).tobytes())
    segmented.save(target, compress_level=1, compress_type=zlib.Z_RLE)


def peak_memory(*command: str) -> None:
    """Run a command and print its peak bytes. A child inherits its parent's, so this is small."""
    import resource
    import subprocess

    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    unit = 1 if sys.platform == "darwin" else 1024
    print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
