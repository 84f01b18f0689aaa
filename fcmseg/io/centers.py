"""Reads `--centers`: a list of numbers or hex colours, or a table with a row for each class."""

import csv
import re
from pathlib import Path

from fcmseg.errors import InputError
from fcmseg.options import Center

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_COLOUR = re.compile(r"#?[0-9a-f]{6}", re.IGNORECASE)
# Columns under these headings say which class a row is. The first is a data frame's index.
_NAME_HEADINGS = ("", "class", "cluster", "label", "id", "index", "name")
_SUMMARY_NAMES = ("total", "sum", "mean", "average")
_COLOUR_HEADINGS = ("r", "g", "b"), ("red", "green", "blue")
# By the delimiter. Between tabs, 1,234 could as well be a thousand, and so is refused.
_DECIMAL_COMMAS = {";": r"(?<=\d),(?=\d)", "\t": r"(?<=\d),(?=\d)(?!\d{3}\b)"}
MAX_FILE_BYTES = 16 << 20


def parse_centers(text: str) -> tuple[Center, ...] | None:
    """Return the centers in `10,80,200`, `0,0,9;99,0,0` or `#000,#f80`, or None for other text."""
    rows = [
        re.split(r"\s*,\s*", row) for row in re.split(r"\s*;\s*|(?<!,)\s+(?![,\s])", text.strip())
    ]
    cells = [cell for row in rows for cell in row]
    if all(map(_NUMBER.fullmatch, cells)):
        return _as_centers([tuple(map(float, row)) for row in rows])
    colours = [re.sub(r"^#(.)(.)(.)$", r"#\1\1\2\2\3\3", cell) for cell in cells]
    return tuple(map(_as_colour, colours)) if all(map(_COLOUR.fullmatch, colours)) else None


def read_centers(path: Path) -> tuple[Center, ...]:
    """Return the centers in a table. Headings, and columns that name the classes, are passed over.

    Of a table that `--csv` wrote, the centers' own columns are taken.
    """
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_BYTES + 1)
        if len(text) > MAX_FILE_BYTES:
            raise ValueError("it is too large for a table of centers")
        return _table_centers(text)
    except OSError as error:
        raise InputError(
            f"Cannot open {path}: {error.strerror}. --centers takes a CSV file, or a list such as "
            "10,80,200 or '#402010,#8090c0'."
        ) from error
    except UnicodeError as error:
        raise InputError(
            f"{path} is not UTF-8 text. Save the centers as a UTF-8 CSV file."
        ) from error
    except (ValueError, csv.Error) as error:
        raise InputError(f"Cannot take centers from {path}: {error}.") from error


def _table_centers(text: str) -> tuple[Center, ...]:
    readings = (_split(text, delimiter) for delimiter in ",;\t ")
    lines = max(readings, key=lambda found: sum(sum(map(_is_value, row)) for row in found.values()))
    headings: list[str] = []
    while lines and not any(map(_is_value, lines[first := min(lines)])):
        headings = [cell.lower() for cell in lines.pop(first)]
    if not lines:
        raise ValueError("it holds no numbers or hex colours")
    for number, row in lines.items():
        if row[0].lower() in _SUMMARY_NAMES:
            raise ValueError(f"line {number} is a {row[0]}, and not a class")
    width = max(map(len, lines.values()))
    rows = {number: row + [""] * (width - len(row)) for number, row in lines.items()}
    columns = _value_columns(list(rows.values()), headings)
    return _as_centers([_center(number, row, columns) for number, row in rows.items()])


def _split(text: str, delimiter: str) -> dict[int, list[str]]:
    """Return the cells of each line that is not blank or a comment, by the line's number."""
    if delimiter in _DECIMAL_COMMAS:
        text = re.sub(_DECIMAL_COMMAS[delimiter], ".", text)
    reader = csv.reader(text.splitlines(), delimiter=delimiter, skipinitialspace=True)
    lines = {number: [cell.strip() for cell in row] for number, row in enumerate(reader, 1)}
    return {number: row for number, row in lines.items() if not _is_blank_or_comment(row)}


def _value_columns(rows: list[list[str]], headings: list[str]) -> list[int]:
    """Return the columns that hold the centers."""
    places = [at for at in range(len(rows[0])) if any(_is_value(row[at]) for row in rows)]
    named = {at: headings[at] for at in places if at < len(headings) and any(headings[1:])}
    own = [at for at in named if re.fullmatch(r"center_\d+", named[at])]
    columns = own or [at for at in places if named.get(at) not in _NAME_HEADINGS]
    by_heading = {named.get(at): at for at in columns}
    for colours in _COLOUR_HEADINGS:
        if len(columns) == len(colours) and by_heading.keys() == set(colours):
            return [by_heading[colour] for colour in colours]
    return columns


def _center(line: int, row: list[str], columns: list[int]) -> Center:
    cells = [row[at] for at in columns]
    if len(cells) == 1 and _COLOUR.fullmatch(cells[0]) and not _NUMBER.fullmatch(cells[0]):
        return _as_colour(cells[0])
    for cell in cells:
        if not _NUMBER.fullmatch(cell):
            raise ValueError(f"line {line} has {repr(cell) if cell else 'nothing'} for a number")
    return tuple(map(float, cells))


def _as_centers(rows: list[Center]) -> tuple[Center, ...]:
    """Return a center for each row. A single row of numbers is a list of grey values."""
    is_list = len(rows) == 1 and not isinstance(rows[0], str)
    return tuple([(float(value),) for value in rows[0]] if is_list else rows)


def _as_colour(text: str) -> str:
    return "#" + text.removeprefix("#").lower()


def _is_value(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell) or (cell.startswith("#") and _COLOUR.fullmatch(cell)))


def _is_blank_or_comment(row: list[str]) -> bool:
    return not any(row) or (row[0].startswith("#") and not _is_value(row[0]))
