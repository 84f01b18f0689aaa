"""Consoles on which a user's text stays text."""

import re

from rich.console import Console
from rich.text import Text

# Control codes, marks that reverse the direction of writing, and bytes that were not Unicode.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def open_console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def say(console: Console, *parts: str | tuple[str, str], wrap: bool = False) -> None:
    """Print one line of plain or (text, style) parts. Only a terminal is given `wrap`."""
    line = Text()
    for part in parts:
        text, style = (part, None) if isinstance(part, str) else part
        encoded = printable(text).encode(console.encoding, "backslashreplace")
        line.append(encoded.decode(console.encoding), style)
    console.print(line, soft_wrap=not (wrap and console.is_terminal))
