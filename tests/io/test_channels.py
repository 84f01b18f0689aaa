import numpy as np
import pytest

from fcmseg.errors import InputError
from fcmseg.image import Image
from fcmseg.io.file import NamedBytes, Selection
from fcmseg.io.input import open_input
from fcmseg.io.pixels import select_bands, stack
from tests.io.helpers import noise, npy


def test_bands_count_from_1_and_keep_their_order():
    image = Image.from_array(noise(4, 5, 4))
    assert np.array_equal(select_bands(image, [4, 1]).pixels, image.pixels[..., [3, 0]])
    for band in 0, 5:
        with pytest.raises(InputError, match=f"no band {band}"):
            select_bands(image, [band])


def test_a_stack_keeps_every_value_and_marks_what_each_input_lacks():
    first = Image.from_array(np.uint8([[1, 2, 255]]), mask=[[False, True, True]])
    second = Image.from_array(np.int16([[-4, 5, 600]]), mask=[[True, False, True]])
    stacked = stack([first, second])
    assert stacked.pixels.tolist() == [[[1, -4], [2, 5], [255, 600]]]
    assert stacked.valid is None
    assert stacked.gaps.tolist() == [[[True, False], [False, True], [False, False]]]


def test_a_stack_needs_one_shape():
    sources = NamedBytes("a.npy", npy(noise(4, 5))), NamedBytes("b.npy", npy(noise(5, 4)))
    with pytest.raises(InputError, match=r"b\.npy has the shape 5 x 4"):
        open_input(Selection(sources=sources)).read()
