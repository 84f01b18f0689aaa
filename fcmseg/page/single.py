"""The page of one result."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fcmseg.arrays import Array
from fcmseg.colours import class_colours
from fcmseg.page import charts
from fcmseg.page.grid import Grid
from fcmseg.page.render import render
from fcmseg.page.viewer import build_viewer

if TYPE_CHECKING:
    from fcmseg.result import Result

MOST_HISTOGRAMS = 12


def write_page(result: "Result", report: dict[str, Any], path: Path) -> None:
    """Write the page for `result`, whose JSON report is `report`."""
    grid = Grid.over(result.source)
    labels = grid.take(result.labels)
    colours = class_colours(len(result.centers))
    fit = result.model.fit
    scores = {c: value for c, value in ((fit and fit.scores) or {}).items() if value is not None}
    render(
        "page.html",
        path,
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


def _histograms(result: "Result", grid: Grid, labels: Array) -> dict[int, charts.Histogram]:
    """By channel number. Of many bands, an evenly spread few."""
    kept = labels != 0
    if not kept.any():
        return {}
    channels = result.centers.shape[1]
    shown = np.linspace(0, channels - 1, min(channels, MOST_HISTOGRAMS)).round().astype(int)
    thresholds = [] if result.thresholds is None else result.thresholds
    return {
        channel + 1: charts.histogram(
            grid.take(result.source.pixels[..., channel])[kept],
            labels[kept],
            result.centers[:, channel],
            thresholds,
        )
        for channel in shown.tolist()
    }


def _convergence(history: list[float]) -> charts.Curve | None:
    """The objective as a percentage above its last value, since passes differ in late digits."""
    if not history:
        return None
    size = abs(history[-1]) or max(map(abs, history)) or 1
    excess = [100 * (value - history[-1]) / size for value in history]
    return charts.curve(range(1, len(history) + 1), excess)
