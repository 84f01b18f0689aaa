"""Rewrites messages for callers in Python, who give keywords where the command takes flags.

Messages are written once, in the command's words: "Use --algo kmeans" becomes 'Use algo="kmeans"'.
"""

import inspect
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import wraps
from pathlib import Path
from typing import ParamSpec, TypeVar

from fcmseg.errors import FcmsegError, OptionError
from fcmseg.options import CHOICES, DEFAULTS, flag
from fcmseg.threads import import_name

Parameters = ParamSpec("Parameters")
Value = TypeVar("Value")

_OTHERS = "mask exclude train model nodata channel_axis bands series memory device threads"
KEYWORDS = {flag(name): name for name in [*DEFAULTS, *_OTHERS.split()]}
KEYWORDS |= {"--stack": "stack=True", "--slices": "slices=True", "--bias": "bias=True"}
KEYWORDS |= {"--objects": "objects()"}
KEYWORDS |= {"-c": "clusters", "-m": "fuzziness", "--no-accelerate": "accelerate=False"}

_WORDS = {word for words in CHOICES.values() for word in words} | {"cpu", "none"}
_VALUE = rf"(?:\d+(?:\.\d+)?|{'|'.join(map(re.escape, sorted(_WORDS)))})(?![\w-])"
_FLAG = re.compile(
    r"(?P<lead>\b(?:with|[Gg]ive) )?(?<!\S)(?P<flag>--?[a-z][a-z0-9-]*)(?![^\s,.:;]|\.\w)"
    rf"(?P<values> {_VALUE}(?: or {_VALUE})?)?"
)


class KeywordError(OptionError, TypeError):
    """A function was given a keyword that it does not have."""


def in_keywords(
    message: str, keywords: Mapping[str, str] = KEYWORDS, given: Iterable[object] = ()
) -> str:
    """Return a message with each flag that `keywords` has, and any value, as Python spells them.

    A last sentence is dropped if it ends in a flag whose keyword is blank. Text that comes from the
    arguments that the caller has `given`, such as the name "photo -c 3.png", is left as it is.
    """
    for blank in (each for each in keywords if not keywords[each]):
        message = re.sub(rf"(?<=\.) [^.]* {blank}\.$", "", message)

    # An output's name has only a piece of its input's.
    pieces = {piece for text in _texts(given) for piece in re.split(r"[/.=]", text) if " " in piece}
    own = [range(*at.span()) for piece in pieces for at in re.finditer(re.escape(piece), message)]

    def respell(found: re.Match[str]) -> str:
        is_own = any(found.start("flag") in span for span in own)
        if is_own or not (keyword := keywords.get(found["flag"])):
            return found[0]
        values = " or ".join(map(_literal, found["values"].split()[::2] if found["values"] else ()))
        # "With nodata" could be taken for plain words.
        sign = "=" if values or (found["lead"] and keyword.isidentifier()) else ""
        return f"{found['lead'] or ''}{keyword}{sign}{values}"

    return _FLAG.sub(respell, message)


@contextmanager
def speaking(
    keywords: Mapping[str, str] = KEYWORDS, given: Iterable[object] = ()
) -> Iterator[None]:
    """Make the errors of a block, or of a decorated function, name keywords."""
    try:
        yield
    except FcmsegError as error:
        error.args = (in_keywords(str(error), keywords, given),)
        raise


def known_keywords(
    synonyms: Mapping[str, tuple[str, ...]],
) -> Callable[[Callable[Parameters, Value]], Callable[Parameters, Value]]:
    """Make a function answer an unknown keyword with the one that was probably meant."""

    def decorate(function: Callable[Parameters, Value]) -> Callable[Parameters, Value]:
        known = inspect.signature(function).parameters

        @wraps(function)
        def checked(*values: Parameters.args, **named: Parameters.kwargs) -> Value:
            for name in (name for name in named if name not in known):
                meant = [own for own, others in synonyms.items() if name in others]
                meant += import_name("difflib").get_close_matches(name, known)
                hint = f"Did you mean {meant[0]}?" if meant else "help() lists them all."
                raise KeywordError(f"{function.__name__} has no keyword {name}. {hint}")
            return function(*values, **named)

        return checked

    return decorate


def _texts(given: Iterable[object]) -> Iterator[str]:
    """Yield the strings and paths among some arguments, and the names in those that are folders."""
    for value in given:
        for each in value if isinstance(value, list | tuple) else [value]:
            if isinstance(each, str | os.PathLike):
                yield os.fsdecode(each)
                with suppress(OSError, ValueError):
                    yield from (entry.name for entry in Path(each).iterdir())


def _literal(value: str) -> str:
    return "None" if value == "none" else value if value[0].isdigit() else f'"{value}"'
