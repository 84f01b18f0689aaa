"""The progress bar. Only a run on a terminal loads it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    ProgressColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)


@contextmanager
def progress_bar(console: Console, total: int) -> Iterator[Callable[[], None]]:
    """Yields the function that counts one more input. The bar is cleared at the end."""
    columns: list[str | ProgressColumn] = ["Segmenting", BarColumn(), TimeElapsedColumn()]
    if total > 1:
        columns[2:] = MofNCompleteColumn(), TimeRemainingColumn(), "left"
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=total if total > 1 else None)
        yield lambda: bar.advance(task)
