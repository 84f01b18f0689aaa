"""The step before any fit, which decides what counts as data. docs/screening.md gives the rules.

Fill is left out, gaps in some bands are completed, and strays are kept out of the fit. Each is a
change to the windows as they are read, so algorithms and devices see only ordinary samples.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from fcmseg.arrays import Floats, Mask
from fcmseg.backends.protocol import Backend
from fcmseg.core.screen import Fill, Findings, Screen
from fcmseg.errors import InputError
from fcmseg.image import Image
from fcmseg.model import Model
from fcmseg.options import Options
from fcmseg.pipeline.passes import Machine, Raster
from fcmseg.pipeline.screening import fill, gaps, strays, suspects
from fcmseg.pipeline.screening.blank import is_blank
from fcmseg.pipeline.screening.colours import is_euclidean
from fcmseg.pipeline.screening.survey import Survey
from fcmseg.records import record
from fcmseg.threads import Threads, cached_property

MAX_FILLS = 4
# Strays may be the lines of a drawing if they are this share of its pixels.
MIN_CLASS_SHARE = 0.002
# An image is signed, as a CT is, if this share of it is negative.
SIGNED_SHARE = 0.05


@record
class Screened:
    """Some rasters without their fill, and what a fit and the labelling need of them."""

    marked: Survey  # of the rasters with their non-finite values as gaps
    options: Options
    fills: tuple[tuple[Fill, int], ...] = ()

    def without(self, fills: Sequence[tuple[Fill, int]]) -> "Screened":
        """Return the rasters with these fills left out too. Each comes with its count of pixels."""
        if not fills:
            return self
        self._free_copies()
        change = partial(fill.without_fills, tuple(each for each, _ in fills))
        return Screened(self.marked.mapped(change), self.options, (*self.fills, *fills))

    @cached_property
    def open(self) -> Survey:
        """The pixels that are to be labelled, with any gaps still open."""
        policy = self.options.gaps
        if policy == "label" or not self.marked.census.incomplete:
            return self.marked
        return self.marked.mapped(partial(gaps.without_gaps, policy))

    @cached_property
    def whole(self) -> Survey:
        """The pixels that are to be labelled, with a value in every gap."""
        survey, options = self.open, self.options
        if not survey.census.incomplete:
            return survey
        prototypes = gaps.find_prototypes(survey, options.max_classes, options.seed)
        return survey.mapped(partial(prototypes.complete, self._threads))

    @cached_property
    def usual(self) -> Survey:
        """The `whole` pixels without any strays, unless the options keep those."""
        survey, options = self.whole, self.options
        if options.outliers == "keep" or options.clip:
            return survey
        fence = strays.find_fence(survey, is_euclidean(survey, options))
        return (
            survey
            if fence is None
            else survey.mapped(partial(strays.without_strays, fence, survey.gray))
        )

    @cached_property
    def findings(self) -> Findings:
        census, shape = self.open.census, self.open.header.shape
        incomplete = census.incomplete
        empty = tuple(np.flatnonzero(census.gaps == census.valid).tolist()) if incomplete else ()
        if empty:  # which every pixel lacks
            is_kept = ~np.isin(range(len(census.gaps)), empty)
            has_others = census.gaps[is_kept].any()
            others = self.open.mapped(partial(_with_gaps_only_in, is_kept)) if has_others else None
            incomplete = others.census.incomplete if others else 0
        is_signed = census.negative > SIGNED_SHARE * math.prod(shape)
        return Findings(
            self.fills, incomplete, empty, census.translucent, census.has_alpha, is_signed
        )

    def for_labelling(self, model: Model) -> Survey:
        """Return the pixels with each gap completed from the model's nearest center."""
        if self.whole is self.open:
            return self.open
        self._free_copies()
        return self.open.mapped(partial(gaps.Prototypes.of_model(model).complete, self._threads))

    def for_fit(self) -> tuple[Survey, Options, Screen]:
        """Return the pixels to fit, the options with their metric chosen, and what was decided."""
        survey, options, count = self.usual, self.options, 0
        if survey is not self.whole:
            count = self.whole.census.valid - survey.census.valid
            if self._are_a_class(count / self.whole.census.valid):
                survey, count = self.whole, 0
        if options.metric == "auto" and not is_euclidean(survey, options):
            options = replace(options, metric="diagonal")
        fills = tuple(each for each, _ in self.fills)
        return survey, options, Screen(fills, self.findings.empty_bands, count)

    def _are_a_class(self, share: float) -> bool:
        """Return whether strays are what there is to find, such as the thin lines of a drawing."""
        clusters, distinct, header = (
            self.options.clusters,
            self.usual.samples.distinct,
            self.usual.header,
        )
        if distinct is not None and len(distinct.values) < (2 if clusters == "auto" else clusters):
            return True
        if share < MIN_CLASS_SHARE:
            return clusters == 2 and is_blank(self.usual)
        is_drawing = (
            header.channels == 3 and header.pixels.dtype == np.uint8 and header.subject != "map"
        )
        return is_drawing or is_blank(self.usual)

    def _free_copies(self) -> None:
        """Forget the surveys that hold copies of an image in memory. A later use remakes them."""
        for name in "whole", "usual":
            vars(self).pop(name, None)

    @property
    def _threads(self) -> Threads:
        return self.marked.home.threads if self.marked.is_held else Threads(1)


