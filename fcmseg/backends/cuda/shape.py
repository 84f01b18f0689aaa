"""The shape of a clustering pass: which kernel suits it, and how that lays its classes out."""

import math
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.backends._native import RULE_CONSTANTS
from fcmseg.backends.cuda.kernels import (
    CENTER_TILE,
    REGISTER_STEP,
    THREADS,
    VALUE_TYPES,
    WARP,
    Kernel,
    for_rows,
)
from fcmseg.backends.protocol import Points, RuleKernel, label_dtype
from fcmseg.threads import round_up

# More sums than this a thread would spill from registers, or overflow shared memory.
MAX_THREAD_SUMS = 88
# A stripe's classes take the first so many registers if they can, which leaves room for more warps.
STRIPE_REGISTERS, MAX_STRIPE_REGISTERS = 104, 184
# A multiprocessor's registers, those of a thread's loops, and the blocks that keep it busy.
SM_REGISTERS, SPARE_REGISTERS, MAX_BLOCKS = 1 << 16, 36, 4
# From so many channels on, a pass is two matrix products over panels of at most so many classes.
MIN_TILED_CHANNELS, MAX_PANEL = 17, 64


class Stripes(NamedTuple):
    """A team of `lanes` threads holds a panel of the classes, and each thread a `stripe` of it."""

    lanes: int
    stripe: int
    panels: int


class Shape(NamedTuple):
    """All that the clustering kernels are compiled for."""

    dtype: str
    channels: int
    clusters: int
    parameters: int  # of a class
    rule: RuleKernel

    @property
    def layout(self) -> Literal["registers", "striped", "tiled"]:
        """Which kernel of the fused pass suits the shape."""
        if self.clusters * self.rule.columns <= MAX_THREAD_SUMS:
            return "registers"
        has_matrix = self.parameters > self.channels
        is_narrow = self.channels < MIN_TILED_CHANNELS and self.stripes.panels <= 2
        return "striped" if has_matrix or is_narrow else "tiled"

    @property
    def stripes(self) -> Stripes:
        """How the striped kernel shares the classes out: among as few threads as can hold them."""
        registers = self._class_registers
        panels = math.ceil(self.clusters / (WARP * max(MAX_STRIPE_REGISTERS // registers, 1)))
        threads = math.ceil(self.clusters / max(STRIPE_REGISTERS // registers, 1))
        lanes = min(1 << (threads - 1).bit_length(), WARP)
        return Stripes(lanes, math.ceil(self.clusters / (lanes * panels)), panels)

    @property
    def _class_registers(self) -> int:
        return self.parameters + self.rule.columns + 1

    @property
    def panel(self) -> int:
        """The classes that the tiled kernels take at once."""
        panels = math.ceil(self.clusters / MAX_PANEL)
        return round_up(math.ceil(self.clusters / panels), CENTER_TILE)

    @property
    def table_floats(self) -> int:
        classes = self.parameters * round_up(self.clusters, CENTER_TILE)
        return round_up(RULE_CONSTANTS + classes + 2 * self.channels, 4)

    def table(self, points: Points, parameters: Floats) -> Array:
        """Return the `Table` of kernels/cluster/sample.cuh."""
        table = np.zeros(self.table_floats, np.float32)
        end = RULE_CONSTANTS + self.parameters * round_up(self.clusters, CENTER_TILE)
        table[: len(self.rule.constants)] = self.rule.constants
        table[RULE_CONSTANTS:end].reshape(self.parameters, -1)[:, : self.clusters] = parameters.T
        table[end : end + 2 * self.channels] = np.concatenate([points.offset, points.scale])
        return table

    def membership_sums(self, weighted: bool) -> Kernel:
        """Return the kernel of the fused pass. For small shapes it takes the table by value."""
        kernel = partial(self._kernel, WEIGHTED=int(weighted))
        if self.layout == "registers":
            return kernel("membership.cu", "membership_sums", f"{4 * self.table_floats}sPPqP")
        if self.layout == "tiled":
            return kernel(
                "membership_tiled.cu", "tiled_membership_sums", "PPPqPP", PANEL=self.panel
            )
        lanes, stripe, panels = self.stripes
        # A thread also holds a sample as it is fetched, staged and taken.
        registers = stripe * self._class_registers + 3 * self.channels + SPARE_REGISTERS
        blocks = min(SM_REGISTERS // THREADS // round_up(registers, REGISTER_STEP), MAX_BLOCKS)
        team = {"LANES": lanes, "STRIPE": stripe, "PANELS": panels, "MIN_BLOCKS": blocks}
        return kernel("membership_striped.cu", "striped_membership_sums", "PPPqP", **team)

    def label_samples(self) -> Kernel:
        label = VALUE_TYPES[label_dtype(self.clusters).name]
        if self.channels < MIN_TILED_CHANNELS:
            return self._kernel("label.cu", "label_samples", "PPqP", LABEL=label)
        entry = "label_tiled.cu", "tiled_label_samples", "PPqP"
        return self._kernel(*entry, LABEL=label, PANEL=self.panel)

    def map_memberships(self) -> Kernel:
        return self._kernel("membership_map.cu", "map_memberships", "PPqP")

    def _kernel(self, file: str, name: str, parameters: str, **more: object) -> Kernel:
        rule = {"RULE": self.rule.name, "COLUMNS": self.rule.columns, "PARAMETERS": self.parameters}
        constants = for_rows(self.dtype, self.channels, CLUSTERS=self.clusters, **rule, **more)
        return Kernel(f"cluster/{file}", name, parameters, constants)
