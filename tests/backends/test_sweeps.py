"""The single sweeps on the host and on CUDA, against NumPy."""

import numpy as np
import pytest

from fcmseg.backends import choose_backend
from fcmseg.backends.cpu import CpuBackend
from fcmseg.backends.host import HostSweeps
from fcmseg.backends.protocol import Grid, Points
from fcmseg.core.chunks import Chunk, Held, merge
from fcmseg.core.sampling import draw_samples
from fcmseg.pipeline.card_arrays import taken
from fcmseg.threads import Threads
from tests.backends.test_card_arrays import Foreign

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


def draw(rows, sweeps, size=8192):
    return draw_samples(Held([Chunk(rows)]), size, sweeps)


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


@pytest.mark.parametrize("size", [64, 1 << 15])
def test_a_draw_of_any_size_is_the_hosts(sweeps, size):
    rows = make_rows(50_000, "float32", 3).repeat(2, axis=0)
    found, expected = draw(rows, sweeps, size), draw(rows, HostSweeps(Threads(1)), size)
    np.testing.assert_array_equal(found.values, expected.values)
    np.testing.assert_array_equal(found.weights, expected.weights)


@pytest.mark.parametrize("tail", [0, 3])
@pytest.mark.parametrize("layout", [("float32", 1), ("int16", 2), ("float32", 3)], ids=str)
def test_cell_sums_on_cuda_are_the_cpus(small_arrays_on_the_card, monkeypatch, layout, tail):
    rows, backend = make_rows(10_001, *layout).repeat(3, axis=0), choose_backend("cuda")
    unit = np.full(layout[1], 1 / 64 if layout[0] == "float32" else 1 / 8192, np.float32)
    points, grid = Points(rows, None, 64 * unit, unit), Grid(-64 * unit, 2, 6, tail, 1.0)
    monkeypatch.setattr("fcmseg.backends.cuda.backend.CpuBackend", None)
    backend.bounds(rows)  # which leaves them on the card
    found, expected = (
        each.cell_sums(points, grid, 9) for each in (backend, CpuBackend(Threads(1)))
    )
    assert found[:, -1].sum() == len(rows)
    np.testing.assert_array_equal(found[:, -1], expected[:, -1])
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-5)


@pytest.mark.parametrize("layout", [("float32", 1), ("uint16", 3), ("uint8", 5)], ids=str)
def test_rows_on_the_card_are_counted_up_to_a_limit(cuda, layout):
    backend, rng = choose_backend("cuda"), np.random.default_rng(0)
    rows = make_rows(500, *layout)[rng.integers(500, size=20_000)]
    valid = rng.random(len(rows)) < 0.9
    on_card, expected = taken(Foreign(rows)), merge(Chunk(rows[valid]))
    found = merge(Chunk(*backend.count_rows(on_card, valid, 500)))
    np.testing.assert_array_equal(found.values, expected.values)
    np.testing.assert_array_equal(found.weights, expected.weights)
    assert backend.count_rows(on_card, None, 499) is backend.count_rows(on_card, None, 2) is None


def test_cuda_sweeps_each_part_of_an_upload_as_it_arrives(small_arrays_on_the_card, monkeypatch):
    backend, launches = choose_backend("cuda"), []
    launch = backend.gpu.launch

    def record(kernel, *arguments, stream=None):
        launches.extend([kernel.name] * (stream is not None))
        launch(kernel, *arguments, stream=stream)

    monkeypatch.setattr(backend.gpu, "launch", record)
    monkeypatch.setattr(backend.gpu.transfers, "_stages", [])
    for name in "STAGE_BYTES", "MIN_STAGED_BYTES":
        monkeypatch.setattr(f"fcmseg.backends.cuda.transfers.{name}", 1000)
    rows = make_rows(1000, "float32", 3)
    np.testing.assert_array_equal(backend.bounds(rows), [rows.min(axis=0), rows.max(axis=0)])
    pixels, valid = make_rows(1400, "uint8", 2) // 32, np.arange(1400) % 7 > 1
    values, counts, _ = merge(Chunk(pixels[valid]))
    np.testing.assert_equal(backend.histogram(pixels, valid), (values, counts))
    assert launches == ["find_bounds"] * 13 + ["count_keys"] * 3
