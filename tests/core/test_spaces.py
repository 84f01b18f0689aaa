"""Colour spaces and metrics, against the same fit on values that were mapped beforehand."""

import numpy as np
import pytest
from skimage.color import rgb2lab

import fcmseg
from fcmseg.bench import textbook
from fcmseg.core.features import from_lab, luma, to_lab
from fcmseg.options import METRICS
from tests.photos import continuous, photo

pytestmark = pytest.mark.filterwarnings("error")


def assert_is_the_fit_of(result, mapping, image, tolerance):
    """Its centers are a fixed point, and its labels the nearest, where `mapping` leads."""
    points, centers = mapping(image.reshape(result.labels.size, -1)), mapping(result.centers)
    moved, objective = textbook.step(points, centers, 2)
    assert centers == pytest.approx(moved, abs=tolerance)
    assert result.objective == pytest.approx(objective, rel=2e-4)
    nearest = textbook.squared_distances(points, centers).argmin(axis=1) + 1
    assert np.mean(nearest == result.labels.ravel()) > 0.9995


@pytest.mark.parametrize(("dtype", "white"), [("u1", 255), ("u2", 65535), ("f4", 1)])
def test_lab_equals_scikit_images(dtype, white):
    # Cubed, for plenty of colours on the curves' straight parts.
    colours = (np.random.default_rng(0).random((30000, 3)) ** 3 * white).astype(dtype)
    lab = to_lab(colours, white)
    # Its white point is rounded, so that its greys are not quite neutral.
    assert np.abs(lab - rgb2lab(colours / white)).max() < 0.01
    assert np.abs(from_lab(lab, white) - colours).max() < 1e-6 * white


@pytest.mark.parametrize(("dtype", "white"), [("u1", 255), ("u2", 65535), ("f4", 1), ("f8", 255)])
def test_a_fit_in_lab(dtype, white):
    image = (photo("coffee")[::3, ::3] * (white / 255)).astype(dtype)
    result = fcmseg.segment(image, 5, space="lab")
    assert_is_the_fit_of(result, lambda rows: rgb2lab(rows / white), image, 0.005)


def test_lab_needs_three_channels():
    with pytest.raises(fcmseg.InputError, match='space="lab" needs'):
        fcmseg.segment(photo("coffee")[..., :2], space="lab")


def test_gray_is_rec_601_luma():
    colours = photo("coffee").reshape(-1, 3)
    exact = colours @ [0.299, 0.587, 0.114]
    assert np.abs(luma(colours) - exact).max() <= 0.5 + 1e-9
    assert np.abs(luma(colours.astype(float)) - exact).max() < 1e-9
    gray = luma(colours).reshape(photo("coffee").shape[:2])
    result = fcmseg.segment(photo("coffee"), 4, space="gray")
    assert np.array_equal(result.image, fcmseg.segment(gray, 4).image)


@pytest.mark.parametrize("kind", [photo, continuous])
@pytest.mark.parametrize("metric", ["diagonal", "mahalanobis"])
def test_a_metric_is_the_inverse_of_the_variances_or_the_covariance(kind, metric):
    image = kind("coffee")[::3, ::3]
    covariance = np.cov(image.reshape(-1, 3).T, bias=True)
    covariance = covariance if metric == "mahalanobis" else np.diag(covariance.diagonal())
    root = np.linalg.cholesky(np.linalg.inv(covariance))
    result = fcmseg.segment(image, 5, metric=metric)
    assert_is_the_fit_of(result, lambda rows: rows @ root, image, 2e-4)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", [photo, continuous])
@pytest.mark.parametrize("gains", [(1, 1, 1), (1, 0, 0), (1, -2, 0)], ids=str)
def test_a_singular_covariance_gives_the_classes_of_the_one_direction(kind, metric, gains):
    gray = kind("camera")[::3, ::3]
    expected = fcmseg.segment(gray, 4)
    result = fcmseg.segment(gray[..., None] * np.array(gains, float) + 7, 4, metric=metric)
    order = np.argsort(result.centers[:, 0])
    assert result.centers[order] == pytest.approx(expected.centers * gains + 7, abs=0.03)
    assert np.mean(order[expected.labels - 1] + 1 == result.labels) > 0.9995


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("scale", "offset"), [(1e-300, 0), (1e-20, 0), (1e20, 0), (1e-3, 1e9)])
def test_scale_and_offset_change_nothing(metric, scale, offset):
    image = continuous("coffee")[::4, ::4].astype(float)
    expected, result = (
        fcmseg.segment(values, 4, metric=metric) for values in (image, image * scale + offset)
    )
    assert (result.centers - offset) / scale == pytest.approx(expected.centers, abs=0.02)
    assert np.mean(result.labels == expected.labels) > 0.9995


def test_clip_is_a_fit_of_the_clamped_values():
    image = continuous("coffee")[::3, ::3]
    ends = np.percentile(image, [2, 98], axis=(0, 1), method="inverted_cdf")
    result, expected = fcmseg.segment(image, 4, clip=2), fcmseg.segment(image.clip(*ends), 4)
    assert result.centers == pytest.approx(expected.centers, abs=0.01)
    assert np.mean(result.labels == expected.labels) > 0.9995


def test_lab_takes_a_grey_photo_as_it_is():
    grey = np.random.default_rng(0).integers(0, 256, (20, 20), np.uint8)
    in_lab, native = (fcmseg.segment(grey, 3, "kmeans", space=name) for name in ("lab", "native"))
    np.testing.assert_array_equal(in_lab.image, native.image)
