import numpy as np
import pytest
from scipy.spatial.distance import pdist
from skimage.color import rgb2lab

from fcmseg.errors import OptionError
from fcmseg.report.colours import class_colours

# Viénot, Brettel and Mollon's dichromats: another model than the one that chose the colours.
DICHROMATS = {
    "normal": np.eye(3),
    "protanope": [[0.1124, 0.8876, 0], [0.1124, 0.8876, 0], [0.0040, -0.0040, 1]],
    "deuteranope": [[0.2928, 0.7072, 0], [0.2928, 0.7072, 0], [-0.0223, 0.0223, 1]],
}


@pytest.mark.parametrize("c", [1, 2, 7, 8, 256, 1024])
def test_every_class_has_its_own_colour(c):
    colours = class_colours(c)
    assert colours.shape == (c, 3)
    assert colours.dtype == np.uint8
    assert len(np.unique(colours, axis=0)) == c


@pytest.mark.parametrize("vision", DICHROMATS)
@pytest.mark.parametrize(("c", "least_difference"), [(3, 30), (8, 12), (12, 10), (20, 5)])
def test_colour_blind_readers_can_tell_them_apart(vision, c, least_difference):
    linear = (class_colours(c) / 255) ** 2.2 @ np.transpose(DICHROMATS[vision])
    assert pdist(rgb2lab(linear.clip(0, 1) ** (1 / 2.2))).min() > least_difference


def test_colours_run_from_dark_to_light_and_avoid_black_and_white():
    assert np.all(np.diff(rgb2lab(class_colours(4))[:, 0]) > 0)
    lightness = rgb2lab(class_colours(1024))[:, 0]
    assert 15 < lightness.min() < lightness.max() < 96


def test_a_caller_cannot_change_the_next_answer():
    class_colours(9)[:] = 0
    assert class_colours(9).any(axis=1).all()


@pytest.mark.parametrize("c", [0, 65_536])
def test_a_count_out_of_range_is_refused(c):
    with pytest.raises(OptionError, match="1 to 65,535"):
        class_colours(c)
