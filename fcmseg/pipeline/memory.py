"""Cuts an input into windows whose work fits the memory budget, or refuses it before any work."""

import math
from collections.abc import Callable
from typing import NamedTuple

from fcmseg.backends.host import has_keys
from fcmseg.backends.protocol import KERNEL_DTYPES
from fcmseg.core.problem import fit_bytes
from fcmseg.core.samples import MIN_DISTINCT
from fcmseg.errors import InputError, describe_shape, describe_size
from fcmseg.image import Image
from fcmseg.io.input import Input
from fcmseg.io.tiling import Tiling
from fcmseg.options import Options

# Work that does not grow with the image may take this much beyond the budget, as the libraries do.
ALLOWANCE = 32_000_000
# So may a fit's own tables take this much, which is enough for 200 bands in 8 classes.
FIT_ALLOWANCE = 80_000_000
# A picture that is decoded whole needs fewer libraries, and may have their share too.
PICTURE_ALLOWANCE = 72_000_000
# Work on a whole image holds its pixels, its samples, its labels and an encoder's copy.
IMAGE_COPIES = 4
# A truth, or a map of marks, is held as it is stored, and as 64-bit numbers.
TRUTH_BYTES = 16
# The labels of regions, and the numbers and borders of their pieces under a mask.
REGION_BYTES = 12
# With translucent pixels, every pixel has a weight, and those pixels are sorted to be counted.
WEIGHT_BYTES = 24
# Two more label images, between which the rounds of a sieve go; and the objects' numbers,
# with the contrasts by which they are split.
SIEVE_BYTES, OBJECT_BYTES = 4, 5
# In a smaller budget, the windows of a plane, or of a volume, would be nearly all halo.
MIN_HALO_BUDGETS = 8_000_000, 24_000_000
# A thread that counts 24-bit colours has a table of them, and a heap that keeps what it frees.
COLOUR_TABLE_BYTES = 40_000_000
# Distinct values may fill the budget at this many bytes each. A photo's are kept under any budget.
DISTINCT_BYTES = 64


class TooLargeError(InputError):
    """The work on an input cannot be made to fit the memory budget."""


