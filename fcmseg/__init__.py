"""Segments images by clustering their pixels. Start at `segment`."""

from typing import TYPE_CHECKING

from fcmseg.errors import DeviceError, FcmsegError, InputError, OptionError

if TYPE_CHECKING:
    from fcmseg.api import segment
    from fcmseg.model import Model
    from fcmseg.result import Objects, Result

__all__ = [
    "DeviceError",
    "FcmsegError",
    "InputError",
    "Model",
    "Objects",
    "OptionError",
    "Result",
    "segment",
]
__version__ = "0.1.0"

_HOMES = {"segment": "api", "Model": "model", "Objects": "result", "Result": "result"}


def __getattr__(name: str) -> object:
    """Loads NumPy only on first use, so that `fcmseg --help` does without it."""
    if name not in _HOMES:
        raise AttributeError(f"module 'fcmseg' has no attribute {name!r}")
    from fcmseg.threads import import_name

    return import_name(f"fcmseg.{_HOMES[name]}:{name}")
