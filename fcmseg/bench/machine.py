"""Which devices are timed, and the facts that belong beside their timings."""

import platform
from importlib.metadata import version

from fcmseg.backends import choose_backend
from fcmseg.backends.cuda import probe
from fcmseg.errors import DeviceError
from fcmseg.options import check_device


def devices_to_time(device: str) -> tuple[tuple[str, ...], list[str]]:
    """The CPU and the GPUs that `device` asks for, and why any GPU is left out."""
    if check_device(device) == "cpu":
        return ("cpu",), []
    if device != "auto":
        index = int(device.partition(":")[2] or 0)
        if reason := _why_not_timed(index):
            raise DeviceError(f"{reason} To time only the CPU, use --device cpu.")
        return ("cpu", f"cuda:{index}"), []
    reasons = {f"cuda:{index}": _why_not_timed(index) for index in range(len(probe.device_names()))}
    gpus = [name for name, reason in reasons.items() if reason is None]
    return ("cpu", *gpus), [f"{name} is not timed. {why}" for name, why in reasons.items() if why]


def describe_machine(devices: tuple[str, ...]) -> dict[str, str]:
    return {
        "fcmseg": version("fcmseg"),
        "numpy": version("numpy"),
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        "devices": ", ".join(choose_backend(device).name for device in devices),
    }


def _why_not_timed(index: int) -> str | None:
    if obstacle := probe.obstacle(index):
        return obstacle
    if probe.memory_kilohertz(index) <= 0:
        return "The driver reports no memory clock, so its speed would not be that of a GPU."
    return None
