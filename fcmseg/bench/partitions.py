"""Scores a partition of a photo against those that people drew, by the measures of BSDS500."""

from typing import NamedTuple, Self

import numpy as np

from fcmseg.arrays import Array
from fcmseg.objects.parts import distinct_pairs


class Agreement(NamedTuple):
    """These are the measures of Arbelaez, Maire, Fowlkes and Malik (2011)."""

    pri: float  # the Rand index: the share of pairs of pixels that both join, or both part
    vi: float  # the variation of information, in bits
    covering: float  # the mean, over pixels, of the true region's best intersection over union

    @classmethod
    def of(cls, labels: Array, truths: Array) -> Self:
        """Return the means over several `truths`, each of which has the labels' shape."""
        return cls(*np.mean([_measures(labels, truth) for truth in truths], axis=0).tolist())


def _measures(labels: Array, truth: Array) -> tuple[float, float, float]:
    numbers = np.unique(truth, return_inverse=True)[1]
    (ours, true), indices = distinct_pairs(labels.ravel(), numbers.ravel())
    shared, pixels = np.bincount(indices).astype(float), labels.size
    sizes, true_sizes = np.bincount(ours, shared), np.bincount(true, shared)
    disagreements = sizes @ sizes + true_sizes @ true_sizes - 2 * shared @ shared
    best = np.zeros(len(true_sizes))
    np.maximum.at(best, true, shared / (sizes[ours] + true_sizes[true] - shared))
    return (
        1 - disagreements / max(pixels * (pixels - 1), 1),
        2 * _entropy(shared) - _entropy(sizes) - _entropy(true_sizes),
        float(best @ true_sizes / pixels),
    )


def _entropy(counts: Array) -> float:
    shares = counts[counts > 0] / counts.sum()
    return float(-shares @ np.log2(shares))
