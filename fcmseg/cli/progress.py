"""The progress bar. Only a run on a terminal loads it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    ProgressColumn,
    Task,
    TimeElapsedColumn,
    TimeRemainingColumn,
)
from rich.text import Text

from fcmseg.pipeline import passes


class _Standing(ProgressColumn):
    """This column shows the count and the time left, or the time gone if there is no count."""

    def render(self, task: Task) -> Text:
        if task.total is None:
            return TimeElapsedColumn().render(task)
        count, left = MofNCompleteColumn().render(task), TimeRemainingColumn().render(task)
        return Text.assemble(count, " ", left, " left")


@contextmanager
def progress_bar(
    console: Console, total: int
) -> Iterator[tuple[Callable[[], None], passes.Progress]]:
    """Show bars until the block ends. Yield what counts one more input, and what shows a pass."""
    columns = "{task.description}", BarColumn(), _Standing()
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        inputs = bar.add_task("Segmenting", total=total if total > 1 else None)
        windows = bar.add_task("", visible=False)

        def show_pass(title: str, done: int, count: int) -> None:
            if not done:
                bar.reset(windows)
            bar.update(
                windows, description=title, total=count, completed=done, visible=done < count
            )

        yield lambda: bar.advance(inputs), show_pass
