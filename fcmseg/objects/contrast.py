"""Says how far each pixel's value stands out from the other classes, which guides the watershed."""

from collections.abc import Sequence

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.objects.blocks import Block, PixelMap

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


def roughness(contrasts: PixelMap, blocks: Sequence[Block]) -> float:
    """Return the mean step in contrast between neighbours in a row, as a share of full contrast."""
    space = blocks[0].space

    def sums(index: int) -> tuple[int, int]:
        rows = space.read(contrasts, blocks[index].overlapped)[blocks[index].own[:-1]]
        left, right = rows[..., :-1], rows[..., 1:]
        low = np.minimum(left, right)
        steps = (np.maximum(left, right) - low)[low != 0]
        return int(steps.sum()), len(steps)

    total, count = map(sum, zip(*space.map(sums, len(blocks)), strict=True))
    return float(total / max(count, 1) / FULL_CONTRAST)
