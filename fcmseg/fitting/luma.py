"""The histogram of luma over every sample of several channels, for the threshold searches."""

import math
from functools import partial, reduce

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.backends.cpu import CpuBackend
from fcmseg.backends.host import HostSweeps
from fcmseg.features.colour import luma, to_gray
from fcmseg.samples.chunks import Chunk
from fcmseg.samples.collect import collect
from fcmseg.samples.percentiles import exact_quantile
from fcmseg.samples.survey import Survey
from fcmseg.threads import CACHE_VALUES, Threads, blocks
from fcmseg.thresholds.levels import TAIL_SHARE, Levels, bin_edges


def luma_levels(survey: Survey, most: int, least: int) -> Levels:
    """Return the levels of luma, with each one's mean colour, holding one chunk at a time."""
    source, threads = survey.samples.source, survey.threads
    grays = collect(source.transformed(partial(to_gray, threads=threads)), CpuBackend(threads))
    gray = Survey(grays, survey.sweeps)
    if grays.distinct is not None:
        keys, weights, _ = grays.distinct
        return _binned(survey, Levels.of(keys[:, 0], weights, most=most, least=least).highest)
    tails = (exact_quantile(grays, gray.extent, gray.draw, q) for q in (TAIL_SHARE, 1 - TAIL_SHARE))
    percentiles = np.concatenate([gray.extent.low, *tails, gray.extent.high])
    most = max(most, least)
    levels = _binned(survey, np.nextafter(bin_edges(percentiles, most), -np.inf))
    if len(levels) >= max(least, most // 16):
        return levels
    keys = np.unique(gray.draw.values)
    return _binned(survey, keys[np.arange(1, most) * len(keys) // most])


def _binned(survey: Survey, tops: Array) -> Levels:
    """Return the occupied levels, where each of `tops` is the highest luma that a bin can hold."""
    extent = survey.extent
    largest = max(-float(extent.low.min()), float(extent.high.max()))
    scale = math.ldexp(1, min(-math.frexp(largest)[1], 1000))  # so that no sum overflows
    parts = survey.samples.source.map(partial(_bin, tops, scale, survey.threads))
    sums, highest = reduce(lambda a, b: (a[0] + b[0], np.maximum(a[1], b[1])), parts)
    occupied = sums[:, 0] > 0
    weights, highest = sums[occupied, 0], highest[occupied]
    points = sums[occupied, 1 : 1 + len(extent.low)] / weights[:, None] / scale
    return Levels(luma(points), weights, highest, points, False)


def _bin(tops: Array, scale: float, threads: Threads, chunk: Chunk) -> tuple[Floats, Array]:
    """Return each bin's class moments about 0, and its highest luma."""
    values, weights, _ = chunk
    bins = np.empty(len(values), np.uint16)
    lowest = -np.inf if values.dtype.kind == "f" else np.iinfo(values.dtype.name).min
    empty = np.full(len(tops) + 1, lowest, values.dtype)

    def assign(span: slice) -> Array:
        keys, highest = luma(values[span]), empty.copy()
        found = np.searchsorted(tops, keys)
        np.maximum.at(highest, found, keys)
        bins[span] = found + 1
        return highest

    highest = np.max([empty, *threads.map(assign, blocks(len(values), CACHE_VALUES))], axis=0)
    origin = np.zeros((len(empty), values.shape[1]))
    return HostSweeps(threads).class_moments(values, weights, bins, origin, scale), highest
