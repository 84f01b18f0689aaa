"""The visual report: a page for each result and an index for a batch, each one offline file."""

from functools import cache
from pathlib import PurePath
from typing import Any

import jinja2

from fcmseg.report import words
from fcmseg.report.html.charts import HEIGHT, WIDTH

MAX_LISTED_CHANNELS = 4
# The table of all bands is left to the report where it would swell the page.
MAX_CELLS = 20_000


def render(template: str, **context: Any) -> bytes:
    """Fill a template, with escaping on."""
    page = _environment().get_template(template).render(context)
    # A file's name need not be valid Unicode.
    return page.encode(errors="replace")


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fcmseg.report.html"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        WIDTH=WIDTH, HEIGHT=HEIGHT, MAX_LISTED=MAX_LISTED_CHANNELS, MAX_CELLS=MAX_CELLS, words=words
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters.update(
        name=lambda path: PurePath(path).name,
        number=_number,
        numbers=_numbers,
        unit=lambda unit: unit.replace("^1", "").replace("^2", "²").replace("^3", "³"),
        percent="{:.1%}".format,
        decibels=lambda psnr: "exact" if psnr is None else f"{psnr:.2f} dB",
        css=lambda colour: "#{:02x}{:02x}{:02x}".format(*colour),
    )
    return environment


def _number(value: float | None) -> str:
    """Format four significant digits, or all those before the point, and None as a dash."""
    if value is None:
        return "\N{EN DASH}"
    if isinstance(value, int) or 1000 <= abs(value) < 1e12:
        return f"{round(value):,}"
    return f"{value:.4g}"


def _numbers(values: list[float] | float | None) -> str:
    if not isinstance(values, list):
        return _number(values)
    more = ["\N{HORIZONTAL ELLIPSIS}"] if len(values) > MAX_LISTED_CHANNELS else []
    return " \N{MIDDLE DOT} ".join([*map(_number, values[:MAX_LISTED_CHANNELS]), *more])
