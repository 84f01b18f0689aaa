"""The `fcmseg` command as a process, which `python -m fcmseg` is too."""

import atexit
import gc
import os
import sys
from contextlib import suppress


def program() -> None:
    """Run the command as a whole process, which ends without taking its modules apart."""
    status: object = None

    @atexit.register  # first, so that it runs last
    def end() -> None:
        if isinstance(status, int):
            for stream in filter(None, (sys.stdout, sys.stderr)):
                with suppress(OSError):  # which the command has reported already
                    stream.flush()
            os._exit(status)

    gc.disable()  # what loads now lives to the end
    from fcmseg.cli import main

    gc.freeze()
    gc.enable()
    try:
        main(prog_name="fcmseg")
    except SystemExit as ending:
        status = ending.code
        raise


if __name__ == "__main__":
    program()
