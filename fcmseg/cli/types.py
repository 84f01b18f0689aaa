"""What the commands add to Click: options under headings, and values that need parsing."""

import re
from collections.abc import Callable
from itertools import groupby
from typing import Any

import click
from click.shell_completion import CompletionItem

from fcmseg.cli.stdout import Command
from fcmseg.errors import OptionError

MAX_RANGE = 1 << 16


class HeadedOption(click.Option):
    heading = "Other options"

    def get_help_extra(self, ctx: click.Context) -> click.types.OptionHelpExtra:
        """Leave out Click's notation for ranges, and its parentheses around a described default."""
        extra = super().get_help_extra(ctx)
        extra.pop("range", None)
        if isinstance(self.show_default, str):
            extra["default"] = self.show_default
        return extra


class GroupedCommand(Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        for heading, members in groupby(options, _heading):
            with formatter.section(heading):
                formatter.write_dl([row for each in members if (row := each.get_help_record(ctx))])

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write the epilog as it is, since wrapping would break its commands."""
        formatter.write(f"\n{self.epilog}")


def option(*names: str, help: str, **settings: Any) -> HeadedOption:
    """Return an option that shows its default, unless it is a switch."""
    settings.setdefault("show_default", not settings.get("is_flag"))
    return HeadedOption(names, help=help, **settings)


def under(heading: str, *options: HeadedOption) -> list[click.Parameter]:
    for each in options:
        each.heading = heading
    return list(options)


def _heading(parameter: click.Parameter) -> str:
    return getattr(parameter, "heading", HeadedOption.heading)


class Parsed(click.ParamType):  # type: ignore[type-arg]  # Click 8.2 takes no type argument
    """This type converts text with `parse`. `words` stand for themselves, and Tab offers them."""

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
    """Return the bands in a list of numbers and ranges, such as 2-8,11 or 4-2."""
    bands = _parse_ranges(text, "--bands", "bands")
    if min(bands) < 1 or len(set(bands)) < len(bands):
        raise OptionError(f"--bands counts from 1 and takes each band once, unlike {text!r}.")
    return bands


def parse_classes(text: str) -> tuple[int, ...]:
    """Return the distinct class numbers in a list such as 2,4 or 2-5, in rising order."""
    if not re.fullmatch(r"[\d\s,-]+", text):
        raise OptionError(
            f"--objects takes classes, such as 2 or 2,4-6, not {text!r}. "
            "For every class, give --objects all, or put --objects after the inputs."
        )
    classes = set(_parse_ranges(text, "--objects", "classes"))
    if min(classes) < 1:
        raise OptionError(f"--objects counts classes from 1, unlike {text!r}.")
    return tuple(sorted(classes))


def _parse_ranges(text: str, name: str, things: str) -> tuple[int, ...]:
    """Return the numbers in a list of numbers and ranges, which the option `name` was given."""
    numbers: tuple[int, ...] = ()
    for part in text.split(","):
        found = re.fullmatch(r"\s*(\d+)\s*-\s*(\d+)\s*", part)
        first, last = map(int, found.groups() if found else (part, part))
        if abs(last - first) >= MAX_RANGE:
            raise OptionError(f"{name} takes at most {MAX_RANGE:,} {things}, unlike {part!r}.")
        numbers += tuple(range(first, last + 1) if first <= last else range(first, last - 1, -1))
    return numbers


def parse_number(text: str) -> int | float:
    """Parse a number. Whole ones stay int, since a float cannot hold every 64-bit integer."""
    try:
        return int(text)
    except ValueError:
        return float(text)


def parse_size(text: str) -> int:
    """Return the bytes in a size such as 300MB, 2G or 1.5GiB."""
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) *(?:([KMGT])(I)?)?B?", text.strip().upper())
    if found:
        number, prefix, binary = found.groups()
        power = "KMGT".index(prefix) + 1 if prefix else 0
        if size := int(float(number) * (1024 if binary else 1000) ** power):
            return size
    raise OptionError(f"--memory must be a size such as 500MB or 2GB, not {text!r}.")
