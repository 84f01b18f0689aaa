"""Classes that the user gives, as marked pixels or as centers."""

import json

import dask.array
import numpy as np
import pytest

import fcmseg
from fcmseg import InputError, OptionError
from tests.algorithms.test_mixture import scene

pytestmark = pytest.mark.filterwarnings("error")

TAKERS = ["fcm", "ifcm", "kmeans", "sfcm", "gmm"]
NUMBERS = np.array([0, 300, 2, 7])  # of the classes from dark to bright


def segment(image, algo="gmm", **keywords):
    return fcmseg.segment(image, algo=algo, channel_axis=-1, **keywords)


def marks_of(truth, count=10):
    marks, rng = np.zeros_like(truth), np.random.default_rng(0)
    for number in np.unique(truth):
        marks.flat[rng.choice(np.flatnonzero(truth == number), count, replace=False)] = number
    return marks


@pytest.mark.parametrize("algo", TAKERS)
@pytest.mark.parametrize("bands", [1, 3, 40])
def test_trained_classes_are_the_marked_means_and_keep_their_numbers(algo, bands):
    image, truth = scene(bands)
    marks = NUMBERS[marks_of(truth)]
    result = segment(image, algo, train=marks)
    assert result.numbers == (2, 7, 300)
    assert (result.labels == NUMBERS[truth]).mean() > 0.995
    assert result.counts.tolist() == [(result.labels == each).sum() for each in result.numbers]
    means = [image[marks == number].mean(axis=0) for number in result.numbers]
    # The mixture's centers lie among its eight components.
    assert np.abs(result.centers - means).mean() < (5 if (algo, bands) == ("gmm", 40) else 1e-9)
    stored = fcmseg.Model.from_dict(json.loads(json.dumps(result.model.to_dict())))
    assert np.array_equal(segment(image, model=stored).labels, result.labels)


def test_marks_find_classes_that_fcm_does_not():
    rng = np.random.default_rng(0)
    truth = rng.choice([1, 2, 3], (150, 150), p=[0.04, 0.04, 0.92])
    image = rng.normal(np.array([0, 20, 45, 150])[truth], np.array([0, 3, 3, 22])[truth])[..., None]
    assert (segment(image, "fcm", clusters=3).labels == truth).mean() < 0.7
    assert (segment(image, train=marks_of(truth, 200)).labels == truth).mean() > 0.99


@pytest.mark.parametrize("count", [1, 2, 1000])
@pytest.mark.parametrize("bands", [1, 8, 100])
def test_any_number_of_marks_will_do(bands, count):
    image, truth = scene(bands)
    assert (segment(image, train=marks_of(truth, count)).labels == truth).mean() > 0.99


@pytest.mark.parametrize("options", [{}, {"space": "gray"}, {"space": "lab"}, {"clip": 1}], ids=str)
def test_windows_are_trained_as_the_whole_is(options):
    image, truth = scene(3)
    marks = NUMBERS[marks_of(truth, 50)]
    whole = segment(image, train=marks, **options)
    lazy = segment(dask.array.from_array(image, (40, 60, 3)), train=marks, **options)
    np.testing.assert_allclose(lazy.model.state, whole.model.state, rtol=1e-7, atol=1e-12)
    assert np.array_equal(lazy.labels.compute(), whole.labels)
    assert (whole.labels == NUMBERS[truth]).mean() > 0.995


def test_marks_on_pixels_that_are_left_out_do_not_count():
    image, truth = scene(2)
    marks = np.where(marks_of(truth), truth, np.nan)
    result = segment(image, train=marks, mask=truth != 2)
    assert result.numbers == (1, 3)
    assert result.warnings == ["Class 2 is marked only on pixels that are left out."]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda marks: 0 * marks, "no pixel"),
        (lambda marks: marks == 1, "only one class"),
        (lambda marks: marks / 2, "whole number"),
        (lambda marks: -marks, "with -3"),
        (lambda marks: marks << 16, "to 65535"),
        (lambda marks: np.arange(marks.size).reshape(marks.shape), "over 1024"),
        (lambda marks: marks[1:], "shape"),
        (lambda marks: marks.astype(str), "class numbers"),
    ],
)
@pytest.mark.parametrize("wrap", [np.asarray, dask.array.from_array])
def test_marks_that_name_no_classes_are_refused(change, message, wrap):
    image, truth = scene(1)
    with pytest.raises(InputError, match=message):
        segment(wrap(image), train=change(marks_of(truth)))


