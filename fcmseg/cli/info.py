"""`fcmseg info`: what is installed, and which devices can run."""

import click

LIBRARIES = (
    "numpy",
    "imageio",
    "pillow",
    "pillow-heif",
    "imagecodecs",
    "tifffile",
    "nibabel",
    "pycuda",
    "dask",
)


@click.command()
def info() -> None:
    """Show versions and devices, and why CUDA is unusable if it is."""
    import platform

    from rich.table import Table

    from fcmseg import __version__
    from fcmseg.backends import describe_devices
    from fcmseg.batch.memory import default_budget
    from fcmseg.cli.terminal import open_console, printable
    from fcmseg.io.request import describe_size

    versions = {
        "fcmseg": __version__,
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        **{name: _installed(name) for name in LIBRARIES},
    }
    machine = describe_devices() | {"Memory budget": describe_size(default_budget())}
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for name, text in [*versions.items(), ("", ""), *machine.items()]:
        table.add_row(name, printable(text))
    open_console().print(table)


def _installed(name: str) -> str:
    from importlib.metadata import PackageNotFoundError, version

    try:
        return version(name)
    except PackageNotFoundError:
        return "not installed"
