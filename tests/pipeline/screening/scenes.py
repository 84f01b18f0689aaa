"""Noisy classes with a known truth, and the ways to segment them."""

import dask.array
import numpy as np
import pytest

import fcmseg
from tests.cli.helpers import report
from tests.io.test_geotiff import geotiff
from tests.pipeline.helpers import stored

# Kapur's entropy sees only luma, and does not seek the least error.
by_distance = pytest.mark.parametrize("algo", ["fcm", "ifcm", "kmeans", "sfcm"])


def regions(shape, classes):
    """Wavy bands, numbered from 1, which change along the last two axes."""
    *_, rows, columns = np.indices(shape)
    across = (columns + 3 * np.sin(rows / 7)) / shape[-1] * classes
    return across.clip(0, classes - 1).astype(int) + 1


def scene(means, deviation, dtype, shape=(70, 90), seed=0):
    """An image with its channels last, and its truth. `means` has an entry for each class."""
    means = np.reshape(means, (len(means), -1))
    truth = regions(shape, len(means))
    noise = np.random.default_rng(seed).normal(0, deviation, (*shape, means.shape[1]))
    return (means[truth - 1] + noise).astype(dtype), truth


def outside(shape, radius=0.45):
    """What lies around a centered ball."""
    offsets = (np.indices(shape).T + 0.5) / shape - 0.5
    return (np.square(offsets).sum(axis=-1) > radius**2).T


def assert_found(labels, truth):
    """The truth is 0 where a pixel must be left out, and -1 where any class will do."""
    assert np.array_equal(labels == 0, truth == 0)
    shares = [
        np.bincount(labels[truth == k]) / (truth == k).sum() for k in range(1, truth.max() + 1)
    ]
    assert min(each.max() for each in shares) > 0.97
    assert len({each.argmax() for each in shares}) == truth.max()


def segment(pixels, truth, algo="fcm", **options):
    """The result in memory, once it has found the truth and a run in windows has agreed with it."""
    settings = {"clusters": int(truth.max()), "algo": algo, "channel_axis": -1} | options
    result = fcmseg.segment(pixels, **settings)
    assert_found(result.labels, truth)
    windows = dask.array.from_array(pixels, (*(-(-n // 2) for n in truth.shape), -1))
    lazy = fcmseg.segment(windows, **settings)
    assert_found(lazy.labels.compute(), truth)
    assert (lazy.findings, lazy.model.screen) == (result.findings, result.model.screen)
    return result


def command(name, truth, *arguments):
    """The report of a file, once its labels are those of the truth."""
    found = report(name, "-c", truth.max(), "--labels", "--force", *arguments)
    assert_found(stored(found["outputs"]["labels"]), truth)
    return found


def save_map(name, pixels, **options):
    return geotiff(name, np.moveaxis(pixels, -1, 0), **options)
