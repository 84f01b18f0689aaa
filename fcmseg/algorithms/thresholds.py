"""Kapur's thresholds: the global optimum of the classes' summed entropy."""

from dataclasses import replace

from fcmseg.algorithms import Classes
from fcmseg.core.cuts import KapurCriterion, kapur_cuts
from fcmseg.core.problem import Problem
from fcmseg.core.rules.thresholds import ThresholdRule
from fcmseg.errors import OptionError
from fcmseg.model import Fit

# The search takes time in the square of this.
KAPUR_LEVELS = 1024


def kapur(problem: Problem) -> Classes:
    """Return the classes between the thresholds of highest entropy, each centered on its mean."""
    if problem.start is not None:
        raise OptionError("kapur searches all thresholds, so it takes no starting centers.")
    levels = problem.levels(KAPUR_LEVELS)
    cuts = kapur_cuts(levels.weights, problem.clusters)
    entropy, thresholds = KapurCriterion(levels.weights).of_cuts(cuts), levels.highest[cuts]
    fit = Fit(entropy=float(entropy), entropy_thresholds=thresholds)
    classes = Classes.at(problem, levels.class_means(cuts))
    return replace(classes, rule=ThresholdRule.at(thresholds), fit=fit)
