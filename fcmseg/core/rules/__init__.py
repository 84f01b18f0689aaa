"""Rules: how classes share out the samples, how they are updated from that, and how they label.

A rule is a module here, and a header in kernels/cluster/rules/ for each kernel that it names. A
fit's *state* is a (classes, p) array, or a stack of them. Each row starts with the class's center
in feature space, and goes on with whatever else the rule fits.
"""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.backends.cpu import CpuPoints
from fcmseg.backends.protocol import Loaded, RuleKernel
from fcmseg.core.chunks import Chunk
from fcmseg.core.features import FeatureMap
from fcmseg.core.workspace import Pass, Workspace
from fcmseg.options import Options


class Step(NamedTuple):
    """The outcome of one update of a stack of states."""

    moved: Floats  # (sets, c, p): the next states
    objectives: Floats  # at the states given
    weights: Floats  # (sets, c, 1): each class's share of the samples' weight, such as sum(w u^m)


class Rule(ABC):
    """The base of all rules: a class is its weighted mean, and the nearest one gives the label."""

    is_fuzzy: ClassVar[bool] = False  # whether a sample has a membership of every class
    has_distances: ClassVar[bool] = True  # whether the objective is a sum of squared distances
    thresholds: Array | None = None  # on the one channel or on luma, if they give the labels

    @classmethod
    def of(cls, options: Options) -> Self:
        """Return the rule with which a fit starts."""
        return cls()

    @classmethod
    def from_dict(cls, stored: dict[str, Any], shape: tuple[int, int]) -> Self:
        """Return the rule of a stored model of (c, d) centers, or raise ValueError or KeyError."""
        return cls()

    def to_dict(self) -> dict[str, Any]:
        """Return the rule's keys of a stored model."""
        return {"rule": "nearest"}

    @abstractmethod
    def kernel(self, state: Floats) -> RuleKernel:
        """Return the kernel of the passes over a state."""

    def parameters(self, state: Floats) -> Floats:
        """Return a row for each class of a state, or of a stack, as the kernel reads it."""
        return state

    def state(self, centers: Floats) -> Floats:
        """Return the state of classes that have these centers."""
        return centers

    def fitted(self, state: Floats, order: Array) -> Self:
        """Return the rule that a model keeps, whose classes are those of `state[order]`."""
        return self

    def step(self, full_pass: Pass, states: Floats) -> Step:
        """Return one update of a stack of states. A class that has no weight stays where it is.

        A class's sums are its weighted features and then its weight. The objective follows them.
        """
        sums = full_pass(self.kernel(states), self.parameters(states))
        rows = sums[:, :-1].reshape(*states.shape[:2], -1)
        weighted, weights = rows[..., :-1], rows[..., -1:]
        if np.count_nonzero(weights) == weights.size:  # quicker than `all` on so few
            return Step(weighted / weights, sums[:, -1], weights)
        moved = np.divide(weighted, weights, out=states.copy(), where=weights != 0)
        return Step(moved, sums[:, -1], weights)

    def objective(self, loaded: Loaded, state: Floats) -> float:
        """Return the objective of one state, in feature space."""
        return float(self.step(loaded.sums, state[np.newaxis]).objectives[0])

    def reported(self, objective: float, features: FeatureMap) -> float:
        """Return an objective that was found in feature space, as a report gives it."""
        return features.in_metric_units(objective)

    def memberships(self, loaded: Loaded, state: Floats) -> Array:
        """Return the (n, c) float32 memberships under a fuzzy rule."""
        return loaded.memberships(self.kernel(state), self.parameters(state))

    def partition_sums(self, loaded: CpuPoints, state: Floats) -> Floats:
        """Return the sums of w u^2 and of -w u ln u under a fuzzy rule."""
        return loaded.partition_sums(self.kernel(state), self.parameters(state))

    def label_rows(
        self, chunk: Chunk, features: FeatureMap, state: Floats, workspace: Workspace
    ) -> Array:
        """Return the class of every row, valid or not, from the row's values alone."""
        return workspace.load(chunk, features).labels(self.kernel(state), self.parameters(state))

    def boundaries(self, centers: Floats) -> Floats | None:
        """Return where the classes with these rising centers of one channel meet."""
        return centers[:-1] / 2 + centers[1:] / 2

    def why_centers_coincide(self, channels: int) -> str | None:
        """Return the cause and the remedy, if the objective itself can draw centers together."""
        return None
