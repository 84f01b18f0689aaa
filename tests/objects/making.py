"""Label images for the tests of objects, and spaces that cut them into blocks of any size."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from fcmseg.image import Image
from fcmseg.objects.blocks import Space


def patches(shape, classes=3, blur=1.0, seed=0):
    """Patches of every size, of labels from 1."""
    noise = np.random.default_rng(seed).normal(size=(classes, *shape))
    return ndimage.gaussian_filter(noise, (0, *[blur] * len(shape))).argmax(0).astype(np.uint8) + 1


def balls(shape, centers, radius, spacing=None):
    """Where a pixel lies within `radius` of one of the centers, all in true lengths."""
    places = np.moveaxis(np.indices(shape), 0, -1) * (spacing or 1)
    return np.any([np.linalg.norm(places - each, axis=-1) <= radius for each in centers], axis=0)


def space_of(labels, block_pixels=None, is_held=True, spacing=None):
    """The space of a label image, whose blocks have at most so many pixels."""

    class Cut(Space):
        def blocks(self, pixel_bytes, max_pixels):
            return super().blocks(pixel_bytes, block_pixels or max_pixels)

    header = replace(Image.from_array(labels, None), spacing=spacing)
    return Cut.of(header, is_held, threads=2)
