"""The preview of regions: their borders, drawn on the image itself."""

import math
from typing import BinaryIO

import numpy as np
import PIL.Image

from fcmseg.arrays import Array, Mask

LINE_COLOUR = (255, 230, 0)
# Lines widen with every so many pixels of an image's side, so that they show when it fits a screen.
SIDE_PER_PIXEL = 1000


def write_borders(stream: BinaryIO, picture: Array, labels: Array) -> None:
    """Draw the labels' borders on an 8-bit RGB picture, and write a PNG in which 0 is clear."""
    reach = round(math.sqrt(labels.size) / SIDE_PER_PIXEL)
    line = _widened(_borders(labels), reach)
    # A dark rim shows the line on yellow and white too.
    picture[_widened(line, 1 + reach // 2)] //= 2
    picture[line] = LINE_COLOUR
    drawn = PIL.Image.fromarray(picture)
    if not labels.all():
        drawn.putalpha(PIL.Image.fromarray(labels != 0).convert("L"))
    drawn.save(stream, "PNG", compress_level=1)


def _borders(labels: Array) -> Mask:
    """Return the pixels of a region that have another region below them or to their right."""
    found = np.zeros(labels.shape, bool)
    for own, marks in (labels, found), (labels.T, found.T):
        marks[:-1] |= (own[:-1] != own[1:]) & (own[:-1] != 0) & (own[1:] != 0)
    return found


def _widened(marked: Mask, reach: int) -> Mask:
    """Return the pixels within `reach` of a marked one along both axes."""
    wide = marked.copy()
    for view in (wide, wide.T) * reach:
        view[1:] |= view[:-1]
        view[:-1] |= view[1:]
    return wide
