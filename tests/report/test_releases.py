"""The reports that earlier releases wrote stay usable. Never edit those files."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.cli.helpers import report, segment
from tests.data import SAMPLE_IMAGES

STORED = Path(__file__).parent / "release_0_1_0"
REPORTS = [path for path in sorted(STORED.glob("*.json")) if not path.name.startswith("stripes")]


@pytest.fixture(autouse=True)
def images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "coffee.png", "cell.png":
        os.utime(shutil.copy(SAMPLE_IMAGES / name, name), (1e9, 1e9))


@pytest.mark.parametrize("path", REPORTS, ids=lambda path: path.stem)
def test_a_model_labels_its_own_image_as_it_did(path):
    stored = json.loads(path.read_text())
    applied = report(stored["input"], "--model", path)

    assert applied["model"].items() >= stored["model"].items()
    if stored.get("strength"):  # which stored no histograms, so they are learnt again
        assert applied["model"]["spatial"]["strength"] == stored["strength"]
        assert np.allclose(applied["counts"], stored["counts"], rtol=0.03)
    else:
        assert np.allclose(applied["counts"], stored["counts"], rtol=0, atol=2)
        assert applied["psnr"] == pytest.approx(stored["psnr"])


def test_a_finished_run_is_skipped():
    arguments = "cell.png", "--algo", "kmeans", "-c", 3, "--labels"
    segment(*arguments)
    shutil.copy(STORED / "cell_kmeans3.json", ".")
    stored = json.loads((STORED / "cell_kmeans3.json").read_text())

    assert report(*arguments, "--skip-existing") == stored
