"""Fits that end with fewer classes than were asked for, and fits that must not."""

import re

import numpy as np
import pytest
from scipy.spatial.distance import pdist

import fcmseg
from fcmseg.algorithms import starts
from fcmseg.bench import textbook
from tests.photos import continuous, photo


def blobs(count, channels):
    rng = np.random.default_rng(0)
    truth = np.arange(6000) % count
    means = np.sort(8 * rng.standard_normal((count, channels)), axis=0)
    return (means[truth] + rng.standard_normal((6000, channels))).astype(np.float32), truth + 1


@pytest.mark.parametrize("algo", ["fcm", "ifcm"])
@pytest.mark.parametrize(
    ("count", "channels", "clusters"), [(1, 9, 40), (3, 9, 12), (2, 200, 4)], ids=str
)
def test_centers_that_coincide_are_one_class_and_the_remedy_works(algo, count, channels, clusters):
    points, truth = blobs(count, channels)
    result = fcmseg.segment(
        points, clusters, algo, channel_axis=-1, fuzziness=2, metric="euclidean"
    )
    assert np.array_equal(result.labels, truth)
    moved, objective = textbook.step(points, result.centers, 2)
    assert result.centers == pytest.approx(moved, abs=1e-3 if algo == "fcm" else 0.01)
    # ifcm's objective also has the separation term, of at most a hundredth.
    assert result.objective == pytest.approx(objective, rel=1e-5 if algo == "fcm" else 0.011)
    (warning,) = result.warnings
    assert f"{count} of the {clusters} classes" in warning
    assert 'algo="kmeans"' in warning
    m = float(re.search(r"lower fuzziness, such as ([\d.]+),", warning)[1])
    for remedy in {"algo": algo, "fuzziness": m}, {"algo": algo}, {"algo": "kmeans"}:
        assert len(fcmseg.segment(points, clusters, channel_axis=-1, **remedy).centers) == clusters


@pytest.mark.parametrize("algo", ["fcm", "kmeans"])
@pytest.mark.parametrize("accelerate", [True, False])
@pytest.mark.parametrize("flaw", ["equal", "far"])
def test_a_poor_start_loses_no_class(monkeypatch, algo, accelerate, flaw):
    choose_start = starts.choose_start

    def poor_start(problem):
        centers = choose_start(problem).centers.copy()
        centers[1:3] = centers[0] if flaw == "equal" else [[50] * 3, [90] * 3]
        return starts.Start(centers)

    monkeypatch.setattr(starts, "choose_start", poor_start)
    result = fcmseg.segment(photo("coffee")[::4, ::4], 6, algo, accelerate=accelerate)
    assert result.warnings == []
    assert result.counts.min() > 100


@pytest.mark.parametrize("algo", ["fcm", "ifcm", "kmeans"])
def test_a_fill_value_that_swamps_the_signal_is_named(algo):
    image = continuous("coffee")[::4, ::4].copy()
    image[:20] = np.finfo(np.float32).min
    result = fcmseg.segment(image, 5, algo, nodata=None)
    assert result.counts.tolist() == [20 * 150, 80 * 150]
    (warning,) = result.warnings
    assert "nodata=" in warning


@pytest.mark.parametrize("algo", ["fcm", "ifcm", "kmeans"])
@pytest.mark.parametrize(("fill", "named"), [(-9999, False), (-1e12, True), (1e20, True)])
def test_a_fill_value_that_blurs_the_signal_is_named(algo, fill, named):
    image = continuous("camera")[::4, ::4].copy()
    image[:20] = fill
    assert (
        any(
            "nodata=" in warning for warning in fcmseg.segment(image, 5, algo, nodata=None).warnings
        )
        == named
    )


def test_values_too_close_for_the_kernels_share_a_class():
    result = fcmseg.segment(np.array([[0, 1, 1e30]], np.float32), 3)
    assert result.labels.tolist() == [[1, 1, 2]]
    assert "2 of the 3 classes" in result.warnings[0]


def test_centers_that_are_near_but_distinct_are_kept():
    # Three channels of noise at m = 3 are on the very edge of drawing centers together.
    noise = np.random.default_rng(0).standard_normal((20000, 3))
    result = fcmseg.segment(noise, 6, channel_axis=-1, fuzziness=2.9)
    assert len(result.centers) == 6
    assert pdist(result.centers).min() < 0.3 * result.rmse * 3**0.5
