"""The steps from a raster to its result: screen it, fit a model, label, refine and measure."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing
from copy import copy
from dataclasses import replace
from functools import partial
from operator import attrgetter
from time import perf_counter
from typing import TYPE_CHECKING, Self, TypeVar

import numpy as np

from fcmseg import algorithms
from fcmseg.arrays import Array
from fcmseg.backends.protocol import Backend
from fcmseg.core.marks import Marks
from fcmseg.core.measures import Measures
from fcmseg.core.solver import center_distances
from fcmseg.core.workspace import Workspace
from fcmseg.image import Image, Window
from fcmseg.model import Model, PixelType
from fcmseg.options import Options
from fcmseg.pipeline.labelled import Labelled
from fcmseg.pipeline.labelling import Assignment, Labeller, Totals
from fcmseg.pipeline.passes import Machine, Raster
from fcmseg.pipeline.refining import LabelImage
from fcmseg.pipeline.screening import Screened, screen
from fcmseg.pipeline.screening.blank import is_featureless
from fcmseg.pipeline.screening.strays import safe_for
from fcmseg.pipeline.screening.survey import Survey
from fcmseg.result import Maps, Result
from fcmseg.threads import FORK_LOCK, import_name

if TYPE_CHECKING:
    from fcmseg.algorithms.spatial.correction import BiasField

Part = TypeVar("Part")

# Classes nearer than this share of the widest gap are lost in float32's rounding of the far one.
MIN_GAP = 1e-8


def fit_jointly(rasters: Sequence[Raster], options: Options, machine: Machine) -> Model:
    """Return one model for all the rasters, as if they lay side by side."""

    def work(home: Backend) -> Model:
        screened = screen(rasters, options, None, machine, home)
        with closing(Workspace(screened.whole.samples.backend)) as workspace:
            return _fit(screened, workspace)[0]

    return machine.at_home(work).value


class Segmentation:
    """Making a segmentation fits a model to a raster, unless one is `given`. `label` follows."""

    def __init__(
        self, raster: Raster, options: Options, given: Model | None, machine: Machine
    ) -> None:
        given = given and given.for_pixels(raster.header.pixels)
        self._options, self.given, self.machine = options, given, machine
        self._totals: Totals | None = None
        self._held: Assignment | None = None
        # Once the labels have been gathered: they, and their measures if they are not the model's.
        self.final: LabelImage | None = None
        self._measures: Measures | None = None
        started = perf_counter()
        self._ran = machine.at_home(partial(self._prepare, raster))
        self.raster, self.labeller, fitted = self._ran.value
        self._seconds = {"fit": fitted - started, "label": perf_counter() - fitted}
        if options.min_size > 1:
            self._work_on_labels(lambda image: image.sieved(options.min_size))

    @property
    def is_measured(self) -> bool:
        """Whether the totals are known without `label`, as for pixels that have few values."""
        return (self._measures if self._options.min_size > 1 else self._totals) is not None

    @property
    def seconds(self) -> float:
        """The time that fitting and labelling have taken so far."""
        return sum(self._seconds.values())

    def recut(
        self,
        header: Image,
        windows: Sequence[Window],
        machine: Machine,
        refined: Iterator[Array] | None = None,
    ) -> Self:
        """Return a copy that labels other windows on another machine, under a fuller header.

        It keeps no labels that lie on disk. To have them, give each present window's as `refined`.
        """
        other = copy(self)
        other.raster = replace(self.raster.with_header(header), windows=windows)
        other.machine = replace(machine, usage={*self.machine.usage})
        other._seconds = dict(self._seconds)
        final = self.final if self.raster.is_held else None
        if refined is not None:
            final = LabelImage.gathered(self.raster, self.labeller, other.machine, refined)
        other.final = final and replace(final, raster=other.raster, machine=other.machine)
        return other

    def find_objects(self, classes: Collection[int] | None, split: bool) -> None:
        """Number the objects of some classes, or of all. `label` then gives those numbers too."""
        chosen, min_size = self.labeller.model.chosen(classes), self._options.min_size
        self._work_on_labels(lambda image: image.with_objects(chosen, split, min_size))

    def label(self, use: Callable[[Labelled], Part]) -> Iterator[Part]:
        """Yield `use` of each labelled window, in order. It is called where the window is read."""
        raster, labeller, started = self.raster, self.labeller, perf_counter()
        held = self._held
        if self.final:
            memberships_at = held.memberships.at if held else None
            for part, own in self.final.run(use, not self.is_measured, memberships_at):
                if own is not None:
                    self._measures = own if self._measures is None else self._measures + own
                yield part
            self._seconds["label"] += (perf_counter() - started) * (not held)
            return
        if held:
            labels = held.labels.reshape(raster.header.shape)
            yield use(
                Labelled(
                    raster.header, raster.windows[0], labels, held.memberships.at, labeller.correct
                )
            )
            return
        work = partial(_label_window, labeller, self._totals is None, use)
        for part, totals in self.machine.run("labelling", [raster], work, labeller.halo):
            if totals is not None:
                self._totals = totals if self._totals is None else self._totals + totals
            yield part
        self._seconds["label"] += perf_counter() - started

    def result(self, maps: Maps | None) -> Result:
        """Return the result, once it is measured."""
        totals, held, machine = self._totals, self._held, self.machine
        model, objective = self.labeller.model, self.labeller.objective
        assert totals is not None
        measures = self._measures or totals.measures
        of_devices = {*self._ran.warnings}.union(*(each for _, each in machine.usage))
        warnings = [*sorted(of_devices), *self.raster.header.notices]
        if model.fit:
            warnings += [*model.fit.warnings, *self._options.warnings()]
        if self.given is None and model.spatial and model.numbers is None:
            empty = np.flatnonzero(totals.measures.counts == 0) + 1
            warnings += [
                f"Smoothing has left class {each} empty. Lower --smoothing." for each in empty
            ]
        if self._options.min_size > 1:
            lost = np.flatnonzero((measures.counts == 0) & (totals.measures.counts > 0))
            warnings += [
                f"--min-size has left class {model.class_numbers[each]} empty." for each in lost
            ]
        if self.given is None and not model.has_regions:
            warnings += _far_class_warnings(totals.measures)
        device, count = self._ran.device, len(self.raster.windows)
        if not self.raster.is_held:
            where = f"in {count:,} chunk{'s' * (count > 1)} on {machine.scheduler.describe()}"
            device = f"{' and '.join(sorted({name for name, _ in machine.usage}))}, {where}"
        return Result(
            header=self.raster.header,
            options=self._options,
            model=replace(model, min_size=self._options.min_size),
            palette=self.labeller.palette,
            measures=measures,
            findings=self.labeller.findings,
            objective=totals.objective if objective is None else objective,
            partition_sums=held.memberships.partition_sums if held else totals.partition_sums.copy,
            maps=maps,
            device=device,
            seconds=dict(self._seconds),
            warnings=warnings,
        )

    def _work_on_labels(self, work: Callable[[LabelImage], LabelImage]) -> None:
        """Replace the label image, which is first gathered if need be, by `work` of it."""
        image = self.final or LabelImage.gathered(
            self.raster, self.labeller, self.machine, self.label(attrgetter("labels"))
        )
        started = perf_counter()
        self.final = work(image)
        self._seconds["label"] += perf_counter() - started

    def _prepare(self, raster: Raster, home: Backend) -> tuple[Raster, Labeller, float]:
        """Return the screened raster, its labeller and when the fit ended. Measure it if possible.

        An image in memory is labelled too, while the device still holds its samples.
        """
        given, machine = self.given, self.machine
        screened = screen([raster], self._options, given, machine, home)
        findings, extent = screened.findings, screened.whole.samples.extent
        field, regions, smoother = None, None, None
        with closing(Workspace(screened.whole.samples.backend)) as workspace:
            if given is not None:
                model = given
            elif self._options.algorithm.fit:
                model, field = _fit(screened, workspace)
            else:
                model, regions = import_name("fcmseg.pipeline.regions:divide")(screened)
            if screened.whole is not screened.open:  # the fit's copy is of no use for labelling
                workspace.close()
            fitted = perf_counter()
            survey = screened.whole if regions else screened.for_labelling(model)
            raster = survey.rasters[0]
            header = raster.header
            if model.spatial:
                with FORK_LOCK:
                    from fcmseg.algorithms.spatial.labeller import Labeller as Smoother
                    from fcmseg.algorithms.spatial.sampling import Input

                source = Input(header, partial(machine.run, "sampling", [raster]))
                smoother = Smoother(model, source, home, field)
            objective = None if given else _last_objective(model)
            labeller = Labeller(
                model, header.shape, extent, findings, machine.device, objective, smoother, regions
            )

            if (pixels := survey.pixels) is not None:
                (rows,) = survey.samples.source.map(lambda chunk: chunk)
                window = raster.windows[0]
                self._held = labeller.assign(header, window, pixels, rows, workspace)
                self._totals = labeller.measure(self._held, workspace, header, lazy=True)
            elif findings.is_plain and model.by_value and (distinct := survey.samples.distinct):
                assigned = labeller.assign_by_value(distinct, distinct, workspace)
                self._totals = labeller.measure(assigned, workspace, None)
        return raster, labeller, fitted


def _fit(screened: Screened, workspace: Workspace) -> tuple[Model, "BiasField | None"]:
    """Return the rasters' model, and the first one's bias field if the fit has found it."""
    survey, options, decided = screened.for_fit()
    model, field = _fit_survey(survey, options, workspace, screened.whole.marks)
    features = model.features
    if decided.strays:
        features = safe_for(features, survey.samples.extent, screened.whole.samples.extent)
    metric = "euclidean" if options.is_euclidean else options.metric
    model = replace(model, features=features, metric=metric, screen=decided)
    return model, field


def _fit_survey(
    survey: Survey, options: Options, workspace: Workspace, marks: Marks | None
) -> tuple[Model, "BiasField | None"]:
    header, samples = survey.header, survey.samples
    model = algorithms.fit(
        samples,
        options,
        pixel_type=PixelType.of(header.pixels),
        peak=header.peak,
        workspace=workspace,
        is_featureless=partial(is_featureless, survey),
        marks=marks,
    )
    if not options.is_spatial:
        return model, None
    with FORK_LOCK:
        from fcmseg.algorithms.spatial.fit import add_spatial_term
        from fcmseg.algorithms.spatial.sampling import Input

    run = survey.machine.run
    inputs = [Input(each.header, partial(run, "sampling", [each])) for each in survey.rasters]
    model, fields = add_spatial_term(model, inputs, samples, options)
    return model, fields[0]


def _last_objective(model: Model) -> float | None:
    """Return the objective at the model's centers, if the last pass of its fit has found it."""
    fit = model.fit
    return fit.history[-1] if fit and fit.history and fit.converged and model.by_value else None


def _far_class_warnings(measures: Measures) -> list[str]:
    """Return a warning if one class is so far that rounding it blurs the others."""
    filled = measures.counts > 0
    gaps = center_distances(measures.palette[filled] * measures.scale)
    if not ((gaps > 0) & (gaps < MIN_GAP * gaps.max())).any():
        return []
    return [
        f"Class {np.flatnonzero(filled)[gaps.sum(axis=1).argmax()] + 1} is so far from the "
        "others that they may be inexact. If it is a fill value, leave it out with --nodata."
    ]


def _label_window(
    labeller: Labeller, measure: bool, use: Callable[[Labelled], Part], image: Image, window: Window
) -> tuple[Part, Totals | None]:
    labelled, totals = labeller.label(image, window, measure)
    return use(labelled), totals
