"""Accuracy against known classes."""

import numpy as np

from fcmseg import segment
from fcmseg.report.truth import score


def scores(pixels, truth, algo="sfcm", **options):
    axis = None if pixels.shape == truth.shape else -1
    clusters = len(np.unique(truth[options.get("mask", ...)]))
    result = segment(pixels, clusters, algo=algo, channel_axis=axis, **options)
    assert result.converged
    return score(result.labels, truth)


def accuracy(pixels, truth, algo="sfcm", **options):
    return 100 * scores(pixels, truth, algo, **options)["accuracy"]


def least_dice(pixels, truth, **options):
    """Unlike the accuracy, it shows the loss of a small class."""
    found = scores(pixels, truth, **options)
    return 0 if found["missed"] else min(found["dice"])
