"""What `gmm` finds that equal, round classes cannot, and the data that must not break it."""

import json

import dask.array
import numpy as np
import pytest

import fcmseg
from fcmseg.report.truth import score

pytestmark = pytest.mark.filterwarnings("error")


def gmm(image, clusters, **options):
    return fcmseg.segment(image, clusters, "gmm", channel_axis=-1, **options)


def scene(bands, shares=(0.7, 0.2, 0.1), shape=(110, 100)):
    """An image of classes with unlike sizes and spreads, and its truth."""
    rng = np.random.default_rng(bands)
    truth = rng.choice(len(shares), shape, p=shares)
    spectra = 1000 + 150 * np.arange(len(shares))[:, None] + rng.normal(0, 9, (len(shares), bands))
    noise = rng.normal(0, 1, (*shape, bands)) * (12 + 6 * truth[..., None])
    return (spectra[truth] + noise).astype(np.uint16), truth + 1


@pytest.mark.parametrize(("channels", "dtype"), [(1, "u2"), (1, "f4"), (3, "u1"), (6, "f4")])
def test_a_few_bright_pixels_are_a_class_where_fcm_splits_the_noise(channels, dtype):
    image = np.random.default_rng(0).normal(60, 8, (384, 384, channels))
    image[8:16, 8:24] += 80
    image = image.astype(dtype)
    assert gmm(image, 2).counts.tolist() == [384 * 384 - 128, 128]
    if channels == 1:
        assert fcmseg.segment(image, 2).counts.min() > 50_000


def test_tilted_classes_are_told_apart():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=(100, 100))
    along, across = rng.normal(0, 10, truth.shape), rng.normal(14 * truth, 2)
    image = np.stack([along + across, along - across], axis=-1)
    assert score(gmm(image, 2).labels, truth + 1)["accuracy"] > 0.995
    assert score(fcmseg.segment(image, 2, "kmeans").labels, truth + 1)["accuracy"] < 0.9


@pytest.mark.parametrize("metric", ["euclidean", "diagonal"])
@pytest.mark.parametrize("bands", [1, 2, 8, 9, 300])
def test_any_number_of_bands(bands, metric):
    image, truth = scene(bands)
    result = gmm(image, 3, metric=metric)
    assert (result.labels == truth).mean() > 0.998
    np.testing.assert_allclose(result.centers, result.means, atol=3)
    np.testing.assert_allclose(result.model.rule.weights, [0.7, 0.2, 0.1], atol=0.015)
    assert np.array_equal(result.memberships().argmax(axis=-1) + 1, result.labels)
    stored = fcmseg.Model.from_dict(json.loads(json.dumps(result.model.to_dict())))
    again = gmm(image, 3, model=stored)
    assert np.array_equal(again.labels, result.labels)
    assert again.objective == pytest.approx(result.objective)


@pytest.mark.parametrize("bands", [1, 12])
def test_windows_give_the_classes_of_the_whole(bands):
    image, _ = scene(bands)
    whole, lazy = gmm(image, 3), gmm(dask.array.from_array(image, (40, 60, bands)), 3)
    np.testing.assert_allclose(lazy.centers, whole.centers, atol=0.01)
    assert np.array_equal(lazy.labels.compute(), whole.labels)


@pytest.mark.parametrize(
    "change",
    [
        lambda grey: grey.repeat(3, axis=-1),
        lambda grey: grey.repeat(20, axis=-1),
        lambda grey: np.dstack([grey, np.full_like(grey, 255)]),
        lambda grey: np.dstack([grey, 0.3 * grey + 7, *[np.zeros_like(grey)] * 9]),
        lambda grey: grey * 1e-30,
        lambda grey: grey * 1e200,
        lambda grey: grey + 1e9,
    ],
    ids=["as RGB", "20 copies", "constant band", "dependent bands", "tiny", "huge", "far"],
)
def test_what_adds_no_information_changes_no_label(change):
    grey, _ = scene(1)
    assert np.array_equal(gmm(change(grey), 3).labels, gmm(grey, 3).labels)


def test_a_band_that_was_constant_has_no_say_in_another_image():
    grey, _ = scene(1)
    result = gmm(np.dstack([grey, np.zeros_like(grey)]), 3)
    other = gmm(np.dstack([grey, np.full_like(grey, 500)]), 3, model=result.model)
    assert np.array_equal(other.labels, result.labels)


@pytest.mark.parametrize("clusters", [3, 5])
@pytest.mark.parametrize("init", ["auto", "random"])
def test_flat_classes_are_exact(clusters, init):
    truth = np.random.default_rng(0).choice(3, (60, 60), p=[0.99, 0.008, 0.002])
    colours = np.array([[0, 0, 0], [1, 0, 0], [255, 200, 9]], np.uint8)
    result = gmm(colours[truth], clusters, init=init)
    assert np.array_equal(result.image, colours[truth])
    assert result.memberships().max(axis=-1).min() == pytest.approx(1)


@pytest.mark.parametrize(("dark", "bright"), [(-3, 120), (40, 275)], ids=["clipped", "saturated"])
def test_a_class_does_not_collapse_onto_a_clipped_value(dark, bright):
    rng = np.random.default_rng(0)
    truth = rng.random((200, 200)) < 0.2
    image = np.where(truth, rng.normal(bright, 25, truth.shape), rng.normal(dark, 6, truth.shape))
    labels = gmm(image.clip(0, 255).astype(np.uint8)[..., None], 2).labels
    assert (labels == truth + 1).mean() > 0.999


def test_a_class_that_is_nowhere_the_likeliest_is_dropped_and_named():
    image = np.random.default_rng(0).laplace(100, 3, (200, 200, 1)).astype(np.uint8)
    result = gmm(image, 12)
    assert result.counts.all()
    assert result.model.rule.weights.sum() == pytest.approx(1)
    assert f"Only {len(result.centers)} of the 12 classes remain" in result.warnings[0]


def test_leaps_reach_the_plain_iteration_s_classes_in_fewer_passes():
    image = np.random.default_rng(0).normal([[0], [25]], [[10], [14]], (2, 20000)).astype("i2")
    start = {"centers": [-10, 40], "tol": 1e-7}
    fast, plain = (gmm(image[..., None], 2, accelerate=each, **start) for each in (True, False))
    np.testing.assert_allclose(fast.centers, plain.centers, atol=0.05)
    assert fast.iterations < plain.iterations / 3
    assert not gmm(image[..., None], 2, max_iter=1, **start).converged


def test_the_count_can_be_chosen():
    assert len(gmm(scene(4)[0], "auto").centers) == 3


@pytest.mark.parametrize(
    "damage",
    [{"weights": [1, 0]}, {"weights": [1]}, {"covariances": [[[1]], [[-1]]]}, {"rule": "nearest"}],
    ids=str,
)
def test_a_damaged_model_is_refused(damage):
    stored = gmm(scene(1)[0], 2).model.to_dict()
    with pytest.raises(fcmseg.InputError, match="damaged"):
        fcmseg.Model.from_dict(stored | damage)


def test_two_small_classes_are_parted_where_k_means_splits_a_large_one():
    rng = np.random.default_rng(0)
    truth = rng.choice(3, (150, 150), p=[0.8, 0.1, 0.1])
    image = rng.normal(np.array([0, 60, 72])[truth], np.array([12, 1.5, 1.5])[truth])[..., None]
    assert (gmm(image, 3).labels == truth + 1).mean() > 0.99
    assert len(np.unique(gmm(image, 3, init="kmeans++").labels[truth > 0])) == 1
