"""Under every algorithm, each option either changes the result or warns that it does not."""

import numpy as np
import pytest

import fcmseg
from fcmseg.keywords import in_keywords
from fcmseg.options import ALGORITHMS, DEFAULTS, SCREENING, flag
from tests.photos import photo

SWARM = {"init": "firefly", "swarm_iterations": 10}
# Each option's changed value, and the settings under which it can show.
CHANGES = {
    "init": ("random", {}),
    "fuzziness": (1.5, {}),
    "tol": (0.2, {}),
    "max_iter": (1, {"tol": 1e-5}),
    "seed": (5, {"swarm_iterations": 10}),
    "accelerate": (False, {}),
    "radius": (90, {"init": "distance"}),
    "separation": (50, {}),
    "smoothing": (9, {}),
    "bias": (True, {}),
    "space": ("lab", {}),
    "metric": ("mahalanobis", {}),
    "clip": (5, {}),
    "min_size": (500, {}),
    "peak": (300, {}),
    "fireflies": (3, SWARM),
    "swarm_iterations": (1, {"init": "firefly"}),
    "beta0": (1, SWARM),
    "gamma": (900, SWARM),
    "alpha": (0.01, SWARM),
}


@pytest.fixture(scope="module")
def noisy():
    regions = photo("coffee")[::5, ::5] // 128 * 120 + 60
    return (regions + np.random.default_rng(0).normal(0, 30, regions.shape)).clip(0, 255) // 1


def outcome(result):
    memberships = result.validity and result.memberships().tobytes()
    return result.model.fit.history, result.labels.tobytes(), result.psnr, memberships


def test_every_option_is_tried():
    """Those of screening are tried in tests/pipeline/screening, and centers in test_given.py."""
    assert {"algo", "clusters", "centers", "fixed", *CHANGES, *SCREENING} == set(DEFAULTS)


@pytest.mark.parametrize("name", CHANGES)
@pytest.mark.parametrize("algo", ALGORITHMS)
def test_an_option_has_an_effect_or_warns(noisy, algo, name):
    value, settings = CHANGES[name]
    shading = np.linspace(0.5, 1, len(noisy))[:, None, None] if name == "bias" else 1
    image = (noisy * shading).astype(np.uint8)
    usual = fcmseg.segment(image, 7, algo, **settings)
    changed = fcmseg.segment(image, 7, algo, **settings, **{name: value})
    warns = in_keywords(f"{flag(name)} has no effect with --algo {algo}.") in changed.warnings
    assert warns == (outcome(changed) == outcome(usual))


@pytest.mark.parametrize("settings", [{"tol": 0.2}, {"accelerate": False}], ids=str)
@pytest.mark.parametrize("smoothing", [0, "auto"])
def test_sfcm_fits_by_value_with_the_solvers_options(smoothing, settings):
    clean = photo("coffee")[::9, ::9].repeat(8, axis=0).repeat(8, axis=1)
    result = fcmseg.segment(clean, 5, "sfcm", smoothing=smoothing, **settings)
    plain = fcmseg.segment(clean, 5, "fcm", **settings)
    assert result.model.fit == plain.model.fit
    assert smoothing or outcome(result) == outcome(plain)
    assert result.warnings == []


def test_choosing_the_class_count_uses_the_seed_and_the_metric(noisy):
    result = fcmseg.segment(noisy, "auto", "kapur", seed=3, metric="diagonal")
    assert result.model.fit.scores != fcmseg.segment(noisy, "auto", "kapur").model.fit.scores
    assert not any("no effect" in warning for warning in result.warnings)
