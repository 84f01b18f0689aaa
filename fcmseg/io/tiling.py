"""Cuts an image into windows that follow its storage and suit the memory budget.

The thread count has no say, so it changes neither the order of the sums nor the outputs' bytes.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from fcmseg.image import Image, Window
from fcmseg.threads import round_up

# The work on one window takes about this share of the budget; larger ones would be no faster.
WINDOWS_IN_BUDGET, MAX_WINDOW_BYTES = 16, 96_000_000
MIN_WINDOW_PIXELS = 4096
# The sides of a TIFF's tiles are multiples of the first.
TILE_STEP, USUAL_TILE, MAX_TILE = 16, 256, 512


class Windows(Sequence[Window]):
    """The windows of one shape that cover an array, in C order. Each is made on demand."""

    def __init__(self, shape: tuple[int, ...], window_shape: tuple[int, ...]) -> None:
        self.shape, self.window_shape = shape, window_shape

    @classmethod
    def in_c_order(cls, shape: tuple[int, ...], max_size: int) -> Self:
        """Return windows of at most `max_size` entries, each an unbroken run of the array."""
        steps = (math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        sides = (max(max_size // step, 1) for step in steps)
        return cls(shape, tuple(map(min, sides, shape)))

    @property
    def grid(self) -> tuple[int, ...]:
        """How many windows lie along each axis."""
        return tuple(-(-n // side) for n, side in zip(self.shape, self.window_shape, strict=True))

    def __len__(self) -> int:
        return math.prod(self.grid)

    def __getitem__(self, index: Any) -> Any:
        spans = []
        for length, side in zip(self.shape[::-1], self.window_shape[::-1], strict=True):
            index, place = divmod(index, -(-length // side))
            spans.append(slice(place * side, min((place + 1) * side, length)))
        if index not in (0, -1):  # -1 remains of an index that counts from the end
            raise IndexError("There is no such window.")
        return tuple(spans[::-1])


class Tiling(NamedTuple):
    """How an image is cut into windows."""

    shape: tuple[int, ...]
    window_shape: tuple[int, ...]
    # The memory that the work on one window takes, with its halo.
    work_bytes: int = 0
    # Whether a TIFF is written in tiles. If not, the one window is an image in memory.
    is_tiled: bool = True

    @classmethod
    def whole(cls, shape: tuple[int, ...]) -> Self:
        """Return the tiling of an image in memory: one window that covers it."""
        return cls(shape, shape, is_tiled=False)

    @classmethod
    def plan(
        cls,
        header: Image,
        chunk_shape: tuple[int, ...],
        memory: int,
        extra_bytes: int = 0,
        halo: tuple[int, ...] | None = None,
    ) -> Self:
        """Return windows of whole output tiles, for an image that is stored in such chunks.

        `extra_bytes` is what the caller needs for each pixel, besides reading and labelling it.
        `halo` is how far it reads beyond a window on both sides, along each axis.
        """
        # The values as decoded, arranged, compacted and painted; features; labels and indices.
        pixel_bytes = header.channels * (4 * header.pixels.itemsize + 4) + 16 + extra_bytes
        shape = header.shape
        if halo and any(halo):
            sides = _compact(shape, halo, memory // 4 // pixel_bytes)
            if _padded_size(sides, shape, halo) > 2 * math.prod(sides):
                sides = _compact(shape, halo, memory // 2 // pixel_bytes)
            return cls(shape, tuple(sides), _padded_size(sides, shape, halo) * pixel_bytes)
        usual = min(memory // WINDOWS_IN_BUDGET, MAX_WINDOW_BYTES) // pixel_bytes
        usual = max(usual, MIN_WINDOW_PIXELS)
        sides = _smallest(shape, chunk_shape, usual)
        _shrink(sides, max(usual, memory // 2 // pixel_bytes))
        _grow(sides, shape, usual)
        return cls(shape, tuple(sides), math.prod(sides) * pixel_bytes)

    @property
    def windows(self) -> Windows:
        """The windows in C order, as a sequence that takes no memory."""
        return Windows(self.shape, self.window_shape)

    @property
    def tile(self) -> tuple[int, ...]:
        """The shape of a TIFF output's tiles, of which a window holds a whole number."""
        return tuple(map(_tile_side, self.window_shape[-2:], self.shape[-2:]))


def _smallest(shape: tuple[int, ...], chunk: tuple[int, ...], usual: int) -> list[int]:
    """Return the sides of a window of whole output tiles and, if `usual` allows, whole chunks."""
    exact = [*chunk[:-2], *(math.lcm(side, TILE_STEP) for side in chunk[-2:])]
    rounded = [*chunk[:-2], *(round_up(side, TILE_STEP) for side in chunk[-2:])]
    exact, rounded = (list(map(min, sides, shape)) for sides in (exact, rounded))
    return exact if math.prod(exact) <= usual else rounded


def _shrink(sides: list[int], max_pixels: int) -> None:
    """Halve the sides until the window fits, even though a chunk is then decoded several times."""
    for axis in range(len(sides)):
        step = TILE_STEP if axis >= len(sides) - 2 else 1
        while math.prod(sides) > max_pixels and sides[axis] > step:
            sides[axis] = round_up(sides[axis] // 2, step)


def _grow(sides: list[int], shape: tuple[int, ...], max_pixels: int) -> None:
    """Double the sides while the window fits: to a square tile, then in the order of storage."""

    def double(axis: int, limit: int) -> bool:
        length = min(2 * sides[axis], shape[axis])
        fits = math.prod(sides) // sides[axis] * length <= max_pixels
        if grows := fits and sides[axis] < min(limit, shape[axis]):
            sides[axis] = length
        return grows

    axes = range(len(sides))[::-1]
    while sum(double(axis, USUAL_TILE) for axis in axes[:2]):
        pass
    for axis in axes:
        while double(axis, shape[axis]):
            pass


def _compact(shape: tuple[int, ...], halo: tuple[int, ...], max_pixels: int) -> list[int]:
    """Return the sides of the largest window that fits with its halo, in the halo's proportions."""
    steps = [*(1 for _ in shape[:-2]), *(TILE_STEP for _ in shape[-2:])]
    sides = list(map(min, steps, shape))
    growing = list(range(len(shape)))[::-1]
    while growing:
        axis = max(growing, key=lambda axis: halo[axis] / sides[axis])
        # Beyond the largest tile, longer steps keep a large tile among a side's divisors.
        step = steps[axis] if sides[axis] < MAX_TILE else USUAL_TILE // 2
        longer = [*sides[:axis], min(sides[axis] + step, shape[axis]), *sides[axis + 1 :]]
        if longer != sides and _padded_size(longer, shape, halo) <= max_pixels:
            sides = longer
        else:
            growing.remove(axis)
    return sides


def _padded_size(sides: list[int], shape: tuple[int, ...], halo: tuple[int, ...]) -> int:
    """Return the most pixels that a window has with its halo, which ends at the image's edges."""
    return math.prod(min(n + 2 * h, end) for n, h, end in zip(sides, halo, shape, strict=True))


def _tile_side(side: int, length: int) -> int:
    """Return the side of an output tile, for a window's side along an axis of this length."""
    if side == length:
        return min(round_up(length, TILE_STEP), USUAL_TILE)
    return next(tile for tile in range(MAX_TILE, 0, -TILE_STEP) if side % tile == 0)
