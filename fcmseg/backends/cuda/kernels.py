"""The kernels' files, parameters and compile-time constants. `shape` has those of clustering."""

from typing import NamedTuple

from fcmseg.arrays import Array
from fcmseg.backends._native import RULE_CONSTANTS

THREADS, WARP = 128, 32
# A multiprocessor allots registers and shared memory in these steps, and keeps some of the
# latter for each block.
REGISTER_STEP, SHARED_STEP, RESERVED_SHARED_BYTES = 8, 256, 1024
CENTER_TILE, SAMPLE_GROUP, MAX_RUN = 8, 4, 512
KEY_STRETCH, MOMENT_CLASSES = 256, 8
# Every kernel is compiled with these, so that the kernels' files repeat none of them.
SHARED_CONSTANTS = {
    "THREADS": THREADS,  # of a block
    "WARP": WARP,
    "CENTER_TILE": CENTER_TILE,  # the classes whose distances are found at once
    "SAMPLE_GROUP": SAMPLE_GROUP,  # the samples that a thread loads at once
    "KEY_STRETCH": KEY_STRETCH,  # the keys that a warp lists
    "MOMENT_CLASSES": MOMENT_CLASSES,  # the classes that one launch measures
    "MAX_RUN": MAX_RUN,  # the samples that a thread adds in float32, which is still accurate
    "RULE_CONSTANTS": RULE_CONSTANTS,
}
FLAGS = ("-std=c++17", "-ftz=true", "-default-device")
VALUE_TYPES = {
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "int16": "short",
    "float32": "float",
}
WORD_TYPES = {1: "unsigned char", 2: "unsigned short", 4: "unsigned", 8: "unsigned long long"}


class Kernel(NamedTuple):
    """A function in a file of kernels/, and the constants that the file is compiled with."""

    source: str
    name: str
    parameters: str  # in the notation of the struct module
    constants: tuple[tuple[str, object], ...] = ()

    def options(self, capability: int) -> list[str]:
        """Return what NVRTC compiles the file with, for cards of this compute capability."""
        constants = SHARED_CONSTANTS | dict(self.constants)
        return [*FLAGS, f"-arch=sm_{capability}", *(f"-D{k}={v}" for k, v in constants.items())]


ADD_PARTIALS = Kernel("common/reduction.cu", "add_partials", "PiiP")
# The file and the parameters of each kernel that is compiled only for the rows' type.
SWEEPS = {
    "count_keys": ("histogram", "PPqP"),
    "list_keys": ("histogram", "PPPP"),
    "find_bounds": ("survey", "PqP"),
    "hash_sample": ("survey", "PqPPi"),
    "count_rows": ("survey", "PPqPPPii"),
}


def sweep(name: str, rows: Array) -> Kernel:
    """Return one of the `SWEEPS` for these rows."""
    file, parameters = SWEEPS[name]
    return Kernel(f"common/{file}.cu", name, parameters, for_rows(rows.dtype.name, rows.shape[1]))


def look_up(dtype: str, channels: int, labels: str) -> Kernel:
    constants = for_rows(dtype, channels, LABEL=VALUE_TYPES[labels])
    return Kernel("common/look_up.cu", "look_up", "PqPP", constants)


def sum_cells(dtype: str, channels: int) -> Kernel:
    grid_bytes = 4 * (3 * channels + 4)
    return Kernel("common/cells.cu", "sum_cells", f"PqPf{grid_bytes}s", for_rows(dtype, channels))


def gather(word_bytes: int, rows: str, rank: int, widens: bool) -> Kernel:
    word, row = WORD_TYPES[word_bytes], VALUE_TYPES.get(rows, "long long")
    constants = ("ITEM", word), ("ROW", row), ("RANK", rank), ("WIDENS", int(widens))
    return Kernel("common/gather.cu", "gather", f"{16 * rank}sPPqP", constants)


def class_moments(dtype: str, channels: int, labels: str) -> Kernel:
    constants = for_rows(dtype, channels, LABEL=VALUE_TYPES[labels])
    return Kernel("common/moments.cu", "class_moments", "PPqiPdP", constants)


def spatial_sweep(name: str, argument_bytes: int) -> Kernel:
    return Kernel("spatial/planes.cu", name, f"{argument_bytes}s")


def spatial_update(argument_bytes: int, clusters: int) -> Kernel:
    sites = 4 if clusters <= 16 else 1  # the scores of more would not fit in registers
    constants = ("CLUSTERS", clusters), ("GROUP_SITES", sites)
    return Kernel("spatial/update.cu", "update", f"{argument_bytes}s", constants)


def for_rows(dtype: str, channels: int, **more: object) -> tuple[tuple[str, object], ...]:
    """Return the constants of a file that reads rows of values."""
    return ("VALUE", VALUE_TYPES[dtype]), ("CHANNELS", channels), *more.items()
