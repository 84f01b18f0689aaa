"""`fcmseg install-cuda`: adds what the GPU needs to this Python."""

from functools import partial
from pathlib import Path

import click

from fcmseg.cli.stdout import Command
from fcmseg.errors import FcmsegError


@click.command("install-cuda", cls=Command)
@click.option(
    "--wheel-dir",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Install nothing, and build PyCUDA's wheel into this folder, for another machine.",
)
def install_cuda(wheel_dir: Path | None) -> None:
    """Install what an NVIDIA GPU needs beside its driver.

    With this Python's pip, it installs the NVRTC compiler that suits the driver and the card, and
    builds PyCUDA. That takes a C++ compiler, but no CUDA toolkit.
    """
    from fcmseg.backends.cuda.install import build_pycuda, install

    say = partial(click.echo, err=True)
    try:
        if wheel_dir:
            click.echo(build_pycuda(wheel_dir, say))
        else:
            install(say)
            say("NVRTC and PyCUDA are installed. `fcmseg info` tries them.")
    except (FcmsegError, OSError) as error:
        raise click.ClickException(str(error)) from None