class Layout(NamedTuple):
    """A layout says how an input is cut, and what the work on it takes."""

    tiling: Tiling
    task_bytes: int  # for each window that is being worked on
    held_bytes: int  # for as long as the work lasts

    def threads(self, memory: int, cores: int) -> int:
        """Return how many windows can be worked on at once. Half of the budget is for results."""
        return max(1, min(cores, (memory - self.held_bytes) // 2 // self.task_bytes))

    def spare(self, memory: int) -> int:
        """Return the memory that is free for work on the whole label image."""
        used = self.held_bytes if self.tiling.is_tiled else self.task_bytes
        return max(memory - used, ALLOWANCE)

    def max_waiting(self, memory: int) -> int:
        """Return how many windows' results may wait to be used."""
        return max(1, (memory - self.held_bytes) // 2 // max(self.tiling.work_bytes, 1))


def max_distinct(memory: int) -> int:
    """Return how many distinct values a fit may keep. Beyond that, it goes over all the pixels."""
    return max(memory // DISTINCT_BYTES, MIN_DISTINCT)


def plan_layout(
    name: str,
    opened: Input,
    options: Options,
    memory: int,
    *,
    fits: bool = True,
    pixel_bytes: int = 0,
    output_bytes: Callable[[Tiling], dict[str, int]] = lambda _: {},
    has_objects: bool = False,
) -> Layout:
    """Return one window if the work on the whole input fits in `memory`, and otherwise many.

    `pixel_bytes` is what the outputs need for each pixel of a window, and `output_bytes` gives
    what each of them holds until it is written, by its name. `fits` is False for a given model.
    """
    header, held = opened.header, opened.held_bytes
    if fits and (need := fit_bytes(options, header.pixels)) > memory + FIT_ALLOWANCE:
        bands = f" and {header.channels:,} channels" * (header.channels > 1)
        cause = f"{options.algo} keeps tables for {options.max_classes:,} classes{bands}; use fewer"
        raise _refusal(name, header, need, memory, cause)
    is_held = held >= header.pixels.nbytes
    limit = memory + (PICTURE_ALLOWANCE if is_held else ALLOWANCE)
    truth = TRUTH_BYTES * sum(side.role in ("truth", "train") for side in opened.selection.sides)
    pixels, halo, fixed, probe = math.prod(header.shape), None, 0, 0
    weights = WEIGHT_BYTES * (opened.has_alpha and options.transparency == "weigh")
    growing, pixel_bytes = (
        pixels * (_whole_bytes(header, options) + truth + weights),
        pixel_bytes + weights,
    )
    maps = SIEVE_BYTES * (options.min_size > 1) + OBJECT_BYTES * has_objects
    growing, pixel_bytes = growing + pixels * maps, pixel_bytes + 2 * maps
    if options.is_spatial:
        from fcmseg.algorithms import spatial

        sizes = header.channels, options.max_classes
        pixel_bytes += spatial.bytes_a_pixel(*sizes)
        growing += pixels * spatial.bytes_a_pixel(*sizes)
        halo, fixed = spatial.max_halo(header), spatial.label_bytes(0, *sizes)
        probe = spatial.probe_bytes(pixels, header.channels)
    elif options.algorithm.fit is None:
        from fcmseg.algorithms.regions import cells

        halo = cells.max_halo(header)
        growing, pixel_bytes = growing + pixels * REGION_BYTES, pixel_bytes + REGION_BYTES

    whole = Tiling.whole(header.shape)
    writing = header.pixels.nbytes + pixels * (1 + maps) + sum(output_bytes(whole).values())
    need = max(growing + fixed + probe, writing, opened.decode_bytes)
    # What must be decoded whole anyway is not cut into windows to save a little.
    if need <= limit and (growing <= memory or (is_held and held <= memory)):
        return Layout(whole, max(min(need, growing + probe), opened.decode_bytes, 1), 0)

    budget = max(memory, MIN_HALO_BUDGETS[sum(map(bool, halo)) > 2]) if halo else memory
    tiling = Tiling.plan(header, opened.chunk_shape, budget, pixel_bytes + truth, halo)
    outputs, task = output_bytes(tiling), tiling.work_bytes + fixed
    kept = held + sum(outputs.values())
    if held > memory or opened.decode_bytes > limit or held > limit - task > 0:
        need, cause = max(opened.decode_bytes, held + task), opened.obstacle or "it is read whole"
    elif task > limit:
        need, cause = task, f"even the smallest window of it takes {describe_size(task)}"
    elif kept + task > limit:
        largest = max(outputs, key=outputs.__getitem__)
        need, cause = kept + task, f"{largest} is written in one piece; use .tif, .zarr or .npy"
    else:
        is_colour = (header.channels, header.pixels.itemsize) == (3, 1)
        decoding = 0 if is_held else opened.decode_bytes - held
        return Layout(tiling, task + decoding + COLOUR_TABLE_BYTES * is_colour, kept)
    raise _refusal(name, header, need, memory, cause)


def _refusal(name: str, header: Image, need: int, memory: int, cause: str) -> TooLargeError:
    return TooLargeError(
        f"{name} has {describe_shape(header.pixels.shape)} values of {header.pixels.dtype.name} "
        f"({describe_size(header.pixels.nbytes)}). The work needs {describe_size(need)}, and the "
        f"memory budget is {describe_size(memory)}: {cause}. Raise the budget with --memory."
    )


def _whole_bytes(header: Image, options: Options) -> int:
    """Return the bytes for each pixel that a fit by value and its labels take in memory."""
    row = header.pixels[(0,) * len(header.shape)][None]
    is_mapped = options.clip or options.space == "lab" or options.metric == "mahalanobis"
    is_mapped = is_mapped or header.channels > (options.algorithm.max_features or math.inf)
    has_features = not has_keys(row) and (is_mapped or row.dtype not in KERNEL_DTYPES)
    return int(max(IMAGE_COPIES * row.nbytes, 2 * row.nbytes + 4 * row.size * has_features))
