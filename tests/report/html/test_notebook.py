import re
from base64 import b64decode

import dask.array as da
import imageio.v3 as iio
import numpy as np
import pytest

import fcmseg
from fcmseg.report.colours import class_colours

STRIPES = np.uint8([10, 120, 250, 250]).repeat(5) * np.ones((8, 1), np.uint8)


def pictures(page):
    return [iio.imread(b64decode(data)) for data in re.findall(r'base64,([^"]*)"', page)]


@pytest.mark.parametrize(
    "image", [STRIPES, np.stack([STRIPES[:, ::-1], STRIPES, STRIPES[:, ::-1]])]
)
def test_it_shows_the_middle_plane_its_classes_and_their_table(image):
    page = fcmseg.segment(image, 3, channel_axis=None)._repr_html_()
    original, classes = pictures(page)
    assert np.array_equal(original, STRIPES)
    assert np.array_equal(classes, class_colours(3)[STRIPES // 100])
    assert re.findall(r"<td>([\d.]+%)", page) == ["25.0%", "25.0%", "50.0%"]


def test_a_large_image_of_many_classes_gives_a_small_page():
    noise = np.random.default_rng(0).integers(256, size=(900, 1200), dtype=np.uint8)
    page = fcmseg.segment(noise, 40, "kmeans")._repr_html_()
    assert len(page) < 600_000
    assert "And 8 more classes" in page


def test_lazy_labels_are_not_computed_to_be_shown():
    page = fcmseg.segment(da.from_array(STRIPES, 5), 3)._repr_html_()
    assert (pictures(page), page.count("<tr>")) == ([], 4)


def test_text_stays_text():
    result = fcmseg.segment(STRIPES, 3)
    result.warnings.append("<script>.png")
    assert "&lt;script&gt;.png" in result._repr_html_()
