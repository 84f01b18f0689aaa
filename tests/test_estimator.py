"""`FuzzyCMeans` against scikit-learn's own checks, scikit-fuzzy and hand-made tables."""

import pickle

import numpy as np
import pandas as pd
import pytest
import skfuzzy
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits, load_iris, make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from fcmseg import FuzzyCMeans

IRIS, SPECIES = load_iris(return_X_y=True)


def blobs(rows=3000, columns=6, classes=5, spread=1.0):
    return make_blobs(rows, columns, centers=classes, cluster_std=spread, random_state=0)


def scikit_fuzzy(table, clusters, m):
    """Its centers, memberships and objective, in the estimator's order."""
    centers, shares, _, distances, *_ = skfuzzy.cmeans(table.T, clusters, m, 1e-9, 1000, seed=0)
    order = centers.mean(axis=1).argsort()
    return centers[order], shares[order].T, (shares**m * distances**2).sum()


@parametrize_with_checks([FuzzyCMeans()])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("init", ["auto", "k-means++", IRIS[[0, 50, 100]]], ids=lambda _: "")
@pytest.mark.parametrize("m", ["auto", 1.5, 3])
def test_iris_gives_scikit_fuzzys_answer(m, init):
    model = FuzzyCMeans(3, m, init=init).fit(IRIS)
    centers, shares, objective = scikit_fuzzy(IRIS, 3, 2 if m == "auto" else m)
    assert model.cluster_centers_ == pytest.approx(centers, abs=2e-4)
    assert model.predict_proba(IRIS) == pytest.approx(shares, abs=2e-4)
    assert model.labels_.tolist() == model.predict(IRIS).tolist() == shares.argmax(axis=1).tolist()
    assert (model.objective_, model.score(IRIS)) == pytest.approx((objective, -objective), rel=1e-5)
    assert model.transform(IRIS) == pytest.approx(cdist(IRIS, centers), abs=4e-4)


def test_a_table_too_long_to_be_taken_whole_ends_at_the_fixed_point():
    table, _ = blobs(20_000, 20, 8, spread=2)
    centers = FuzzyCMeans(8, 2).fit(table).cluster_centers_
    pulls = cdist(table, centers, "sqeuclidean") ** -1
    weights = (pulls / pulls.sum(axis=1, keepdims=True)) ** 2
    assert weights.T @ table / weights.sum(axis=0)[:, None] == pytest.approx(centers, abs=1e-4)


def test_digits_keep_ten_classes_by_default():
    table, digits = load_digits(return_X_y=True)
    model = FuzzyCMeans(10).fit(table)
    assert len(set(model.labels_)) == 10
    assert adjusted_rand_score(digits, model.labels_) > 0.55
    with pytest.warns(ConvergenceWarning, match='coincide with theirs. Use m="auto"'):
        assert len(FuzzyCMeans(10, 2).fit(table[:400]).cluster_centers_) < 10


def test_a_small_table_whose_classes_meet_at_m_2_gets_a_lower_m():
    table, classes = blobs(60, 40, 3, spread=9)
    model = FuzzyCMeans(3).fit(table)
    assert model.m_ < 2
    assert adjusted_rand_score(classes, model.labels_) > 0.9


def test_a_far_row_does_not_blur_a_small_table():
    model = FuzzyCMeans(4, 2).fit(np.vstack([np.full(4, -1e7), IRIS]))
    assert model.cluster_centers_[1:] == pytest.approx(scikit_fuzzy(IRIS, 3, 2)[0], abs=0.01)


@pytest.mark.parametrize("clusters", [4, 5, 6])
def test_a_far_row_does_not_lower_the_fuzziness(clusters):
    assert FuzzyCMeans(clusters).fit(np.vstack([IRIS, np.full(4, 1e9)])).m_ == 2


def test_a_row_too_far_for_float32_is_named_as_the_cause():
    with pytest.warns(ConvergenceWarning, match="far values mark missing data"):
        FuzzyCMeans(4).fit(np.vstack([IRIS, np.full(4, 1e30)]))


def test_it_is_tuned_inside_a_pipeline():
    table, classes = blobs(300, classes=4)
    pipeline = make_pipeline(StandardScaler(), FuzzyCMeans())
    grid = {"fuzzycmeans__n_clusters": [2, 4, 7], "fuzzycmeans__m": [1.5, 2]}
    search = GridSearchCV(pipeline, grid, scoring="adjusted_rand_score", cv=KFold(3))
    assert search.fit(table, classes).best_params_["fuzzycmeans__n_clusters"] == 4
    assert search.best_score_ > 0.99


def test_a_dataframe_keeps_its_names_and_its_index_through_pickling():
    frame = pd.DataFrame(IRIS, columns=list("abcd"), index=np.arange(150) + 7)
    fitted = FuzzyCMeans(3).set_output(transform="pandas").fit(frame)
    model = pickle.loads(pickle.dumps(fitted))
    distances = model.transform(frame)
    assert distances.columns.tolist() == ["fuzzycmeans0", "fuzzycmeans1", "fuzzycmeans2"]
    assert distances.index.equals(frame.index)
    assert np.array_equal(model.predict_proba(frame), fitted.predict_proba(frame))
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[list("dcba")])


