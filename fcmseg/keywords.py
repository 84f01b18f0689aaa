"""Rewrites messages for callers in Python, who give keywords where the command takes flags.

Messages are written once, in the command's words: "Use --algo kmeans" becomes 'Use algo="kmeans"'.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from fcmseg.errors import FcmsegError
from fcmseg.options import CHOICES, DEFAULTS, flag

_OTHERS = "mask exclude train model nodata channel_axis bands series device threads"
KEYWORDS = {flag(name): name for name in [*DEFAULTS, *_OTHERS.split()]}
KEYWORDS |= {"-c": "clusters", "-m": "fuzziness", "--no-accelerate": "accelerate=False"}

_WORDS = {word for words in CHOICES.values() for word in words} | {"cpu", "none"}
_VALUE = rf"(?:\d+(?:\.\d+)?|{'|'.join(map(re.escape, sorted(_WORDS)))})(?![\w-])"
_FLAG = re.compile(
    r"(?P<lead>\b(?:with|[Gg]ive) )?(?<!\S)(?P<flag>--?[a-z][a-z0-9-]*)(?![^\s,.:;]|\.\w)"
    rf"(?P<values> {_VALUE}(?: or {_VALUE})?)?"
)


def in_keywords(message: str, keywords: Mapping[str, str] = KEYWORDS) -> str:
    """Return a message with each flag that `keywords` has, and any value, as Python spells them."""

    def respell(found: re.Match[str]) -> str:
        if (keyword := keywords.get(found["flag"])) is None:
            return found[0]
        values = " or ".join(map(_literal, found["values"].split()[::2] if found["values"] else ()))
        # "With nodata" could be taken for plain words.
        sign = "=" if values or (found["lead"] and "=" not in keyword) else ""
        return f"{found['lead'] or ''}{keyword}{sign}{values}"

    return _FLAG.sub(respell, message)


@contextmanager
def speaking(keywords: Mapping[str, str] = KEYWORDS) -> Iterator[None]:
    """Make the errors of a block, or of a decorated function, name keywords."""
    try:
        yield
    except FcmsegError as error:
        error.args = (in_keywords(str(error), keywords),)
        raise


def _literal(value: str) -> str:
    return "None" if value == "none" else value if value[0].isdigit() else f'"{value}"'
