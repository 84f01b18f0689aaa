"""Segments images by clustering their pixels, and clusters tables by fuzzy c-means.

`segment` takes an image or its path, and returns a `Result`. `FuzzyCMeans` is a scikit-learn
estimator for the rows of a table, and needs the sklearn extra.
"""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from fcmseg.errors import (
    DeviceError,
    FcmsegError,
    InputError,
    OptionError,
    OutputError,
    describe_extra,
)

if TYPE_CHECKING:
    from fcmseg.api import segment
    from fcmseg.estimator import FuzzyCMeans
    from fcmseg.model import Model
    from fcmseg.result import Objects, Result

__all__ = [
    "DeviceError",
    "FcmsegError",
    "FuzzyCMeans",
    "InputError",
    "Model",
    "Objects",
    "OptionError",
    "OutputError",
    "Result",
    "segment",
]
__version__ = "0.1.0"

_HOMES = {
    "segment": "api",
    "Model": "model",
    "Objects": "result",
    "Result": "result",
    "FuzzyCMeans": "estimator",
}

if find_spec("sklearn") is None:  # or `help` and `import *` would fail
    __all__.remove("FuzzyCMeans")


def __dir__() -> list[str]:
    return [*__all__, *(name for name in globals() if name.startswith("__"))]


def __getattr__(name: str) -> object:
    """Loads NumPy only on first use, so that `fcmseg --help` does without it."""
    if name not in _HOMES:
        raise AttributeError(f"module 'fcmseg' has no attribute {name!r}")
    if name not in __all__ and find_spec("sklearn") is None:
        raise ImportError(f"{name} needs {describe_extra('sklearn')}.")
    from fcmseg.threads import import_name

    return import_name(f"fcmseg.{_HOMES[name]}:{name}")
