"""Runs the chosen algorithm, and puts its classes in order."""

from dataclasses import dataclass, field, replace

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.features.space import choose_space, clamp_pixels
from fcmseg.fitting.class_count import choose_count
from fcmseg.fitting.descent import descend
from fcmseg.fitting.problem import MOST_LEVELS, Problem
from fcmseg.fitting.starts import choose_start
from fcmseg.model import Cuts, Entropy, Fit, Model, PixelType
from fcmseg.options import AUTO_CLUSTERS, Options
from fcmseg.samples.chunks import Source
from fcmseg.samples.survey import Survey
from fcmseg.solver.summary import Summary
from fcmseg.solver.workspace import Pass, Workspace
from fcmseg.thresholds.entropy import kapur_entropy
from fcmseg.thresholds.exact import kapur_cuts, kmeans_cuts

# Kapur's search takes time in the square of this.
KAPUR_LEVELS = 1024


@dataclass(frozen=True)
class _Classes:
    """An algorithm's classes, in its own order."""

    centers: Floats  # in the image's units
    features: Floats
    fit: Fit = field(default_factory=Fit)
    cuts: Array | None = None  # if thresholds decide the labels, not the nearest center


def fit_model(
    pixels: Source,
    survey: Survey,
    pixel_type: PixelType,
    options: Options,
    workspace: Workspace,
    peak: float | None = None,
) -> Model:
    """`survey` is of the samples of `pixels`, which are already grey if the options ask for it."""
    clamp = None
    if options.clip:
        survey, clamp = clamp_pixels(pixels, survey, options.clip, workspace.backend)
    space = choose_space(survey, options, options.peak or peak)
    clusters, scores, warnings = options.clusters, None, []
    if clusters == "auto":
        clusters, scores, clear = choose_count(Problem(survey, space, options, AUTO_CLUSTERS[-1]))
        if not clear:
            warnings.append(f"No number of classes stands out; {clusters} scored best.")
    problem = Problem(survey, space, options, clusters)
    classes = _find_classes(problem, workspace.full_pass(survey.samples.source, space.map))
    if len(classes.centers) < clusters:
        warnings.append(_why_fewer(problem, classes))
    if not classes.fit.converged:
        warnings.append(options.unconverged())
    order = label_order(classes.centers)
    return Model(
        algo=options.algo,
        m=options.m,
        pixel_type=pixel_type,
        gray=options.space == "gray",
        features=space.map if clamp is None else replace(space.map, clamp=clamp),
        centers=classes.centers[order],
        feature_centers=classes.features[order],
        cuts=None if classes.cuts is None else Cuts(classes.cuts, np.argsort(order) + 1),
        fit=replace(classes.fit, scores=scores, warnings=tuple(warnings)),
    )


def _why_fewer(problem: Problem, classes: _Classes) -> str:
    found, m = f"{len(classes.centers)} of the {problem.clusters} classes", problem.options.m
    if not classes.fit.converged:
        return f"Only {found} have pixels so far."
    distinct = problem.survey.samples.distinct
    if classes.cuts is not None or (distinct and len(distinct.values) == len(classes.centers)):
        return f"The image's values give only {found}."
    if m is None or _leaves_no_error(problem, classes.features):
        return (
            f"Only {found} can be told apart: the other values differ too little beside the "
            "largest. If that is a fill value, leave it out with --nodata."
        )
    # In d channels, noise keeps centers apart only below m = d / (d - 2).
    lower = 1 + float(f"{min(1 / problem.channels, (m - 1) / 2):.1g}")
    return (
        f"Only {found} remain: at -m {m:g}, the other centers coincide with theirs. "
        f"Use a lower -m, such as {lower:g}, or --algo kmeans."
    )


def _leaves_no_error(problem: Problem, features: Floats) -> bool:
    """Whether the other values are too near these centers for float32 to tell."""
    error = problem.fine.sums(features[np.newaxis], None).unpack()[2][0]
    return bool(error <= problem.survey.extent.pixels * (1e-6 * problem.space.span) ** 2)


def _find_classes(problem: Problem, full_pass: Pass) -> _Classes:
    options, distinct = problem.options, problem.survey.samples.distinct
    if options.algorithm.rule == "entropy":
        return _kapur(problem)
    if distinct is not None and len(distinct.values) <= problem.clusters:
        return _told_apart(problem, _at_values(problem, distinct.values.astype(np.float64)))
    if options.m is None and options.seeding == "auto" and problem.channels == 1:
        levels = problem.levels(MOST_LEVELS)
        cuts = kmeans_cuts(levels.levels, levels.weights, problem.clusters)
        optimum = _told_apart(problem, _at_values(problem, levels.class_means(cuts)))
        # Floats were binned, so Lloyd's steps on the samples polish the answer.
        return optimum if distinct is not None else _iterated(problem, full_pass, optimum.features)
    centers, entropy = choose_start(problem)
    return _iterated(problem, full_pass, centers, entropy)


def _at_values(problem: Problem, centers: Floats) -> _Classes:
    extent = problem.survey.extent
    centers = centers.clip(extent.low, extent.high)
    return _Classes(centers, problem.space.map.to_features(centers))


def _told_apart(problem: Problem, classes: _Classes) -> _Classes:
    """Less the centers that the kernels, in float32, take for an earlier one."""
    features, count = classes.features, len(classes.features)
    labels = Summary(features, np.ones(count), problem.survey.threads).loaded.labels(features)
    own = labels == np.arange(1, count + 1)
    return _Classes(classes.centers[own], features[own])


def _kapur(problem: Problem) -> _Classes:
    levels = problem.levels(KAPUR_LEVELS)
    cuts = kapur_cuts(levels.weights, problem.clusters)
    entropy = Entropy(float(kapur_entropy(levels.weights, cuts)), levels.highest[cuts])
    classes = _at_values(problem, levels.class_means(cuts))
    return replace(classes, fit=Fit(entropy_reached=entropy), cuts=entropy.thresholds)


def _iterated(
    problem: Problem, full_pass: Pass, start: Floats, entropy: Entropy | None = None
) -> _Classes:
    solution = descend(problem, full_pass, start)
    history = tuple(problem.space.map.in_metric_units(value) for value in solution.history)
    fit = Fit(history, solution.converged, entropy)
    return _Classes(problem.to_values(solution.centers), solution.centers, fit)


def label_order(centers: Floats) -> Array:
    """By the rising mean of the channels, and by channel order on a tie."""
    # Scaled by a power of two, which keeps ties, so that the sum cannot overflow.
    means = (centers / 2.0 ** centers.shape[1].bit_length()).sum(axis=1)
    return np.lexsort([*centers.T[::-1], means])
