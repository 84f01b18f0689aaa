"""Output on which a user's text stays text. Only a terminal needs Rich, which is slow to load."""

import io
import os
import re
import sys
from typing import TYPE_CHECKING, TextIO

from fcmseg.threads import cached_property

if TYPE_CHECKING:
    from rich.console import Console

# Plain text, or text and a style of Rich's.
Part = str | tuple[str, str]

# Control codes, marks that reverse the direction of writing, and bytes that were not Unicode.
_UNPRINTABLE = "[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
# With these, Rich may take a pipe for a terminal.
_FORCING_VARIABLES = "FORCE_COLOR", "TTY_COMPATIBLE"


def printable(text: str) -> str:
    if text.isprintable():  # which spares compiling the pattern
        return text
    return re.sub(_UNPRINTABLE, lambda found: ascii(found[0])[1:-1], text)


class Printer:
    """Prints lines to standard output, or to standard error."""

    def __init__(self, *, stderr: bool = False) -> None:
        self._stderr = stderr
        self._is_plain = not (self._file.isatty() or any(map(os.getenv, _FORCING_VARIABLES)))

    @cached_property
    def console(self) -> "Console":
        from rich.console import Console

        return Console(stderr=self._stderr, markup=False, emoji=False, highlight=False)

    @property
    def has_colours(self) -> bool:
        return not self._is_plain and self.console.color_system is not None

    def say(self, *parts: Part, wrap: bool = False) -> None:
        """Print one line. Only a terminal is given styles and `wrap`."""
        encoding = self._file.encoding or "utf-8"
        styled = [
            (printable(text).encode(encoding, "backslashreplace").decode(encoding), style)
            for text, style in ((part, "") if isinstance(part, str) else part for part in parts)
        ]
        if self._is_plain:
            print("".join(text for text, _ in styled), file=self._file, flush=True)
            return
        from rich.text import Text

        self.console.print(
            Text.assemble(*styled), soft_wrap=not (wrap and self.console.is_terminal)
        )

    @property
    def _file(self) -> TextIO:
        return (sys.stderr if self._stderr else sys.stdout) or io.StringIO()  # None if closed
