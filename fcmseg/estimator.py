"""`fcmseg.FuzzyCMeans`: fuzzy c-means on the rows of a table, as a scikit-learn estimator."""

import math
import warnings
from collections.abc import Callable
from contextlib import closing
from numbers import Integral, Real
from typing import Any, Literal, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist
from sklearn import config_context
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import assert_all_finite, check_array, check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from fcmseg import algorithms
from fcmseg.algorithms.quick import quick_fit
from fcmseg.arrays import Array, Floats
from fcmseg.backends import run_on
from fcmseg.backends.protocol import KERNEL_DTYPES, Backend, Loaded
from fcmseg.core.chunks import Chunk, Held
from fcmseg.core.rules.fuzzy import FuzzyRule
from fcmseg.core.rules.hard import nearest_center
from fcmseg.core.samples import Extent, Samples, collect
from fcmseg.core.space import box_space
from fcmseg.core.workspace import Workspace
from fcmseg.errors import InputError, OptionError
from fcmseg.keywords import KEYWORDS, speaking
from fcmseg.options import MAX_CLUSTERS, Options
from fcmseg.pipeline.screening.strays import MAX_LABELLED_DISTANCE

Value = TypeVar("Value")

# Tables of these types are read as they are. Any other becomes the first.
DTYPES = [np.dtype(np.float64), *KERNEL_DTYPES]
# Each seeding's name among the options, by scikit-learn's.
INITS = {"auto": "auto", "k-means++": "kmeans++", "random": "random"}
# Beyond this many times the data's range, a squared distance could overflow float32.
MAX_REACH = 2.0**50
PARAMETERS = KEYWORDS | {
    "--fuzziness": "m",
    "--clusters": "n_clusters",
    "--centers": "the centers in init",
}


class FuzzyCMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """Fuzzy c-means clustering of the rows of a table.

    It minimises the sum of ``w * u**m * d**2`` over the rows and the clusters, where w is a row's
    weight, u its membership of a cluster and d its Euclidean distance from that cluster's center.
    As in scikit-learn, no feature is rescaled and no row is left out. For images, see `segment`.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters, from 1 to 1024.
    m : float or "auto", default="auto"
        The fuzziness, above 1. "auto" is 2, or less where that would draw centers together, as it
        does among many features.
    init : {"auto", "k-means++", "random"} or array of shape (n_clusters, n_features)
        The starting centers. "auto", the default, is the best of many k-means++ starts. An array
        also gives the clusters their order, which is otherwise by the rising mean of the center.
    max_iter : int, default=1000
        The most passes over all rows.
    tol : float or "auto", default="auto"
        How near the centers must be to their fixed point, as a share of the data's range. "auto"
        is about 1e-5, but ends a large fit once under 0.25% of its objective is left to gain.
    random_state : int, RandomState or None, default=0
        The seed of the starts. None draws one from NumPy's global generator.
    device : str, optional
        "auto", "cpu", "cuda" or "cuda:N". By default $FCMSEG_DEVICE, or "auto".
    threads : int, optional
        The number of CPU threads, by default one for each usable core. It changes no result.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The centers. Those that coincide are one, with a ConvergenceWarning, so there may be fewer.
    labels_ : ndarray of shape (n_samples,)
        The cluster of each row that was fitted, counted from 0.
    m_ : float
        The fuzziness that was used.
    objective_ : float
        The objective at the centers.
    n_iter_ : int
        The number of passes over all rows. Most steps are taken on a summary, and are not counted.
    n_features_in_ : int
        The number of features that were fitted.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if they were the columns of a DataFrame.

    Examples
    --------
    >>> from fcmseg import FuzzyCMeans
    >>> model = FuzzyCMeans(2).fit([[0, 0], [0, 1], [9, 8], [9, 9]])
    >>> model.labels_.tolist()
    [0, 0, 1, 1]
    >>> model.predict_proba([[3, 3]]).round(2).tolist()
    [[0.81, 0.19]]
    """

    def __init__(
        self,
        n_clusters: int = 8,
        m: float | Literal["auto"] = "auto",
        *,
        init: Literal["auto", "k-means++", "random"] | ArrayLike = "auto",
        max_iter: int = 1000,
        tol: float | Literal["auto"] = "auto",
        random_state: int | np.random.RandomState | None = 0,
        device: str | None = None,
        threads: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.m = m
        self.init = init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.device = device
        self.threads = threads

    @speaking(PARAMETERS)
    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the centers.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows, which must be finite. They are not changed.
        y : ignored
            Scikit-learn's conventions ask for it.
        sample_weight : array-like of shape (n_samples,), optional
            A row of weight 2 counts as two rows, and one of weight 0 as none.

        Returns
        -------
        FuzzyCMeans
            The estimator itself.
        """
        options, rows = self._options(), self._rows(X, reset=True)
        weighted, unit = _weighted(rows, sample_weight)
        if len(rows.values) < self.n_clusters:
            raise InputError(
                f"n_samples={len(rows.values)} should be >= n_clusters={self.n_clusters}."
            )
        start = self._start(rows.values.shape[1])

        def work(workspace: Workspace) -> tuple[tuple[float, ...], bool]:
            samples = _finite(weighted, workspace)
            every = samples if weighted.values is rows.values else _finite(rows, workspace)
            history, converged = self._find_centers(samples, options, start, workspace)
            self.labels_ = self._labels(rows, every.extent, workspace)
            if not (history and converged):
                history += (self._objective(workspace.load(weighted, self._features)),)
            return history, converged

        history, converged = self._run(work)
        self.objective_, self.n_iter_ = history[-1] * unit, min(len(history), options.max_iter)
        if trouble := self._trouble(converged, weighted.values):
            warnings.warn(trouble, ConvergenceWarning, stacklevel=3)
        return self

    def fit_transform(
        self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Array:
        """Find the centers, and return each row's distances from them.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.
        y : ignored
            Scikit-learn's conventions ask for it.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each row.

        Returns
        -------
        ndarray of shape (n_samples, n_clusters)
            The Euclidean distances.
        """
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def predict(self, X: ArrayLike) -> Array:
        """Return the cluster of which each row has most, which is that of the nearest center.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples,)
            Indices into `cluster_centers_`.
        """
        rows = self._rows(X)
        return self._run(lambda on: self._labels(rows, _finite(rows, on).extent, on))

    def predict_proba(self, X: ArrayLike) -> Array:
        """Return each row's membership of each cluster.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples, n_clusters)
            The memberships, which sum to 1 along a row. They have float32's precision.
        """
        rows = self._rows(X)
        rule, state = FuzzyRule(self.m_), self._state
        shares = self._apply(lambda loaded: rule.memberships(loaded, state), rows)
        return _in_type_of(rows, shares)

    def transform(self, X: ArrayLike) -> Array:
        """Return each row's distance from each center.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples, n_clusters)
            The Euclidean distances.
        """
        rows = self._rows(X)
        assert_all_finite(rows.values, input_name="X")
        return _in_type_of(rows, cdist(rows.values, self.cluster_centers_))

    def score(
        self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return minus the objective of some rows at the fitted centers, so that more is better.

        It rises with `n_clusters` and with `m`, so choose those by another score.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.
        y : ignored
            Scikit-learn's conventions ask for it.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each row.

        Returns
        -------
        float
            Minus the sum of ``w * u**m * d**2``.
        """
        weighted, unit = _weighted(self._rows(X), sample_weight)
        return -self._apply(self._objective, weighted) * unit

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "cluster_centers_")

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    @property
    def _state(self) -> Floats:
        return self._features.to_features(self.cluster_centers_)

    def _options(self) -> Options:
        """Return the parameters as the core's options, or raise an error that names a wrong one."""
        check_scalar(self.n_clusters, "n_clusters", Integral, min_val=1, max_val=MAX_CLUSTERS)
        if self.threads is not None:
            check_scalar(self.threads, "threads", Integral)
        if self.m != "auto":
            check_scalar(
                self.m, "m", Real, min_val=1, max_val=math.inf, include_boundaries="neither"
            )
        if isinstance(self.init, str) and self.init not in INITS:
            raise OptionError(
                f"init must be an array or one of {', '.join(INITS)}, not {self.init!r}."
            )
        seed = self.random_state
        if not isinstance(seed, Integral) or seed < 0:
            seed = check_random_state(seed).randint(1 << 31)
        return Options(
            clusters=max(self.n_clusters, 2),
            fuzziness=self.m,
            init=INITS[self.init] if isinstance(self.init, str) else "auto",
            max_iter=self.max_iter,
            tol=self.tol,
            seed=seed,
        )

    def _start(self, n_features: int) -> Floats | None:
        """Return the centers that `init` gives, if it is an array."""
        if isinstance(self.init, str):
            return None
        start: Floats = check_array(self.init, dtype=np.float64, input_name="init")
        if start.shape != (self.n_clusters, n_features):
            raise InputError(
                f"init must have the shape (n_clusters, n_features), which is "
                f"{(self.n_clusters, n_features)}, but has {start.shape}."
            )
        return start

    def _rows(self, X: ArrayLike, reset: bool = False) -> Chunk:
        """Return a table as rows. Finding their bounds will show whether they are finite."""
        if not reset:
            check_is_fitted(self)
        table = validate_data(self, X, reset=reset, dtype=DTYPES, ensure_all_finite=False)
        return Chunk.of_pixels(table)

    def _find_centers(
        self, samples: Samples, options: Options, start: Floats | None, workspace: Workspace
    ) -> tuple[tuple[float, ...], bool]:
        """Set the centers, and return the objective at each pass and whether they converged."""
        (rows,) = samples.source.map(Chunk.compacted)
        if self.n_clusters == 1:
            self._features, self.m_ = box_space(samples.extent).map, options.m
            self.cluster_centers_: Floats = np.average(
                rows.values.astype(np.float64), axis=0, weights=rows.weights, keepdims=True
            )
            return (), True
        model = quick_fit(rows, samples.extent, options, samples.threads) if start is None else None
        if model is None:
            merged = collect(samples.source, samples.backend)
            samples = samples if merged.distinct is None else merged
            model = algorithms.fit(
                samples, options, start, workspace=workspace, keeps_order=start is not None
            )
        assert model.fit
        self.cluster_centers_, self._features = model.centers, model.features
        self.m_ = model.rule.to_dict()["m"]
        return model.fit.history, model.fit.converged

    def _trouble(self, converged: bool, rows: Array) -> str | None:
        """Return the warning that a finished fit of these rows needs, if any."""
        if not converged:
            return f"Not converged after {self.max_iter} iterations. Raise max_iter."
        if (found := len(self.cluster_centers_)) == self.n_clusters:
            return None
        fewer = f"Only {found} of the {self.n_clusters} clusters are distinct"
        if len(np.unique(rows, axis=0)) == found:
            return f"{fewer}: X has too few rows that differ. Lower n_clusters."
        if self.m == "auto":
            return (
                f"{fewer}: the other rows differ by too little of the range of X for float32. "
                "If far values mark missing data, leave out their rows."
            )
        return f'{fewer}: at m={self.m_:g}, the other centers coincide with theirs. Use m="auto".'

    def _labels(self, rows: Chunk, extent: Extent, workspace: Workspace) -> Array:
        """Return the nearest center of each row. Those too far for float32 get it in float64."""
        loaded = workspace.load(rows, self._features)
        labels: Array = np.subtract(nearest_center(loaded, self._state), 1, dtype=np.int32)
        if self._reach_of(extent) > MAX_LABELLED_DISTANCE:
            far = self._reach(rows.values) > MAX_LABELLED_DISTANCE
            labels[far] = cdist(rows.values[far], self.cluster_centers_).argmin(axis=1)
        return labels

    def _reach_of(self, extent: Extent) -> float:
        return float(self._reach(np.array([extent.low, extent.high])).max())

    def _reach(self, values: Array) -> Floats:
        """Return how far out each row lies, in units of about the fitted data's range."""
        with np.errstate(over="ignore"):
            return np.asarray(np.abs(self._features.to_features(values)).max(axis=1))

    def _objective(self, loaded: Loaded) -> float:
        return self._features.in_metric_units(FuzzyRule(self.m_).objective(loaded, self._state))

    def _apply(self, use: Callable[[Loaded], Value], rows: Chunk) -> Value:
        """Return `use` of the rows, which are loaded on the device in the fit's feature space."""

        def work(workspace: Workspace) -> Value:
            if self._reach_of(_finite(rows, workspace).extent) > MAX_REACH:
                raise InputError(
                    "X has values too far beyond those that were fitted to measure their "
                    "memberships. If they mark missing data, leave out their rows."
                )
            return use(workspace.load(rows, self._features))

        return self._run(work)

    @speaking(PARAMETERS)
    def _run(self, work: Callable[[Workspace], Value]) -> Value:
        """Do `work` on the device, and warn if the CPU has to take over."""

        def on_backend(backend: Backend) -> Value:
            with closing(Workspace(backend)) as workspace:
                return work(workspace)

        ran = run_on(self.device, self.threads, on_backend)
        for warning in ran.warnings:
            warnings.warn(warning, RuntimeWarning, stacklevel=4)
        return ran.value


