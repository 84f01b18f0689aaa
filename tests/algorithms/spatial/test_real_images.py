"""sfcm against fcm on real images with reference labels, and on images made to be like them."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from fcmseg import segment
from fcmseg.bench import phantoms
from fcmseg.bench.phantoms import gaussian, grey, shaded
from fcmseg.io.input import read_image
from fcmseg.report.truth import score
from tests.algorithms.spatial.scoring import accuracy
from tests.data import outside_data


def labelled(folder):
    for path in sorted(outside_data(f"truth/{folder}").glob("*_truth.*")):
        source = path.with_name(path.name.replace("_truth", ""))
        yield read_image(source, nodata=None).pixels, read_image(path, nodata=None).pixels[..., 0]


def scores(folder, clusters, measure, masked=False, **options):
    def one(pixels, truth):
        mask = truth > 0 if masked else None
        return measure(
            segment(pixels, clusters, channel_axis=-1, mask=mask, **options).labels, truth
        )

    return np.array([one(*pair) for pair in labelled(folder)])


def in_order(labels, truth):
    return np.mean((labels == truth)[truth > 0])


def matched(labels, truth):
    return score(labels[truth > 0], truth[truth > 0])["accuracy"]


def dice(labels, truth):
    return 2 * np.sum((labels == 2) & (truth > 0)) / (np.sum(labels == 2) + np.sum(truth > 0))


def porosity_match(labels, truth):
    return -abs(np.mean(labels[truth > 0] == 1) - np.mean(truth[truth > 0] == 1))


@pytest.mark.parametrize(
    "task",
    [
        ("brain", 3, in_order, True),
        ("bands", 4, matched),
        ("nuclei", 2, dice),
        ("rock", 4, porosity_match, True),
    ],
    ids=lambda task: task[0],
)
def test_sfcm_is_at_least_as_good_as_fcm(task):
    assert scores(*task, algo="sfcm").mean() >= scores(*task, algo="fcm").mean()


@pytest.mark.parametrize(("algo", "smoothing"), [("sfcm", "auto"), ("gmm", 0), ("gmm", "auto")])
def test_bias_does_the_nuclei_no_harm(algo, smoothing):
    plain, corrected = (
        scores("nuclei", 2, dice, algo=algo, smoothing=smoothing, bias=on) for on in (False, True)
    )
    assert corrected.mean() >= plain.mean()
    assert (corrected - plain).min() > -0.05


def test_bias_takes_no_land_cover_for_shading():
    plain, corrected = (scores("bands", 4, matched, algo="gmm", bias=on) for on in (False, True))
    assert (corrected >= plain).all()


@pytest.mark.parametrize("algo", ["sfcm", "gmm"])
def test_bias_mends_shaded_nuclei(algo):
    gains = []
    for pixels, truth in labelled("nuclei"):
        spoiled = shaded(pixels[..., 0], 0.4)
        plain, corrected = (segment(spoiled, 2, algo, bias=on).labels for on in (False, True))
        gains.append(dice(corrected, truth) - dice(plain, truth))
    assert np.mean(gains) > 0.005


@pytest.mark.parametrize("smoothing", ["auto", 20])
def test_classes_do_not_creep_over_blurred_edges(smoothing):
    depth = gaussian_filter(np.random.default_rng(1).standard_normal((200, 200)), 6)
    truth = np.digitize(depth, np.quantile(depth, [0.1, 0.6]))
    pixels = gaussian(gaussian_filter(grey(truth), 2.5), 2e-4)
    plain, spatial = segment(pixels, 3), segment(pixels, 3, "sfcm", smoothing=smoothing)
    np.testing.assert_array_equal(spatial.centers, plain.centers)
    assert spatial.counts[0] <= plain.counts[0]


def test_a_mixture_heeds_neighbours_only_if_asked():
    truth = phantoms.shapes()
    pixels = gaussian(grey(truth), 0.03)
    assert segment(pixels, 3, "gmm").model.by_value
    assert accuracy(pixels, truth, "gmm") < 85
    assert accuracy(pixels, truth, "gmm", smoothing="auto") > 99.7


def test_a_smoothed_mixture_tells_classes_apart_by_their_spreads():
    truth = phantoms.shapes() // 2
    pixels = np.random.default_rng(0).normal(0, np.array([1, 4])[truth])
    marks = (truth + 1) * (np.random.default_rng(1).random(truth.shape) < 0.01)
    plain, smooth = (segment(pixels, algo="gmm", train=marks, smoothing=each) for each in (0, 5))
    assert np.mean(plain.labels == truth + 1) < 0.85
    assert np.mean(smooth.labels == truth + 1) > 0.98
