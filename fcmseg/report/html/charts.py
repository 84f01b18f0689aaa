"""The geometry of the page's charts. The templates turn it into SVG."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from fcmseg.arrays import Array, Floats
from fcmseg.records import record
from fcmseg.report.display import LARGEST, drawable

# The plotting area, in the units of the SVG.
WIDTH, HEIGHT = 480, 170
MAX_BINS = 128
LOWEST_BAR = 1.5  # so that a small class can be seen
# With more classes than this in a bin, the bar takes the colours of the largest.
MAX_LAYERS = 12
ROUND_STEPS = (1, 2, 5, 10)


@record
class Axis:
    low: float
    high: float
    length: int
    whole: bool = False  # only whole numbers get a tick

    def place(self, values: ArrayLike) -> Floats:
        share = (np.asarray(values, np.float64) - self.low) / (self.high - self.low)
        return np.asarray(np.round(share * self.length, 1))

    def ticks(self) -> list[tuple[float, str]]:
        """Return the places and the texts of about five round values."""
        rough = (self.high - self.low) / 6
        power = 10.0 ** math.floor(math.log10(rough))
        step = next((power * factor for factor in ROUND_STEPS if power * factor >= rough), rough)
        step = max(step, 1) if self.whole else step
        values = [n * step for n in range(math.ceil(self.low / step), int(self.high // step) + 1)]
        digits = max(6, math.ceil(math.log10(max(-self.low, self.high) / step)) + 1)
        shown = values[:: 1 if digits <= 8 else 2]
        tiny = max(-self.low, self.high) < 0.001
        return [(float(self.place(value)), _tick_text(value, digits, tiny)) for value in shown]


@record
class Histogram:
    x: Axis
    y: Axis
    bars: dict[int, str]  # an SVG path for each label
    centers: dict[int, float]  # each label's place, if it is in range
    thresholds: list[float]
    beyond: int  # outliers that lie off the axis


@record
class Curve:
    x: Axis
    y: Axis
    points: list[tuple[float, float]]


def histogram(values: Array, labels: Array, centers: Floats, thresholds: Array | None) -> Histogram:
    """Return one channel's histogram, stacked by class, in percentages of the pixels."""
    values = drawable(values)
    start, step, count = _bins(values)
    x = Axis(start, start + step * count, WIDTH, whole=values.dtype.kind != "f")
    inside = (values >= np.float64(x.low)) & (values <= np.float64(x.high))
    bins = ((values[inside].astype(np.float64) - start) / step).astype(np.intp).clip(0, count - 1)
    cells = bins * len(centers) + (labels[inside] - 1)
    shares = np.bincount(cells, minlength=count * len(centers)).reshape(count, -1) / len(values)
    y = Axis(0, 105 * shares.sum(axis=1).max(), HEIGHT)
    cuts = [] if thresholds is None else thresholds.tolist()
    return Histogram(
        x,
        y,
        _stacked_bars(shares * 100 * HEIGHT / y.high),
        {label: float(x.place(at)) for label, at in enumerate(centers, 1) if x.low <= at <= x.high},
        [float(x.place(at)) for at in cuts if x.low <= at <= x.high],
        beyond=len(values) - len(bins),
    )


def curve(xs: Sequence[int], ys: Sequence[float]) -> Curve:
    low, high = min(0, *ys), max(0, *ys)
    x = Axis(min(xs) - 0.5, max(xs) + 0.5, WIDTH, whole=True)
    y = Axis(low, high + ((high - low) / 20 or 1), HEIGHT)
    return Curve(x, y, list(zip(x.place(xs).tolist(), y.place(ys).tolist(), strict=True)))


def _tick_text(value: float, digits: int, tiny: bool) -> str:
    if tiny and value:
        return np.format_float_scientific(value, digits, trim="-", exp_digits=1).replace(".e", "e")
    return f"{value:.{digits}g}"


def _bins(values: Array) -> tuple[float, float, int]:
    """Return the first edge, the width and the count of bins that span all but far outliers."""
    least, low, high, most = map(
        float, np.percentile(values, (0, 0.1, 99.9, 100), method="nearest")
    )
    if low < high:
        fences = np.array([low - (high - low) / 2, high + (high - low) / 2])
        near = values[(values >= fences[0]) & (values <= fences[1])]
        least, most = float(near.min()), float(near.max())
    # Whole numbers need bins of a whole width, or the histogram shows a comb.
    if values.dtype.kind != "f" and max(-least, most) < 2**52:
        levels = math.floor(most) - math.ceil(least) + 1
        step = math.ceil(levels / MAX_BINS)
        return math.ceil(least) - 0.5, step, math.ceil(levels / step)
    if most - least < 1 / LARGEST:
        margin = max(abs(least), 1) / 2
        return least - margin, 2 * margin, 1
    return least, (most - least) / MAX_BINS, MAX_BINS


def _stacked_bars(heights: Floats) -> dict[int, str]:
    """Return an SVG path for each label, from a table of heights by bin and class."""
    edges = np.linspace(0, WIDTH, len(heights) + 1)
    bars: dict[int, str] = {}
    for (left, right), column in zip(pairwise(edges), heights, strict=True):
        largest = np.sort(np.argsort(column)[-MAX_LAYERS:])
        shown = largest[column[largest] > 0]
        base = 0.0
        for index in shown.tolist():
            top = base + column[index] * max(column.sum(), LOWEST_BAR) / column[shown].sum()
            bar = f"M{left:.1f} {base:.1f}V{top:.1f}H{right:.1f}V{base:.1f}z"
            bars[index + 1] = bars.get(index + 1, "") + bar
            base = top
    return bars
