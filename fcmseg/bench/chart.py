"""Draws every timing of some tables as bars on a logarithmic axis."""

from collections.abc import Sequence
from typing import BinaryIO

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fcmseg.bench.table import Table, Timing

INCHES_PER_BAR, BARS_PER_HEADING = 0.24, 4


def write_chart(stream: BinaryIO, file_format: str, tables: Sequence[Table]) -> None:
    panels = [(table.title, bars) for table in tables if (bars := labelled_timings(table))]
    heights = [len(bars) + BARS_PER_HEADING for _, bars in panels]
    figure = Figure(figsize=(9, INCHES_PER_BAR * sum(heights) + 0.5), layout="constrained")
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
    for axes, (title, bars) in zip(grid.flat, panels, strict=True):
        _draw(axes, title, bars)
    figure.supxlabel("seconds: median and range; hatched bars are extrapolated", size="medium")
    figure.savefig(stream, format=file_format, dpi=120)


def labelled_timings(table: Table) -> list[tuple[str, Timing]]:
    bars = []
    for row in table.rows:
        names = [column.text(row) for column in table.columns if column.names_row]
        timed = [column for column in table.columns if isinstance(row.get(column.key), Timing)]
        for column in timed:
            label = [*names, column.heading] if len(timed) > 1 else names
            bars.append((": ".join(label), row[column.key]))
    return bars


def _draw(axes: Axes, title: str, bars: list[tuple[str, Timing]]) -> None:
    for place, (_, timing) in enumerate(bars):
        least, most = min(timing.runs), max(timing.runs)
        hatch = "///" if timing.extrapolated else None
        axes.barh(place, timing.median, color="#56b4e9", edgecolor="white", hatch=hatch)
        axes.plot([least, most], [place, place], color="black", linewidth=1)
        axes.text(most, place, f"  {timing}", va="center", size="small")
    runs = [seconds for _, timing in bars for seconds in timing.runs]
    axes.set(xscale="log", xlim=(min(runs) / 3, max(runs) * 10), ylim=(len(bars) - 0.4, -0.6))
    # A file's name may hold dollar signs, which are not mathematics.
    axes.set_yticks(range(len(bars)), [label for label, _ in bars], parse_math=False)
    axes.set_title(title, loc="left", parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
