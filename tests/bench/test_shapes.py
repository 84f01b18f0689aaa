"""The suite of many classes and bands, on tiny images. Its timings are not looked at."""

import numpy as np
import pytest
from scipy.cluster import vq

from fcmseg.bench import peers, pictures, shapes, textbook
from fcmseg.bench.table import Timing
from fcmseg.bench.timing import Setup


@pytest.mark.parametrize(
    ("kmeans", "fcm", "faiss", "lead", "met"),
    [
        (1, 5, 1, -0.03, True),
        (1.01, 5, 1, 0, False),
        (1, 5.1, 1, 0, False),
        (1, 5, 1, -0.04, False),
        (0.009, 0.01, 0.005, 0, True),
    ],
)
def test_a_case_must_meet_every_target(kmeans, fcm, faiss, lead, met):
    assert shapes.judge(*(Timing((each,)) for each in (kmeans, fcm, faiss)), lead)["met"] is met


@pytest.mark.filterwarnings("ignore:One of the clusters is empty")
def test_every_case_is_scored_against_the_peers_that_are_there(monkeypatch):
    def one_step(_, points, clusters):
        return vq.kmeans2(points.astype(float), points[:clusters].astype(float), 1)

    monkeypatch.setattr(peers, "FAISS", peers.Library("faiss", "scipy", one_step))
    monkeypatch.setattr(shapes, "PEERS", (peers.FAISS, peers.INTELEX._replace(module="absent")))
    cases, growth = shapes.run(Setup(runs=1), scale=0.03)
    *rows, mean = cases.rows
    assert [row["clusters"] for row in rows] == [8, 256, 64, 256, 8, 32, 16, 64]
    assert all(row["psnr_lead"] > 0.1 for row in rows)
    assert mean["speedup"] == pytest.approx(np.prod([row["speedup"] for row in rows]) ** (1 / 8))
    assert sum("scikit-learn-intelex is not installed" in note for note in cases.notes) == 1
    assert [row["met"] for row in growth.rows] == [row["ratio"] <= 12 for row in growth.rows]


@pytest.mark.parametrize("channels", [3, 40])
def test_the_squared_error_is_that_of_the_nearest_centers(channels):
    rng = np.random.default_rng(0)
    picture = pictures.named(rng.integers(0, 20, (90, 70, channels), np.uint8))
    centers = rng.uniform(0, 20, (5, channels))
    expected = textbook.squared_distances(picture.points, centers).min(axis=1).sum()
    assert picture.squared_error(centers) == pytest.approx(expected)
