"""Joint fits, saved models, the choice of c and scores against a truth."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from fcmseg.options import AUTO_CLUSTERS, METRICS, SPACES
from tests.cli.helpers import load, photo, report, reports, save, segment, stripes
from tests.data import ROOT, SAMPLE_IMAGES
from tests.pipeline.helpers import diagonals, noisy

FORMAT_1 = ROOT / "tests" / "report" / "release_0_1_0" / "stripes_fcm3.json"


@pytest.fixture(scope="module")
def coffee():
    return load(SAMPLE_IMAGES / "coffee.png")[::6, ::6]


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("space", SPACES)
def test_a_model_labels_a_crop_as_the_fit_labelled_that_region(coffee, space, metric):
    save("whole.png", coffee)
    save("crop.png", coffee[10:40, 20:50])
    fit = report("whole.png", "-c", 5, "-m", 1.7, "--space", space, "--metric", metric, "--labels")
    applied = report("crop.png", "--model", "whole_fcm5.json", "--labels")
    assert np.array_equal(load("crop_fcm5_labels.png"), load("whole_fcm5_labels.png")[10:40, 20:50])
    assert applied["model"] == fit["model"]
    assert (applied["options"]["space"], applied["options"]["fuzziness"]) == (space, 1.7)


def test_a_model_brings_its_algorithm_and_bands_and_says_what_it_overrules(coffee):
    save("a.png", coffee)
    fit = report("a.png", "--algo", "kapur", "-c", 4, "--bands", 2)
    run = segment("a.png", "--model", "a_kapur4.json", "-c", 8, "--tag", "again")
    assert "--clusters has no effect with --model" in run.stderr
    assert json.loads(Path("a_kapur4_again.json").read_text())["counts"] == fit["counts"]


def test_a_report_of_format_1_is_still_a_model():
    photo("a.png", seed=5)
    applied = report("a.png", "--model", FORMAT_1, "--labels")
    assert np.allclose(applied["centers"], json.loads(FORMAT_1.read_text())["centers"])
    assert np.array_equal(load(applied["outputs"]["labels"]), stripes() + 1)


def test_todays_report_keeps_every_key_of_format_1():
    photo("a.png")
    assert set(json.loads(FORMAT_1.read_text())) <= set(report("a.png", "-c", 3))


@pytest.mark.parametrize(
    ("pixels", "cause"),
    [(np.zeros((5, 5), np.uint8), "channel"), (np.zeros((5, 5, 3), np.uint16), "uint16")],
)
def test_a_model_that_does_not_fit_the_image_is_refused(pixels, cause):
    np.save("a.npy", pixels)
    assert cause in report("a.npy", "--model", FORMAT_1, status=1)["error"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 2}, "Upgrade fcmseg"),
        ({"format": None}, "not a report"),
        ({"model": {}}, "model.json"),
        ({"options": {"algo": "magic"}}, "model.json"),
    ],
)
def test_a_newer_or_damaged_model_is_refused(change, cause):
    photo("a.png")
    Path("model.json").write_text(json.dumps(json.loads(FORMAT_1.read_text()) | change))
    assert cause in report("a.png", "--model", "model.json", status=1)["error"]


def test_an_sfcm_model_smooths_another_image():
    save("a.png", noisy())
    save("b.png", noisy(seed=1))
    fit = report("a.png", "--algo", "sfcm", "-c", 3)
    applied = report("b.png", "--model", "a_sfcm3.json", "--labels")

    assert applied["model"] == fit["model"]
    assert np.mean(load("b_sfcm3_labels.png") == diagonals()) > 0.99


@pytest.mark.parametrize("algo", ["fcm", "kmeans"])
def test_a_joint_fit_equals_the_fit_of_the_images_side_by_side(coffee, algo):
    save("whole.png", coffee)
    save("parts/left.png", coffee[:, :30])
    save("parts/right.png", coffee[:, 30:])
    whole = report("whole.png", "--algo", algo, "-c", 5, "--labels")
    parts = reports("parts", "--algo", algo, "-c", 5, "--labels", "--joint")
    assert parts[0]["centers"] == parts[1]["centers"]
    assert np.allclose(parts[0]["centers"], whole["centers"], atol=0.02)
    joined = np.hstack([load(part["outputs"]["labels"]) for part in parts])
    assert np.array_equal(joined, load(whole["outputs"]["labels"]))


def test_a_joint_fit_goes_on_without_a_bad_file():
    photo("a.png")
    photo("c.png", seed=1)
    first, bad, last = reports("a.png", "b.png", "c.png", "--joint", status=1)
    assert first["centers"] == last["centers"]
    assert "b.png" in bad["error"]
    assert "b.png" in report("b.png", "--joint", status=1)["error"]


def test_a_joint_fit_of_unlike_images_is_refused():
    save("grey.png", photo("a.png")[..., 0].copy())
    run = segment("a.png", "grey.png", "--joint", status=1)
    assert run.stderr.count("channel") >= 1
    assert run.stderr.count("Error") == 1


def test_automatic_clusters_show_every_score():
    photo("a.png", shape=(60, 60))
    printed = segment("a.png", "-c", "auto").stdout
    stored = json.loads(Path("a_fcmauto.json").read_text())
    assert (stored["clusters"], stored["options"]["clusters"]) == (3, "auto")
    assert list(stored["cluster_scores"]) == list(map(str, AUTO_CLUSTERS))
    assert all(re.search(rf"^ +{c} +-?\d", printed, re.MULTILINE) for c in AUTO_CLUSTERS)
    assert re.search(r"^ +3 .*chosen", printed, re.MULTILINE)
    assert stored["warnings"] == []


def test_automatic_clusters_say_when_none_stands_out():
    save("ramp.png", np.tile(np.arange(256, dtype=np.uint8), (8, 1)))
    assert "stands out" in segment("ramp.png", "-c", "auto").stderr


def test_truth_is_matched_to_the_labels():
    photo("a.png")
    truth = np.array([7, 0, 3], np.uint8)[stripes()]
    truth[:, 0] = 0
    save("a_truth.png", truth)
    printed = segment("a.png", "-c", 3, "--truth", "{dir}/{stem}_truth.png").stdout
    scores = json.loads(Path("a_fcm3.json").read_text())["truth"]
    assert scores["accuracy"] == pytest.approx(17 / 18)
    assert scores["dice"] == pytest.approx([10 / 11, 12 / 13, 1])
    assert "94.44%" in printed
