"""Runs the suites of `fcmseg bench`, shows each table as it is finished, and charts them."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

import click
import rich.table
from rich import box
from rich.console import JustifyMethod
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from fcmseg.batch.inputs import find_sources
from fcmseg.batch.job import Job
from fcmseg.batch.request import Reading, Request, Writing
from fcmseg.bench import SUITES
from fcmseg.bench.pictures import LabelledPicture, from_file
from fcmseg.bench.table import Table, Timing
from fcmseg.bench.timing import Setup, describe_machine, devices_to_time
from fcmseg.cli.stdout import writing_results
from fcmseg.cli.terminal import Printer, printable
from fcmseg.errors import OptionError, OutputError
from fcmseg.io.file import Selection
from fcmseg.io.staging import staged_outputs
from fcmseg.options import Options

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

INCHES_PER_BAR, BARS_PER_HEADING = 0.24, 4
CHART_SUFFIXES = (".png", ".svg", ".pdf")
WIDEST_UNWRAPPED = 12
LEGEND = "Times are the median ± half the range of the runs; ~ marks an extrapolation."


def run(
    *,
    images: Sequence[Path],
    suites: Sequence[str],
    truth: str | None,
    truth_as: str,
    mask: tuple[str, ...],
    runs: int,
    device: str,
    as_json: bool,
    plot: Path | None,
    force: bool,
) -> None:
    output, messages = Printer(), Printer(stderr=True)
    devices, notices = devices_to_time(device)
    reading = Reading(truth=truth, truth_as=truth_as, mask=mask)
    labelled = _labelled(images, reading, "accuracy" in suites, messages.say)
    timed = images if set(suites) != {"accuracy"} else ()
    pictures = tuple(from_file(printable(path.name), path) for path in timed)
    setup = Setup(pictures, devices, runs, labelled)
    images = [*images, *(path for each in labelled for path in _files_of(each.selection))]
    if plot:
        _check_chart(plot, images, force=force)
    for notice in notices:
        messages.say(notice)
    machine = describe_machine(devices)
    if not as_json:
        with writing_results():
            output.say("fcmseg {fcmseg}, Python {python}, {system}; {devices}".format(**machine))
            output.console.print(LEGEND, style="dim")
    tables, stored = [], []
    for suite, table in _measure(suites, setup, messages):
        tables.append(table)
        stored += [{"suite": suite, "title": table.title, "rows": table.rows, "notes": table.notes}]
        if not as_json:
            _show(output, table)
    if as_json:
        document = {"machine": machine, "tables": stored}
        with writing_results():
            click.echo(json.dumps(document, allow_nan=False, default=Timing.to_dict))
    if plot:
        with staged_outputs(partial(_claim, plot, images, force)) as stage, stage.open(plot) as out:
            _chart(tables).savefig(out, format=plot.suffix[1:].lower(), dpi=120)
        messages.say(f"Wrote {plot}")


def _labelled(
    images: Sequence[Path], reading: Reading, is_wanted: bool, warn: Callable[[str], None]
) -> tuple[LabelledPicture, ...]:
    """Return the images and the folders' images with their truths, none of which is an image."""
    if not is_wanted:
        if reading.sides:
            raise OptionError(f"--{reading.sides[0].role} is for --suite accuracy. Give that too.")
        return ()
    if not images or reading.truth is None:
        raise OptionError(
            "--suite accuracy needs images and their labels, such as: "
            "fcmseg bench scans --suite accuracy --truth '{dir}/{stem}_truth.png'"
        )
    request = Request(options=Options(), reading=reading, writing=Writing(), memory=0)
    sources, _ = find_sources(list(map(str, images)), request, None, warn)
    truths = {source.fill(reading.truth) for source in sources}
    jobs = [
        Job(request=request, sources=(each,), names=None)
        for each in sources
        if each.path not in truths
    ]
    if not jobs:
        raise OptionError("--truth names the images themselves. Name their label images.")
    return tuple(map(_labelled_picture, jobs))


def _labelled_picture(job: Job) -> LabelledPicture:
    name, truth_as, (truth,) = (
        printable(job.name),
        job.request.reading.truth_as,
        job.side_paths("truth"),
    )
    if truth.suffix != ".npz":
        return LabelledPicture(name, job.open().selection, truth_as)
    if truth_as not in ("auto", "regions"):
        raise OptionError(f"An .npz file holds regions, so it takes no --truth-as {truth_as}.")
    return LabelledPicture(name, job.open(with_truth=False).selection, "regions", truth)


