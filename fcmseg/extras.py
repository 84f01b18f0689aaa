"""Says which extra to install where an optional library is missing."""

from importlib.util import find_spec

from fcmseg.errors import FcmsegError, InputError


def require_dask_extra(need: str, *modules: str, error: type[FcmsegError] = InputError) -> None:
    """`need` starts the message, and ends so that "needs ..." can follow."""
    if not all(map(find_spec, modules)):
        raise error(f"{need} needs the dask extra (pip install 'fcmseg[dask]')")
