"""The single sweeps on the host and on CUDA, against NumPy."""

import numpy as np
import pytest

from fcmseg.backends import choose_backend
from fcmseg.backends.host import HostSweeps
from fcmseg.core.chunks import Chunk, Held
from fcmseg.core.sampling import draw_samples
from fcmseg.threads import Threads

LAYOUTS = [("uint8", 5), ("uint16", 3), ("int16", 2), ("float32", 1), ("float32", 6)]
LAYOUTS += [("float32", 200), ("int64", 2), ("float64", 3)]


@pytest.fixture
def small_arrays_on_the_card(cuda, monkeypatch):
    monkeypatch.setattr("fcmseg.backends.cuda.backend.MIN_SWEPT_VALUES", 1)


@pytest.fixture(params=["cpu", "cuda"])
def sweeps(request):
    if request.param == "cuda":
        request.getfixturevalue("small_arrays_on_the_card")
    return choose_backend(request.param, 2)


def make_rows(count, dtype, channels):
    rng = np.random.default_rng([count, channels])
    if np.dtype(dtype).kind == "f":
        return (rng.standard_normal((count, channels)) * 50).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (count, channels), dtype)


def draw(rows, sweeps):
    return draw_samples(Held([Chunk(rows)]), 8192, sweeps)


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_bounds(sweeps, layout):
    for count in 1, 2, 63, 64, 65, 129, 3001:
        rows = make_rows(count, *layout)
        found = sweeps.bounds(rows)
        assert found.dtype == rows.dtype
        np.testing.assert_array_equal(found, [rows.min(axis=0), rows.max(axis=0)])


@pytest.mark.parametrize("odd", [np.nan, -np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("row", [0, 64, 99_999])
def test_bounds_show_one_value_that_is_not_finite(sweeps, odd, row):
    rows = make_rows(100_000, "float32", 6)
    rows[row, 4] = odd
    finite = np.isfinite(sweeps.bounds(rows)).all(axis=0)
    assert finite.tolist() == [True, True, True, True, False, True]


@pytest.mark.parametrize("clusters", [2, 9, 300])
@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_class_moments(sweeps, layout, clusters):
    rows, rng = make_rows(1501 if layout[1] < 9 else 41, *layout), np.random.default_rng(0)
    labels = rng.integers(0, clusters + 1, len(rows)).astype("u1" if clusters < 256 else "u2")
    references = rng.random((clusters, rows.shape[1]))
    deviations = (rows - references[labels.astype(int) - 1]) / 4
    terms = np.hstack([np.ones((len(rows), 1)), deviations, deviations**2])
    expected = np.eye(clusters + 1)[labels, 1:].T @ terms
    found = sweeps.class_moments(rows, None, labels, references, 1 / 4)
    assert (np.abs(found - expected) <= 1e-13 * np.abs(terms).sum(axis=0)).all()
    np.testing.assert_array_equal(found[:, 0], expected[:, 0])


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_a_draw_depends_on_neither_the_order_nor_the_device(sweeps, layout):
    rows = make_rows(30_000 if layout[1] < 9 else 2000, *layout)
    found, expected = draw(rows, sweeps), draw(rows[::-1].copy(), HostSweeps(Threads(1)))
    np.testing.assert_array_equal(found.values, expected.values)
    np.testing.assert_array_equal(found.weights, expected.weights)
    assert found.weights.sum() == len(rows)
    # As many buckets are filled as chance would fill.
    assert len(found.values) == pytest.approx(8192 * -np.expm1(-len(rows) / 8192), rel=0.02)


def test_a_draw_gives_a_background_its_share(sweeps):
    rows = make_rows(300_000, "float32", 6)
    rows[::5] = 7
    found = draw(rows, sweeps)
    (weight,) = found.weights[(found.values == 7).all(axis=1)]
    assert weight == pytest.approx(60_000, abs=100)
