"""How near the fixed point a fit ends, and in how many passes."""

import numpy as np
import pytest

import fcmseg
from fcmseg.backends._native import instruction_sets
from fcmseg.bench import textbook
from fcmseg.core.rules import Step
from fcmseg.core.rules.fuzzy import FuzzyRule
from fcmseg.core.solver import QuasiNewton, Stop, solve
from tests.photos import continuous, distance_to_fixed_point, photo


@pytest.mark.parametrize(
    ("algo", "m", "clusters", "most"),
    [
        ("fcm", 2, 8, 6),
        ("fcm", 2, 16, 10),
        ("fcm", 2, 64, 200),
        ("fcm", 2, 256, 400),
        ("fcm", 1.5, 64, 200),
        ("fcm", 3, 32, 300),
        ("ifcm", 2, 8, 6),
        ("ifcm", 2, 128, 400),
        ("kmeans", 2, 8, 25),
        ("kmeans", 2, 128, 150),
        ("firefly", 2, 8, 60),
    ],
)
def test_a_photo_takes_few_full_passes(algo, m, clusters, most):
    result = fcmseg.segment(photo("astronaut"), clusters, algo, fuzziness=m)
    assert result.converged
    assert result.iterations <= most
    assert len(result.centers) == clusters
    assert (np.diff(result.model.fit.history) <= 2e-6 * result.objective).all()


@pytest.mark.parametrize("init", ["auto", "pso"])
def test_kmeans_on_large_continuous_data_takes_few_full_passes(init):
    image = photo("coffee").repeat(2, axis=0).repeat(2, axis=1).astype(np.float32)
    image += 2 * np.random.default_rng(0).standard_normal(image.shape, np.float32)
    result = fcmseg.segment(image, 8, "kmeans", init=init, tol=1e-5)
    assert result.iterations <= 15
    assert result.centers == pytest.approx(result.means, abs=0.005)


@pytest.mark.parametrize(
    ("name", "step", "clusters"),
    [("camera", 1, count) for count in (3, 8, 12, 24, 48)]
    + [("cell", 1, 8), ("cell", 1, 40), ("coffee", 4, 24), ("astronaut", 4, 48)],
)
def test_slow_modes_do_not_end_a_fit_early(name, step, clusters):
    image = photo(name)[::step, ::step]
    centers = fcmseg.segment(image, clusters, tol="auto" if image.ndim == 2 else 1e-5).centers
    assert distance_to_fixed_point(image, centers, 2) < 0.01


@pytest.mark.parametrize("isa", instruction_sets())
def test_rounding_noise_does_not_keep_a_fit_going(isa, monkeypatch):
    monkeypatch.setenv("FCMSEG_ISA", isa)
    # At this m, centers sit on single colours, where the update magnifies float32's rounding.
    assert fcmseg.segment(photo("coffee")[::3, ::3], 64, fuzziness=5).converged


def test_an_update_that_is_only_noise_does_not_keep_a_fit_going():
    rng, stop = (
        np.random.default_rng(0),
        Stop(tol=1e-5, max_iter=1000, span=1, weight=1, slowness=20),
    )

    def update(centers):
        moved = centers / 2 + rng.uniform(-2e-6, 2e-6, centers.shape)
        return Step(moved, 1 + np.square(centers).sum(axis=(1, 2)), np.ones((1, 40, 1)))

    update.rule = FuzzyRule(5)
    solution = solve(update, np.full((40, 3), 0.1), stop, QuasiNewton())
    assert solution.converged
    assert np.abs(solution.state).max() < 2e-5


def test_a_far_fill_value_costs_the_signal_no_accuracy():
    signal = photo("coffee")[::2, ::2]
    filled = np.vstack([signal, np.full_like(signal[:40], -30000, np.int16)])
    centers = fcmseg.segment(filled, 7, nodata=None).centers
    assert centers[0] == pytest.approx(-30000, abs=0.01)
    assert distance_to_fixed_point(signal, centers[1:], 2) < 0.02


@pytest.mark.parametrize("settings", [{}, {"tol": 0.02}, {"max_iter": 2}], ids=str)
@pytest.mark.parametrize("accelerate", [True, False])
@pytest.mark.parametrize("algo", ["fcm", "kmeans"])
def test_the_objective_is_that_of_the_centers_returned(algo, accelerate, settings):
    image = continuous("coffee")[::3, ::3]
    result = fcmseg.segment(image, 6, algo, init="random", accelerate=accelerate, **settings)
    points = image.reshape(-1, 3)
    if algo == "fcm":
        expected = textbook.step(points, result.centers, 2)[1]
    else:
        expected = textbook.squared_distances(points, result.centers).min(axis=1).sum()
    assert result.objective == pytest.approx(expected, rel=2e-6)


@pytest.mark.parametrize("far", [[-5.6e14], [-5.6e14, 5.6e14], [1e30]], ids=str)
def test_what_was_learnt_on_the_way_to_an_outlier_does_not_stall_the_rest(far):
    values = np.array([0, *far, *[1] * 1550], np.float32)
    result = fcmseg.segment(values, len(far) + 1, "ifcm")
    assert result.converged
    assert result.iterations < 30


def test_running_out_of_iterations_is_reported():
    result = fcmseg.segment(photo("camera"), 8, "ifcm", max_iter=3)
    assert (result.converged, result.iterations) == (False, 3)
    assert result.warnings == ["Not converged after 3 iterations. Raise max_iter."]
