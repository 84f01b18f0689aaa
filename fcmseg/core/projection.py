"""The few directions in which the centers of many bands differ, and summaries along those alone."""

from typing import NamedTuple

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.core.chunks import Chunk
from fcmseg.core.features import FeatureMap
from fcmseg.core.sampling import Draw
from fcmseg.core.seeding import plus_plus_seeds
from fcmseg.core.solver import squared_distances
from fcmseg.core.summary import Summary
from fcmseg.threads import CACHE_VALUES, Threads, blocks

# With fewer channels, finding the directions takes longer than it saves.
MIN_CHANNELS = 32
# So many directions are sought beyond one for each class, and at most so many in all.
SPARE_DIRECTIONS, MAX_DIRECTIONS = 6, 46
# With a residual and a weight, this many fill the widest vector, and so cost little more than few.
MIN_DIRECTIONS = 14
# They are found on this many points, and the error of the classes is estimated on that many.
FITTED_POINTS, TRIAL_POINTS_PER_CLASS = 2048, 8
# A direction is left out if its variance beyond the noise's is under this share of that error.
MIN_SHARE = 0.001
# Points with this many times the mean squared residual add their own directions, if they hold that
# share of the error.
FAR_RESIDUAL, MIN_RARE_SHARE = 4, 0.01
# Sampling makes the largest variance of pure noise about this many times its mean.
NOISE_PEAK = 1.5
# Beside a feature this far out, float32 would lose the directions of the others.
MAX_FEATURE = 1000


class Projection(NamedTuple):
    """Orthonormal directions in feature space, which hold the centers while they are sought."""

    basis: Floats  # (d, k)
    summary: Summary  # a draw along them, with each point's distance from their span


def find_projection(
    draw: Draw, features: FeatureMap, clusters: int, threads: Threads
) -> Projection | None:
    """Return the draw's principal directions that can matter to so many classes, if that pays."""
    if len(draw.values) <= TRIAL_POINTS_PER_CLASS * clusters:
        return None
    some = draw.thinned(max(FITTED_POINTS, TRIAL_POINTS_PER_CLASS * clusters))
    rows, shares = _features(some.values, features), some.weights / some.weights.sum()
    if len(rows) <= clusters or not 0 < max(rows.max(), -rows.min()) < MAX_FEATURE:
        return None
    wanted = max(clusters + SPARE_DIRECTIONS, MIN_DIRECTIONS)
    count = min(wanted, MAX_DIRECTIONS, features.size // 2)
    variances, basis = _principal_directions(rows, shares, count)
    rest = max(shares @ np.vecdot(rows, rows) - variances.sum(), 0)
    step = max(len(rows) // (TRIAL_POINTS_PER_CLASS * clusters), 1)
    error = rest + _seeding_error(rows[::step] @ basis, shares[::step], clusters)
    noise = NOISE_PEAK * rest / (features.size - count)
    basis = basis[:, : max(np.count_nonzero(variances - noise > MIN_SHARE * error), MIN_DIRECTIONS)]
    points, squares = _along(basis, draw, features, threads)

    # A class can be too rare to show among the fitted points, and yet be worth a center.
    far = np.flatnonzero(squares > FAR_RESIDUAL * (rest + variances[basis.shape[1] :].sum()))
    shares = draw.weights[far] / draw.weights.sum()
    if shares @ squares[far] > MIN_RARE_SHARE * error:
        residuals = _features(draw.values[far], features) - points[far] @ basis.T.astype(np.float32)
        if not np.abs(residuals).max() < MAX_FEATURE:
            return None
        variances, rare = _principal_directions(residuals, shares, min(count, len(far)))
        basis = np.linalg.qr(np.hstack([basis, rare[:, variances > MIN_SHARE * error]])).Q
        points, squares = _along(basis, draw, features, threads)
    return Projection(basis, Summary(points, draw.weights, threads, residuals=np.sqrt(squares)))


def _along(
    basis: Floats, draw: Draw, features: FeatureMap, threads: Threads
) -> tuple[Array, Array]:
    """Return the draw's points along some directions, and their squared distances from the span."""
    directions = basis.astype(np.float32)
    points = np.empty((len(draw.values), basis.shape[1]), np.float32)
    squares = np.empty(len(points), np.float32)

    def project(span: slice) -> None:
        rows = _features(draw.values[span], features)
        along = np.matmul(rows, directions, out=points[span])
        squares[span] = np.vecdot(rows, rows) - np.vecdot(along, along)

    threads.map(project, blocks(len(points), CACHE_VALUES // len(basis)))
    return points, squares.clip(min=0)


def _features(values: Array, features: FeatureMap) -> Array:
    """Return the features of some rows in float32."""
    rows, _, offset, scale = features.points(Chunk(values), Threads(1))
    shifted: Array = np.subtract(rows, offset, dtype=np.float32)
    shifted *= scale
    return shifted


def _principal_directions(rows: Array, shares: Floats, count: int) -> tuple[Floats, Floats]:
    """Return the largest second moments about the origin, falling, and their directions.

    Subspace iteration takes a time in proportion to the bands, where a full solution takes a cube.
    """
    weights = shares.astype(np.float32)[:, np.newaxis]
    along = np.random.default_rng(0).standard_normal((len(rows), count), np.float32)
    for _ in range(2):
        basis = np.linalg.qr((rows.T @ (weights * along)).astype(np.float64)).Q
        along = rows @ basis.astype(np.float32)
    along = along.astype(np.float64)
    variances, turn = np.linalg.eigh((along.T * shares) @ along)
    return variances[::-1], basis @ turn[:, ::-1]


def _seeding_error(points: Floats, shares: Floats, clusters: int) -> float:
    """Return the mean squared error of k-means++ seeds, which is about that of a fit."""
    (seeds,) = plus_plus_seeds(points, shares, clusters, 1, 1, np.random.default_rng(0))
    return float(np.average(squared_distances(points, seeds).min(axis=1), weights=shares))
