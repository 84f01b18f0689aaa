"""The CSV table of one input's objects, and their counts in its report."""

import csv
import io
from collections.abc import Collection
from typing import Any, BinaryIO

import numpy as np

from fcmseg.arrays import Array
from fcmseg.report.document import Report
from fcmseg.threads import blocks

ROWS_AT_ONCE = 1 << 12


def add_counts(report: Report, classes: Array, asked: Collection[int] | None) -> None:
    """Count objects, given the class of each. A class that was not `asked` for gets null."""
    rows = {row["label"]: row for row in report["classes"]}
    counts = np.bincount(classes, minlength=max(rows) + 1)
    report["objects"] = len(classes)
    for number, row in rows.items():
        row["objects"] = int(counts[number]) if asked is None or number in asked else None
    if missing := [str(number) for number in asked or () if number not in rows]:
        report["warnings"].append(f"There is no class {' or '.join(missing)} for --objects.")


def write_table(stream: BinaryIO, columns: dict[str, Array], unit: str | None) -> None:
    """Write a row for each object, with the unit after its size. NaN leaves its cell empty."""
    names, count = list(columns), len(columns["object"])
    names.insert(names.index("size") + 1, "size_unit")
    columns = columns | {"size_unit": np.broadcast_to(np.array(unit or ""), count)}
    stream.write(f"{','.join(names)}\r\n".encode())
    for span in blocks(count, ROWS_AT_ONCE):
        text = io.StringIO()
        csv.writer(text).writerows(zip(*(_cells(columns[n][span]) for n in names), strict=True))
        stream.write(text.getvalue().encode())


def _cells(values: Array) -> Any:
    if values.dtype.kind == "f":
        return np.where(np.isnan(values), np.array(None), values).tolist()
    return (values.astype(int) if values.dtype == bool else values).tolist()
