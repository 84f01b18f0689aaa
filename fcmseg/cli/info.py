"""`fcmseg info`: what is installed, and which devices can run."""

import click

from fcmseg.cli.stdout import Command, writing_results

LIBRARIES = (
    "numpy",
    "pillow",
    "pi-heif",
    "imagecodecs",
    "tifffile",
    "nibabel",
    "pydicom",
    "pynrrd",
    "rasterio",
    "pycuda",
    "dask",
)


@click.command(cls=Command)
def info() -> None:
    """Show versions and devices, and why CUDA is unusable if it is."""
    import platform
    import textwrap

    from fcmseg import __version__
    from fcmseg.backends import describe_devices
    from fcmseg.batch.request import default_budget
    from fcmseg.cli.terminal import Printer
    from fcmseg.errors import describe_size

    versions = {
        "fcmseg": __version__,
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        **{name: _installed(name) for name in LIBRARIES},
    }
    machine = describe_devices() | {"Memory budget": describe_size(default_budget())}
    printer, width = Printer(), max(map(len, versions | machine)) + 2
    with writing_results():
        for facts in versions, machine:
            if facts is machine:
                printer.say()
            for name, text in facts.items():
                for number, line in enumerate(
                    textwrap.wrap(text, max(printer.console.width - width, 20))
                ):
                    printer.say((("" if number else name).ljust(width), "bold"), line)


def _installed(name: str) -> str:
    from importlib.metadata import PackageNotFoundError, version

    try:
        return version(name)
    except PackageNotFoundError:
        return "not installed"
