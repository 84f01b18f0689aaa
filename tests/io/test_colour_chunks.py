"""What a picture says of its colours and its depth, besides a profile, is heeded and kept."""

import numpy as np
import pytest

from fcmseg.io.input import read_image
from tests.io.helpers import classify, heic, noise, png, save_segmented

CHUNKS = b"gAMA\0\1\x86\xa0", b"cICP\x09\x10\0\1"


def rows_of(pixels):
    return [row.astype(pixels.dtype.newbyteorder(">")).tobytes() for row in pixels]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_png_keeps_its_gamma_and_code_points(tmp_path, dtype):
    data = png(5, 4, 8 * dtype().itemsize, 2, rows_of(noise(4, 5, 3, dtype=dtype)), *CHUNKS)
    for bands in None, (3, 2, 1):
        image = read_image(data, bands=bands)
        written = save_segmented(tmp_path, image, *classify(image)).read_bytes()
        assert [chunk in written for chunk in CHUNKS] == [bands is None] * 2


def test_a_heics_nclx_becomes_cicp(tmp_path):
    image = read_image(heic(noise(16, 16, 3), color_primaries=12, transfer_characteristics=13))
    assert b"cICP\x0c\x0d\0\1" in save_segmented(tmp_path, image, *classify(image)).read_bytes()


@pytest.mark.parametrize(("shift", "peak"), [(0, 4095), (4, None)])
def test_significant_bits_give_the_peak_of_values_that_were_not_scaled_up(shift, peak):
    pixels = noise(4, 5, dtype=np.uint16, top=4095) << shift
    assert read_image(png(5, 4, 16, 0, rows_of(pixels), b"sBIT\x0c")).peak == peak
