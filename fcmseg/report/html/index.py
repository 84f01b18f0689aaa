"""The index page of a batch."""

import html
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote

from fcmseg.report.colours import class_colours
from fcmseg.report.html import render

# A page's icon is its thumbnail, so an input that was finished in an earlier run has one too.
ICON = re.compile(rb'<link rel="icon" href="(data:image/jpeg;base64,[A-Za-z0-9+/=]+)">')
ENTRY = re.compile(
    r'"name left">\s*<[ab][^>]*>([^<]*)</[ab]>(?:\s*<p class="note">([^<]*))?(.*?)</tr>', re.DOTALL
)
HEAD_BYTES = 65_536


def write_index(
    entries: Iterable[tuple[dict[str, Any], Path | None]], folder: Path, stream: BinaryIO
) -> None:
    """List each report with a link from `folder` to its page. A failed input has no page."""
    rows: list[dict[str, Any]] = [
        {
            "report": report,
            "link": _link(page, folder) if page else None,
            "thumbnail": _thumbnail(page) if page else None,
        }
        for report, page in entries
    ]
    has_regions = any(row["report"].get("algo") == "regions" for row in rows)
    stream.write(
        render("index.html", rows=rows, has_regions=has_regions, class_colours=class_colours)
    )


def read_entries(page: str) -> list[tuple[str, object]] | None:
    """Return each input in an index with its `mark`, or None if the text is no such page."""
    if not re.match(r"<!doctype html>.*?<title>Batch of [\d,]+ · fcmseg</title>", page, re.DOTALL):
        return None
    return [
        (html.unescape(path or name), tuple(map(int, re.findall(r"flex:(\d+)", cells))))
        for name, path, cells in ENTRY.findall(page)
    ]


def mark(report: dict[str, Any]) -> object:
    """Return the classes' sizes, by which a report's row is known in an index."""
    return tuple(report["counts"])


def _link(page: Path, folder: Path) -> str:
    """Return a relative URL, so that the folder can be moved or sent."""
    return quote(os.fsencode(os.path.relpath(page, folder)))


def _thumbnail(page: Path) -> str | None:
    try:
        with page.open("rb") as stream:
            icon = ICON.search(stream.read(HEAD_BYTES))
    except OSError:
        return None
    return icon[1].decode() if icon else None
