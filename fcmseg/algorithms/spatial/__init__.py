"""The neighbour term and the bias field of `sfcm` and `gmm`, whose model docs/spatial.md states.

`fit.add_spatial_term` adds them to a model that was fitted by value, and a `labeller.Labeller`
applies that. This module holds only what memory planning needs, so that it is quick to import.
"""

from fcmseg.backends.lattice import SPACE_AXES
from fcmseg.image import Image

# By the number of axes of space: the most passes that label a window. Each reaches one pixel.
MAX_PASSES = (0, 32, 32, 16)
# The planes of the pixels that a fit samples take at most so many bytes and pixels.
SAMPLE_BYTES, MAX_SAMPLE_PIXELS = 22_000_000, 1 << 20


def halo(header: Image, passes: int) -> tuple[int, ...]:
    """Return how far so many passes reach along each axis of an image: 0 where it is not space."""
    axes = zip(header.axes, header.shape, strict=True)
    return tuple(passes * (name in SPACE_AXES and length > 1) for name, length in axes)


def max_halo(header: Image) -> tuple[int, ...]:
    """Return the widest halo that any model needs along each axis of this image."""
    return halo(header, MAX_PASSES[sum(halo(header, 1))])


def bin_count(clusters: int) -> int:
    """Return the number of bins in a class's histogram of one channel, a power of two."""
    return max(256, 1 << (8 * clusters - 1).bit_length())


def bytes_a_pixel(channels: int, clusters: int) -> int:
    """Return the peak bytes a pixel, beside the image, of labelling."""
    # The features and costs, with two blurred copies and their costs, or two sets of memberships.
    return round(1.05 * (4 * channels + 2 * clusters + max(8 * channels, 2 * clusters + 2) + 2))


def label_bytes(pixels: int, channels: int, clusters: int) -> int:
    """Return the peak bytes of labelling a window of so many pixels, its halo included."""
    table_bytes = 64 * channels * clusters * bin_count(clusters)
    return pixels * bytes_a_pixel(channels, clusters) + table_bytes


def sample_size(header: Image, clusters: int) -> int:
    """Return how many pixels of such an image a fit may sample."""
    pixel_bytes = bytes_a_pixel(header.channels, clusters) + 4 * header.channels
    return min(SAMPLE_BYTES // pixel_bytes, MAX_SAMPLE_PIXELS)


def probe_bytes(pixels: int, channels: int) -> int:
    """Return what a fit in memory takes beyond `label_bytes`, for its sample and probed pixels."""
    return min(100 * pixels * (channels + 2), 16_000_000)
