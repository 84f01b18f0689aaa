"""The command. Its modules load NumPy and Rich only to work, so that help and Tab are quick."""

import click

from fcmseg.cli.bench import bench
from fcmseg.cli.info import info
from fcmseg.cli.install import install_cuda
from fcmseg.cli.segment import segment
from fcmseg.cli.stdout import Group


@click.group(
    cls=Group,
    commands=[segment, bench, info, install_cuda],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="fcmseg", prog_name="fcmseg")
def main() -> None:
    """Segment images by clustering their pixels, on a CUDA GPU or the CPU.

    \b
    For example:
      fcmseg segment photo.png --algo ifcm --clusters 8
    """
