"""The quasi-Newton moves, against BFGS written with a whole matrix."""

import numpy as np
import pytest

from fcmseg.core.rules import Step
from fcmseg.core.solver import MAX_CONTRACTION, MEMORY, QuasiNewton, newton_matrix


def test_moves_are_those_of_bfgs_over_the_last_pairs():
    rng, size = np.random.default_rng(0), 120
    modes = np.linalg.qr(rng.standard_normal((size, size))).Q
    curvature = (modes * np.geomspace(0.5, 30, size)) @ modes.T
    weights = rng.uniform(30, 90, (size // 2, 1))
    first = np.diag(rng.uniform(0.5, 1, size))
    accelerator, position, pairs = QuasiNewton(first), rng.standard_normal(size), []
    for _ in range(MEMORY + 8):
        downhill = -curvature @ position
        move = accelerator.propose(downhill.reshape(-1, 2) / weights, weights).ravel()
        inverse = first
        for moved, change in pairs[-MEMORY:]:
            left = np.eye(size) - np.outer(moved, change) / (moved @ change)
            inverse = left @ inverse @ left.T + np.outer(moved, moved) / (moved @ change)
        assert move == pytest.approx(inverse @ downhill, rel=1e-6, abs=1e-9 * np.abs(move).max())
        pairs.append((move, curvature @ move))
        position = position + move


def test_moves_lengthen_downhill_where_the_objective_bends_down():
    accelerator, position, moves = QuasiNewton(), np.array([[1e-3]]), []
    for _ in range(4):
        moves.append(accelerator.propose(0.01 * position, np.ones((1, 1))).item())
        position = position + moves[-1]
    assert moves[0] > 0
    assert (np.divide(moves[1:], moves[:-1]) > 4).all()


def test_no_move_exceeds_its_reach():
    move = QuasiNewton(50 * np.eye(2)).propose(np.array([[1.0, -2]]), np.ones((1, 1)), reach=4)
    assert move.tolist() == [[2, -4]]


def test_the_newton_matrix_points_downhill_even_on_a_saddle():
    rates, weights = np.array([0.5, 1.3]), np.array([[2.0], [5]])

    def update(centers):
        return Step(centers * rates[:, None], None, np.broadcast_to(weights, centers.shape))

    expected = 1 / (weights.ravel() * (1 - MAX_CONTRACTION * np.array([0.5, 1])))
    assert newton_matrix(update, np.zeros((2, 1)), 0.01) == pytest.approx(np.diag(expected))
