"""The steps from a raster to its result: collect the samples, fit a model, label and measure."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from time import perf_counter
from typing import TypeVar

from fcmseg import algorithms
from fcmseg.backends.protocol import Backend
from fcmseg.core.chunks import Chunk
from fcmseg.core.features import pixel_rows
from fcmseg.core.samples import Samples, collect, collect_finite
from fcmseg.core.workspace import Workspace
from fcmseg.errors import InputError
from fcmseg.image import Image, Window
from fcmseg.model import Model, PixelType
from fcmseg.options import Options
from fcmseg.pipeline.advice import advise
from fcmseg.pipeline.devices import RoamingBackend
from fcmseg.pipeline.labelling import Assignment, Labeller, Totals
from fcmseg.pipeline.passes import Machine, Raster, WindowChunks
from fcmseg.result import Labelled, Maps, Result
from fcmseg.threads import FORK_LOCK, Threads

Part = TypeVar("Part")


def fit_jointly(rasters: Sequence[Raster], options: Options, machine: Machine) -> Model:
    """Return one model for all the rasters, as if they lay side by side."""

    def work(home: Backend) -> Model:
        samples = _collect(rasters, options.space == "gray", machine, home)
        with closing(Workspace(samples.backend)) as workspace:
            return _fit(rasters, samples, options, machine, workspace)[0]

    return machine.at_home(work).value


class Segmentation:
    """Making a segmentation fits a model to a raster, unless one is `given`. `label` follows."""

    def __init__(
        self, raster: Raster, options: Options, given: Model | None, machine: Machine
    ) -> None:
        if given is not None:
            given.check_fits(raster.header.pixels)
        self._raster, self._options, self._given, self._machine = raster, options, given, machine
        self._totals: Totals | None = None
        self._held: Assignment | None = None
        started = perf_counter()
        self._ran = machine.at_home(self._prepare)
        self.labeller, fitted = self._ran.value
        self._seconds = {"fit": fitted - started, "label": perf_counter() - fitted}

    @property
    def is_measured(self) -> bool:
        """Whether the totals are known without `label`, as for pixels that have few values."""
        return self._totals is not None

    def label(self, use: Callable[[Labelled], Part]) -> Iterator[Part]:
        """Yield `use` of each labelled window, in order. It is called where the window is read."""
        raster, labeller, started = self._raster, self.labeller, perf_counter()
        if held := self._held:
            labels = held.labels.reshape(raster.header.shape)
            yield use(Labelled(raster.header, raster.windows[0], labels, held.memberships.at))
            return
        work = partial(_label_window, labeller, not self.is_measured, use)
        for part, totals in self._machine.run("labelling", [raster], work, labeller.halo):
            if totals is not None:
                self._totals = totals if self._totals is None else self._totals + totals
            yield part
        self._seconds["label"] += perf_counter() - started

    def result(self, maps: Maps | None) -> Result:
        """Return the result, once it is measured."""
        totals, held, machine = self._totals, self._held, self._machine
        model, objective = self.labeller.model, self.labeller.objective
        assert totals is not None
        of_devices = {*self._ran.warnings}.union(*(each for _, each in machine.usage))
        warnings = [*sorted(of_devices), *self._raster.header.notices]
        if model.fit:
            warnings += [*model.fit.warnings, *self._options.warnings(model.by_value)]
        if self._given is None:
            warnings += advise(totals.measures, self._options)
        device, count = self._ran.device, len(self._raster.windows)
        if not self._raster.is_held:
            where = f"in {count:,} chunk{'s' * (count > 1)} on {machine.scheduler.describe()}"
            device = f"{' and '.join(sorted({name for name, _ in machine.usage}))}, {where}"
        return Result(
            header=self._raster.header,
            options=self._options,
            model=model,
            palette=self.labeller.palette,
            measures=totals.measures,
            objective=totals.objective if objective is None else objective,
            partition_sums=held.memberships.partition_sums if held else totals.partition_sums.copy,
            maps=maps,
            device=device,
            seconds=dict(self._seconds),
            warnings=warnings,
        )

    def _prepare(self, home: Backend) -> tuple[Labeller, float]:
        """Return the labeller and when the fit ended, and measure what can be measured already.

        An image in memory is labelled too, while the device still holds its samples.
        """
        raster, given, machine = self._raster, self._given, self._machine
        header, gray = raster.header, given.gray if given else self._options.space == "gray"
        pixels, smoothed = None, None
        if raster.is_held:
            rows = pixel_rows(header.pixels, header.valid, gray, home.threads)
            pixels, samples = collect_finite(rows, home, machine.max_distinct)
        else:
            samples = _collect([raster], gray, machine, home)

        with closing(Workspace(samples.backend)) as workspace:
            if (model := given) is None:
                model, smoothed = _fit([raster], samples, self._options, machine, workspace, pixels)
            fitted, smoother = perf_counter(), None
            if not model.by_value and smoothed is None:
                with FORK_LOCK:
                    from fcmseg.algorithms.spatial.sampling import Input
                    from fcmseg.algorithms.spatial.windowed import Labeller as Smoother

                source = Input(header, partial(machine.run, "sampling", [raster]))
                smoother = Smoother(model, source, home)
            objective = None if given else _last_objective(model)
            shape, device = header.shape, machine.device
            labeller = Labeller(model, shape, samples.extent, device, objective, smoother)

            if pixels is not None:
                (rows,) = samples.source.map(lambda chunk: chunk)
                window = raster.windows[0]
                self._held = smoothed or labeller.assign(header, window, pixels, rows, workspace)
                self._totals = labeller.measure(self._held, workspace, lazy=True)
            elif (distinct := samples.distinct) is not None and model.by_value:
                assigned = labeller.assign_by_value(distinct, distinct, workspace)
                self._totals = labeller.measure(assigned, workspace)
        return labeller, fitted


def _collect(rasters: Sequence[Raster], gray: bool, machine: Machine, home: Backend) -> Samples:
    """Return the samples of rasters that are read window by window, in every pass."""
    to_chunk = partial(_finite_rows, PixelType.of(rasters[0].header.pixels), gray)
    chunks = WindowChunks(machine, rasters, to_chunk)
    return collect(chunks, RoamingBackend(machine.device, home), machine.max_distinct)


def _fit(
    rasters: Sequence[Raster],
    samples: Samples,
    options: Options,
    machine: Machine,
    workspace: Workspace,
    held: Chunk | None = None,
) -> tuple[Model, Assignment | None]:
    """Return the rasters' model, and the classes of the `held` pixels if its fit has found them."""
    header, backend = rasters[0].header, samples.backend
    if options.algorithm.spatial and held is not None:
        with FORK_LOCK:
            from fcmseg.algorithms.spatial.fit import fit_spatially

        if found := fit_spatially(header, held, samples, options, backend):
            fitted, classes = found
            return fitted, Assignment(classes.labels, classes, held, classes.labels)
    elif options.algorithm.spatial:
        with FORK_LOCK:
            from fcmseg.algorithms.spatial.sampling import Input
            from fcmseg.algorithms.spatial.windowed import fit_sampled

        inputs = [Input(each.header, partial(machine.run, "sampling", [each])) for each in rasters]
        if model := fit_sampled(inputs, options, samples, backend):
            return model, None
    kind, peak = PixelType.of(header.pixels), header.peak
    return algorithms.fit(samples, options, pixel_type=kind, peak=peak, workspace=workspace), None


def _last_objective(model: Model) -> float | None:
    """Return the objective at the model's centers, if the last pass of its fit has found it."""
    fit = model.fit
    return fit.history[-1] if fit and fit.history and (fit.converged or model.spatial) else None


def _finite_rows(pixel_type: PixelType, gray: bool, image: Image) -> Chunk:
    if (found := PixelType.of(image.pixels)) != pixel_type:
        raise InputError(
            f"--joint needs images of one kind, but one has {pixel_type} and another "
            f"{found}. Fit each kind on its own."
        )
    return pixel_rows(image.pixels, image.valid, gray, Threads(1)).finite(Threads(1))


def _label_window(
    labeller: Labeller, measure: bool, use: Callable[[Labelled], Part], image: Image, window: Window
) -> tuple[Part, Totals | None]:
    labelled, totals = labeller.label(image, window, measure)
    return use(labelled), totals
