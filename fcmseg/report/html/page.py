"""The page of one result."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from fcmseg.arrays import Array, Floats, Mask
from fcmseg.core.features import luma
from fcmseg.report.colours import class_colours
from fcmseg.report.grid import Grid
from fcmseg.report.html import charts, render
from fcmseg.report.html.viewer import build_viewer
from fcmseg.result import Result

MOST_HISTOGRAMS = 12


def write_page(result: Result, report: dict[str, Any], stream: BinaryIO) -> None:
    """Write the page for `result`, whose JSON report is `report`."""
    grid = Grid.over(result.source)
    labels = grid.take(result.labels)
    colours = class_colours(len(result.centers))
    fit = result.model.fit
    scores = {
        c: value for c, value in (fit.scores or {} if fit else {}).items() if value is not None
    }
    page = render(
        "page.html",
        result=result,
        report=report,
        grid=grid,
        colours=colours,
        viewer=build_viewer(result, grid, labels, colours),
        histograms=_histograms(result, grid, labels),
        convergence=_convergence(list(fit.history)) if fit else None,
        scores=scores,
        score_curve=charts.curve(list(scores), list(scores.values())) if scores else None,
        left_out=result.labels.size - sum(report["counts"]),
    )
    stream.write(page)


def _histograms(result: Result, grid: Grid, labels: Array) -> dict[str, charts.Histogram]:
    kept = labels != 0
    if not kept.any():
        return {}
    cuts = result.model.rule.thresholds
    thresholds = result.thresholds if cuts is None else cuts
    drawn = {}
    for name, values, centers in _quantities(result, grid, kept):
        drawn[name] = charts.histogram(values, labels[kept], centers, thresholds)
        thresholds = None  # they belong to the first quantity alone
    return drawn


def _quantities(result: Result, grid: Grid, kept: Mask) -> Iterator[tuple[str, Array, Floats]]:
    """The name, the shown pixels' values and the centers of each quantity to draw."""
    source, centers = result.source, result.centers
    if source.channels > 1 and (result.model.gray or result.model.rule.thresholds is not None):
        parts = np.array_split(grid.flat_indices()[kept], source.channels)
        greys = [luma(source.pixels[np.unravel_index(part, source.shape)]) for part in parts]
        yield "Grey value", np.concatenate(greys), luma(centers)
        if result.model.gray:
            return
    spread = np.linspace(0, source.channels - 1, min(source.channels, MOST_HISTOGRAMS))
    for channel in spread.round().astype(int):
        name = f"Channel {channel + 1}" if source.channels > 1 else "Value"
        yield name, grid.take(source.pixels[..., channel])[kept], centers[:, channel]


def _convergence(history: list[float]) -> charts.Curve | None:
    """The objective as a percentage above its last value, since passes differ in late digits."""
    if len(history) < 2:
        return None
    size = abs(history[-1]) or max(map(abs, history)) or 1
    excess = [100 * (value - history[-1]) / size for value in history]
    return charts.curve(range(1, len(history) + 1), excess)
