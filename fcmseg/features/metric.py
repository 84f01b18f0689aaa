"""The diagonal and Mahalanobis metrics, as maps after which distances are Euclidean."""

from dataclasses import replace
from functools import partial, reduce

import numpy as np

from fcmseg.arrays import Floats
from fcmseg.features.map import FeatureMap
from fcmseg.samples.chunks import Chunk
from fcmseg.samples.collect import Samples
from fcmseg.threads import CACHE_VALUES, Threads, blocks

# A direction with less than this share of the largest variance holds only rounding errors.
LEAST_VARIANCE = 1e-10
# Only denormal differences stay below this on the rough scale, and their inverse would overflow.
LEAST_DEVIATION = 2.0**-50


def standardise(rough: FeatureMap, samples: Samples, metric: str, threads: Threads) -> FeatureMap:
    """`rough` brings each channel near the origin and unit size, for accurate moments."""
    moments = reduce(np.add, samples.source.map(partial(_moments, features=rough, threads=threads)))
    products = moments / moments[-1, -1]
    means = products[-1]
    covariance = (products - np.outer(means, means))[:-1, :-1]
    deviations = np.sqrt(covariance.diagonal().clip(min=0))
    deviations[deviations < LEAST_DEVIATION] = 1
    diagonal = replace(rough, scale=rough.scale / deviations)
    if metric == "diagonal":
        return diagonal
    variances, directions = np.linalg.eigh(covariance / np.outer(deviations, deviations))
    kept = variances > LEAST_VARIANCE * max(variances[-1], 1)
    lengths = np.sqrt(np.where(kept, variances, 1))
    return replace(
        diagonal,
        # The mean lies in the samples' subspace, so the dropped directions map back correctly.
        offset=rough.offset + means[:-1] / rough.scale,
        whitening=directions * kept / lengths,
        unwhitening=(directions * lengths).T,
    )


def _moments(chunk: Chunk, features: FeatureMap, threads: Threads) -> Floats:
    """The weighted products of each pair of features, with a last feature that is always 1."""
    channels = chunk.values.shape[1]

    def products(span: slice) -> Floats:
        values, weights, _ = chunk.part(span)
        columns = np.ones((channels + 1, len(values)))
        columns[:-1] = features.to_features(values).T
        return (columns if weights is None else columns * weights) @ columns.T

    spans = blocks(len(chunk.values), CACHE_VALUES // channels)
    return threads.sum(products, spans, np.zeros((channels + 1, channels + 1)))
