"""CuPy arrays, PyTorch tensors and others that lie on a GPU: taking them in, and giving results."""

import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fcmseg import driver
from fcmseg.backends import open_cuda
from fcmseg.backends.protocol import KERNEL_DTYPES
from fcmseg.core.chunks import STAND_INS
from fcmseg.errors import DeviceError, InputError, OptionError
from fcmseg.image import Image
from fcmseg.options import check_device, gpu_index
from fcmseg.threads import Threads


def taken(array: Any) -> Any:
    """Return a `CardArray` that shares the memory of an array on a GPU, or any other unchanged."""
    if (torch := sys.modules.get("torch")) and isinstance(array, torch.Tensor) and array.is_cuda:
        # NumPy has no bfloat16.
        array = array.detach().float() if array.dtype == torch.bfloat16 else array.detach()
    if (interface := getattr(array, "__cuda_array_interface__", None)) is None:
        return array
    if 0 in interface["shape"]:
        raise InputError(f"An array of shape {tuple(interface['shape'])} holds no image.")
    if interface.get("mask") is not None:
        raise InputError("An array on the GPU cannot carry its mask. Give that as mask=.")
    if reason := driver.why_missing(0):
        raise DeviceError(reason)
    if (index := driver.card_holding(interface["data"][0])) is None:
        raise InputError("The array says that it is on a GPU, but none holds its address.")
    return open_cuda(index, Threads(1)).adopt(array, interface)


def placed(image: Image, index: int, device: str | None) -> tuple[Image, str]:
    """Return the image of an array on this GPU where it can be worked on, and the device."""
    device = check_device(device or "auto")
    if device.startswith("cuda:") and gpu_index(device) != index:
        raise OptionError(f"The array is on cuda:{index}, and not on {device}. Leave device= out.")
    dtype = image.pixels.dtype
    if device == "cpu" or np.dtype(STAND_INS.get(dtype.type, dtype)) not in KERNEL_DTYPES:
        image = replace(image, pixels=np.asarray(image.pixels))
    return image, "cpu" if device == "cpu" else f"cuda:{index}"


def exporter(given: Any, pixels: Any) -> Callable[[Any], Any]:
    """Return the function that puts an array on the card of `pixels`, in the library of `given`."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and isinstance(given, torch.Tensor):
        return lambda array: torch.as_tensor(pixels.beside(array), device=given.device)
    if cupy and isinstance(given, cupy.ndarray):

        def in_cupy(array: Any) -> Any:
            with given.device:
                return cupy.asarray(pixels.beside(array))

        return in_cupy
    return lambda array: pixels.beside(array)
