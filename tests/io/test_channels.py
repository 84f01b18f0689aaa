import numpy as np
import pytest

from fcmseg.errors import InputError
from fcmseg.image import Image
from fcmseg.io import select_bands, stack
from tests.io.helpers import noise


def test_bands_count_from_1_and_keep_their_order():
    image = Image.from_array(noise(4, 5, 4))
    assert np.array_equal(select_bands(image, [4, 1]).pixels, image.pixels[..., [3, 0]])
    for band in 0, 5:
        with pytest.raises(InputError, match=f"no band {band}"):
            select_bands(image, [band])


def test_a_stack_keeps_every_value_and_only_the_pixels_that_all_have():
    first = Image.from_array(np.uint8([[1, 2, 255]]), mask=[[False, True, True]])
    second = Image.from_array(np.int16([[-4, 5, 600]]), mask=[[True, False, True]])
    stacked = stack([first, second])
    assert stacked.pixels.tolist() == [[[1, -4], [2, 5], [255, 600]]]
    assert stacked.valid.tolist() == [[False, False, True]]


def test_a_stack_needs_one_shape():
    with pytest.raises(InputError, match=r"b\.png has the shape 5 x 4"):
        stack([Image.from_array(noise(4, 5)), Image.from_array(noise(5, 4))], ["a.png", "b.png"])
