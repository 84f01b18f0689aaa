"""The page of one result."""

import math
from collections.abc import Iterator, Mapping
from typing import BinaryIO

from fcmseg.arrays import Array, Floats
from fcmseg.core.features import luma
from fcmseg.report.colours import class_colours
from fcmseg.report.document import Report
from fcmseg.report.html import charts, render
from fcmseg.report.html.shown import Shown
from fcmseg.report.html.viewer import build_viewer
from fcmseg.report.words import band_title, has_own_bands
from fcmseg.result import Result

Layers = Mapping[str | int, Array]


def write_page(
    stream: BinaryIO, result: Result, report: Report, shown: Shown, gathered: Layers
) -> None:
    """Write the page for `result` and its JSON `report`, from the layers that `shown` names."""
    layers = {name: shown.grid.as_planes(values) for name, values in gathered.items()}
    colours = class_colours(len(result.centers))
    fit = result.model.fit
    scored = fit.scores or {} if fit else {}
    scores = {c: value for c, value in scored.items() if value is not None}
    page = render(
        "page.html",
        result=result,
        report=report,
        grid=shown.grid,
        colours=colours,
        viewer=build_viewer(result, shown.grid, layers, colours),
        histograms=_histograms(result, report, shown, layers),
        convergence=_convergence(list(fit.history)) if fit else None,
        scores=scores,
        score_curve=charts.curve(list(scores), list(scores.values())) if scores else None,
        left_out=math.prod(report["shape"]) - sum(report["counts"]),
    )
    stream.write(page)


def _histograms(
    result: Result, report: Report, shown: Shown, layers: Layers
) -> dict[str, charts.Histogram]:
    kept = layers["labels"] != 0
    labels, cuts = layers["labels"][kept], result.model.rule.thresholds
    thresholds = result.thresholds if cuts is None else cuts
    drawn = {}
    for title, layer, centers in _quantities(result, report, shown) if len(labels) else ():
        drawn[title] = charts.histogram(layers[layer][kept], labels, centers, thresholds)
        thresholds = None  # they belong to the first quantity alone
    return drawn


def _quantities(
    result: Result, report: Report, shown: Shown
) -> Iterator[tuple[str, str | int, Floats]]:
    """Yield the title, the layer and the centers of each quantity that gets a histogram."""
    if shown.has_grey:
        yield "Grey value", "grey", luma(result.model.centers)
    for channel in shown.charted:
        band = report["bands"][channel]
        title = f"Channel {channel + 1}" if result.header.channels > 1 else "Value"
        title = f"Band {band_title(band)}" if has_own_bands(report) else title
        yield title, channel, result.model.centers[:, channel]


def _convergence(history: list[float]) -> charts.Curve | None:
    """Return the objective's curve, as a percentage above its last value, or None for one pass."""
    if len(history) < 2:
        return None
    size = abs(history[-1]) or max(map(abs, history)) or 1
    excess = [100 * (value - history[-1]) / size for value in history]
    return charts.curve(range(1, len(history) + 1), excess)
