import numpy as np
import pytest
import skfuzzy

from fcmseg.bench import textbook


def test_a_step_matches_a_hand_computation():
    points, centers = np.array([[0.0], [1.0], [3.0]]), np.array([[0.0], [3.0]])
    assert textbook.memberships(textbook.squared_distances(points, centers), 2) == pytest.approx(
        np.array([[1, 0], [0.8, 0.2], [0, 1]])
    )
    moved, objective = textbook.step(points, centers, 2)
    assert moved.ravel() == pytest.approx([0.64 / 1.64, 3.04 / 1.04])
    assert objective == pytest.approx(0.64 + 0.04 * 4)


def test_weights_count_as_repeats():
    rng = np.random.default_rng(0)
    points, weights = rng.integers(0, 256, (30, 3), dtype=np.uint8), rng.integers(1, 5, 30)
    weighted = textbook.step(points, points[:4], 1.7, weights)
    repeated = textbook.step(points.repeat(weights, axis=0), points[:4], 1.7)
    assert weighted[0] == pytest.approx(repeated[0])
    assert weighted[1] == pytest.approx(repeated[1])


def test_fuzziness_near_one_gives_hard_classes():
    points, centers = np.array([[1e-3], [0.9]]), np.array([[0.0], [1.0]])
    distances = textbook.squared_distances(points, centers)
    assert textbook.memberships(distances, 1.001).tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize("m", [1.5, 2, 3])
def test_fit_agrees_with_scikit_fuzzy(m):
    rng = np.random.default_rng(1)
    points = rng.normal(size=(300, 2)) + 5 * rng.integers(0, 3, (300, 1))
    start = points[:3] + 0.1
    centers, iterations = textbook.fit(points, start, m, tol=1e-10)
    shares = textbook.memberships(textbook.squared_distances(points, start), m).T
    theirs, *_, objectives, _, _ = skfuzzy.cmeans(points.T, 3, m, 1e-10, 1000, init=shares)
    assert iterations < 1000
    assert centers == pytest.approx(theirs, abs=1e-7)
    assert textbook.step(points, centers, m)[1] == pytest.approx(objectives[-1])
