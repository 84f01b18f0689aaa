"""Runs the suites of `fcmseg bench`, and shows each table as it is finished."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import click
import rich.table
from rich import box
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from fcmseg.bench.machine import describe_machine, devices_to_time
from fcmseg.bench.pictures import Picture
from fcmseg.bench.table import Table, Timing
from fcmseg.bench.timing import Setup
from fcmseg.cli.terminal import open_console, printable, say
from fcmseg.errors import OptionError, OutputError
from fcmseg.io import read_image, staged_outputs

CHART_SUFFIXES = (".png", ".svg", ".pdf")
WIDEST_UNWRAPPED = 12
LEGEND = "Times are the median ± half the range of the runs; ~ marks an extrapolation."


def run(
    *,
    images: Sequence[Path],
    suites: Sequence[str],
    runs: int,
    device: str,
    as_json: bool,
    plot: Path | None,
    force: bool,
) -> None:
    output, messages = open_console(), open_console(stderr=True)
    devices, notices = devices_to_time(device)
    pictures = tuple(Picture(printable(path.name), read_image(path)) for path in images)
    setup = Setup(pictures, devices, runs)
    if plot:
        _check_chart(plot, images, force=force)
    for notice in notices:
        say(messages, notice)
    machine = describe_machine(devices)
    if not as_json:
        say(output, "fcmseg {fcmseg}, Python {python}, {system}; {devices}".format(**machine))
        output.print(LEGEND, style="dim")
    tables = []
    for suite, table in _measure(suites, setup, messages):
        tables.append((suite, table))
        if not as_json:
            _show(output, table)
    if as_json:
        stored = [{"suite": suite, **table.to_dict()} for suite, table in tables]
        click.echo(json.dumps({"machine": machine, "tables": stored}, allow_nan=False))
    if plot:
        from fcmseg.bench.chart import write_chart

        with staged_outputs() as stage, stage.open(plot) as stream:
            write_chart(stream, plot.suffix[1:].lower(), [table for _, table in tables])
        say(messages, f"Wrote {plot}")


def _check_chart(plot: Path, images: Sequence[Path], *, force: bool) -> None:
    """Refuse now, not after minutes of measuring."""
    if plot.suffix.lower() not in CHART_SUFFIXES:
        raise OptionError(f"--plot must end in one of {', '.join(CHART_SUFFIXES)}, unlike {plot}.")
    if plot.exists() and any(map(plot.samefile, images)):
        raise OutputError(f"{plot} is an input. Give --plot another name.")
    if plot.exists() and not force:
        raise OutputError(f"{plot} exists. Replace it with --force, or give --plot another name.")
    if find_spec("matplotlib") is None:
        raise OutputError("--plot needs Matplotlib: pip install matplotlib")


def _measure(suites: Sequence[str], setup: Setup, console: Console) -> Iterator[tuple[str, Table]]:
    """Shows what is being timed, on a terminal, while no table is being printed."""
    suites = list(dict.fromkeys(suites))
    progress = Progress(
        SpinnerColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[suite]}: {task.description}", markup=False),
        console=console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=2,  # drawing takes time from what is measured
        disable=not console.is_terminal,
    )
    task = progress.add_task("", total=None, suite="")
    setup = replace(setup, announce=lambda text: progress.update(task, description=text))
    for number, suite in enumerate(suites, 1):
        progress.update(task, description="", suite=f"{suite} ({number}/{len(suites)})")
        tables = import_module(f"fcmseg.bench.{suite}").run(setup)
        while True:
            with progress:
                table = next(tables, None)
            if table is None:
                break
            yield suite, table


def _show(console: Console, table: Table) -> None:
    grid = rich.table.Table(
        box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0), pad_edge=False
    )
    for column in table.columns:
        cells = [row.get(column.key) for row in table.rows]
        numeric = any(isinstance(cell, int | float | Timing) for cell in cells)
        short = all(len(column.text(row)) <= WIDEST_UNWRAPPED for row in table.rows)
        grid.add_column(
            column.heading,
            justify="right" if numeric else "left",
            no_wrap=numeric or short,
            overflow="fold",
        )
    for row in table.rows:
        grid.add_row(*(column.text(row) for column in table.columns))
    console.line()
    say(console, (table.title, "bold"))
    console.print(grid)
    for note in table.notes:
        console.print(printable(note), style="dim")
