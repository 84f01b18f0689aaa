"""Cuts an image into blocks that follow its storage and suit the memory budget.

The thread count has no say, so it changes neither the order of the sums nor the outputs' bytes.
"""

import itertools
import math
from dataclasses import dataclass
from typing import Self

from fcmseg.image import Image
from fcmseg.threads import blocks, round_up
from fcmseg.windows import Window

# The work on one block takes about this share of the budget; larger blocks would be no faster.
BLOCKS_IN_BUDGET, MOST_BLOCK_BYTES = 16, 96_000_000
LEAST_BLOCK_PIXELS = 4096
# The sides of a TIFF's tiles are multiples of the first.
TILE_STEP, USUAL_TILE, LARGEST_TILE = 16, 256, 512


@dataclass(frozen=True)
class Tiling:
    shape: tuple[int, ...]
    block: tuple[int, ...]
    work_bytes: int  # what the work on one block takes

    @classmethod
    def plan(cls, image: Image, grain: tuple[int, ...], memory: int, memberships: int = 0) -> Self:
        """`memberships` is how many are written for each pixel."""
        # The values as decoded, arranged, compacted and painted; features; labels and indices.
        pixel_bytes = image.channels * (4 * image.pixels.itemsize + 4) + 16 + 12 * memberships
        usual = min(memory // BLOCKS_IN_BUDGET, MOST_BLOCK_BYTES) // pixel_bytes
        usual = max(usual, LEAST_BLOCK_PIXELS)
        block = _least_block(image.shape, grain, usual)
        _shrink(block, max(usual, memory // 2 // pixel_bytes))
        _grow(block, image.shape, usual)
        return cls(image.shape, tuple(block), math.prod(block) * pixel_bytes)

    @property
    def windows(self) -> list[Window]:
        return list(itertools.product(*map(blocks, self.shape, self.block)))

    @property
    def tile(self) -> tuple[int, int]:
        """The shape of a TIFF output's tiles, of which a block holds a whole number."""
        height, width = map(_tile_side, self.block[-2:], self.shape[-2:])
        return height, width


def _least_block(shape: tuple[int, ...], grain: tuple[int, ...], usual: int) -> list[int]:
    """Whole tiles of the output, and if that is not too large, whole ones of the input too."""
    exact = [*grain[:-2], *(math.lcm(side, TILE_STEP) for side in grain[-2:])]
    rounded = [*grain[:-2], *(round_up(side, TILE_STEP) for side in grain[-2:])]
    exact, rounded = (list(map(min, block, shape)) for block in (exact, rounded))
    return exact if math.prod(exact) <= usual else rounded


def _shrink(block: list[int], most: int) -> None:
    """Memory counts for more than decoding a large tile several times."""
    for axis in range(len(block)):
        step = TILE_STEP if axis >= len(block) - 2 else 1
        while math.prod(block) > most and block[axis] > step:
            block[axis] = round_up(block[axis] // 2, step)


def _grow(block: list[int], shape: tuple[int, ...], most: int) -> None:
    """To a square tile first, and then along the axes in the order of storage."""

    def double(axis: int, limit: int) -> bool:
        length = min(2 * block[axis], shape[axis])
        fits = math.prod(block) // block[axis] * length <= most
        if grows := fits and block[axis] < min(limit, shape[axis]):
            block[axis] = length
        return grows

    axes = range(len(block))[::-1]
    while sum(double(axis, USUAL_TILE) for axis in axes[:2]):
        pass
    for axis in axes:
        while double(axis, shape[axis]):
            pass


def _tile_side(block: int, length: int) -> int:
    if block == length:
        return min(round_up(length, TILE_STEP), USUAL_TILE)
    return next(side for side in range(LARGEST_TILE, 0, -TILE_STEP) if block % side == 0)
