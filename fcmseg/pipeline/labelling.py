"""Gives the pixels of one window their labels and memberships under a model, and measures them."""

from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.backends import run_on
from fcmseg.backends.cpu import CpuBackend
from fcmseg.backends.protocol import Backend, label_dtype
from fcmseg.core.chunks import Chunk, in_dtype
from fcmseg.core.features import pixel_rows
from fcmseg.core.measures import Measures
from fcmseg.core.samples import Extent
from fcmseg.core.screen import Findings
from fcmseg.core.workspace import Workspace
from fcmseg.image import Image, Window, padded, translucent, within
from fcmseg.model import Model
from fcmseg.pipeline.devices import on_worker
from fcmseg.pipeline.labelled import Labelled
from fcmseg.pipeline.screening.survey import alpha_weights, weighted_rows
from fcmseg.records import record
from fcmseg.threads import Threads, blocks

if TYPE_CHECKING:
    from fcmseg.algorithms.regions.fit import Regions
    from fcmseg.algorithms.spatial.labeller import Labeller as Smoother

# How many values are turned into features at once, where the kernels cannot do that themselves.
MAPPED_VALUES = 1 << 24


class Memberships(Protocol):
    """Memberships of a window's pixels, which are made on demand."""

    def at(self, pixels: slice | Array) -> Array:
        """Return (n, c) float32 for these flat indices, with 0 for pixels that are left out."""

    def partition_sums(self) -> Floats:
        """Return the sums of u^2 and of -u ln u, over all pixels and classes."""


