"""`fit` on weighted samples, with no image in sight."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest

from fcmseg import InputError, Model, OptionError
from fcmseg.algorithms import fit
from fcmseg.backends import choose_backend
from fcmseg.backends.cpu import CpuBackend
from fcmseg.bench import textbook
from fcmseg.core.chunks import Chunk, Held
from fcmseg.core.samples import collect
from fcmseg.core.workspace import Workspace
from fcmseg.options import CLUSTERINGS, Options
from fcmseg.threads import Threads
from tests.photos import continuous, photo


def samples_of(values, weights=None):
    return collect(Held([Chunk(values, weights)]), choose_backend())


def rows(image):
    return image.reshape(-1, 3)[::7].copy()


@pytest.mark.parametrize("clip", [0, 2])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("algo", CLUSTERINGS)
def test_a_weight_counts_as_that_many_repeats(algo, dtype, clip):
    values = rows(photo("coffee"))[::9].astype(dtype)
    repeats = np.random.default_rng(0).integers(1, 9, len(values))
    options = Options(algo=algo, clusters=4, clip=clip)
    weighted = fit(samples_of(values, repeats.astype(float)), options)
    assert weighted.to_dict() == fit(samples_of(values.repeat(repeats, axis=0)), options).to_dict()


@pytest.mark.parametrize("total", [1e-3, 1, 1e9])
@pytest.mark.parametrize("image", [photo, continuous])
def test_weights_need_not_be_whole(image, total):
    values = rows(image("coffee"))
    weights = np.random.default_rng(0).random(len(values)) * values[:, 2] + 1
    weights *= total / weights.sum()
    model = fit(samples_of(values, weights), Options(clusters=4))
    moved, objective = textbook.step(values.astype(float), model.centers, 2, weights)
    assert model.centers == pytest.approx(moved, abs=0.01)
    assert model.fit.history[-1] == pytest.approx(objective, rel=1e-5)


@pytest.mark.parametrize("algo", ["fcm", "ifcm", "kmeans", "firefly"])
def test_given_centers_choose_the_optimum_and_the_class_count(algo):
    samples = samples_of(np.array([[0], [1], [100], [101], [200], [201]], np.uint8))
    low = fit(samples, Options(algo=algo, fuzziness=1.1), np.array([[5.0], [150]]))
    high = fit(samples, Options(algo=algo, fuzziness=1.1), np.array([[195.0], [50]]))
    assert low.centers.ravel() == pytest.approx([0.5, 150.5], abs=5)
    assert high.centers.ravel() == pytest.approx([50.5, 200.5], abs=5)


def test_one_plain_step_from_given_centers_is_the_textbooks():
    values = rows(continuous("coffee"))
    start = np.array([[10.0, 20, 30], [100, 90, 80], [200, 210, 220]])
    model = fit(samples_of(values), Options(accelerate=False, max_iter=1), start)
    assert model.centers == pytest.approx(
        textbook.step(values.astype(float), start, 2)[0], abs=1e-3
    )


def test_unusable_centers_are_refused():
    samples = samples_of(rows(photo("coffee")))
    for start in np.zeros((2, 2)), np.zeros(3), np.full((2, 3), np.nan):
        with pytest.raises(InputError, match="3 finite numbers"):
            fit(samples, Options(), start)
    with pytest.raises(OptionError, match="no starting centers"):
        fit(samples, Options(algo="kapur"), np.eye(3))


@dataclass(frozen=True)
class Remote:
    """A source that sends all work through pickle, as a cluster does."""

    held: Held

    def map(self, work):
        return self.held.map(pickle.loads(pickle.dumps(work)))

    def transformed(self, change):
        return Remote(self.held.transformed(pickle.loads(pickle.dumps(change))))


@pytest.mark.parametrize("settings", [{}, {"clip": 1, "metric": "mahalanobis"}], ids=str)
@pytest.mark.parametrize("algo", CLUSTERINGS)
def test_all_work_that_a_source_is_given_pickles(algo, settings):
    values, options = rows(continuous("coffee")), Options(algo=algo, clusters=3, **settings)
    source = Remote(Held([Chunk(part) for part in np.array_split(values, 3)]))
    found = fit(collect(source, CpuBackend(Threads(1))), options)
    assert found.centers == pytest.approx(fit(samples_of(values), options).centers, abs=0.1)


@pytest.mark.parametrize("settings", [{}, {"clusters": 20}, {"clip": 3}], ids=str)
@pytest.mark.parametrize("kind", ["grey", "colour", "float"])
@pytest.mark.parametrize("algo", ["fcm", "kapur"])
def test_labels_are_the_same_with_and_without_the_samples_at_hand(algo, kind, settings):
    image = (continuous if kind == "float" else photo)("coffee")[::2]
    pixels = Chunk.of_pixels(image[..., :1] if kind == "grey" else image, image[..., 1] > 30)
    samples, workspace = collect(Held([pixels]), choose_backend()), Workspace(choose_backend())
    model = Model.from_dict(fit(samples, Options(algo=algo, **settings)).to_dict())
    (chunk,) = samples.source.chunks
    labels = model.label(pixels, workspace)
    assert np.array_equal(labels != 0, pixels.valid)
    known = chunk, model.label(chunk, workspace)
    assert np.array_equal(model.label(pixels, workspace, known), labels)