@pytest.mark.parametrize("scale", [1, 1e-30, 1e30])
@pytest.mark.parametrize("rows", [150, 20_000])
def test_weights_of_any_size_count_as_repeats(rows, scale):
    table, _ = blobs(rows, 4, 3)
    repeats = np.random.default_rng(0).integers(4, size=rows)
    repeated = FuzzyCMeans(3).fit(table.repeat(repeats, axis=0))
    table[repeats == 0] = -3e38
    weighted = FuzzyCMeans(3).fit(table, sample_weight=repeats * scale)
    assert weighted.cluster_centers_ == pytest.approx(repeated.cluster_centers_, abs=1e-3)
    assert weighted.objective_ / scale == pytest.approx(repeated.objective_, rel=1e-5)
    assert weighted.score(table, sample_weight=repeats) == pytest.approx(-repeated.objective_, 1e-5)
    assert weighted.labels_.repeat(repeats).tolist() == repeated.labels_.tolist()


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int64", "float32"])
def test_any_type_gives_the_same_centers(dtype):
    whole = np.rint(IRIS * 10)
    model = FuzzyCMeans(3).fit(whole.astype(dtype))
    assert model.cluster_centers_ / 10 == pytest.approx(scikit_fuzzy(IRIS, 3, 2)[0], abs=2e-4)
    assert np.array_equal(model.predict(whole), model.labels_)


@pytest.mark.parametrize("clusters", [3, 5])
@pytest.mark.parametrize(("offset", "scale"), [(1.7e9, 1), (0, 1e-150), (0, 1e150)])
def test_values_beyond_float32_lose_nothing(offset, scale, clusters):
    plain, moved = (FuzzyCMeans(clusters).fit(table) for table in (IRIS, IRIS * scale + offset))
    found = (moved.cluster_centers_ - offset) / scale
    assert found == pytest.approx(plain.cluster_centers_, abs=1e-3)


def test_a_far_row_gets_its_nearest_center():
    model = FuzzyCMeans(3).fit(IRIS)
    far = np.random.default_rng(0).normal(size=(50, 4)) * 1e9
    assert np.array_equal(model.predict(far), cdist(far, model.cluster_centers_).argmin(axis=1))
    with pytest.raises(ValueError, match="too far"):
        model.predict_proba(far * 1e30)


def test_clusters_keep_the_order_of_their_starts():
    model = FuzzyCMeans(3, init=IRIS[[100, 0, 50]]).fit(IRIS)
    assert model.labels_[[100, 0, 75]].tolist() == [0, 1, 2]


def test_one_cluster_is_the_weighted_mean():
    model = FuzzyCMeans(1).fit([[0, 1], [3, 7]], sample_weight=[2, 1])
    assert model.cluster_centers_.tolist() == [[1, 3]]
    assert model.predict_proba([[5, 5]]) == pytest.approx(1)
    assert model.objective_ == pytest.approx(30)


def test_it_warns_when_it_falls_short():
    with pytest.warns(ConvergenceWarning, match="Only 2 of the 3 clusters"):
        assert FuzzyCMeans(3).fit([[1], [1], [5], [5]]).labels_.tolist() == [0, 0, 1, 1]
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        model = FuzzyCMeans(3, init=IRIS[:3], max_iter=2).fit(IRIS)
    assert (model.n_iter_, model.objective_) == (2, pytest.approx(-model.score(IRIS)))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"m": 1}, "m == 1, must be > 1"),
        ({"m": 500}, "^m can be at most 60"),
        ({"n_clusters": 0}, "n_clusters == 0"),
        ({"n_clusters": 151}, "n_samples=150 should be >= n_clusters=151"),
        ({"init": "best"}, "init must be an array or one of"),
        ({"init": IRIS[:3]}, r"which is \(8, 4\), but has \(3, 4\)"),
        ({"max_iter": 0}, "^max_iter must be"),
        ({"device": "gpu"}, "^device must be"),
        ({"threads": 0}, "^threads must be"),
    ],
)
def test_an_error_names_the_parameter(parameters, message):
    with pytest.raises(ValueError, match=message):
        FuzzyCMeans(**parameters).fit(IRIS)


def test_the_gpu_gives_the_cpus_answer(cuda):
    table, _ = blobs(500)
    on_cpu, on_gpu = (FuzzyCMeans(5, device=device).fit(table) for device in ("cpu", "cuda"))
    assert on_gpu.cluster_centers_ == pytest.approx(on_cpu.cluster_centers_, abs=1e-3)
    assert on_gpu.labels_.tolist() == on_cpu.labels_.tolist()
    assert on_gpu.predict_proba(table) == pytest.approx(on_cpu.predict_proba(table), abs=1e-4)


def test_too_few_distinct_rows_are_not_blamed_on_m():
    with pytest.warns(ConvergenceWarning, match="too few rows that differ"):
        FuzzyCMeans(5, m=2).fit([[0, 0], [1, 1]] * 5)
