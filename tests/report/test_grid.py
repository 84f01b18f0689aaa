import math

import numpy as np
import pytest

from fcmseg.image import Image, default_axes
from fcmseg.io.tiling import Windows
from fcmseg.report.grid import Grid
from fcmseg.report.html.shown import LONGEST_SIDE, MAX_PLANES, PLANE_PIXELS, STACK_PIXELS


def grid_over(shape, axes=None):
    image = Image(np.broadcast_to(0, (*shape, 1)), axes or default_axes(len(shape)))
    return Grid.over(
        image,
        pixels=STACK_PIXELS,
        plane_pixels=PLANE_PIXELS,
        planes=MAX_PLANES,
        longest_side=LONGEST_SIDE,
    )


def flat_indices(grid):
    return grid.as_planes(np.ravel_multi_index(np.ix_(*grid.picks), grid.image_shape))


@pytest.mark.parametrize("shape", [(7,), (512, 768), (91, 109, 91), (2, 1, 3, 4, 5)])
def test_a_small_image_is_shown_whole(shape):
    grid = grid_over(shape)
    assert grid.is_whole
    assert np.array_equal(flat_indices(grid).ravel(), np.arange(math.prod(shape)))


@pytest.mark.parametrize(
    "shape",
    [(10**8,), (3000, 4000), (3, 10**7), (900, 2000, 2000), (10**5, 4, 4), (2, 9000, 3, 600, 600)],
)
def test_a_large_image_is_sampled_evenly_within_the_budget(shape):
    grid = grid_over(shape)
    planes, height, width = flat_indices(grid).shape
    assert planes <= MAX_PLANES
    assert height * width <= PLANE_PIXELS.stop
    assert planes * height * width <= STACK_PIXELS
    for picks, size in zip(grid.picks, shape, strict=True):
        step = size / len(picks)
        assert len(picks) > 1
        assert picks[0] < step
        assert size - step <= picks[-1] < size
        assert np.abs(np.diff(picks) - step).max() < 1


def test_a_photo_keeps_its_proportions():
    assert flat_indices(grid_over((3000, 4000))).shape == (1, 866, 1154)


def test_a_scan_is_sliced_along_z_with_y_pointing_up():
    scan = np.arange(24).reshape(2, 3, 4)
    grid = grid_over(scan.shape, "XYZ")
    assert np.array_equal(grid.as_planes(scan)[1], np.rot90(scan[:, :, 1]))


def test_windows_fill_the_grid_with_its_own_pixels():
    image = np.arange(1500 * 1100).reshape(1500, 1100)
    grid = grid_over(image.shape)
    gathered = np.full(grid.shape, -1)
    for window in Windows(image.shape, (700, 1099)):
        part, mesh = grid.within(window)
        gathered[part] = image[window][mesh]

    assert np.array_equal(gathered, image[np.ix_(*grid.picks)])
