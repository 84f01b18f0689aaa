"""One CSV table for a batch, with a row for each input and class."""

import csv
import io
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from fcmseg.report.document import Report

_PER_CHANNEL = "center", "mean", "spread"


def to_csv(reports: Sequence[Report]) -> bytes:
    """Return the table. Inputs with fewer channels than others leave the last columns empty."""
    channels = max(len(report["centers"][0]) for report in reports)
    columns = _columns(channels, has_truth=any("truth" in report for report in reports))

    text = io.StringIO()
    # Quotes keep a name whole where a spreadsheet splits at semicolons too.
    writer = csv.DictWriter(text, columns, quoting=csv.QUOTE_NONNUMERIC)
    text.write(",".join(columns) + "\r\n")
    for report in reports:
        writer.writerows(_rows(report))
    return text.getvalue().encode(errors="backslashreplace")


def listed_inputs(table: str) -> list[str] | None:
    """Return the `file` of each row, or None if the text is not a table that `to_csv` made."""
    if not table.startswith("file,class,"):
        return None
    header, *rows = csv.reader(io.StringIO(table, newline=""))
    channels = sum(name.startswith("center_") for name in header)
    is_ours = header == _columns(channels, has_truth="dice" in header)
    if not (is_ours and all(len(row) == len(header) for row in rows[:-1])):
        return None
    return [row[0] for row in rows if len(row) > 1]


def _columns(channels: int, *, has_truth: bool) -> list[str]:
    columns = ["file", "class", "pixels", "share", "size", "size_unit"]
    columns += [f"{name}_{number + 1}" for name in _PER_CHANNEL for number in range(channels)]
    return [*columns, "psnr", *(["accuracy", "dice"] if has_truth else [])]


def as_text(name: str) -> str:
    """Return the path, behind `./` if a spreadsheet could take it for a formula or a number."""
    is_safe = os.path.isabs(name) or re.fullmatch(r"[\w.].*\.[^\W\d]\w+", name, re.DOTALL)  # noqa: PTH117
    return name if is_safe else f"./{name}"


def _rows(report: Report) -> Iterator[dict[str, Any]]:
    for index, measured in enumerate(report["classes"]):
        row = {
            "file": as_text(report["input"]),
            "class": measured["label"],
            "pixels": measured["pixels"],
            "share": measured["share"],
            "size": measured["size"],
            "size_unit": report["size_unit"],
            "psnr": report["psnr"],
        }
        vectors = measured | {"center": report["centers"][index]}
        for name in _PER_CHANNEL:
            row |= {f"{name}_{number}": value for number, value in enumerate(vectors[name], 1)}
        if truth := report.get("truth"):
            row |= {"accuracy": truth["accuracy"], "dice": truth["dice"][index]}
        yield row
