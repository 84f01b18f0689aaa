"""Writes the files that describe a whole batch: the table and the index page."""

from pathlib import Path

from fcmseg.batch.plan import Plan
from fcmseg.batch.table import to_csv
from fcmseg.batch.work import Outcome
from fcmseg.io import staged_outputs
from fcmseg.report import Report


class Gatherer:
    """Keeps reports only if such a file was asked for."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._reports: list[Report] = []

    def add(self, outcome: Outcome) -> None:
        if self._plan.table or self._plan.index:
            self._reports.append(outcome.report)

    def warnings(self) -> list[str]:
        request = self._plan.request
        shares_centers = request.joint or request.model is not None
        if not self._plan.table or len(self._finished()) < 2 or shares_centers:
            return []
        return [
            "Each image was fitted alone, so class numbers do not compare between the table's "
            "files. For one set of centers, use --joint."
        ]

    def write(self) -> list[Path]:
        """Returns what it wrote. If every input failed, an earlier table stays as it is."""
        table, index = self._plan.table, self._plan.index
        if not self._finished():
            return []
        if table:
            with staged_outputs() as stage, stage.open(table) as stream:
                stream.write(to_csv(self._finished()))
        if index:
            from fcmseg.page import write_index

            entries = [
                (report, None if "error" in report else Path(report["outputs"]["html"]))
                for report in self._reports
            ]
            with staged_outputs() as stage, stage.open(index) as stream:
                write_index(entries, index.parent, stream)
        return [path for path in (table, index) if path]

    def _finished(self) -> list[Report]:
        return [report for report in self._reports if "error" not in report]