def _weighted(rows: Chunk, sample_weight: ArrayLike | None) -> tuple[Chunk, float]:
    """Return the rows that have weight, with weights near 1, and what such a weight stands for."""
    if sample_weight is None:
        return rows, 1.0
    count = len(rows.values)
    given = np.full(count, sample_weight) if isinstance(sample_weight, Real) else sample_weight
    weights = check_array(given, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (count,):
        raise InputError(f"sample_weight has the shape {weights.shape}, but X has {count} rows.")
    if weights.min() < 0 or not weights.any():
        raise InputError("sample_weight must have no negative weight, and cannot be all zero.")
    # The core sizes its summaries by the total weight. A power of two rounds nothing.
    unit = math.ldexp(1, math.frexp(weights.sum() / np.count_nonzero(weights))[1] - 1)
    valid = None if weights.all() else weights > 0
    return Chunk(rows.values, weights / unit, valid).compacted(), unit


def _finite(rows: Chunk, workspace: Workspace) -> Samples:
    """Return rows as samples whose extent is known, or raise ValueError unless they are finite."""
    samples = Samples(Held([rows]), workspace.backend)
    if not np.isfinite([samples.extent.low, samples.extent.high]).all():
        with config_context(assume_finite=False):
            assert_all_finite(rows.values, estimator_name="FuzzyCMeans", input_name="X")
    return samples


def _in_type_of(rows: Chunk, values: Array) -> Array:
    """Return values as float32 if the rows are, and otherwise as float64."""
    return np.asarray(values, np.float32 if rows.values.dtype == np.float32 else np.float64)
