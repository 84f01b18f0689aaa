"""The failures that a user can mend. Each message gives the cause and the remedy."""

from collections.abc import Iterable, Sequence
from importlib.util import find_spec


class FcmsegError(Exception):
    """Base class of the errors that are shown without a traceback."""


class OptionError(FcmsegError, ValueError):
    """A setting is out of range, or contradicts another."""


class InputError(FcmsegError, ValueError):
    """An image, a mask or a model cannot be used."""


class OutputError(FcmsegError):
    """A result cannot be written where, or in the format that, it was asked for."""


class DeviceError(FcmsegError, RuntimeError):
    """The chosen device is missing, or failed."""


class ClusterError(FcmsegError, RuntimeError):
    """A Dask cluster cannot be reached, or cannot do the work."""


def require_extra(
    extra: str, need: str, *modules: str, error: type[FcmsegError] = InputError
) -> None:
    """Raise `error` unless an extra's modules are installed. `need` is its message's subject."""
    if not all(map(find_spec, modules)):
        raise error(f"{need} needs {describe_extra(extra)}")


def describe_extra(extra: str) -> str:
    """Return an extra as messages name it, with the command that installs it."""
    return f"the {extra} extra (pip install 'fcmseg[{extra}]')"


def describe_shape(shape: Sequence[int]) -> str:
    """Return a shape as messages give it: "64 x 80"."""
    return " x ".join(map(str, shape))


def describe_size(size: int) -> str:
    """Return a number of bytes as messages give it: "1.5 GB"."""
    power = min((len(str(size)) - 1) // 3, 4)
    return f"{size / 1000**power:.4g} {('bytes', 'kB', 'MB', 'GB', 'TB')[power]}"


def one_of(words: Iterable[str]) -> str:
    """Return the words as a choice for a message: "a, b or c"."""
    *others, last = words
    return f"{', '.join(others)} or {last}"
