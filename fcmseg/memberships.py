"""The fuzzy memberships of an image's pixels, made on demand, and the indices that judge them."""

from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.backends import run_on
from fcmseg.backends.cpu import CpuBackend
from fcmseg.backends.protocol import Backend
from fcmseg.core.chunks import Chunk
from fcmseg.core.solver import least_gap
from fcmseg.model import Model
from fcmseg.threads import Threads, blocks

# How many values are turned into features at once, where the kernels cannot do that themselves.
MAPPED_VALUES = 1 << 24


class Memberships(Protocol):
    def at(self, pixels: slice | Array) -> Array:
        """(n, c) float32 for these flat pixel indices; 0 for pixels that are left out."""

    def partition_sums(self) -> Floats:
        """Over all pixels and classes, the sums of u^2 and of -u ln u."""


@dataclass(frozen=True)
class ValueMemberships:
    """Memberships that follow from each pixel's value alone."""

    model: Model
    pixels: Chunk
    samples: Chunk
    device: str | None
    threads: int | None

    def at(self, pixels: slice | Array) -> Array:
        rows = Chunk(self.pixels.values[pixels])
        maps = run_on(self.device, self.threads, partial(self._of_rows, rows)).value
        if self.pixels.valid is not None:
            maps[~self.pixels.valid[pixels]] = 0
        return maps

    def partition_sums(self) -> Floats:
        # On the host, where one pass takes no longer than an upload would.
        cpu = CpuBackend(Threads(self.threads))

        def part(span: slice) -> Floats:
            loaded = cpu.load(self.model.features.points(self.samples.part(span), cpu.threads))
            return loaded.partition_sums(self.model.rule.kernel(self.model.state), self.model.state)

        values = self.samples.values
        return sum(map(part, blocks(len(values), MAPPED_VALUES // values.shape[1])), np.zeros(2))

    def _of_rows(self, rows: Chunk, backend: Backend) -> Array:
        with closing(backend.load(self.model.features.points(rows, backend.threads))) as loaded:
            return self.model.rule.memberships(loaded, self.model.state)


def validity(model: Model, sums: Floats, objective: float, pixels: int) -> dict[str, float | None]:
    gap = model.features.in_metric_units(least_gap(model.feature_centers) ** 2)
    return {
        "partition_coefficient": float(sums[0]) / pixels,
        "partition_entropy": max(0.0, float(sums[1]) / pixels),
        "xie_beni": objective / pixels / gap if model.by_value and 0 < gap < np.inf else None,
    }
