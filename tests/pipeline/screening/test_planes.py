import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from fcmseg.image import Image
from fcmseg.pipeline.screening.planes import solid_range


@pytest.mark.parametrize("dtype", ["u1", ">i2", "f2", "f4", "i8"])
@pytest.mark.parametrize("shape", [(2, 2, 1), (9, 700, 1), (3, 8, 120, 3), (6, 5, 300)], ids=str)
@pytest.mark.parametrize(("step", "is_masked"), [(1, False), (1, True), (3, True)])
def test_the_solid_range_is_that_of_the_valid_blocks(dtype, shape, step, is_masked):
    rng = np.random.default_rng(0)
    pixels = np.asfortranarray(rng.integers(0, 250, shape).astype(dtype))
    valid = rng.random(shape[:-1]) < (0.8 if is_masked else 1)
    valid[..., :2, :2] = True
    image = Image.from_array(pixels, -1, valid if is_masked else None)
    kept = sliding_window_view(valid, (2, 2), (-2, -1)).all(axis=(-2, -1))[..., ::step, :]
    blocks = sliding_window_view(pixels, (2, 2), (-3, -2))[..., ::step, :, :, :, :][kept]
    expected = blocks.max(axis=(-2, -1)).min(axis=0), blocks.min(axis=(-2, -1)).max(axis=0)
    np.testing.assert_array_equal(solid_range(image, False, step), expected)
