import math

import numpy as np
import pytest

from fcmseg.image import Image, default_axes
from fcmseg.report.grid import MOST_PLANES, PLANE_PIXELS, STACK_PIXELS, Grid


def grid_over(shape, axes=None):
    return Grid.over(Image(np.broadcast_to(0, (*shape, 1)), axes or default_axes(len(shape))))


@pytest.mark.parametrize("shape", [(7,), (512, 768), (91, 109, 91), (2, 1, 3, 4, 5)])
def test_a_small_image_is_shown_whole(shape):
    grid = grid_over(shape)
    assert grid.is_whole
    assert np.array_equal(grid.flat_indices().ravel(), np.arange(math.prod(shape)))


@pytest.mark.parametrize(
    "shape",
    [(10**8,), (3000, 4000), (3, 10**7), (900, 2000, 2000), (10**5, 4, 4), (2, 9000, 3, 600, 600)],
)
def test_a_large_image_is_sampled_evenly_within_the_budget(shape):
    grid = grid_over(shape)
    planes, height, width = grid.flat_indices().shape
    assert planes <= MOST_PLANES
    assert height * width <= PLANE_PIXELS
    assert planes * height * width <= STACK_PIXELS
    for picks, size in zip(grid.picks, shape, strict=True):
        step = size / len(picks)
        assert len(picks) > 1
        assert picks[0] < step
        assert size - step <= picks[-1] < size
        assert np.abs(np.diff(picks) - step).max() < 1


def test_a_photo_keeps_its_proportions():
    assert grid_over((3000, 4000)).flat_indices().shape == (1, 866, 1154)


def test_a_scan_is_sliced_along_z_with_y_pointing_up():
    scan = np.arange(24).reshape(2, 3, 4)
    grid = grid_over(scan.shape, "XYZ")
    assert np.array_equal(grid.take(scan)[1], np.rot90(scan[:, :, 1]))
    assert np.array_equal(grid.take(scan), grid.flat_indices())
