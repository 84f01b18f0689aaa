"""Hot pixels and dead lines take no class and pull no center. Rare classes that are real do."""

import numpy as np
import pytest

import fcmseg
from fcmseg.options import ALGORITHMS
from tests.cli.helpers import reports
from tests.pipeline.helpers import stored
from tests.pipeline.screening.scenes import assert_found, by_distance, scene, segment

pytestmark = pytest.mark.filterwarnings("error")

RANDOM = np.random.default_rng(0)
HOT = RANDOM.integers(0, 70, 7), RANDOM.integers(0, 90, 7)
TRACK = np.arange(20, 45), np.arange(30, 55)
STRAYS = {
    "hot": ([300, 700], 30, "u2", HOT, 16383),
    "hot in 8 bits": ([20, 60], 4, "u1", HOT, 255),
    "cold": ([5000, 5400, 5900], 30, "u2", HOT, 0),
    "a dead row": ([0.2, 0.5, 0.9], 0.03, "f4", np.s_[35], -40),
    "a column at a window's edge": ([300, 700], 30, "i4", np.s_[:, 45], 10**6),
    "two crossing lines": (
        [300, 700],
        30,
        "u2",
        np.logical_or.outer(*(np.arange(n) == 9 for n in (70, 90))),
        65535,
    ),
    "a cosmic ray": ([300, 700], 30, "f8", TRACK, np.geomspace(4e3, 6e4, 25)[:, None]),
    "beyond float32": ([1e-3, 2e-3], 1e-4, "f8", HOT, 1e200),
    "in one narrow band": ([[0.1, 500], [0.6, 500]], [0.03, 90], "f4", (*HOT, 0), 60),
    "in one colour": ([[20, 30, 25], [60, 50, 70]], 3, "u1", (*HOT, 1), 255),
}


def spoilt(name):
    means, deviation, dtype, where, value = STRAYS[name]
    clean, truth = scene(means, deviation, dtype)
    pixels = clean.copy()
    pixels[where] = value
    truth[(pixels != clean).any(axis=-1)] = -1
    return pixels, truth


@pytest.mark.parametrize("name", STRAYS)
def test_strays_are_labelled_but_the_fit_is_that_of_the_rest(name):
    pixels, truth = spoilt(name)
    result = segment(pixels, truth)
    rest = fcmseg.segment(pixels, truth.max(), channel_axis=-1, mask=truth > 0)
    assert np.array_equal(result.centers, rest.centers)
    assert result.counts.sum() == truth.size
    assert f"Kept {np.count_nonzero(truth < 0)} pixels out of the fit" in result.notes[0]
    assert result.memberships().sum(axis=-1) == pytest.approx(1, abs=1e-5)
    if pixels.shape[-1] == 1:
        is_high = pixels[truth < 0, 0] > result.centers.max()
        assert np.array_equal(result.labels[truth < 0], np.where(is_high, truth.max(), 1))


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_no_algorithm_gives_strays_a_class(algo):
    pixels, truth = spoilt("a column at a window's edge")
    assert fcmseg.segment(pixels, 2, algo).counts.min() > truth.size / 4


@by_distance
def test_a_line_through_every_slice_is_stray_too(algo):
    pixels, truth = scene([300, 700], 30, "u2", (5, 40, 50))
    pixels[:, 7], truth[:, 7] = 60000, -1
    segment(pixels, truth, algo)


def test_strays_take_a_class_on_request():
    pixels, _ = spoilt("hot")
    result = fcmseg.segment(pixels, 3, outliers="keep")
    assert (result.counts[-1], result.notes, result.warnings) == (7, [], [])


@pytest.mark.parametrize("side", [2, 3, 5])
@pytest.mark.parametrize("hot", [False, True])
def test_small_spots_are_a_class_even_across_windows_and_beside_strays(side, hot):
    pixels, truth = scene([300, 700], 30, "f4")
    spot = np.s_[34 : 34 + side, 44 : 44 + side]
    pixels[spot], truth[spot] = RANDOM.normal(20_000, 300, (side, side, 1)), 3
    if hot:
        pixels[3, 3], truth[3, 3] = 1e7, -1
    assert segment(pixels, truth).model.screen.strays == hot


@pytest.mark.parametrize("deviation", [0, 3])
@pytest.mark.parametrize("clusters", [2, "auto"])
def test_thin_lines_on_plain_paper_are_what_there_is_to_find(deviation, clusters):
    pixels, truth = scene([240], deviation, "u1")
    pixels[::30], truth[::30] = 20, 2
    assert segment(pixels, truth, clusters=clusters).notes == []


def test_an_empty_well_with_hot_pixels_is_one_class():
    pixels, truth = scene([300], 30, "u2")
    pixels[HOT] = 65535
    assert len(segment(pixels, truth, clusters="auto").centers) == 1


@pytest.mark.parametrize("draw", ["normal", "poisson", "laplace", "rayleigh"])
def test_the_tails_of_ordinary_noise_are_no_strays(draw):
    pixels, _ = scene([0, 5], 0, "f4", (300, 400))
    pixels += getattr(RANDOM, draw)(size=pixels.shape)
    assert fcmseg.segment(pixels, 2).notes == []


def test_a_joint_fit_passes_over_the_strays_of_any_input():
    pixels, truth = spoilt("a cosmic ray")
    np.save("a.npy", scene([300, 700], 30, "f8")[0])
    np.save("b.npy", pixels)
    found = reports(".", "--joint", "-c", 2, "--labels")[1]
    assert_found(stored(found["outputs"]["labels"]), truth)
    assert found["screening"]["strays"] == found["model"]["screen"]["strays"] == 25


def test_a_few_cells_in_a_large_well_are_not_noise():
    pixels, _ = scene([500], 20, "u2", (400, 400))
    for corner in 30, 130, 330:
        pixels[corner : corner + 9, 50:59] += 400
    pixels[HOT] = 65535
    for clusters in 3, "auto":
        assert fcmseg.segment(pixels, clusters).centers[-1] == pytest.approx(900, abs=20)


def test_the_thin_line_of_a_chart_keeps_its_colour():
    pixels, truth = scene([[250, 250, 250], [215, 220, 235]], 1, "u1")
    pixels[30], truth[30] = [220, 20, 20], 3
    assert segment(pixels, truth).notes == []


@pytest.mark.parametrize("hot", [0, 6])
def test_a_heavy_tail_is_data_and_what_lies_far_beyond_it_is_not(hot):
    rain = np.random.default_rng(0).lognormal(0, 0.9, (300, 400, 1))
    rain[range(0, 9 * hot, 9), 7] = 1e5
    assert fcmseg.segment(rain, 5).model.screen.strays == hot
