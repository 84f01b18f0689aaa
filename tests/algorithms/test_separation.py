"""The improved FCM's separation term, against its formula."""

from itertools import permutations

import numpy as np
import pytest

import fcmseg
from fcmseg.bench import textbook
from tests.photos import photo


def separated_step(points, centers, m, strength):
    """The next centers, and the objective at those given."""
    count = len(centers)
    pulls = textbook.memberships(textbook.squared_distances(points, centers), m) ** m
    above, below = pulls.T @ points, pulls.sum(axis=0)
    objective = (pulls * textbook.squared_distances(points, centers)).sum()
    gaps = np.linalg.norm(centers[:, None] - centers, axis=2)
    nearest = np.sort(gaps, axis=1)[:, 1]
    for i, j in permutations(range(count), 2):
        e = strength * (min(nearest[i], nearest[j]) / gaps.max()) ** m / (count * (count - 1))
        above[i] -= e * centers[j]
        below[i] -= e
        objective -= e * gaps[i, j] ** 2
    return above / below[:, None], objective


@pytest.mark.parametrize("accelerate", [True, False])
@pytest.mark.parametrize(("name", "m"), [("camera", 2), ("coffee", 2), ("coffee", 1.5)])
def test_a_large_weight_leads_to_the_formulas_fixed_point(name, m, accelerate):
    image = photo(name)[::2, ::2]
    result, without = (
        fcmseg.segment(image, 4, "ifcm", fuzziness=m, separation=s, accelerate=accelerate)
        for s in (3000, 0)
    )
    points = image.reshape(result.labels.size, -1)
    moved, objective = separated_step(points, result.centers, m, 3000)
    assert result.converged
    assert result.centers == pytest.approx(moved, abs=0.003)
    assert result.objective == pytest.approx(objective, rel=1e-5)
    assert np.ptp(result.centers, axis=0).sum() > np.ptp(without.centers, axis=0).sum() + 0.3


@pytest.mark.parametrize("strength", [1, 1e3, 1e9])
@pytest.mark.parametrize("values", [[0, 1, 9, 10], [0, 0, 0, 7, 9, 10], [*range(5), 200]], ids=str)
def test_no_weight_outweighs_a_tiny_image(values, strength):
    image = np.array([values], np.float32)
    result, without = (fcmseg.segment(image, 2, "ifcm", separation=s) for s in (strength, 0))
    assert result.converged
    assert np.array_equal(result.labels, without.labels)
    plain = textbook.step(image.T, result.centers, 2)[1]
    assert (1 - 0.011 * strength) * plain < result.objective < plain
    # The centers that gave the labels are those reported, which lie inside the data.
    assert result.model.features.to_values(result.model.feature_centers) == pytest.approx(
        result.centers, abs=1e-5
    )
