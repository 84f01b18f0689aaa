"""Reads NumPy's .npy files, but never a pickle."""

from dataclasses import replace

import numpy as np
from numpy.lib import format as npy

from fcmseg.errors import InputError
from fcmseg.image import Image
from fcmseg.io.arrays import ArrayWindows, array_outline
from fcmseg.io.metadata import Metadata
from fcmseg.io.raw import RawArray
from fcmseg.io.request import Request
from fcmseg.windows import whole

# In Fortran's order the first axis is the quickest, so a window takes this much of it at once.
_FORTRAN_RUN = 256


def read(request: Request) -> Image:
    shape, _, dtype = _read_header(request)
    request.admit(shape, dtype)
    request.stream.seek(0)
    array = npy.read_array(request.stream, allow_pickle=False)
    outline = _outline(shape, dtype, request)
    return ArrayWindows(outline, array.__getitem__, shape).read(whole(outline.shape))


def open_windows(request: Request) -> ArrayWindows:
    shape, is_fortran, dtype = _read_header(request)
    outline, grain = _outline(shape, dtype, request), (1,) * len(shape)
    stored = RawArray(request.path, request.stream.tell(), shape[:: -1 if is_fortran else 1], dtype)
    if not is_fortran:
        return ArrayWindows(outline, stored.read, grain)
    grain = (min(shape[0], _FORTRAN_RUN), *grain[1:])
    return ArrayWindows(outline, lambda window: stored.read(window[::-1]).T, grain)


def _read_header(request: Request) -> tuple[tuple[int, ...], bool, np.dtype[np.generic]]:
    is_first_version = npy.read_magic(request.stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, is_fortran, dtype = read_header(request.stream)
    if dtype.kind not in "buif":
        held = "pickled objects" if dtype.hasobject else f"values of type {dtype}"
        raise InputError(f"{request.name} holds {held}. Save an array of real numbers.")
    request.choose(1)
    return shape, is_fortran, dtype


def _outline(shape: tuple[int, ...], dtype: np.dtype[np.generic], request: Request) -> Image:
    return replace(array_outline(shape, dtype, request.channel_axis), metadata=Metadata("npy"))
