"""What a worker does with one block, once there is a model."""

from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.backends.protocol import Backend
from fcmseg.chunked.devices import on_worker
from fcmseg.core.chunks import Chunk
from fcmseg.core.samples import Extent
from fcmseg.core.workspace import Workspace
from fcmseg.image import Image
from fcmseg.measures import Measures
from fcmseg.memberships import ValueMemberships
from fcmseg.model import Model
from fcmseg.steps import measure_objective, pixels_of
from fcmseg.threads import Threads


@dataclass(frozen=True)
class Totals:
    """What the report says of some samples. Those of several blocks add up."""

    measures: Measures
    objective: float
    partition: Floats  # as `Memberships.partition_sums` gives them

    def __add__(self, other: Self) -> "Totals":
        return Totals(
            self.measures + other.measures,
            self.objective + other.objective,
            self.partition + other.partition,
        )


@dataclass(frozen=True)
class Labeller:
    model: Model
    palette: Array
    extent: Extent  # of the whole image
    device: str | None
    # Not if the fit's last pass has found it.
    needs_objective: bool

    def pixels(self, block: Image) -> Chunk:
        return pixels_of(block, self.model.gray, Threads(1))

    def labels(self, pixels: Chunk) -> Array:
        def work(backend: Backend) -> Array:
            with closing(Workspace(backend)) as workspace:
                return self.model.label(pixels, workspace)

        return on_worker(self.device, work)

    def memberships(self, block: Image) -> Array:
        """(..., c), and 0 where a pixel is left out."""
        return self._fuzzy(self.pixels(block), 1).at(slice(None)).reshape(*block.shape, -1)

    def block_totals(self, pixels: Chunk, labels: Array) -> Totals | None:
        """None for a block with no valid pixel."""
        kept = labels if pixels.valid is None else labels[pixels.valid]
        if not len(kept):
            return None
        return on_worker(self.device, partial(self.totals, pixels.compacted(), labels=kept))

    def totals(self, samples: Chunk, backend: Backend, labels: Array | None = None) -> Totals:
        model, threads = self.model, backend.threads
        with closing(Workspace(backend)) as workspace:
            labels = model.label(samples, workspace) if labels is None else labels
            measures = Measures.of(samples, labels, self.palette, self.extent, backend.sweeps())
            objective = 0.0
            if self.needs_objective:
                objective = measure_objective(model, samples, measures, workspace)
        if not model.rule.is_fuzzy:
            return Totals(measures, objective, np.zeros(2))
        return Totals(measures, objective, self._fuzzy(samples, threads.count).partition_sums())

    def _fuzzy(self, rows: Chunk, threads: int) -> ValueMemberships:
        return ValueMemberships(self.model, rows, rows, self.device, threads)
