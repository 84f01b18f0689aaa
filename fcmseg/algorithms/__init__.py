"""Runs an algorithm of the table in `options` on weighted samples, and gives its model."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import field, replace
from typing import Self

import numpy as np

from fcmseg.algorithms import given
from fcmseg.algorithms.auto import choose_count, choose_fuzziness
from fcmseg.arrays import Array, Floats
from fcmseg.core.marks import MarkedClasses, Marks
from fcmseg.core.problem import Problem
from fcmseg.core.rules import Rule
from fcmseg.core.rules.hard import partition
from fcmseg.core.samples import Samples
from fcmseg.core.space import choose_space, principal_space
from fcmseg.core.workspace import Workspace
from fcmseg.errors import InputError
from fcmseg.model import Fit, Model, PixelType, rule_type
from fcmseg.options import Options, check_has_classes
from fcmseg.records import record
from fcmseg.threads import import_name


@record
class Classes:
    """What an algorithm's fit function returns: its classes, in its own order."""

    rule: Rule
    centers: Floats  # in the image's units
    state: Floats
    fit: Fit = field(default_factory=Fit)

    @classmethod
    def at(cls, problem: Problem, centers: Floats) -> Self:
        """Return the classes whose centers, in the image's units, were found without iterating."""
        centers = centers.clip(problem.samples.extent.low, problem.samples.extent.high)
        state = problem.rule.state(problem.space.map.to_features(centers))
        return cls(problem.rule, centers, state)


def fit(
    samples: Samples,
    options: Options,
    start: Floats | None = None,
    *,
    pixel_type: PixelType | None = None,
    peak: float | None = None,
    workspace: Workspace | None = None,
    is_featureless: Callable[[], bool] = lambda: False,
    marks: Marks | None = None,
    keeps_order: bool = False,
) -> Model:
    """Return the model of the samples, which are grey already if `options.space` asks for it.

    `start` is (c, d) centers in the samples' units, in place of the options' seeding and count.
    `pixel_type` is what the model applies to, if that is not the samples' own type, and `peak` is
    their full intensity. A `workspace` keeps the samples loaded, for labelling them afterwards.
    `is_featureless` tells whether their image shows only noise, and so may be of one class.
    With `marks`, the classes are those of the marked pixels, and keep their numbers.
    With `keeps_order`, they stay in the order of `start`, and are not sorted by brightness.
    """
    check_has_classes(options.algo, "A fit of samples")
    pixel_type = pixel_type or PixelType.of(samples.extent.low)
    if start is None and options.centers is not None:
        start = given.center_values(options, samples.extent, pixel_type.channels, peak)
    if start is not None:
        options = replace(options, clusters=len(start), centers=None)
        if start.shape[1:] != samples.extent.low.shape or not np.isfinite(start).all():
            raise InputError(f"Each center must be {len(samples.extent.low)} finite numbers.")
    samples, space = choose_space(samples, options, peak)
    if size := options.algorithm.max_features:
        space = principal_space(samples, space, size)
    rule = rule_type(options.algo).of(options)
    scores, warnings, marked = None, [], None
    seeds = None if start is None else given.center_features(start, space)
    if marks is not None:
        marked = MarkedClasses.of(marks, space.pixel_map)
        options.check_count_is(len(marked.numbers), "--train")
        options = replace(options, clusters=len(marked.numbers), fixed=True)
        seeds, start = marked.means, space.map.to_values(marked.means)
        warnings += [
            f"Class {each} is marked only on pixels that are left out." for each in marked.lost
        ]
    with closing(Workspace(samples.backend)) as own:
        # Clamped samples are a copy, which no caller will label.
        keeper = workspace if workspace and space.clamp is None else own
        full_pass = keeper.full_pass(samples.source, space.map)
        problem = Problem(
            samples, space, options, rule, full_pass, options.max_classes, seeds, marked
        )
        if options.clusters == "auto":
            clusters, scores, is_distinct = choose_count(problem)
            if not is_distinct and is_featureless():
                clusters = 1
                warnings.append(
                    "The image is of one class: it shows only noise. To split it, give -c."
                )
            elif not is_distinct:
                warnings.append(f"No number of classes stands out; {clusters} scored best.")
            problem = replace(problem, clusters=clusters)
        chooses_m = options.fuzziness == "auto" and "fuzziness" in options.algorithm.settings
        if chooses_m and (m := choose_fuzziness(problem)) != options.m:
            chosen = replace(options, fuzziness=m)
            problem = problem.changed(options=chosen, rule=rule.of(chosen))
        classes: Classes = import_name(f"fcmseg.algorithms.{options.algorithm.fit}")(problem)
    if len(classes.centers) < problem.clusters:
        warnings.append(_why_fewer(problem, classes))
    if not classes.fit.converged:
        warnings.append(options.unconverged())
    if start is not None:
        source = "--train" if marked else "--centers"
        warnings += given.idle_settings(options, source, bool(classes.fit.history))
    order = np.arange(len(classes.centers)) if keeps_order else label_order(classes.centers)
    numbers = None
    if options.fixed and start is not None:
        order, classes = np.arange(len(start)), replace(classes, centers=start)
        numbers = marked.numbers if marked else tuple(range(1, len(start) + 1))
    return Model(
        algo=options.algo,
        rule=classes.rule.fitted(classes.state, order),
        pixel_type=pixel_type,
        gray=options.space == "gray",
        features=space.pixel_map,
        centers=classes.centers[order],
        feature_centers=classes.state[order, : problem.channels],
        numbers=numbers,
        fit=replace(classes.fit, scores=scores, warnings=tuple(warnings)),
    )


def label_order(centers: Floats) -> Array:
    """Return the centers' indices by rising mean of the channels, and by channel on a tie."""
    # Scaled by a power of two, which keeps ties, so that the sum cannot overflow.
    means = (centers / 2.0 ** centers.shape[1].bit_length()).sum(axis=1)
    return np.lexsort([*centers.T[::-1], means])


def _why_fewer(problem: Problem, classes: Classes) -> str:
    """Return the warning of a fit that ends with fewer classes than were asked for."""
    found = f"{len(classes.centers)} of the {problem.clusters} classes"
    distinct = problem.samples.distinct
    if not classes.fit.converged:
        return f"Only {found} have pixels so far."
    one_per_value = distinct is not None and len(distinct.values) == len(classes.centers)
    if one_per_value or classes.rule.thresholds is not None:
        return f"The image's values give only {found}."
    if not classes.rule.has_distances:
        return f"Only {found} remain: the others are nowhere the likeliest. Use a lower -c."
    _, error = partition(problem.fine.loaded.sums, classes.state[:, : problem.channels])
    rounding = problem.samples.extent.weight * (1e-6 * problem.space.span) ** 2
    if error > rounding and (reason := classes.rule.why_centers_coincide(problem.channels)):
        return f"Only {found} remain: {reason}"
    return (
        f"Only {found} can be told apart: the other values differ too little beside the "
        "largest. If that is a fill value, leave it out with --nodata."
    )
