"""Objects are scikit-image's connected parts, are split at their necks, and cross blocks whole."""

from dataclasses import replace

import numpy as np
import pytest
from skimage import measure

from fcmseg.errors import InputError
from fcmseg.image import whole
from fcmseg.objects.blocks import HeldMap
from fcmseg.objects.contrast import FULL_CONTRAST, contrasts
from fcmseg.objects.numbering import number_objects
from tests.objects.making import balls, patches, space_of


def numbered(labels, chosen, space, split=False, min_size=0):
    flat = HeldMap(np.isin(labels, np.flatnonzero(chosen) + 1) * np.uint8(FULL_CONTRAST))
    found = number_objects(HeldMap(labels), chosen, space, flat if split else None, min_size)
    return found.numbers.read(whole(labels.shape))


def split(inside, spacing=None, min_size=0):
    labels = inside.astype(np.uint8) + 1
    return numbered(labels, [False, True], space_of(labels, spacing=spacing), True, min_size)


@pytest.mark.parametrize("shape", [(1, 1), (200,), (37, 45), (11, 1, 13), (11, 12, 13)])
@pytest.mark.parametrize("block", [None, 50])
def test_objects_are_the_connected_parts_in_the_order_of_their_first_pixels(shape, block):
    labels = patches(shape, 4)
    found = numbered(labels, [True, False, True, True], space_of(labels, block, block is None))
    assert (found == measure.label(labels * (labels != 2), connectivity=1)).all()


@pytest.mark.parametrize(
    ("shape", "spacing"),
    [((300,), None), ((70, 80), None), ((60, 70), (0.7, 0.3)), ((14, 20, 22), (2.2, 1, 1))],
)
def test_blocks_leave_no_seam_in_a_split(shape, spacing):
    labels, chosen = patches(shape, 3, 2.5), [True, True, False]
    expected = numbered(labels, chosen, space_of(labels, spacing=spacing), True, 5)
    found = numbered(labels, chosen, space_of(labels, 250, False, spacing), True, 5)
    assert (found == expected).all()
    # Every object is connected and of one class, and no pixel is lost.
    assert measure.label(found, connectivity=2 if len(shape) > 1 else 1).max() == found.max()
    assert len(np.unique(found * 4 + labels)) == found.max() + 1
    assert ((found != 0) == (labels != 3)).all()


def test_thick_objects_are_split_alike_in_small_blocks():
    labels = balls((130, 220), [(65, 62), (65, 158)], 55).astype(np.uint8) + 1
    found = numbered(labels, [False, True], space_of(labels, 900), True)
    assert found.max() == 2
    assert (found == split(labels == 2)).all()


def test_discs_are_cut_along_their_neck_at_any_angle():
    centers = np.array([(25, 25), (40, 47)])
    found = split(balls((70, 70), centers, 16))
    gaps = np.linalg.norm(np.argwhere(found)[:, None] - centers, axis=-1)
    is_clear = np.abs(gaps[:, 0] - gaps[:, 1]) > 2.5
    assert (found[found != 0] == gaps.argmin(axis=1) + 1)[is_clear].all()


def test_balls_are_split_by_their_true_shape():
    spacing = 4, 1, 1
    inside = balls((14, 30, 30), [(16, 15, 15), (36, 15, 15)], 11.5, spacing)
    assert split(inside, spacing).max() == 2


@pytest.mark.parametrize("angle", [0, 0.3, 0.785, 1.2])
def test_a_long_ellipse_and_a_rod_stay_whole(angle):
    y, x = np.indices((120, 120)) - 60.0
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    assert split((along / 50) ** 2 + (across / 12) ** 2 < 1).max() == 1
    assert split((abs(along) < 50) & (abs(across) < 5)).max() == 1


def test_a_split_makes_no_piece_under_the_least_size():
    inside = balls((40, 50), [(20, 18)], 14) | balls((40, 50), [(20, 37)], 5.5)
    assert split(inside).max() == 2
    assert split(inside, min_size=150).max() == 1


def test_an_image_without_an_outline_is_one_object_or_none():
    assert (split(np.ones((40, 50), bool)) == 1).all()
    assert not split(np.zeros((40, 50), bool)).any()


def test_what_cannot_fit_the_memory_is_refused():
    labels = patches((300, 300), 4, 0)
    with pytest.raises(InputError, match="no room in --memory"):
        numbered(labels, [True] * 4, replace(space_of(labels), memory=10**6))
    labels = np.pad(np.full((300, 300), 2, np.uint8), 1, constant_values=1)
    with pytest.raises(InputError, match="so thick"):
        numbered(labels, [False, True], replace(space_of(labels), memory=200_000), True)


def test_contrast_falls_toward_every_other_class():
    values, labels = np.array([[10.0], [8], [15], [35], [0]]), np.array([2, 2, 2, 3, 1])
    found = contrasts(values, labels, np.array([[0.0], [10], [30]]), [False, True, True])
    assert found.tolist() == [100, 80, 75, 117, 0]