@record
class ValueMemberships:
    """These memberships follow from each pixel's value alone."""

    model: Model
    pixels: Chunk
    samples: Chunk
    device: str | None
    threads: int

    def at(self, pixels: slice | Array) -> Array:
        model, rows = self.model, Chunk(self.pixels.values[pixels])

        def work(backend: Backend) -> Array:
            with closing(Workspace(backend)) as workspace:
                return model.rule.memberships(workspace.load(rows, model.features), model.state)

        maps = run_on(self.device, self.threads, work).value
        if self.pixels.valid is not None:
            maps = np.asarray(maps)
            maps[~self.pixels.valid[pixels]] = 0
        return maps

    def partition_sums(self) -> Floats:
        # On the host, where one pass takes no longer than an upload would.
        model, cpu = self.model, CpuBackend(Threads(self.threads))

        def part(span: slice) -> Floats:
            loaded = cpu.load(model.features.points(self.samples.part(span), cpu.threads))
            return model.rule.partition_sums(loaded, model.state)

        values = self.samples.values
        return sum(map(part, blocks(len(values), MAPPED_VALUES // values.shape[1])), np.zeros(2))


class Assignment(NamedTuple):
    """An assignment is a window's classes, and the rows on which they are to be measured."""

    labels: Array  # flat
    memberships: Memberships
    samples: Chunk
    sample_labels: Array


@record
class Totals:
    """Totals are what a report says of some samples. Those of several windows add up."""

    measures: Measures
    objective: float
    partition_sums: Floats

    def __add__(self, other: Self) -> "Totals":
        sums = self.partition_sums + other.partition_sums
        return Totals(self.measures + other.measures, self.objective + other.objective, sums)


@record
class Labeller:
    """A labeller holds all that any worker needs to label and measure the windows of one image."""

    model: Model
    shape: tuple[int, ...]
    extent: Extent  # of the whole image
    findings: Findings  # likewise
    device: str | None
    objective: float | None  # of the whole image, if the fit has found it already
    smoother: "Smoother | None" = None  # if neighbours have a say
    regions: "Regions | None" = None  # if a pixel's place gives its label

    @property
    def palette(self) -> Array:
        """What each class is painted with: its center, in the image's type."""
        return in_dtype(self.model.centers, np.dtype(self.model.pixel_type.dtype))

    @property
    def label_dtype(self) -> np.dtype[np.unsignedinteger]:
        return label_dtype(len(self.model.centers))

    @property
    def halo(self) -> tuple[int, ...] | None:
        """How far beyond a window, along each axis, the pixels that decide its labels reach."""
        neighbours = self.smoother or self.regions
        return neighbours.halo if neighbours else None

    def label(self, image: Image, window: Window, measure: bool) -> tuple[Labelled, Totals | None]:
        """Label a window as a task. `image` covers its halo too. With no valid pixel, no totals."""
        own = image.without_halo(window, self.halo, self.shape)

        def work(backend: Backend) -> tuple[Labelled, Totals | None]:
            pixels = weighted_rows(own, self.model.gray, backend.threads)
            with closing(Workspace(backend)) as workspace:
                samples = pixels.compacted() if measure and self.model.by_value else None
                assigned = self.assign(image, window, pixels, samples, workspace)
                has_totals = measure and assigned.labels.any()
                totals = self.measure(assigned, workspace, own) if has_totals else None
            labels = assigned.labels.reshape(own.shape)
            return Labelled(own, window, labels, assigned.memberships.at, self.correct), totals

        return on_worker(self.device, work)

    def correct(self, image: Image, window: Window) -> Array:
        """Return the pixels of a window as the model sees them: without any bias field."""
        rows = pixel_rows(image.pixels, None, self.model.gray, Threads(1))
        values = rows.values.reshape(*image.shape, -1)
        field = self.smoother and self.smoother.field
        return field.remove(values, window, Threads(1)) if field else values

    def assign(
        self, image: Image, window: Window, pixels: Chunk, samples: Chunk | None, on: Workspace
    ) -> Assignment:
        """Label a window, whose rows are `pixels`. Their `samples` are needed only to measure."""
        if self.regions is not None:
            labels = self.regions.label(image, window).reshape(-1)
            # They are never asked for, since the rule is hard.
            memberships = ValueMemberships(self.model, pixels, pixels, self.device, 1)
            return Assignment(labels, memberships, pixels, labels)
        if self.smoother is None:
            return self.assign_by_value(pixels, samples, on)
        around = padded(window, self.halo, self.shape)
        found = self.smoother.label(image, around, within(window, around), on.backend)
        return Assignment(found.labels, found, pixels, found.labels)

    def assign_by_value(self, pixels: Chunk, samples: Chunk | None, on: Workspace) -> Assignment:
        """Label rows by their values alone, through their samples if those are given."""
        model = self.model
        known = (samples, model.label(samples, on)) if samples and len(samples.values) else None
        labels = known[1] if known and pixels is samples else model.label(pixels, on, known)
        rows, row_labels = known or (pixels, labels)
        memberships = ValueMemberships(model, pixels, rows, self.device, on.backend.threads.count)
        return Assignment(labels, memberships, rows, row_labels)

    def measure(
        self, assigned: Assignment, workspace: Workspace, image: Image | None, *, lazy: bool = False
    ) -> Totals:
        """Return an assignment's totals, with 0 for the partition sums if `lazy`.

        `image` is its window, without which the findings must be plain.
        """
        model, (_, memberships, samples, labels) = self.model, assigned
        if image is None or self.findings.is_plain:
            measures = Measures.of(samples, labels, self.palette, self.extent, workspace.backend)
        else:
            measures = self.measure_pixels(image, assigned.labels, workspace.backend)
        # A pass would add the least distance that keeps its reciprocals finite.
        is_exact = measures.rmse == 0 and (model.centers == self.palette).all()
        if self.objective is not None or (is_exact and model.rule.has_distances):
            objective = 0.0
        elif model.rule.thresholds is not None or model.has_regions:
            objective = measures.squared_error
        else:
            loaded = workspace.load(samples.compacted(), model.features)
            objective = model.rule.reported(
                model.rule.objective(loaded, model.state), model.features
            )
        sums = memberships.partition_sums() if model.rule.is_fuzzy and not lazy else np.zeros(2)
        return Totals(measures, objective, sums)

    def measure_pixels(self, image: Image, labels: Array, backend: Backend) -> Measures:
        """Return the measures of a window under any flat labels, its error weighed by alpha."""

        def measure(part: Image, part_labels: Array, weights: Floats | None = None) -> Measures:
            rows = Chunk(
                pixel_rows(part.pixels, None, self.model.gray, backend.threads).values, weights
            )
            measures = Measures.of(rows, part_labels, self.palette, self.extent, backend)
            if part.gaps is None or self.model.gray:
                return measures
            return measures.without(rows, part_labels, part.gaps.reshape(rows.values.shape))

        plain = measure(image, labels)
        if not self.findings.translucent:
            return plain
        alpha = image.alpha
        if alpha is None or not (faint := translucent(alpha)).any():
            return replace(plain, visible=plain)
        # Adding each translucent pixel with its weight less 1 leaves it with its weight.
        gaps = None if image.gaps is None else image.gaps[faint]
        part = Image(Chunk.of_pixels(image.pixels, faint).compacted().values, "X", gaps=gaps)
        weights = alpha_weights(alpha[faint]) - 1
        return replace(plain, visible=plain + measure(part, labels[faint.ravel()], weights))
