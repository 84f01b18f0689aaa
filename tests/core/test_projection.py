"""Summaries along a few directions, against the same points in all their channels."""

import numpy as np
import pytest

from fcmseg.core.features import FeatureMap
from fcmseg.core.projection import MIN_DIRECTIONS, find_projection
from fcmseg.core.rules.fuzzy import FuzzyRule
from fcmseg.core.rules.hard import HardRule, nearest_center
from fcmseg.core.sampling import Draw
from fcmseg.core.summary import Summary
from fcmseg.threads import Threads


def draw(rank, channels=120, count=3000):
    rng = np.random.default_rng(rank)
    signal = rng.standard_normal((count, rank)) @ rng.standard_normal((rank, channels))
    values = (signal + 0.05 * rng.standard_normal(signal.shape)).astype(np.float32)
    return Draw(values, rng.integers(1, 9, count).astype(float), np.ones(count))


def project(rows, clusters):
    return find_projection(rows, FeatureMap.identity(rows.values.shape[1]), clusters, Threads(2))


@pytest.mark.parametrize(("rank", "kept"), [(3, MIN_DIRECTIONS), (25, 25)])
def test_the_signal_is_kept_and_the_noise_is_not(rank, kept):
    rows = draw(rank)
    projection = project(rows, 30)
    assert projection.basis.T @ projection.basis == pytest.approx(np.eye(kept), abs=1e-9)
    assert np.square(projection.summary.residuals).mean() < 120 * 0.05**2


@pytest.mark.parametrize(
    "rule", [HardRule(), FuzzyRule(2), FuzzyRule(1.3)], ids=["hard", "2", "1.3"]
)
def test_centers_in_the_span_have_the_objective_of_all_the_channels(rule):
    rows = draw(40)
    projection = project(rows, 6)
    narrow, wide = projection.summary, Summary(rows.values, rows.weights, Threads(1))
    centers = np.stack([narrow.points[:6], narrow.points[6:12]])
    found = rule.step(narrow.loaded.sums, centers)
    expected = rule.step(wide.loaded.sums, centers @ projection.basis.T)
    assert found.objectives == pytest.approx(expected.objectives, rel=1e-5)
    assert found.moved == pytest.approx(expected.moved @ projection.basis, abs=1e-3)
    labels = nearest_center(wide.loaded, centers[0] @ projection.basis.T)
    assert (nearest_center(narrow.loaded, centers[0]) == labels).all()


def test_a_far_value_keeps_all_the_channels():
    rows = draw(3)
    rows.values[::100] = 1e9
    assert project(rows, 6) is None
