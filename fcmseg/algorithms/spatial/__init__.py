"""Spatial fuzzy clustering, `sfcm`, whose model docs/spatial.md states.

This module holds only what memory planning needs before any fit, so that it is quick to import.
"""

from fcmseg.backends.lattice import SPACE_AXES
from fcmseg.image import Image

# By the number of axes of space: the most passes that label a window. Each reaches one pixel.
MAX_PASSES = (0, 32, 32, 16)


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
    """Return the peak bytes a pixel, beside the image, of a fit in memory or of labelling."""
    # Three float copies while it blurs; then features, codes and two sets of memberships.
    return round(1.05 * (max(12 * channels, 6 * channels + 2 * clusters) + 4))


def label_bytes(pixels: int, channels: int, clusters: int) -> int:
    """Return the peak bytes of labelling a window of so many pixels, its halo included."""
    table_bytes = 64 * channels * clusters * bin_count(clusters)
    return pixels * bytes_a_pixel(channels, clusters) + table_bytes


def probe_bytes(pixels: int, channels: int) -> int:
    """Return what a fit in memory takes beyond `label_bytes`, for some pixels' neighbourhoods."""
    return (channels + 2) * min(1000 * pixels, 3_000_000)
