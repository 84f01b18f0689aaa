"""What a suite yields: rows of measurements, which are printed, stored as JSON and charted."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

Row = dict[str, Any]


@dataclass(frozen=True)
class Timing:
    """The seconds that each run took."""

    runs: tuple[float, ...]
    extrapolated: bool = False

    @property
    def median(self) -> float:
        return statistics.median(self.runs)

    def to_dict(self) -> dict[str, Any]:
        return {"median": self.median, "min": min(self.runs), "max": max(self.runs), **vars(self)}

    def __str__(self) -> str:
        half_range = (max(self.runs) - min(self.runs)) / 2 / self.median
        spread = f"±{half_range:.0%}" if len(self.runs) > 1 else "once"
        value, unit = (self.median * 1e3, "ms") if self.median < 1 else (self.median, "s")
        return f"{'~' * self.extrapolated}{_three_figures(value)} {unit} {spread}"


@dataclass(frozen=True)
class Column:
    key: str  # in a row, and in JSON
    heading: str
    show: Callable[[Any], str] = str
    names_row: bool = False  # whether it says what was measured, and so labels the chart

    def text(self, row: Row) -> str:
        value = row.get(self.key)
        return "-" if value is None else self.show(value)


@dataclass(frozen=True)
class Table:
    """Rows of `Timing`s and JSON values. A key that has no column goes to JSON alone."""

    title: str
    columns: tuple[Column, ...]
    rows: list[Row]
    notes: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        rows = [
            {key: cell.to_dict() if isinstance(cell, Timing) else cell for key, cell in row.items()}
            for row in self.rows
        ]
        return {"title": self.title, "rows": rows, "notes": self.notes}


def with_ratios(rows: list[Row], reference: Row) -> list[Row]:
    """Return the rows, each with the "ratio" of its median time to that of `reference`."""
    return [row | {"ratio": row["seconds"].median / reference["seconds"].median} for row in rows]


def show_ratio(ratio: float) -> str:
    return f"{_three_figures(ratio)}x"


def _three_figures(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


METHOD = Column("method", "method", names_row=True)
WORK = Column("work", "work", names_row=True)
TIME = Column("seconds", "time")
PSNR = Column("psnr", "PSNR", "{:.4f}".format)
OBJECTIVE = Column("objective", "objective", "{:.5g}".format)
PEAK = Column("peak_bytes", "peak", lambda size: f"{size / 1e6:,.0f} MB")
