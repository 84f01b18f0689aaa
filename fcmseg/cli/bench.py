"""`fcmseg bench`: its options. The work is in `fcmseg.cli.bench_run`."""

from pathlib import Path
from typing import Any

import click

from fcmseg.bench import DEFAULT_SUITES, SUITES
from fcmseg.cli.stdout import Command
from fcmseg.errors import FcmsegError, OptionError

EPILOG = "\b\nSuites:\n" + "\n".join(f"  {name:10}{about}" for name, (_, about) in SUITES.items())


@click.command(cls=Command, epilog=EPILOG, context_settings={"show_default": True})
@click.argument("images", nargs=-1, metavar="[IMAGE]...", type=click.Path(path_type=Path))
@click.option(
    "--suite",
    "suites",
    type=click.Choice(list(SUITES)),
    metavar="NAME",
    multiple=True,
    default=DEFAULT_SUITES,
    help="What to measure. Repeat it for several suites.",
)
@click.option(
    "--truth",
    metavar="FILE",
    help="accuracy: each image's label image, or an .npz of its regions. Takes {dir} and {stem}.",
)
@click.option(
    "--truth-as",
    type=click.Choice(["auto", "classes", "objects", "regions"]),
    default="auto",
    metavar="NAME",
    help="accuracy: what its values number: auto, classes (its nodata value too), objects or "
    "regions.",
)
@click.option(
    "--mask",
    metavar="FILE[=V,V]",
    multiple=True,
    help="accuracy: use only the pixels where this image is not 0. Takes {dir} and {stem}.",
)
@click.option(
    "--runs",
    type=click.IntRange(min=1),
    metavar="N",
    default=5,
    help="Timed runs, seeds or draws for each row. Slow rows stop repeating after 10 s.",
)
@click.option(
    "--device",
    metavar="DEVICE",
    default="auto",
    envvar="FCMSEG_DEVICE",
    help="What to time beside the CPU: auto (every usable GPU), cuda, cuda:N, or cpu for no GPU.",
)
@click.option("--json", "as_json", is_flag=True, help="Print every timing as one JSON document.")
@click.option(
    "--plot",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also chart the timings, in a .png, .svg or .pdf file. Needs Matplotlib.",
)
@click.option("--force", is_flag=True, help="Replace an existing chart.")
def bench(**parameters: Any) -> None:
    """Measure speed and quality, on the bundled images or on your own."""
    from fcmseg.cli.bench_run import run
    from fcmseg.cli.terminal import printable

    try:
        run(**parameters)
    except OptionError as error:
        raise click.UsageError(printable(str(error))) from None
    except FcmsegError as error:
        raise click.ClickException(printable(str(error))) from None
