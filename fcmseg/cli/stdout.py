"""Makes a failure to write standard output an error like any other, without a traceback."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click


@contextmanager
def writing_results() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # Click ends quietly when a reader has gone
    except OSError as error:
        sys.stdout = io.StringIO()  # or Python tries to flush it again on exit
        raise click.ClickException(
            f"Cannot write standard output: {error.strerror}. Redirect it elsewhere."
        ) from None


class Command(click.Command):
    """A command whose help and version are written as results are."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with writing_results():
            return super().parse_args(ctx, args)


class Group(Command, click.Group):
    """The same for a group of commands."""
