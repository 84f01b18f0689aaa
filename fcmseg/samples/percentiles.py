"""Each channel's percentiles: estimated from a draw, or exact."""

from functools import partial

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.samples.chunks import Chunk
from fcmseg.samples.collect import Samples, merge
from fcmseg.samples.draw import Draw
from fcmseg.samples.extent import Extent


def quantiles(values: Array, weights: Floats, shares: Floats) -> Array:
    """(shares, d): each channel's least value with that share of the weight at or below it."""
    found = np.empty((len(shares), values.shape[1]), values.dtype)
    for channel, column in enumerate(np.ascontiguousarray(values.T)):
        order = np.argsort(column)
        running = np.cumsum(weights[order])
        ranks = np.searchsorted(running, shares * running[-1]).clip(max=len(order) - 1)
        found[:, channel] = column[order[ranks]]
    return found


def exact_quantile(samples: Samples, extent: Extent, draw: Draw, share: float) -> Array:
    """The draw brackets each channel's answer; only the samples inside the bracket are sorted."""
    size = len(draw.values)
    margin = (6 * np.sqrt(size * share * (1 - share)) + 6) / size
    low, high = quantiles(draw.values, draw.weights, share + np.array([-margin, margin]))
    low = extent.low if share <= margin else low
    high = extent.high if share + margin >= 1 else high
    parts = list(samples.source.map(partial(_bracket, low=low, high=high)))
    found = np.empty_like(low)
    for channel, pieces in enumerate(zip(*parts, strict=True)):
        inside = merge(*(chunk for _, chunk in pieces))
        wanted = share * extent.pixels - sum(below for below, _ in pieces)
        within = np.array([wanted / inside.counts().sum()])
        found[channel] = quantiles(inside.values, inside.counts(), within).item()
    return found


def _bracket(chunk: Chunk, low: Array, high: Array) -> list[tuple[float, Chunk]]:
    """For each channel, the weight below the bracket and the distinct values inside it."""
    found = []
    for column, start, stop in zip(chunk.values.T, low, high, strict=True):
        column = np.ascontiguousarray(column)
        below = column < start
        inside = ~below & (column <= stop)
        weights = chunk.weights
        under = np.count_nonzero(below) if weights is None else weights.sum(where=below)
        counts = None if weights is None else weights[inside]
        found.append((float(under), merge(Chunk(column[inside, None], counts))))
    return found
