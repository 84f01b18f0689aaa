"""The suite `tables`: `FuzzyCMeans` against the other Python packages, each run to its own end."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from types import ModuleType

import numpy as np

from fcmseg.arrays import Array
from fcmseg.bench.peers import COLUMNS, FCM_PEERS, Clusters, measured
from fcmseg.bench.table import Row, Table, with_ratios
from fcmseg.bench.timing import Setup
from fcmseg.errors import require_extra

# The rows and columns of the generated tables, and the standard deviation of their classes.
BLOBS, SPREAD, CLUSTERS = ((100_000, 20), (1_000_000, 8)), 2.0, 8
M = 2.0
# A fit of a millisecond or two is timed so many times as often.
SHORT_RUNS = 20
# What scikit-fuzzy's tutorial gives it, since it has no defaults.
TUTORIAL = {"error": 0.005, "maxiter": 1000}
NOTE = (
    "Each runs from the table to centers and labels. fuzzy-c-means has its defaults, and "
    "scikit-fuzzy has error={error} and maxiter={maxiter}."
).format(**TUTORIAL)


def _fuzzy_c_means(fcmeans: ModuleType, table: Array, clusters: int) -> Clusters:
    model = fcmeans.FCM(n_clusters=clusters, m=M, random_state=0)
    model.fit(table)
    return model.centers, model.u.argmax(axis=1)


def _scikit_fuzzy(skfuzzy: ModuleType, table: Array, clusters: int) -> Clusters:
    centers, shares, *_ = skfuzzy.cmeans(table.T, clusters, M, seed=0, **TUTORIAL)
    return centers, shares.argmax(axis=0)


CALLS = {"fcmeans": _fuzzy_c_means, "skfuzzy": _scikit_fuzzy}


def run(setup: Setup) -> Iterator[Table]:
    require_extra("sklearn", "--suite tables", "sklearn")
    datasets = import_module("sklearn.datasets")
    yield compare(
        replace(setup, runs=setup.runs * SHORT_RUNS), "Iris", datasets.load_iris().data, 3
    )
    for shape in BLOBS:
        table, _ = datasets.make_blobs(*shape, centers=CLUSTERS, cluster_std=SPREAD, random_state=0)
        yield compare(setup, "Gaussian blobs", table, CLUSTERS)


def compare(setup: Setup, name: str, table: Array, clusters: int) -> Table:
    """Return the time and the objective of fcmseg on each device, and of each installed peer."""
    from fcmseg.estimator import FuzzyCMeans

    title = f"{name}, {len(table):,} x {table.shape[1]}, c = {clusters}, m = {M:g}"
    rows, notes = [], [NOTE]
    for device in setup.devices:
        fit = partial(FuzzyCMeans(clusters, M, device=device).fit, table)
        timing, model = setup.time(f"{title}: {device}", fit)
        objective = _objective(table, model.cluster_centers_)
        rows.append({"method": f"fcmseg, {device}", "seconds": timing, "objective": objective})

    def measure(name: str, module: ModuleType) -> Row:
        work = partial(CALLS[module.__name__], module, table, clusters)
        timing, (centers, _) = setup.time(f"{title}: {name}", work)
        return {"seconds": timing, "objective": _objective(table, centers)}

    rows += measured(FCM_PEERS, lambda peer: measure(peer.name, import_module(peer.module)), notes)
    return Table(title, with_ratios(rows, rows[0]), notes, COLUMNS)


def _objective(table: Array, centers: Array) -> float:
    """Return the objective in float64. At the best memberships, it is a sum of power means."""
    from scipy.spatial.distance import cdist

    with np.errstate(divide="ignore"):
        nearness = cdist(table, centers, "sqeuclidean") ** (1 / (1 - M))
    return float((nearness.sum(axis=1) ** (1 - M)).sum())
