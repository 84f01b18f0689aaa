"""Fits of many classes or many bands, which stop once little is left to gain."""

import numpy as np
import pytest

import fcmseg
from fcmseg import algorithms
from fcmseg.backends import choose_backend
from fcmseg.bench import pictures, textbook
from fcmseg.core.chunks import Chunk, Held
from fcmseg.core.samples import collect
from fcmseg.options import Options
from tests.core.sources import Reread
from tests.photos import photo

BANDS = {"channel_axis": -1, "metric": "euclidean"}


def spectra(channels, size=(420, 330), dtype="float32"):
    return pictures.spectra(size, channels, dtype).image.pixels


def decibels(objective, lower):
    return 10 * np.log10(objective / lower)


@pytest.mark.parametrize("algo", ["fcm", "kmeans"])
@pytest.mark.parametrize(
    ("channels", "clusters"), [(3, 24), (3, 100), (12, 20), (64, 12), (64, 40)]
)
def test_fifty_more_steps_gain_under_a_hundredth_of_a_decibel(algo, channels, clusters):
    image = photo("coffee") if channels == 3 else spectra(channels)
    settings = BANDS | ({"fuzziness": 1.5} if algo == "fcm" else {})
    early = fcmseg.segment(image, clusters, algo, **settings)
    # Hundreds more can pass a saddle and reach another optimum, which no stopping rule can foresee.
    plainly = {"centers": early.centers, "accelerate": False, "max_iter": 50}
    later = fcmseg.segment(image, algo=algo, **plainly, **settings)
    assert early.converged
    assert decibels(early.objective, later.objective) < 0.01


@pytest.mark.parametrize("channels", [12, 64])
def test_a_given_tol_ends_at_the_fixed_point(channels):
    points = spectra(channels, (200, 150)).reshape(-1, channels)
    result = fcmseg.segment(points, 20, fuzziness=1.5, tol=1e-5, **BANDS)
    moved, _ = textbook.step(points, result.centers, 1.5)
    assert np.abs(moved - result.centers).max() < 1e-5 * np.ptp(points)


@pytest.mark.parametrize("clusters", [40, 128])
def test_grown_classes_beat_k_means_plus_plus(clusters):
    image = photo("astronaut")
    seeded = [
        fcmseg.segment(image, clusters, "kmeans", init="kmeans++", tol=1e-5, seed=seed).objective
        for seed in range(5)
    ]
    assert fcmseg.segment(image, clusters, "kmeans").objective < np.median(seeded)


@pytest.mark.parametrize("algo", ["fcm", "kmeans"])
@pytest.mark.parametrize(("channels", "clusters"), [(5, 50), (40, 6), (150, 60)])
def test_every_separate_class_is_found_even_a_small_one(algo, channels, clusters):
    rng = np.random.default_rng(channels)
    truth = np.append(np.arange(60_000) % (clusters - 1), [clusters - 1] * 60)
    means = 40 * rng.standard_normal((clusters, channels))
    points = (means[truth] + rng.standard_normal((len(truth), channels))).astype(np.float32)
    labels = fcmseg.segment(points, clusters, algo, outliers="keep", **BANDS).labels
    assert len(set(zip(labels.tolist(), truth.tolist(), strict=True))) == clusters
    assert labels.max() == clusters


@pytest.mark.parametrize(("channels", "dtype"), [(12, "uint16"), (40, "float32")])
@pytest.mark.parametrize("algo", ["fcm", "kmeans"])
def test_threads_and_chunks_change_nothing(algo, channels, dtype):
    rows = spectra(channels, (700, 400), dtype).reshape(-1, channels)
    parts = [Chunk(part) for part in np.array_split(rows, 7)]
    options = Options(algo=algo, clusters=20, metric="euclidean")
    alone, threaded, chunked = (
        algorithms.fit(collect(source, choose_backend("cpu", threads)), options)
        for source, threads in (
            (Held([Chunk(rows)]), 1),
            (Held([Chunk(rows)]), 3),
            (Reread(lambda: parts), 2),
        )
    )
    np.testing.assert_array_equal(alone.centers, threaded.centers)
    np.testing.assert_allclose(chunked.centers, alone.centers, atol=1e-5 * np.ptp(rows))


def test_the_labels_of_the_last_pass_are_those_that_the_model_gives():
    image = spectra(40, dtype="uint16")
    fitted = fcmseg.segment(image, 30, "kmeans", **BANDS)
    applied = fcmseg.segment(image, model=fitted.model, channel_axis=-1)
    np.testing.assert_array_equal(fitted.labels, applied.labels)
    assert fitted.objective == pytest.approx(applied.objective, rel=1e-6)


@pytest.mark.parametrize("algo", ["fcm", "kmeans"])
def test_many_classes_of_few_more_values(algo):
    rng = np.random.default_rng(0)
    points = rng.integers(0, 255, (70, 40), np.uint8).repeat(rng.integers(1, 900, 70), axis=0)
    result = fcmseg.segment(points, 64, algo, **BANDS)
    assert len(result.centers) == 64
    assert result.counts.all()


@pytest.mark.parametrize("algo", ["fcm", "kmeans"])
def test_rare_classes_off_the_principal_directions_are_found(algo):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        truth = np.append(np.arange(90_000) % 4, [4, 5] * 60)
        means = rng.standard_normal((6, 100)) * np.array([1, 1, 1, 1, 3, 3])[:, None]
        points = (means[truth] + 0.3 * rng.standard_normal((len(truth), 100))).astype(np.float32)
        labels = fcmseg.segment(points, 6, algo, **BANDS).labels
        assert sorted(np.bincount(labels)[1:]) == sorted(np.bincount(truth))
