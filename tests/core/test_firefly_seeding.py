import imageio.v3 as iio
import numpy as np
import pytest

from fcmseg.core.cuts import KapurCriterion, firefly_cuts, kapur_cuts
from fcmseg.options import Options
from tests.data import SAMPLE_IMAGES, outside_data

PAPER = {"fireflies": 60, "swarm_iterations": 200, "beta0": 0.2, "gamma": 1.0, "alpha": 0.5}


def histogram(path):
    counts = np.bincount(iio.imread(path, mode="L").ravel())
    return counts[counts > 0]


def gap(weights, count, seed, **changes):
    options = Options(**PAPER | changes)
    cuts, entropy = firefly_cuts(weights, count, np.random.default_rng(seed), options)
    assert len(cuts) == count
    assert (np.diff(np.r_[-1, cuts, len(weights) - 1]) > 0).all()
    assert entropy == pytest.approx(KapurCriterion(weights).of_cuts(cuts))
    return KapurCriterion(weights).of_cuts(kapur_cuts(weights, count + 1)) - entropy


@pytest.mark.parametrize("count", range(3, 8))
@pytest.mark.parametrize("folder", [None, "kodak"])
def test_the_swarm_comes_close_to_the_optimum(folder, count):
    paths = sorted((outside_data(folder) if folder else SAMPLE_IMAGES).glob("*.png"))
    gaps = [gap(weights, count, seed) for weights in map(histogram, paths) for seed in range(3)]
    assert min(gaps) > -1e-9
    assert np.mean(gaps) < 0.02


@pytest.mark.parametrize(
    "crippled", [{"swarm_iterations": 1}, {"beta0": 0, "alpha": 0}, {"gamma": 1e9, "alpha": 0}]
)
def test_it_is_the_swarm_that_finds_it(crippled):
    assert gap(histogram(SAMPLE_IMAGES / "camera.png"), 7, 0, **crippled) > 0.1


def test_attraction_alone_improves_the_swarm():
    weights = histogram(SAMPLE_IMAGES / "camera.png")
    assert gap(weights, 7, 0, alpha=0) < gap(weights, 7, 0, alpha=0, beta0=0) - 0.1


@pytest.mark.parametrize("levels", [1, 3, 4])
def test_few_levels_are_all_cut_apart(levels):
    cuts, entropy = firefly_cuts(np.full(levels, 5), 3, np.random.default_rng(0), Options(**PAPER))
    assert cuts.tolist() == list(range(levels - 1))
    assert entropy == pytest.approx(0)
