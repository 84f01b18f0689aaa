"""Windows cover the image in order, and keep to the budget with their halo."""

import itertools
import math
import tracemalloc

import numpy as np
import pytest

from fcmseg.image import Image, header_of
from fcmseg.io.tiling import Tiling, Windows
from fcmseg.threads import blocks

PIXEL = Image.from_array(np.zeros((1, 1), np.uint8))
PIXEL_BYTES = 24


def test_windows_are_a_sequence_in_c_order():
    windows = Windows((5, 7, 4), (2, 3, 4))
    expected = list(itertools.product(*map(blocks, (5, 7, 4), (2, 3, 4))))
    assert (list(windows), len(windows), windows[-1]) == (expected, 9, expected[-1])
    with pytest.raises(IndexError):
        windows[9]


@pytest.mark.parametrize("size", [0, 1, 3, 4, 27, 28, 60, 1000])
def test_runs_follow_each_other_in_memory(size):
    numbers = np.arange(140).reshape(5, 7, 4)
    runs = [numbers[window].ravel() for window in Windows.in_c_order(numbers.shape, size)]
    assert np.array_equal(np.concatenate(runs), numbers.ravel())
    assert min(size, 140) / 2 <= max(map(len, runs)) <= max(size, 1)


def test_a_huge_image_takes_no_memory_for_its_windows():
    tracemalloc.start()
    windows = Tiling.plan(header_of(PIXEL, (10**6, 10**6)), (256, 256), 50_000_000).windows
    last, count = windows[-1], len(windows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count > 10**6
    assert (last[0].stop, last[1].stop) == (10**6, 10**6)
    assert peak < 100_000


@pytest.mark.parametrize(
    ("shape", "halo", "share"),
    [
        ((20_000, 30_000), (20, 20), 4),
        ((20_000, 30_000), (300, 300), 2),
        ((900, 900, 900), (4, 4, 4), 4),
        ((900, 900, 900), (20, 20, 20), 2),
    ],
)
def test_windows_with_a_halo_are_compact_and_fill_their_share(shape, halo, share):
    memory, strip = 200_000_000, (*[1] * (len(shape) - 1), shape[-1])
    tiling = Tiling.plan(header_of(PIXEL, shape), strip, memory, 16, halo)
    sides = tiling.window_shape
    padded = math.prod(side + 2 * reach for side, reach in zip(sides, halo, strict=True))
    assert tiling.work_bytes == padded * (PIXEL_BYTES + 16)
    assert 0.8 * memory / share < tiling.work_bytes <= memory / share
    assert max(sides) < 1.5 * min(sides)
    for side, tile in zip(sides[-2:], tiling.tile, strict=True):
        assert side % tile == tile % 16 == 0
        assert tile >= min(side, 128)


def test_an_axis_without_a_halo_is_cut_first():
    tiling = Tiling.plan(header_of(PIXEL, (50, 700, 700)), (1, 1, 1), 100_000_000, 0, (0, 9, 9))
    assert tiling.window_shape == (2, 700, 700)
