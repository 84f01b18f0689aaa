"""Writes the files that describe a whole batch: the table and the index page."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType

from fcmseg.batch.job import Job
from fcmseg.batch.overwrite import checksum, is_contained, not_ours, place_of, refuse_existing
from fcmseg.batch.request import Request
from fcmseg.io.staging import staged_outputs
from fcmseg.report import table as csv_table
from fcmseg.report.document import Report


class Summary:
    """A summary gathers a batch's reports, if a table or an index was asked for.

    Making one refuses the names that the run may not take.
    """

    def __init__(
        self, request: Request, jobs: Sequence[Job], table: Path | None, index: Path | None
    ) -> None:
        self._request, self._jobs, self._table, self._index = request, jobs, table, index
        self._reports: list[Report] = []
        # The checksums of the earlier table and index that are known to be this batch's.
        self._replaceable: dict[Path, str] = {}
        if not request.writing.replaces:
            refuse_existing(filter(None, (table, index)))
        elif request.writing.skip_existing:
            if table and os.path.lexists(table):
                self._check_earlier(table, csv_table)
            if index and os.path.lexists(index):
                from fcmseg.report.html import index as index_page

                self._check_earlier(index, index_page)

    def add(self, report: Report) -> None:
        """Take the next input's report, or its failure."""
        if self._table or self._index:
            self._reports.append(report)

    def warnings(self) -> list[str]:
        """Return what a reader of the table should know."""
        shares_centers = self._request.joint or self._request.model is not None
        if not self._table or len(self._finished()) < 2 or shares_centers:
            return []
        if self._request.options.algorithm.fit is None:  # nobody expects regions to compare
            return []
        return [
            "Each image was fitted alone, so class numbers do not compare between the table's "
            "files. For one set of centers, use --joint."
        ]

    def write(self) -> list[Path]:
        """Write the files and return their names. If every input failed, nothing is written."""
        table, index = self._table, self._index
        if not self._finished():
            return []
        if table:
            with staged_outputs(self._claim) as stage, stage.open(table) as stream:
                stream.write(csv_table.to_csv(self._finished()))
        if index:
            from fcmseg.report.html.index import write_index

            entries = [
                (report, None if "error" in report else Path(report["outputs"]["html"]))
                for report in self._reports
            ]
            with staged_outputs(self._claim) as stage, stage.open(index) as stream:
                write_index(entries, index.parent, stream)
        return [path for path in (table, index) if path]

    def _finished(self) -> list[Report]:
        return [report for report in self._reports if "error" not in report]

    def _check_earlier(self, path: Path, form: ModuleType) -> None:
        """Refuse a file unless it is a summary of these inputs, less any that have been deleted.

        `form` is the module that reads its entries, and that gives a report's entries their marks.
        """
        entries = None
        with suppress(OSError):
            if path.is_file():
                text = path.read_bytes().decode(errors="replace")
                entries = form.read_entries(text) if text else []
        if entries is None:
            raise not_ours(path, "these inputs")

        names = {_spelled(job.name) for job in self._jobs}
        owners = filter(None, (job.ownership() for job in self._jobs))
        marks = {form.mark(record) for each in owners for record in each.own_records()}
        known = {_spelled(name) for name, mark in entries if mark in marks}
        # The others are outdated, or are another batch's, and only their names can tell which.
        others = {_spelled(name) for name, mark in entries if mark not in marks}
        started_here = known & names or Path.cwd() in place_of(path).parents
        if (others and not known and not others & names) or not all(
            (started_here or Path(name).is_absolute())
            and (name in names or not os.path.lexists(name))
            for name in others
        ):
            raise not_ours(path, "these inputs")
        self._replaceable[path] = checksum(path)

    @contextmanager
    def _claim(self, staged: Mapping[Path, Path]) -> Iterator[Sequence[Path]]:
        """Check the name again, since another command may have taken it meanwhile."""
        ((final, hidden),) = staged.items()
        if not self._request.writing.replaces:
            refuse_existing([final])
        is_at_risk = self._request.writing.skip_existing and os.path.lexists(final)
        if is_at_risk and not (
            self._replaceable.get(final) == checksum(final) or is_contained(final, hidden)
        ):
            raise not_ours(final, "these inputs")
        yield ()


def _spelled(name: str) -> str:
    """Return an input's name in the one spelling that its table, its page and its report share."""
    return os.path.normpath(name).encode(errors="backslashreplace").decode()
