"""Fuzzy c-means and EM as the books give them: float64, every pixel, a stored membership matrix.

It is the benchmark's baseline and the tests' oracle, so it shares no code with the solver.
"""

from typing import NamedTuple

import numpy as np

from fcmseg.arrays import Array, Floats


def squared_distances(points: Array, centers: Array) -> Floats:
    """Return the (n, c) squared distances between (n, d) points and (c, d) centers."""
    channels = np.ascontiguousarray(points.T, dtype=np.float64)
    distances = np.zeros((len(centers), len(points)))
    for row, center in zip(distances, centers, strict=True):
        row += np.square(channels - center[:, None]).sum(axis=0)
    return distances.T


def memberships(distances: Floats, m: float) -> Floats:
    """Return the memberships at these squared distances. Centers that a point lies on share it."""
    # Ratios to the nearest center are at most 1, so no m makes their power overflow.
    nearest = distances.min(axis=1, keepdims=True)
    ratios = np.divide(nearest, distances, out=np.ones_like(distances), where=distances > 0)
    closeness: Floats = ratios ** (1 / (m - 1))
    closeness /= closeness.sum(axis=1, keepdims=True)
    return closeness


def step(
    points: Array, centers: Array, m: float, weights: Array | None = None
) -> tuple[Floats, float]:
    """Return the centers after one iteration, and the objective at the centers given."""
    return _iterate(points, centers, m, weights)[:2]


def fit(
    points: Array,
    centers: Array,
    m: float = 2.0,
    weights: Array | None = None,
    *,
    tol: float = 1e-5,
    max_iter: int = 1000,
) -> tuple[Floats, int]:
    """Return the centers at which no membership moves by `tol`, and the iterations that it took."""
    points, previous = points.astype(np.float64), None
    for iterations in range(1, max_iter + 1):
        centers, _, shares = _iterate(points, centers, m, weights)
        if previous is not None and np.abs(shares - previous).max() < tol:
            return centers, iterations
        previous = shares
    return centers, max_iter


def _iterate(
    points: Array, centers: Array, m: float, weights: Array | None
) -> tuple[Floats, float, Floats]:
    distances = squared_distances(points, centers)
    shares = memberships(distances, m)
    powers = shares**m
    if weights is not None:
        powers *= weights[:, None]
    mass = powers.sum(axis=0)[:, None]
    moved = np.divide(powers.T @ points, mass, out=centers.astype(np.float64), where=mass > 0)
    return moved, float((powers * distances).sum()), shares


class Mixture(NamedTuple):
    """A Gaussian mixture's (c, d) means, (c,) weights and (c, d, d) covariances."""

    means: Floats
    weights: Floats
    covariances: Floats

    def posteriors(self, points: Array, power: float = 1) -> tuple[Floats, Floats]:
        """Return each point's (n, c) posteriors and its log likelihood, tempered by a power."""
        logs = np.empty((len(points), len(self.means)))
        for index, (mean, weight, covariance) in enumerate(zip(*self, strict=True)):
            errors = points - mean
            squares = (errors * np.linalg.solve(covariance, errors.T).T).sum(axis=1)
            log_volume = np.linalg.slogdet(2 * np.pi * covariance)[1]
            logs[:, index] = np.log(weight) - (squares + log_volume) / 2
        likelihoods = np.logaddexp.reduce(power * logs, axis=1)
        return np.exp(power * logs - likelihoods[:, None]), likelihoods / power

    def step(
        self, points: Array, counts: Array, power: float, shrinkage: float, ridge: float
    ) -> "Mixture":
        """Return the mixture after an EM step that shrinks each covariance toward their average."""
        shares = (self.posteriors(points, power)[0] * counts[:, None]).T
        sizes = shares.sum(axis=1)
        own = np.array([np.atleast_2d(np.cov(points.T, aweights=row, ddof=0)) for row in shares])
        average = own.mean(axis=0)
        shrunk = own + shrinkage * (average - own) + ridge * np.diag(average.diagonal())
        return Mixture(shares @ points / sizes[:, None], sizes / sizes.sum(), shrunk)
