"""What `fcmseg segment` prints: results on standard output, and the rest on standard error."""

import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Timer

import click

from fcmseg import driver
from fcmseg.batch.work import Outcome
from fcmseg.cli.results import count, print_bands, print_line, print_result
from fcmseg.cli.stdout import writing_results
from fcmseg.cli.terminal import Printer
from fcmseg.pipeline.passes import Progress, unwatched
from fcmseg.report.document import to_json

# How many inputs of a batch are named for one and the same warning.
MAX_REPEATS = 3
BAR_DELAY_SECONDS = 0.25


class Display:
    def __init__(
        self, *, as_json: bool, quiet: int, image_on_stdout: bool, seeks_gpu: bool, all_bands: bool
    ) -> None:
        self.errors = 0
        self._as_json = as_json
        self._quiet = quiet
        self._seeks_gpu = seeks_gpu
        self._all_bands = all_bands
        self._messages = Printer(stderr=True)
        self._results = self._messages if image_on_stdout else Printer()
        self._started = time.perf_counter()
        self._total = 0
        self._tally: Counter[str] = Counter()
        self._devices: dict[str, None] = {}
        self._expected: set[str] = set()
        self._warnings: Counter[str] = Counter()
        self._advance: Callable[[], None] = lambda: None

    def error(self, message: str) -> None:
        self.errors += 1
        self._messages.say(("Error: ", "bold red"), message, wrap=True)

    def warn(self, message: str) -> None:
        if self._quiet < 2:
            self._messages.say(("Warning: ", "bold yellow"), message, wrap=True)

    def expect(self, warnings: Iterable[str]) -> None:
        """Give now, and once, the warnings that every report will carry."""
        for warning in warnings:
            self.warn(warning)
            self._expected.add(warning)

    def refuse(self, names: Sequence[str], message: str) -> None:
        """Report a failure that stops all inputs before any work."""
        self.error(message)
        for name in names if self._as_json else ():
            self._print_json(to_json({"input": name, "error": message}))

    @contextmanager
    def progress(self, total: int) -> Iterator[Progress]:
        """Show a bar for the inputs, and yield what shows the passes over an image's windows."""
        self._total = total
        if self._quiet or not sys.stderr.isatty():
            yield unwatched
            return
        if sys.stdout.isatty():
            self._results = self._messages  # only the bar's own console can print above it
        shown = ExitStack()
        passes: Progress = unwatched

        def show_bar() -> None:
            nonlocal passes
            from fcmseg.cli.progress import progress_bar

            self._advance, passes = shown.enter_context(progress_bar(self._messages.console, total))

        # Loading the bar would take longer than a photo does.
        timer = Timer(BAR_DELAY_SECONDS, show_bar)
        with shown:
            start = timer.start if total == 1 else show_bar
            start()
            try:
                yield lambda title, done, count: passes(title, done, count)
            finally:
                timer.cancel()
                if timer.is_alive():
                    timer.join()

    @writing_results()
    def show(self, outcome: Outcome) -> None:
        report = outcome.report
        if outcome.content is not None:
            click.echo(outcome.content, nl=False)
        if self._as_json:
            self._print_json(to_json(report))
        if outcome.failed:
            self._tally["failed"] += 1
            self._show_failure(report["input"], report["error"])
        else:
            self._tally["skipped" if outcome.skipped else "segmented"] += 1
            self._show_success(outcome)
        self._advance()

    def wrote(self, paths: Sequence[Path]) -> None:
        for path in () if self._quiet or self._as_json else paths:
            self._results.say(("Wrote   ", "bold"), str(path))

    def summarise(self) -> None:
        for warning, times in self._warnings.items():
            if times > MAX_REPEATS:
                self.warn(f"{count(times - MAX_REPEATS, 'more input')}: {warning}")
        if self._quiet or self._total < 2:
            return
        kinds = "segmented", "skipped", "failed"
        tally = ", ".join(f"{self._tally[kind]:,} {kind}" for kind in kinds if self._tally[kind])
        seconds = time.perf_counter() - self._started
        self._messages.say(
            (f"{count(self._total, 'input')}: {tally}", "bold"),
            f" in {seconds:.1f} s",
        )
        if self._devices:
            self._messages.say(f"Ran on {' and '.join(self._devices)}{self._why_cpu}")

    @property
    def _why_cpu(self) -> str:
        return ", as no CUDA GPU was found" if self._seeks_gpu and not driver.cards() else ""

    def _show_success(self, outcome: Outcome) -> None:
        report = outcome.report
        if not (self._quiet or self._as_json):
            if self._total == 1 and not outcome.skipped:
                device = report["device"] + self._why_cpu
                print_result(self._results, report, device, all_bands=self._all_bands)
            else:
                print_line(self._results, report, skipped=outcome.skipped)
                if self._all_bands:
                    print_bands(self._results, report)
        if outcome.skipped:
            return
        self._devices[re.sub(r", \d+ threads?|, in .* chunks? on .*", "", report["device"])] = None
        prefix = f"{report['input']}: " if self._total > 1 else ""
        for warning in report["warnings"]:
            if warning not in self._expected:
                self._warnings[warning] += 1
                if self._warnings[warning] <= MAX_REPEATS:
                    self.warn(prefix + warning)

    def _show_failure(self, name: str, message: str) -> None:
        self.error(message if name in message or self._total == 1 else f"{name}: {message}")

    def _print_json(self, line: str) -> None:
        if self._results is self._messages:
            self._results.say(line)
        else:
            click.echo(line)
