"""What a suite yields: rows of measurements, which are printed, stored as JSON and charted."""

import statistics
from collections.abc import Callable
from dataclasses import field
from typing import Any, NamedTuple

from fcmseg.records import record

Row = dict[str, Any]


@record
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


class Column(NamedTuple):
    """A column says how the values of one key of the rows are printed."""

    heading: str
    show: Callable[[Any], str] = str
    names_row: bool = False  # whether it says what was measured, and so labels the chart


@record
class Table:
    """A table holds rows of `Timing`s and JSON values. A key with no column goes to JSON alone."""

    title: str
    rows: list[Row]
    notes: list[str] = field(default_factory=list)
    own_columns: dict[str, Column] = field(default_factory=dict)  # in place of those in COLUMNS

    @property
    def columns(self) -> dict[str, Column]:
        """The columns of the keys that any row has, in the order of `COLUMNS`."""
        every = COLUMNS | self.own_columns
        return {key: every[key] for key in every if any(key in row for row in self.rows)}

    def text(self, row: Row, key: str) -> str:
        """Return one cell as it is printed."""
        return "-" if row.get(key) is None else self.columns[key].show(row[key])


def with_ratios(rows: list[Row], reference: Row) -> list[Row]:
    """Return the rows, each with the "ratio" of its median time to that of `reference`."""
    return [row | {"ratio": row["seconds"].median / reference["seconds"].median} for row in rows]


def show_ratio(ratio: float) -> str:
    return f"{_three_figures(ratio)}x"


def show_size(size: int) -> str:
    return f"{size / 1e6:,.0f} MB"


def _show_centers(centers: list[list[float]]) -> str:
    style = ".0f" if max(abs(value) for center in centers for value in center) >= 30 else ".3g"
    return " ".join(",".join(format(value, style) for value in center) for center in centers)


def _three_figures(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


COLUMNS = {
    "image": Column("image", names_row=True),
    "clusters": Column("c", "c={}".format, names_row=True),
    "phantom": Column("phantom", names_row=True),
    "spoiled_by": Column("spoiled by", names_row=True),
    "work": Column("work", names_row=True),
    "method": Column("method", names_row=True),
    "centers": Column("centers", _show_centers),
    "iterations": Column("iter."),
    "fcm": Column("fcm", "{:.2%}".format),
    "median_fcm": Column("median + fcm", "{:.2%}".format),
    "sfcm": Column("sfcm", "{:.2%}".format),
    "accuracy": Column("right", "{:.1%}".format),
    "worst": Column("worst", "{:.1%}".format),
    "dice": Column("Dice", "{:.1%}".format),
    "cpu_seconds": Column("CPU"),
    "seconds": Column("time"),
    "fcm_seconds": Column("fcm"),
    "command_seconds": Column("command"),
    "peer_seconds": Column("fastest peer"),
    "floor_seconds": Column("floor"),
    "speedup": Column("faster", show_ratio),
    "ratio": Column("ratio", show_ratio),
    "on_card_seconds": Column("less transfers"),
    "on_card_speedup": Column("faster", show_ratio),
    "samples_a_second": Column("1e9 samples/s", lambda rate: f"{rate / 1e9:.1f}"),
    "gigabytes_a_second": Column("GB/s", "{:,.0f}".format),
    "share_of_limit": Column("of limit", "{:.0%}".format),
    "slower": Column("slower", show_ratio),
    "peak_bytes": Column("peak", show_size),
    "target": Column("target", "{:,}x".format),
    "psnr_lead": Column("dB lead", "{:+.3f}".format),
    "objective": Column("objective", "{:.5g}".format),
    "psnr": Column("PSNR", "{:.4f}".format),
    "worst_psnr": Column("worst", "{:.4f}".format),
    "met": Column("met", lambda met: "yes" if met else "NO"),
}
