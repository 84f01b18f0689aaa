"""The sieve agrees with GDAL's, leaves no small part, and does not depend on its blocks."""

import numpy as np
import pytest
from rasterio import features
from scipy import ndimage
from skimage import measure

from fcmseg.image import whole
from fcmseg.objects.blocks import HeldMap
from fcmseg.objects.sieve import sieve
from tests.objects.making import patches, space_of


def sieved(labels, size, *cut):
    return sieve(HeldMap(labels), size, space_of(labels, *cut)).read(whole(labels.shape))


def part_sizes(labels):
    parts = measure.label(labels, connectivity=1)
    return parts, np.bincount(parts.ravel())


@pytest.mark.parametrize("size", [2, 10, 40])
def test_gdal_agrees_wherever_a_part_has_one_largest_neighbour_that_stays(size):
    labels = patches((90, 110), 4)
    labels[20:30, 40:70] = 0
    ours, theirs = sieved(labels, size), features.sieve(labels, size, mask=labels != 0)
    parts, sizes = part_sizes(labels)
    is_clear = sizes >= size
    for part in np.flatnonzero(~is_clear):
        beside = np.setdiff1d(parts[ndimage.binary_dilation(parts == part)], [0, part])
        *_, second, first = 0, *np.sort(sizes[beside])
        is_clear[part] = first >= size and first > second
    assert (ours == theirs)[is_clear[parts]].all()
    assert (ours != labels)[is_clear[parts]].sum() > 50


@pytest.mark.parametrize("shape", [(300,), (40, 50), (12, 14, 16)])
@pytest.mark.parametrize("blur", [0, 1])
def test_no_small_part_is_left_and_large_ones_stay(shape, blur):
    labels = patches(shape, 6, blur)
    parts, sizes = part_sizes(labels)
    found = sieved(labels, 12)
    assert part_sizes(found)[1][1:].min() >= 12
    assert (found == labels)[sizes[parts] >= 12].all()


@pytest.mark.parametrize("shape", [(100,), (33, 41), (11, 12, 13)])
@pytest.mark.parametrize(("blur", "size"), [(0, 5), (0.8, 9), (0.8, 150)])
def test_blocks_leave_no_seam(shape, blur, size):
    labels = patches(shape, 5, blur) - 1
    expected = sieved(labels, size)
    assert (expected != labels).any()
    assert (sieved(labels, size, 60, False) == expected).all()


def test_left_out_pixels_neither_give_nor_take():
    labels = np.array([[1, 1, 1, 0, 2], [1, 0, 3, 0, 0], [1, 1, 1, 0, 0]], np.uint8)
    assert sieved(labels, 3).tolist() == [[1, 1, 1, 0, 2], [1, 0, 1, 0, 0], [1, 1, 1, 0, 0]]


def test_a_checkerboard_and_a_size_beyond_the_image_end():
    labels = (np.indices((30, 30)).sum(axis=0) % 2 + 1).astype(np.uint8)
    assert np.unique(sieved(labels, 10**30, 100)).tolist() == [1]