def screen(
    rasters: Sequence[Raster],
    options: Options,
    given: Model | None,
    machine: Machine,
    home: Backend,
) -> Screened:
    """Return the rasters without their fill: what the `given` model knows, and what they show."""
    header = rasters[0].header
    survey = Survey(rasters, given.gray if given else options.space == "gray", machine, home)
    if options.transparency == "cut":
        survey = survey.mapped(_opaque)
    if given and given.screen.empty_bands:
        survey = survey.mapped(partial(gaps.without_bands, given.screen.empty_bands))
    if header.pixels.dtype.kind == "f" and not _is_known_finite(survey):
        survey = survey.mapped(gaps.marked)
    screened = Screened(survey, options)
    if not header.finds_fill:
        return screened
    if len(rasters) == 1:
        return _without_fill(screened, given)
    # Each input may have a fill of its own, so a sign of any has them looked at one by one.
    has_sign = header.subject == "anatomy"
    if not has_sign and any(suspects.may_have_fill(raster.header) for raster in rasters):
        pooled = _in_colour(screened.whole)
        has_sign = suspects.has_repeated_extreme(pooled) or bool(suspects.candidates(pooled))
    if not has_sign:
        return screened
    fills: dict[Fill, int] = {}
    for raster in survey.rasters:
        with suppress(InputError):  # of an input that is left out wholly
            fills |= _without_fill(Screened(replace(survey, rasters=[raster]), options), None).fills
    # An input that is all fill shows that only beside the others.
    return _without_fill(screened.without([*fills.items()]), None)


def _without_fill(screened: Screened, given: Model | None) -> Screened:
    """Return the rasters without the fill that they have in common."""
    header, known = screened.marked.header, given.screen.fills if given else ()
    if header.subject == "anatomy" and not header.is_masked:
        # Brain tools put 0 wherever there is no brain. Among negative values it must show as fill.
        extent = _in_colour(screened.whole).samples.extent
        if not extent.low.any() and extent.high.any():
            known = (Fill(tuple(np.zeros_like(extent.low).tolist())), *known)
    if known:
        counts = fill.count_fills(screened.marked, known).tolist()
        screened = screened.without([pair for pair in zip(known, counts, strict=True) if pair[1]])
    if not suspects.may_have_fill(header) or screened.marked.census.has_alpha:
        return screened
    for _ in range(MAX_FILLS):
        so_far = tuple(each for each, _ in screened.fills)
        for suspect, count in fill.find_fills(_in_colour(screened.usual), so_far):
            rest = screened.without([(suspect.fill, count)])
            if not _is_a_class(suspect, rest, given.centers if given else None):
                screened = rest
                break
        else:
            break
    return screened


def _is_a_class(suspect: suspects.Suspect, rest: Screened, centers: Floats | None) -> bool:
    """Return whether a flat value is one of a model's classes, or the only thing beside noise."""
    if centers is not None:
        return suspect.is_class_of(centers)
    is_customary = rest.marked.header.subject in ("map", "anatomy")
    wants_two = rest.options.clusters in (2, "auto")
    return wants_two and suspect.may_be_signal and not is_customary and is_blank(rest.usual)


def _in_colour(survey: Survey) -> Survey:
    return replace(survey, gray=False) if survey.gray and survey.header.channels > 1 else survey


def _is_known_finite(survey: Survey) -> bool:
    """Return whether an image in memory has no NaN or infinity. Its extent is needed anyway."""
    if not survey.is_held or survey.header.gaps is not None:
        return False
    return bool(np.isfinite([survey.samples.extent.low, survey.samples.extent.high]).all())


def _opaque(image: Image) -> Image:
    return replace(image, alpha=None)


def _with_gaps_only_in(bands: Mask, image: Image) -> Image:
    return image if image.gaps is None else replace(image, gaps=image.gaps & bands)
