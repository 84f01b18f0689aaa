"""Help that lists a command's options under headings."""

from itertools import groupby
from typing import Any

import click


class HeadedOption(click.Option):
    heading = "Other options"

    def get_help_extra(self, ctx: click.Context) -> click.types.OptionHelpExtra:
        """Without Click's notation for ranges, and its parentheses around a described default."""
        extra = super().get_help_extra(ctx)
        extra.pop("range", None)
        if isinstance(self.show_default, str):
            extra["default"] = self.show_default
        return extra


class GroupedCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        for heading, members in groupby(options, _heading):
            with formatter.section(heading):
                formatter.write_dl([row for each in members if (row := each.get_help_record(ctx))])

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """As it is written, since wrapping would break its commands."""
        formatter.write(f"\n{self.epilog}")


def option(*names: str, help: str, **settings: Any) -> HeadedOption:
    """An option that shows its default, unless it is a switch."""
    settings.setdefault("show_default", not settings.get("is_flag"))
    return HeadedOption(names, help=help, **settings)


def under(heading: str, *options: HeadedOption) -> list[click.Parameter]:
    for each in options:
        each.heading = heading
    return list(options)


def _heading(parameter: click.Parameter) -> str:
    return getattr(parameter, "heading", HeadedOption.heading)
