"""Fuzzy c-means: u_k is in proportion to d_k^(-2 / (m - 1)), and a sample weighs w u_k^m."""

import math
from typing import Any, Self

from fcmseg.arrays import Floats
from fcmseg.backends.protocol import RuleKernel
from fcmseg.core.rules import Rule, Step
from fcmseg.core.workspace import Pass
from fcmseg.options import Options
from fcmseg.records import record


@record
class FuzzyRule(Rule):
    """Bezdek's update, with the fuzziness `m`."""

    m: float
    is_fuzzy = True

    @classmethod
    def of(cls, options: Options) -> Self:
        return cls(options.m)

    @classmethod
    def from_dict(cls, stored: dict[str, Any], shape: tuple[int, int]) -> Self:
        return cls.of(Options(clusters=max(shape[0], 2), fuzziness=float(stored["m"])))

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"m": self.m}

    def kernel(self, state: Floats) -> RuleKernel:
        columns = state.shape[-1] + 1
        if self.m == 2:
            return RuleKernel("quadratic", columns)
        return RuleKernel("power", columns, (self.m, 1 / (self.m - 1), self._gain(state)))

    def step(self, full_pass: Pass, states: Floats) -> Step:
        step, gain = super().step(full_pass, states), self._gain(states)
        return Step(step.moved, step.objectives / 2**gain, step.weights / 2**gain) if gain else step

    def why_centers_coincide(self, channels: int) -> str:
        # In d channels, noise keeps centers apart only below m = d / (d - 2).
        lower = 1 + float(f"{min(1 / channels, (self.m - 1) / 2):.1g}")
        return (
            f"at -m {self.m:g}, the other centers coincide with theirs. "
            f"Use a lower -m, such as {lower:g}, or --algo kmeans."
        )

    def _gain(self, state: Floats) -> float:
        """Return the power of two that lifts c^-m, the least weight that matters, to 2^-100."""
        return max(0.0, round(self.m * math.log2(state.shape[-2])) - 100.0)
