"""Fuzzy c-means on a few hundred rows, where preparing the full search would take most of the time.

It answers only if the answer is plain: many starts lead to the same centers, which lie well apart.
"""

import numpy as np

from fcmseg.algorithms import label_order
from fcmseg.algorithms.auto import MIN_GAP_SHARE, are_apart
from fcmseg.algorithms.starts import MAX_STARTS
from fcmseg.core import solver
from fcmseg.core.chunks import Chunk
from fcmseg.core.rules.fuzzy import FuzzyRule
from fcmseg.core.samples import Extent
from fcmseg.core.seeding import plus_plus_seeds
from fcmseg.core.space import box_space
from fcmseg.core.summary import Summary
from fcmseg.model import Fit, Model, PixelType
from fcmseg.options import Options
from fcmseg.threads import Threads

# Among more classes, so few starts can agree and still all miss the optimum.
MAX_CLASSES = 4
# Rows x classes x channels.
MAX_WORK = 10_000
# Centers nearer than this share of the range may be so because one far row has stretched it.
MIN_GAP = 0.01


def quick_fit(rows: Chunk, extent: Extent, options: Options, threads: Threads) -> Model | None:
    """Return the model of finite rows that have this extent, or None if it needs the search."""
    clusters = options.max_classes
    if not options.races or clusters > MAX_CLASSES or rows.values.size * clusters > MAX_WORK:
        return None
    space, rule = box_space(extent), FuzzyRule.of(options)
    points, weights = space.map.to_features(rows.values), rows.counts()
    summary = Summary(points, weights, threads, complete=True)
    update, random = solver.Update(summary.loaded.sums, rule), np.random.default_rng(options.seed)
    starts = plus_plus_seeds(points, weights, clusters, MAX_STARTS, 1, random)
    leaders = solver.heat(update, starts)
    if len(leaders) > 1:
        return None
    (state,), _ = solver.advance(update, leaders, solver.ROUND_STEPS)
    stop = solver.Stop(options.tolerance, options.max_iter, space.span, extent.weight, slowness=1)
    solution = solver.solve(update, state, stop)
    state = solution.state
    is_plain = solution.converged and solver.least_gap(state) > MIN_GAP * space.span
    if not (is_plain and are_apart(summary, state, MIN_GAP_SHARE)):
        return None
    centers = space.map.to_values(state)
    order = label_order(centers)
    return Model(
        algo=options.algo,
        rule=rule,
        pixel_type=PixelType.of(rows.values),
        gray=False,
        features=space.map,
        centers=centers[order],
        feature_centers=state[order],
        fit=Fit(tuple(map(space.map.in_metric_units, solution.history))),
    )
