"""One CSV table for a batch, with a row for each input and class."""

import csv
import io
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from fcmseg.report.document import Report
from fcmseg.report.words import center_bands, has_own_bands

_PER_CHANNEL = "center", "mean", "spread"
_TEXT_COLUMNS = re.compile(r"file|size_unit|band_name_\d+")


def to_csv(reports: Sequence[Report]) -> bytes:
    """Return the table. Inputs with fewer channels than others leave the last columns empty."""
    channels = max(len(report["centers"][0]) for report in reports)
    has_truth, has_bands = (
        any("truth" in each for each in reports),
        any(map(has_own_bands, reports)),
    )
    columns = _columns(channels, has_truth, has_bands, any("objects" in each for each in reports))

    text = io.StringIO()
    # Quotes keep a name whole where a spreadsheet splits at semicolons too.
    writer = csv.DictWriter(text, columns, quoting=csv.QUOTE_NONNUMERIC)
    text.write(",".join(columns) + "\r\n")
    for report in reports:
        writer.writerows(_rows(report, has_bands))
    return text.getvalue().encode(errors="backslashreplace")


def read_entries(table: str) -> list[tuple[str, object]] | None:
    """Return each input in a table with its `mark`, or None unless `to_csv` wrote just that."""
    header, *lines = io.StringIO(table, newline="")
    if lines and lines[-1].startswith('"') and not lines[-1].endswith("\n"):
        lines.pop()  # a row that was cut short
    columns = header.strip().split(",")
    channels = sum(name.startswith("center_") for name in columns)
    try:
        rows = list(csv.reader(lines, quoting=csv.QUOTE_NONNUMERIC))
        records: list[dict[str, Any]] = [dict(zip(columns, row, strict=True)) for row in rows]
    except (ValueError, csv.Error):
        return None
    texts = {key for row in records for key, cell in row.items() if cell and isinstance(cell, str)}
    expected = _columns(channels, *(name in columns for name in ("dice", "band_1", "objects")))
    if columns != expected or not all(map(_TEXT_COLUMNS.fullmatch, texts)):
        return None
    # A trained input need have no class 1.
    firsts = records[:1] + [
        row
        for above, row in itertools.pairwise(records)
        if row["file"] != above["file"] or row["class"] == 1
    ]
    return [
        (str(row["file"]), (row["pixels"], row["center_1"], row["psnr"] or None)) for row in firsts
    ]


def mark(report: Report) -> object:
    """Return some numbers by which a report's rows are known in a table."""
    return report["counts"][0], report["centers"][0][0], report["psnr"]


def _columns(channels: int, has_truth: bool, has_bands: bool, has_objects: bool) -> list[str]:
    columns = ["file", "class", "pixels", "share", "size", "size_unit", *["objects"] * has_objects]
    columns += [*_numbered(_PER_CHANNEL, channels), "psnr", *["accuracy", "dice"] * has_truth]
    return columns + _numbered(("band", "band_name"), channels) * has_bands


def _numbered(names: Sequence[str], channels: int) -> list[str]:
    return [f"{name}_{number + 1}" for name in names for number in range(channels)]


def as_text(name: str) -> str:
    """Return the path, behind `./` if a spreadsheet could take it for a formula or a number."""
    is_safe = os.path.isabs(name) or re.fullmatch(r"[\w.].*\.[^\W\d]\w+", name, re.DOTALL)  # noqa: PTH117
    return name if is_safe else f"./{name}"


def _name_as_text(name: str | None) -> str | None:
    """Return a band's name, behind an apostrophe if a spreadsheet could take it for a formula."""
    is_safe = name is None or re.match(r"[^\W\d]", name)
    return name if is_safe else f"'{name}"


def _rows(report: Report, has_bands: bool) -> Iterator[dict[str, Any]]:
    bands: dict[str, Any] = {}
    for place, band in enumerate(center_bands(report) if has_bands else (), 1):
        bands |= {
            f"band_{place}": band["number"],
            f"band_name_{place}": _name_as_text(band["name"]),
        }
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
        if "objects" in measured:
            row["objects"] = measured["objects"]
        vectors = measured | {"center": report["centers"][index]}
        for name in _PER_CHANNEL:
            row |= {f"{name}_{number}": value for number, value in enumerate(vectors[name], 1)}
        if truth := report.get("truth"):
            row |= {"accuracy": truth["accuracy"], "dice": truth["dice"][index]}
        yield row | bands
