"""Passes over an image whose final labels are known, and need not follow from its model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from fcmseg.arrays import Array
from fcmseg.backends.cpu import CpuBackend
from fcmseg.core.measures import Measures
from fcmseg.image import Image, Window, shifted
from fcmseg.io.tiling import Windows
from fcmseg.model import Model
from fcmseg.pipeline.labelled import Labelled
from fcmseg.pipeline.labelling import Labeller
from fcmseg.pipeline.passes import Machine, Raster
from fcmseg.records import record
from fcmseg.result import Objects
from fcmseg.threads import CACHE_VALUES, Threads, cached_property, import_name

if TYPE_CHECKING:
    from fcmseg.objects.blocks import PixelMap, Space
    from fcmseg.objects.numbering import Numbered
    from fcmseg.objects.table import Sums, Table

Part = TypeVar("Part")


@record
class LabelImage:
    """A label image is the labels of a whole raster, with the numbers of its objects if any."""

    raster: Raster
    labeller: Labeller
    machine: Machine
    space: "Space"
    labels: "PixelMap"
    objects: "Numbered | None" = None

    @classmethod
    def gathered(
        cls, raster: Raster, labeller: Labeller, machine: Machine, windows: Iterator[Array]
    ) -> "LabelImage":
        """Return the image of each window's labels: in memory if the raster is, else on disk."""
        space: Space = import_name("fcmseg.objects.blocks:Space").of(
            raster.header, raster.is_held, machine.threads, machine.spare_memory
        )
        pairs = zip(raster.windows, windows, strict=True)
        return cls(raster, labeller, machine, space, space.gathered(pairs, labeller.label_dtype))

    def sieved(self, min_size: int) -> "LabelImage":
        """Return the image without its connected parts under `min_size` pixels."""
        labels = import_name("fcmseg.objects.sieve:sieve")(self.labels, min_size, self.space)
        return replace(self, labels=labels)

    def with_objects(self, chosen: Sequence[bool], split: bool, min_size: int) -> "LabelImage":
        """Return the image with the objects of the `chosen` classes."""
        contrasts = None
        if split:
            parts = self.run(partial(_contrasts, self.labeller.model, chosen), measure=False)
            pairs = zip(self.raster.windows, (part for part, _ in parts), strict=True)
            contrasts = self.space.gathered(pairs, np.uint8)
        objects = import_name("fcmseg.objects.numbering:number_objects")(
            self.labels, chosen, self.space, contrasts, min_size, self.raster.header.channels
        )
        return replace(self, objects=objects)

    def empty_table(self) -> "Table":
        """Return the objects' table, to which the `object_sums` of each window are to be added."""
        assert self.objects is not None
        classes = np.array([0, *self.labeller.model.class_numbers])[self.objects.labels]
        table: Table = import_name("fcmseg.objects.table:Table")(self.raster.header, classes)
        return table

    def measured_objects(self) -> "tuple[PixelMap, dict[str, Array]]":
        """Return the objects' numbers and the columns of their table, which takes a pass."""
        assert self.objects is not None
        table = self.empty_table()
        for sums, _ in self.run(object_sums, measure=False):
            table.add(sums)
        return self.objects.numbers, table.columns()

    def run(
        self,
        use: Callable[[Labelled], Part],
        measure: bool,
        memberships_at: Callable[[slice | Array], Array] | None = None,
    ) -> Iterator[tuple[Part, Measures | None]]:
        """Yield `use` of each window with these labels, and its measures if it has a valid pixel.

        `memberships_at` is that of an image in memory. Otherwise the model gives them on demand.
        """
        labeller, objects = self.labeller, self.objects
        threads = self.machine.threads if self.raster.is_held else 1

        def work_on(window: Window) -> Callable[[Image, Window], tuple[Part, Measures | None]]:
            given = self.labels.read(window), objects.numbers.read(window) if objects else None
            return partial(_use_window, labeller, measure, threads, use, memberships_at, *given)

        return self.machine.run_each("measuring", [self.raster], work_on, labeller.halo)


def held_objects(
    labelled: Labelled,
    labeller: Labeller,
    threads: int | None,
    min_size: int,
    header: Image,
    chosen: list[bool],
    split: bool,
) -> Objects:
    """Return the objects of an image in memory, whose `header` has its pixels too."""
    raster, machine = Raster.held(header), Machine(threads=threads)
    image = LabelImage.gathered(raster, labeller, machine, iter([labelled.labels]))
    numbers, table = image.with_objects(chosen, split, min_size).measured_objects()
    return Objects(numbers.read(labelled.window), table)


def object_sums(labelled: Labelled) -> "list[Sums]":
    """Return what a window adds to the table of objects."""
    sums_of = import_name("fcmseg.objects.table:sums_of")
    return list(sums_of(labelled.image, labelled.objects, labelled.window))


def _contrasts(model: Model, chosen: Sequence[bool], labelled: Labelled) -> Array:
    """Return how far each pixel of the `chosen` classes in a window stands out from the others."""
    contrasts, is_chosen = import_name("fcmseg.objects.contrast:contrasts"), np.r_[False, chosen]
    found = np.zeros(labelled.labels.shape, np.uint8)
    size = CACHE_VALUES // max(labelled.image.channels, len(chosen) // 8)
    for part in Windows.in_c_order(found.shape, size):
        labels = labelled.labels[part]
        if (inside := is_chosen.take(labels)).any():
            values = labelled.correct(labelled.image.crop(part), shifted(part, labelled.window))
            features = model.features.to_features(np.asarray(values)[inside])
            found[part][inside] = contrasts(features, labels[inside], model.feature_centers, chosen)
    return found


@record
class _ModelMemberships:
    """These are the model's memberships of a window, which is labelled only if they are used."""

    labeller: Labeller
    image: Image  # with the halo
    window: Window

    def at(self, pixels: slice | Array) -> Array:
        return self._labelled.memberships_at(pixels)

    @cached_property
    def _labelled(self) -> Labelled:
        return self.labeller.label(self.image, self.window, measure=False)[0]


def _use_window(
    labeller: Labeller,
    measure: bool,
    threads: int | None,
    use: Callable[[Labelled], Part],
    memberships_at: Callable[[slice | Array], Array] | None,
    labels: Array,
    objects: Array | None,
    image: Image,
    window: Window,
) -> tuple[Part, Measures | None]:
    own, measures = image.without_halo(window, labeller.halo, labeller.shape), None
    if measure and labels.any():
        measures = labeller.measure_pixels(own, labels.reshape(-1), CpuBackend(Threads(threads)))
    memberships_at = memberships_at or _ModelMemberships(labeller, image, window).at
    return use(Labelled(own, window, labels, memberships_at, labeller.correct, objects)), measures
