"""Fits a model to the blocks, labels them, and gathers what the report says."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any, TypeVar

from fcmseg.algorithms import fit
from fcmseg.arrays import Array, Floats
from fcmseg.backends import run_on
from fcmseg.backends.protocol import Backend
from fcmseg.chunked.devices import RoamingBackend
from fcmseg.chunked.labeller import Labeller, Totals
from fcmseg.chunked.scheduling import LocalThreads
from fcmseg.chunked.source import DaskSource, Passes
from fcmseg.core.samples import collect
from fcmseg.image import Image, Window
from fcmseg.model import Model, PixelType
from fcmseg.options import Options
from fcmseg.steps import fitted_objective, gather_warnings, palette_of

Part = TypeVar("Part")

# What a distinct value takes at the peak of a fit. A photo's colours are kept under any budget.
DISTINCT_BYTES, LEAST_DISTINCT = 64, 1 << 21


class Segmentation:
    """Making one fits the model, unless one is `given`."""

    def __init__(
        self,
        outline: Image,
        passes: Passes,
        options: Options,
        given: Model | None,
        *,
        device: str | None,
        threads: int | None,
        memory: int | None = None,
    ) -> None:
        self._passes, self._options, self._given, self._device = passes, options, given, device
        self._outline = outline
        if given is not None:
            given.check_fits(outline.pixels)
        started = perf_counter()
        # A cluster's GPUs are asked for, and not one on the machine that only adds up their sums.
        home = device if isinstance(passes.scheduler, LocalThreads) or device == "cpu" else "auto"
        most = math.inf if memory is None else max(memory // DISTINCT_BYTES, LEAST_DISTINCT)
        ran = run_on(home, threads, partial(self._fit, most))
        self.labeller, self._totals = ran.value
        passes.usage.warnings.update(ran.warnings)
        self._fitted = perf_counter()
        self._seconds = self._fitted - started

    @property
    def is_measured(self) -> bool:
        """Pixels that collapse are measured on their distinct values, and others by `label`."""
        return self._totals is not None

    def label(self, use: Callable[[Image, Window, Array], Part]) -> Iterator[Part]:
        """One pass, in which the workers call `use` with each block, its window and its labels."""
        work = partial(_label_block, self.labeller, not self.is_measured, use)
        for part, totals in self._passes.run("labelling", work):
            if totals is not None:
                self._totals = totals if self._totals is None else self._totals + totals
            yield part

    def fields(
        self, source: Image, memberships_at: Callable[[Any], Array] | None = None
    ) -> dict[str, Any]:
        """Those of a `Result`, but for `labels`."""
        passes, model, totals = self._passes, self.labeller.model, self._totals
        assert totals is not None
        fitted = fitted_objective(model, self._given)
        warnings = gather_warnings(source, self._options, model, self._given, totals.measures)
        chunks = len(passes.pieces)
        return {
            "source": source,
            "options": self._options,
            "model": model,
            "palette": self.labeller.palette,
            "measures": totals.measures,
            "objective": totals.objective if fitted is None else fitted,
            "fuzzy": _Summed(memberships_at, totals.partition) if model.rule.is_fuzzy else None,
            "device": f"{' and '.join(sorted(passes.usage.devices))}, in {chunks:,} "
            f"chunk{'s' * (chunks > 1)} on {passes.scheduler.describe()}",
            "seconds": {"fit": self._seconds, "label": perf_counter() - self._fitted},
            "warnings": [*sorted(passes.usage.warnings), *warnings],
        }

    def _fit(self, most: float, home: Backend) -> tuple[Labeller, Totals | None]:
        image, options, given = self._outline, self._options, self._given
        backend = RoamingBackend(self._device, home)
        pixels = DaskSource(self._passes, given.gray if given else options.space == "gray")
        survey = collect(pixels, backend, most)
        model = given or fit(
            survey, options, pixel_type=PixelType.of(image.pixels), peak=image.peak
        )
        needs_objective = fitted_objective(model, given) is None
        palette = palette_of(model, image)
        labeller = Labeller(model, palette, survey.extent, self._device, needs_objective)
        distinct = survey.distinct
        return labeller, None if distinct is None else labeller.totals(distinct, home)


@dataclass(frozen=True)
class _Summed:
    """Memberships whose sums have been taken already."""

    look_up: Callable[[Any], Array] | None  # None where they went straight to a file
    sums: Floats

    def at(self, pixels: slice | Array) -> Array:
        assert self.look_up is not None
        return self.look_up(pixels)

    def partition_sums(self) -> Floats:
        return self.sums


def _label_block(
    labeller: Labeller,
    measures: bool,
    use: Callable[[Image, Window, Array], Part],
    block: Image,
    window: Window,
) -> tuple[Part, Totals | None]:
    pixels = labeller.pixels(block)
    labels = labeller.labels(pixels)
    part = use(block, window, labels.reshape(block.shape))
    return part, labeller.block_totals(pixels, labels) if measures else None