@pytest.mark.parametrize("algo", TAKERS)
def test_fixed_centers_stay_as_given_and_in_their_order(algo):
    image, truth = scene(1)
    result = segment(image, algo, centers=[1290.5, 1010, 9000, 1140], fixed=True)
    assert result.centers.ravel().tolist() == [1290.5, 1010, 9000, 1140]
    assert (result.labels == np.array([0, 2, 4, 1])[truth]).mean() > 0.995
    assert result.thresholds is None


def test_a_mixture_fits_sizes_and_spreads_around_fixed_centers():
    image, truth = scene(1)
    means = [image[truth == number].mean() for number in (1, 2, 3)]
    fixed, free = segment(image, centers=means, fixed=True).model, segment(image, clusters=3).model
    np.testing.assert_allclose(fixed.state, free.state, rtol=0.01, atol=1e-4)


@pytest.mark.parametrize("algo", ["fcm", "kmeans", "gmm"])
def test_the_start_decides_between_optima(algo):
    rng = np.random.default_rng(0)
    image = rng.normal([0, 100, 200], 3, (2000, 3))[..., None]
    low, high = (segment(image, algo, centers=start) for start in ([150, 0], [50, 200]))
    if algo == "fcm":  # which has one optimum here
        np.testing.assert_allclose(low.centers, high.centers, atol=0.1)
    else:
        assert (low.counts.tolist(), high.counts.tolist()) == ([2000, 4000], [4000, 2000])


def test_settings_that_given_classes_leave_idle_are_named():
    image, truth = scene(1)
    settings = {"init": "random", "tol": 1e-4}
    assert segment(image, centers=[1000, 1200], **settings).warnings == [
        "init has no effect with centers=."
    ]
    assert len(segment(image, train=marks_of(truth), **settings).warnings) == 2


@pytest.mark.parametrize(("dtype", "white"), [("u1", 255), ("u2", 65535), ("f4", 1)])
def test_hex_colours_suit_any_depth(dtype, white):
    image = (np.random.default_rng(0).random((9, 9, 3)) * white).astype(dtype)
    given = {"centers": ["#FF0033", "#000000"], "fixed": True}
    np.testing.assert_allclose(segment(image, **given).centers / white, [[1, 0, 0.2], [0, 0, 0]])
    grey = segment(image, space="gray", **given).centers / white
    np.testing.assert_allclose(grey, [[0.299 + 0.114 * 0.2], [0]])


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"centers": [1]}, OptionError, "2 to 1024"),
        ({"centers": 5}, OptionError, "finite number"),
        ({"centers": "1,2"}, OptionError, "finite number"),
        ({"centers": [1, np.nan]}, OptionError, "finite number"),
        ({"centers": [4, 4.0]}, OptionError, "the same"),
        ({"centers": [1, 2], "clusters": 3}, OptionError, "asks for 3"),
        ({"centers": [[1, 2], [3, 4]]}, InputError, "has 1 channel"),
        ({"centers": [1, 1e300]}, InputError, "far beyond"),
        ({"fixed": True}, OptionError, "Give those too"),
        ({"centers": [1, 2], "algo": "kapur"}, OptionError, "takes no centers"),
        ({"train": np.eye(3), "algo": "firefly"}, OptionError, "takes no train"),
        ({"train": np.eye(3), "centers": [1, 2]}, OptionError, "one of them"),
        ({"train": np.eye(3) + 1, "clusters": 3}, OptionError, "asks for 3"),
    ],
)
def test_bad_requests_are_refused(keywords, error, message):
    with pytest.raises(error, match=message):
        segment(np.arange(9).reshape(3, 3, 1), **keywords)


@pytest.mark.parametrize("numbers", [[2, 1], [0, 1], [1, 1 << 16], [1, 2.5], [1]], ids=str)
def test_stored_numbers_are_checked(numbers):
    stored = segment(scene(1)[0], "kmeans", centers=[1000, 1200], fixed=True).model.to_dict()
    assert stored["rule"] == "numbered nearest"  # which 0.1.0 refuses
    with pytest.raises(InputError, match="damaged"):
        fcmseg.Model.from_dict(stored | {"numbers": numbers})
