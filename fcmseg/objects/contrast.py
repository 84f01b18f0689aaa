"""Says how far each pixel's value stands out from the other classes, which guides the watershed."""

from collections.abc import Sequence

import numpy as np

from fcmseg.arrays import Array, Floats

# A contrast is stored in a byte, in which this is that of a class's own center.
FULL_CONTRAST = 100


def contrasts(features: Floats, labels: Array, centers: Floats, chosen: Sequence[bool]) -> Array:
    """Return each row's contrast as uint8, and 0 for the rows of classes that are not `chosen`.

    That is how far the row lies along the way from another class's center to its own class's, for
    the class that makes this least. The rim of an object, and the seam between two, have little.
    """
    found = np.zeros(len(labels), np.uint8)
    for index in np.flatnonzero(chosen):
        ways = centers[index] - centers
        lengths = np.square(ways).sum(axis=1)
        if len(rows := np.flatnonzero(labels == index + 1)) and (is_other := lengths > 0).any():
            axes = ways[is_other] / lengths[is_other, np.newaxis]
            shares = 1 + (axes @ (features[rows] - centers[index]).T).min(axis=0)
            found[rows] = np.rint(shares * FULL_CONTRAST).clip(0, 255)
    return found
