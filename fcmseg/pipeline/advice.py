"""Results that are right by the maths and rarely what was wanted, each with its remedy."""

import numpy as np

from fcmseg.arrays import Floats
from fcmseg.core.measures import Measures
from fcmseg.core.solver import center_distances
from fcmseg.options import Options

OUTLIER_SHARE = 0.001
OUTLIER_DEVIATIONS = 10
DOMINANT_SHARE = 0.9
# Classes nearer than this share of the widest gap are lost in float32's rounding of the far one.
MIN_GAP = 1e-8


def advise(measures: Measures, options: Options) -> list[str]:
    """Return a warning for far outliers, a far fill value, and a channel that decides alone."""
    filled = measures.counts > 0
    shares = measures.counts[filled] / measures.extent.pixels
    means, spreads = (part[filled] * measures.scale for part in (measures.means, measures.spreads))
    advice = []

    def variances(weights: Floats) -> Floats:
        weights = weights / weights.sum()
        return np.asarray(weights @ (spreads**2 + (means - weights @ means) ** 2))

    if (rare := shares <= OUTLIER_SHARE).any() and not rare.all() and not options.clip:
        bulk = np.where(rare, 0, shares)
        distances = np.square(means - bulk @ means / bulk.sum()).sum(axis=1)
        limit = OUTLIER_DEVIATIONS**2 * variances(bulk).sum()
        if limit > 0 and (far := rare & (distances > limit)).any():
            labels = ", ".join(map(str, np.flatnonzero(filled)[far] + 1))
            advice.append(
                f"A few far outliers, such as hot pixels, fill class {labels}. "
                "To keep them from taking a class, use --clip 0.1."
            )
    gaps = center_distances(means)
    if ((gaps > 0) & (gaps < MIN_GAP * gaps.max())).any():
        advice.append(
            f"Class {np.flatnonzero(filled)[gaps.sum(axis=1).argmax()] + 1} is so far from the "
            "others that they may be inexact. If it is a fill value, leave it out with --nodata."
        )
    overall = variances(shares)
    unscaled = options.metric == "euclidean" and options.space == "native"
    if unscaled and len(overall) > 1 and overall.max() > DOMINANT_SHARE * overall.sum():
        advice.append(
            f"Channel {overall.argmax() + 1} holds {overall.max() / overall.sum():.0%} of the "
            "variance, so it alone decides the classes. To weigh all alike, use --metric diagonal."
        )
    return advice
