"""NVIDIA's driver, through ctypes: which GPUs there are, and their start in the background.

It needs neither NumPy nor PyCUDA, so the command can use it before those load.
"""

import ctypes
import threading
from functools import cache
from typing import NamedTuple

from fcmseg.threads import FORK_LOCK

LIBRARY = "libcuda.so.1"
# The driver's own numbers for a status and for some attributes.
NO_DEVICE = 100
MEMORY_CLOCK_RATE, CAPABILITY_MAJOR, CAPABILITY_MINOR = 36, 75, 76
POINTER_DEVICE = 9


class Card(NamedTuple):
    """A GPU as the driver describes it."""

    name: str
    capability: int  # such as 90, for compute capability 9.0
    cuda: int  # the newest major release of CUDA whose code the driver loads


def cards() -> tuple[Card, ...]:
    """Return the GPUs that the driver sees, if there is a driver."""
    return _ask_driver()[0]


def why_missing(index: int) -> str | None:
    """Return why there is no GPU with this index, with the remedy, or None if there is one."""
    found, failure = _ask_driver()
    if failure or index < len(found):
        return failure
    return f"There is no cuda:{index}; the last GPU is cuda:{len(found) - 1}."


def memory_kilohertz(index: int) -> int:
    """Return the peak memory clock of a GPU, or 0 if the driver reports none."""
    return _attribute(index, MEMORY_CLOCK_RATE)


def card_holding(address: int) -> int | None:
    """Return the index of the GPU whose memory has this address, or None if none has."""
    index = ctypes.c_int()
    ask = ctypes.CDLL(LIBRARY).cuPointerGetAttribute
    failed = ask(ctypes.byref(index), POINTER_DEVICE, ctypes.c_uint64(address))
    return None if failed else index.value


def start_early(index: int) -> threading.Thread | None:
    """Return the thread that now starts a GPU's context, or None if there is no driver.

    The first use of the GPU waits for that, or meets its error.
    """

    def start() -> None:
        driver.cuInit(0)
        driver.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), _device(index))

    try:
        driver = ctypes.CDLL(LIBRARY)
    except OSError:
        return None
    thread = threading.Thread(target=start, name="fcmseg-cuda")
    thread.start()
    return thread


@cache
def _ask_driver() -> tuple[tuple[Card, ...], str | None]:
    """Return the GPUs, and an error if there are none."""
    try:
        driver = ctypes.CDLL(LIBRARY)
    except OSError:
        return (), "No NVIDIA driver was found. CUDA needs an NVIDIA GPU and its driver."
    count = ctypes.c_int()
    with FORK_LOCK:
        status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    if status not in (0, NO_DEVICE):
        return (), f"The NVIDIA driver failed to start (error {status}). Check nvidia-smi."
    if count.value == 0:
        return (), "The NVIDIA driver sees no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES."
    return tuple(map(_card, range(count.value))), None


def _card(index: int) -> Card:
    driver, name, version = ctypes.CDLL(LIBRARY), ctypes.create_string_buffer(256), ctypes.c_int()
    driver.cuDeviceGetName(name, len(name), _device(index))
    driver.cuDriverGetVersion(ctypes.byref(version))
    capability = 10 * _attribute(index, CAPABILITY_MAJOR) + _attribute(index, CAPABILITY_MINOR)
    return Card(name.value.decode(), capability, version.value // 1000)


def _device(index: int) -> ctypes.c_int:
    device = ctypes.c_int(-1)
    ctypes.CDLL(LIBRARY).cuDeviceGet(ctypes.byref(device), index)
    return device


def _attribute(index: int, number: int) -> int:
    value = ctypes.c_int()
    failed = ctypes.CDLL(LIBRARY).cuDeviceGetAttribute(ctypes.byref(value), number, _device(index))
    return 0 if failed else value.value
