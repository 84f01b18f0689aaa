"""Lays the slices of a volume out on one sheet."""

import math

import numpy as np

from fcmseg.arrays import Array
from fcmseg.image import Image
from fcmseg.io.metadata import metadata_of

MOST_SLICES = 16


def montage(image: Image, labels: Array) -> Array:
    """A plane of labels: the image itself, or evenly spaced slices that hold a class."""
    metadata = metadata_of(image)
    if metadata.family == "nifti":
        labels = _axial(labels, metadata.affine)
    labels = np.atleast_2d(labels)
    if labels.ndim == 2:
        return labels
    height, width = labels.shape[-2:]
    filled = np.argwhere(labels.any(axis=(-2, -1)))
    count = min(len(filled), MOST_SLICES)
    columns = math.ceil(math.sqrt(count))
    sheet = np.zeros((math.ceil(count / columns), height, columns, width), labels.dtype)
    for place in range(count):
        index = filled[(2 * place + 1) * len(filled) // (2 * count)]
        sheet[place // columns, :, place % columns] = labels[tuple(index)]
    return sheet.reshape(-1, columns * width)


def _axial(labels: Array, affine: Array | None) -> Array:
    """Slices from the feet up, with the front at the top and the subject's right on the right."""
    if affine is not None and labels.ndim == 3 and min(labels.shape) > 1:
        from nibabel.orientations import apply_orientation, io_orientation

        labels = apply_orientation(labels, io_orientation(affine))
    return np.flip(np.atleast_2d(labels.squeeze().T), axis=-2)