def _files_of(selection: Selection) -> list[Path]:
    sources = *selection.sources, *(side.source for side in selection.sides)
    return [source for source in sources if isinstance(source, Path)]


def _check_chart(plot: Path, images: Sequence[Path], *, force: bool) -> None:
    """Refuse a chart that could not be written, before minutes are spent on measuring."""
    if plot.suffix.lower() not in CHART_SUFFIXES:
        raise OptionError(f"--plot must end in one of {', '.join(CHART_SUFFIXES)}, unlike {plot}.")
    if plot.exists() and any(image.exists() and plot.samefile(image) for image in images):
        raise OutputError(f"{plot} is an input. Give --plot another name.")
    if os.path.lexists(plot) and not force:
        raise OutputError(f"{plot} exists. Replace it with --force, or give --plot another name.")
    if find_spec("matplotlib") is None:
        raise OutputError("--plot needs Matplotlib: pip install matplotlib")


@contextmanager
def _claim(plot: Path, images: Sequence[Path], force: bool, _: object) -> Iterator[tuple[()]]:
    """Check the chart's name again as it is published: it may have been taken meanwhile."""
    _check_chart(plot, images, force=force)
    yield ()


def _measure(suites: Sequence[str], setup: Setup, printer: Printer) -> Iterator[tuple[str, Table]]:
    """Yield each suite's tables, and show on a terminal what is being timed meanwhile."""
    suites = list(dict.fromkeys(suites))
    progress = Progress(
        SpinnerColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[suite]}: {task.description}", markup=False),
        console=printer.console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=2,  # drawing takes time from what is measured
        disable=not printer.console.is_terminal,
    )
    task = progress.add_task("", total=None, suite="")
    setup = replace(setup, announce=lambda text: progress.update(task, description=text))
    for number, suite in enumerate(suites, 1):
        progress.update(task, description="", suite=f"{suite} ({number}/{len(suites)})")
        tables = resolve_name(f"fcmseg.bench.{SUITES[suite][0]}")(setup)
        while True:
            with progress:
                table = next(tables, None)
            if table is None:
                break
            yield suite, table


@writing_results()
def _show(printer: Printer, table: Table) -> None:
    grid = rich.table.Table(
        box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0), pad_edge=False
    )
    for key, column in table.columns.items():
        numeric = any(isinstance(row.get(key), int | float | Timing) for row in table.rows)
        short = all(len(table.text(row, key)) <= WIDEST_UNWRAPPED for row in table.rows)
        side: JustifyMethod = "right" if numeric else "left"
        grid.add_column(column.heading, justify=side, no_wrap=numeric or short, overflow="fold")
    for row in table.rows:
        grid.add_row(*(table.text(row, key) for key in table.columns))
    printer.say()
    printer.say((table.title, "bold"))
    printer.console.print(grid)
    for note in table.notes:
        printer.console.print(printable(note), style="dim")


def _chart(tables: Sequence[Table]) -> "Figure":
    """Return a chart with every timing of the tables as a bar on a logarithmic axis."""
    from matplotlib.figure import Figure

    panels = [(table.title, bars) for table in tables if (bars := _labelled_timings(table))]
    heights = [len(bars) + BARS_PER_HEADING for _, bars in panels]
    figure = Figure(figsize=(9, INCHES_PER_BAR * sum(heights) + 0.5), layout="constrained")
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
    for axes, (title, bars) in zip(grid.flat, panels, strict=True):
        _draw(axes, title, bars)
    figure.supxlabel("seconds: median and range; hatched bars are extrapolated", size="medium")
    return figure


def _labelled_timings(table: Table) -> list[tuple[str, Timing]]:
    """Return each timing of a table with its row's name, and its heading if the row has several."""
    bars, columns = [], table.columns
    for row in table.rows:
        names = [table.text(row, key) for key in columns if columns[key].names_row]
        timed = [key for key in columns if isinstance(row.get(key), Timing)]
        for key in timed:
            label = [*names, columns[key].heading] if len(timed) > 1 else names
            bars.append((": ".join(label), row[key]))
    return bars


def _draw(axes: "Axes", title: str, bars: list[tuple[str, Timing]]) -> None:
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
