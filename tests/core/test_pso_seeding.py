import numpy as np
import pytest

from fcmseg.core.seeding import pso_seeds

LOW, HIGH = np.array([0.0, -5.0]), np.array([10.0, 5.0])


def seeds_for(points, seed):
    def objective(centers):
        return np.square(centers[:, :, None] - points).sum(axis=3).min(axis=1).sum(axis=1)

    return pso_seeds(objective, LOW, HIGH, len(points), np.random.default_rng(seed))


@pytest.mark.parametrize("seed", range(3))
def test_the_swarm_finds_separate_groups(seed):
    points = np.array([[1.0, -4.0], [5.0, 0.0], [9.0, 3.0]])
    seeds = seeds_for(points, seed)
    assert seeds[seeds[:, 0].argsort()] == pytest.approx(points, abs=0.05)


def test_seeds_stay_in_the_box_and_repeat_with_the_seed():
    points = np.array([[-50.0, 0.0], [60.0, 60.0]])
    seeds = seeds_for(points, 0)
    assert ((seeds >= LOW) & (seeds <= HIGH)).all()
    assert seeds.tolist() == seeds_for(points, 0).tolist()
