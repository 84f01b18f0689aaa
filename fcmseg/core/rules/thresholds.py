"""Thresholds on the one channel, or on luma. A value equal to one is in the lower class."""

from dataclasses import field, replace
from typing import Any, Self

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.backends.protocol import label_dtype
from fcmseg.core.chunks import Chunk, in_dtype
from fcmseg.core.features import FeatureMap, finite_array, luma
from fcmseg.core.rules.hard import HardRule
from fcmseg.core.workspace import Workspace
from fcmseg.options import Options
from fcmseg.records import record
from fcmseg.threads import CACHE_VALUES, blocks


@record(eq=False)
class ThresholdRule(HardRule):
    """Labels by intervals, which an exact search finds: no update is run."""

    thresholds: Array = field()  # without the base class's default
    numbers: Array  # the label of each interval, from the lowest

    @classmethod
    def at(cls, thresholds: Array) -> Self:
        """Return the rule that numbers the intervals in rising order."""
        return cls(thresholds, np.arange(1, len(thresholds) + 2))

    @classmethod
    def of(cls, options: Options) -> Self:
        return cls.at(np.empty(0))

    @classmethod
    def from_dict(cls, stored: dict[str, Any], shape: tuple[int, int]) -> Self:
        finite_array(stored["thresholds"], (shape[0] - 1,))
        rule = cls(np.array(stored["thresholds"]), np.array(stored["labels"], np.intp))
        if (rule.thresholds[1:] < rule.thresholds[:-1]).any():
            raise ValueError("its thresholds do not rise")
        if sorted(rule.numbers) != list(range(1, shape[0] + 1)):
            raise ValueError("its labels do not number its classes")
        return rule

    def to_dict(self) -> dict[str, Any]:
        lists = {"thresholds": self.thresholds.tolist(), "labels": self.numbers.tolist()}
        return {"rule": "thresholds", **lists}

    def fitted(self, state: Floats, order: Array) -> Self:
        return replace(self, numbers=np.argsort(order) + 1)

    def label_rows(
        self, chunk: Chunk, features: FeatureMap, state: Floats, workspace: Workspace
    ) -> Array:
        values, labels = chunk.values, np.empty(len(chunk.values), label_dtype(len(state)))
        clamp = None if features.clamp is None else in_dtype(features.clamp, values.dtype)

        def label(span: slice) -> None:
            rows = values[span] if clamp is None else values[span].clip(*clamp)
            labels[span] = self.numbers[np.searchsorted(self.thresholds, luma(rows))]

        workspace.backend.threads.map(label, blocks(len(values), CACHE_VALUES))
        return labels

    def boundaries(self, centers: Floats) -> Floats:
        return self.thresholds.astype(np.float64)
