"""Colours that tell classes apart, for colour-blind readers too."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from fcmseg.arrays import Array, Floats
from fcmseg.core.features import srgb_to_linear
from fcmseg.errors import OptionError
from fcmseg.options import MAX_CLUSTERS, MAX_NUMBER

# Okabe and Ito's palette (2008) without its black, the most different first.
OKABE_ITO = (
    (0, 114, 178),
    (240, 228, 66),
    (213, 94, 0),
    (86, 180, 233),
    (0, 158, 115),
    (230, 159, 0),
    (204, 121, 167),
)
# Linear RGB as seen with normal vision, protanopia, deuteranopia and tritanopia
# (Machado, Oliveira and Fernandes, 2009).
VISIONS = (
    ((1, 0, 0), (0, 1, 0), (0, 0, 1)),
    ((0.1523, 1.0526, -0.2049), (0.1145, 0.7863, 0.0992), (-0.0039, -0.0481, 1.0520)),
    ((0.3673, 0.8606, -0.2280), (0.2801, 0.6725, 0.0474), (-0.0118, 0.0429, 0.9689)),
    ((1.2555, -0.0767, -0.1788), (-0.0784, 0.9308, 0.1476), (0.0047, 0.6914, 0.3039)),
)
# The two matrices of Ottosson's Oklab (2020), where distance follows perceived difference.
RGB_TO_CONES = ((0.4122, 0.5363, 0.0514), (0.2119, 0.6807, 0.1074), (0.0883, 0.2817, 0.6300))
CONES_TO_OKLAB = ((0.2105, 0.7936, -0.0041), (1.9780, -2.4286, 0.4506), (0.0259, 0.7828, -0.8087))
# Viewers show left-out pixels as black or white, so no class comes near either.
DARKEST, LIGHTEST = 0.35, 0.93


def class_colours(c: int) -> NDArray[np.uint8]:
    """Return `c` different sRGB colours, shape (c, 3), from dark to light as labels run.

    They repeat after `MAX_CLUSTERS`, which only the regions of a ragged mask can exceed.
    """
    if not 1 <= c <= MAX_NUMBER:
        raise OptionError(f"There are colours for 1 to {MAX_NUMBER:,} classes, not {c}.")
    colours = np.array(_most_different(min(c, MAX_CLUSTERS)), np.uint8)
    return np.resize(colours[np.argsort(_lightness(colours), kind="stable")], (c, 3))


@lru_cache(maxsize=16)
def _most_different(c: int) -> Array:
    """Extend the palette, each time by the colour that no kind of vision confuses with it."""
    if c <= len(OKABE_ITO):
        return np.array(OKABE_ITO[:c])
    grid = np.indices((16, 16, 16)).reshape(3, -1).T * 17
    lightness = _lightness(grid)
    candidates = np.vstack([OKABE_ITO, grid[(lightness > DARKEST) & (lightness < LIGHTEST)]])
    seen = np.ascontiguousarray(_as_seen(candidates), np.float32)
    gaps = np.full(len(candidates), np.inf)
    chosen: list[int] = []
    for rank in range(c):
        index = rank if rank < len(OKABE_ITO) else int(gaps.argmax())
        chosen.append(index)
        gaps = np.minimum(gaps, np.square(seen - seen[..., index, None]).sum(axis=1).min(axis=0))
    return np.asarray(candidates[chosen])


def _lightness(colours: Array) -> Floats:
    return np.asarray(_as_seen(colours)[0, 0])


def _as_seen(colours: Array) -> Floats:
    """Return Oklab coordinates, with the axes (kind of vision, coordinate, colour)."""
    linear = srgb_to_linear(colours.T / 255)
    cones = np.array(RGB_TO_CONES) @ np.clip(np.array(VISIONS) @ linear, 0, 1)
    return np.asarray(np.array(CONES_TO_OKLAB) @ np.cbrt(cones))
