"""Option values that are more than a number or a choice."""

from collections.abc import Callable
from typing import Any

import click
from click.shell_completion import CompletionItem

from fcmseg.errors import OptionError


class Parsed(click.ParamType):  # type: ignore[type-arg]  # Click 8.2 takes no type argument
    """What `parse` makes of the text. `words` stand for themselves, and are offered on Tab."""

    def __init__(self, parse: Callable[[str], Any], expected: str, words: tuple[str, ...] = ()):
        self.parse = parse
        self.name = " or ".join([expected, *words])
        self.words = words

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not isinstance(value, str) or value in self.words:
            return value
        try:
            return self.parse(value)
        except OptionError as error:
            raise click.UsageError(str(error), ctx) from None
        except ValueError:
            self.fail(f"it must be {self.name}, not {value!r}.", param, ctx)

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        return [CompletionItem(word) for word in self.words if word.startswith(incomplete)]


def parse_bands(text: str) -> tuple[int, ...]:
    bands = tuple(int(band) for band in text.split(","))
    if min(bands) < 1 or len(set(bands)) < len(bands):
        raise OptionError(f"--bands counts from 1 and takes each band once, unlike {text!r}.")
    return bands


def parse_number(text: str) -> int | float:
    """Whole numbers stay whole, since a float cannot hold every 64-bit integer."""
    try:
        return int(text)
    except ValueError:
        return float(text)
