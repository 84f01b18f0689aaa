"""The suite `accuracy`, through the command."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from fcmseg.options import CLUSTERINGS
from tests.cli.helpers import invoke, report, save, stripes

TRUTH = "--truth", "{dir}/{stem}_truth.png"


@pytest.fixture(autouse=True)
def without_peers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for module in "ants", "sklearn.cluster", "sklearn.mixture", "sklearn.ensemble":
        monkeypatch.setitem(sys.modules, module, None)


def labelled(name, truth, shown, noise=25):
    pixels = np.random.default_rng(len(name)).normal(60 + 60 * shown, noise)
    save(f"{name}.png", pixels.clip(0, 255).astype(np.uint8))
    save(f"{name}_truth.png", truth.astype(np.uint8))


def tables(*arguments):
    run = invoke("bench", "--suite", "accuracy", "--runs", 1, "--json", *TRUTH, *arguments)
    found = json.loads(run.stdout)["tables"]
    return [({row["method"]: row for row in each["rows"]}, each["notes"]) for each in found]


def test_each_algorithm_is_scored_as_segment_scores_it():
    labelled("in/a", stripes((30, 30)), stripes((30, 30)))
    labelled("in/bb", 9 + stripes((30, 40)) // 2, stripes((30, 40)) // 2)
    (rows, notes), (trained, _) = tables("in")
    assert rows.keys() >= set(CLUSTERINGS)
    assert sum("not installed" in note for note in notes) == 3
    own = [
        report(name, "--algo", "gmm", "-c", count, *TRUTH)["truth"]
        for name, count in [("in/a.png", 3), ("in/bb.png", 2)]
    ]
    shares = [each["accuracy"] for each in own]
    assert [image["accuracy"] for image in rows["gmm"]["images"]] == shares
    assert rows["gmm"]["accuracy"] == pytest.approx(np.mean(shares))
    assert rows["gmm"]["worst"] == min(shares) < 0.9
    assert rows["gmm"]["dice"] == pytest.approx(np.mean([np.mean(each["dice"]) for each in own]))
    assert trained["gmm"]["accuracy"] == pytest.approx(np.mean(shares), abs=0.1)


def test_numbered_objects_are_scored_by_the_foreground_s_dice():
    truth = np.zeros((40, 40), int)
    truth[2:8, 2:8], truth[20:26, 20:26], truth[30:36, 2:8] = 1, 2, 3
    labelled("a", truth, (truth % 3 != 0) * 2, noise=3)
    rows, _ = tables("a.png", "a_truth.png")[0]
    assert rows["kmeans"]["dice"] == pytest.approx(0.8)
    assert [image["clusters"] for image in rows["kmeans"]["images"]] == [2]


def test_a_peer_gets_the_masked_pixels_and_one_that_fails_is_named(monkeypatch):
    def k_means(clusters, random_state):
        assert clusters == 2
        return SimpleNamespace(fit_predict=lambda points: points[:, 0] > 0)

    monkeypatch.setitem(sys.modules, "sklearn.cluster", SimpleNamespace(KMeans=k_means))
    monkeypatch.setitem(sys.modules, "sklearn.mixture", SimpleNamespace())
    monkeypatch.setitem(sys.modules, "ants", SimpleNamespace())
    labelled("a", stripes((30, 30)), stripes((30, 30)), noise=3)
    rows, notes = tables("a.png", "--mask", "a_truth.png")[0]
    assert rows["scikit-learn KMeans"]["accuracy"] == 1
    assert "GaussianMixture failed on a.png" in notes[-1]
    assert "ANTs Atropos" not in rows  # which is for volumes


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--suite", "accuracy", "a.png"], 2, "needs images"),
        (["--suite", "accuracy", *TRUTH], 2, "needs images"),
        (["a.png", *TRUTH], 2, "is for --suite accuracy"),
        (["--suite", "accuracy", "a.png", "--truth", "a.png"], 2, "themselves"),
        (["--suite", "accuracy", "a.png", "--truth", "b.png"], 1, "Cannot open b.png"),
        (["--suite", "accuracy", "a.png", *TRUTH], 1, "a.png has 1 value"),
        (["--suite", "accuracy", "a.png", *TRUTH, "--plot", "a_truth.png", "--force"], 1, "input"),
    ],
)
def test_bad_requests_are_refused(arguments, status, message):
    labelled("a", 0 * stripes(), stripes())
    assert message in invoke("bench", *arguments, status=status).stderr
