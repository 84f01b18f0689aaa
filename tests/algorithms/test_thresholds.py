"""The threshold searches count every pixel of an image whose colours do not collapse."""

import dask.array
import numpy as np
import pytest

import fcmseg
from fcmseg.core.cuts import KapurCriterion, kapur_cuts
from fcmseg.core.features import luma
from fcmseg.core.levels import Levels
from fcmseg.image import Image
from fcmseg.options import Options
from tests.photos import continuous
from tests.pipeline.helpers import joint_model

KINDS = {
    "uint16": lambda photo: (photo * 250).astype(np.uint16),
    "int32": lambda photo: (photo * 1e5 - 1e7).astype(np.int32),
    "float32": lambda photo: photo,
    "float64": lambda photo: photo.astype(float) * 1e-200,
    "12 bands": lambda photo: np.dstack([photo, photo / 2, photo / 3, photo / 5]).astype(np.uint8),
}


@pytest.fixture(params=KINDS)
def image(request):
    return KINDS[request.param](continuous("coffee")[:300])


def levels_of_all_pixels(image, max_levels):
    rows = image.reshape(-1, image.shape[-1])
    return Levels.of(luma(rows), np.ones(len(rows)), max_levels, points=rows.astype(float))


def test_kapur_reaches_the_optimum_of_all_pixels(image):
    levels, result = (
        levels_of_all_pixels(image, 1024),
        fcmseg.segment(image, 5, "kapur", channel_axis=-1),
    )
    cuts = kapur_cuts(levels.weights, 5)
    assert result.model.fit.entropy == KapurCriterion(levels.weights).of_cuts(cuts)
    assert result.model.fit.entropy_thresholds.tolist() == levels.highest[cuts].tolist()
    np.testing.assert_allclose(result.centers, result.means, rtol=1e-9)


def test_the_swarm_searches_the_histogram_of_all_pixels(image):
    fit = fcmseg.segment(image, 4, "firefly", channel_axis=-1).model.fit
    levels = levels_of_all_pixels(image, 256)
    cuts = np.searchsorted(levels.highest, fit.entropy_thresholds)
    assert fit.entropy == KapurCriterion(levels.weights).of_cuts(cuts)


@pytest.mark.parametrize("algo", ["kapur", "firefly"])
def test_whole_joint_and_chunked_runs_agree(image, algo):
    whole = fcmseg.segment(image, 4, algo, max_iter=1, channel_axis=-1).model.fit
    parts = [Image.from_array(part, -1) for part in (image[170:], image[:170])]
    joint = joint_model(parts, Options(algo=algo, clusters=4, max_iter=1))
    lazy = dask.array.from_array(image, (130, 400, -1))
    for fit in joint.fit, fcmseg.segment(lazy, 4, algo, max_iter=1, channel_axis=-1).model.fit:
        assert fit.entropy == whole.entropy
        assert fit.entropy_thresholds.tolist() == whole.entropy_thresholds.tolist()


def test_lumas_that_fill_few_bins_still_give_every_class():
    pixels = np.random.default_rng(0).random((400, 400, 3))
    pixels[200:] += 1e6
    assert fcmseg.segment(pixels, 6, "kapur").counts.min() > 10_000


def test_a_stored_model_whose_thresholds_fall_is_refused():
    image = np.arange(256, dtype=np.uint8).reshape(16, 16)
    stored = fcmseg.segment(image, 3, "kapur").model.to_dict()
    with pytest.raises(fcmseg.InputError, match="thresholds do not rise"):
        fcmseg.Model.from_dict(stored | {"thresholds": stored["thresholds"][::-1]})
