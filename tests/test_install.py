"""Installed as a user would, in a new environment outside the checkout, it runs the main job."""

import json
import os
import shutil
import subprocess
import sys

import imageio.v3 as iio
import pytest
from skimage.metrics import peak_signal_noise_ratio

from tests.data import ROOT, SAMPLE_IMAGES

pytestmark = pytest.mark.skipif(
    os.environ.get("FCMSEG_TEST_INSTALL") != "1",
    reason="downloads and compiles: run `make test-install`",
)
PIP = [sys.executable, "-m", "pip", "--quiet"]


def built_wheel(folder):
    subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", folder, ROOT], check=True)
    (wheel,) = folder.glob("fcmseg-*.whl")
    return wheel


def git_url(_folder):
    return f"git+{ROOT.as_uri()}"


def names(folder, pattern):
    return sorted(path.relative_to(folder) for path in folder.glob(pattern))


@pytest.mark.parametrize("source", [built_wheel, git_url])
def test_an_install_runs_the_main_job(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.delenv("FCMSEG_DEVICE")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "venv"], check=True)
    install = [*PIP, "--python", "venv", "install", "--no-compile", source(tmp_path)]
    subprocess.run(install, check=True)
    shutil.copy(SAMPLE_IMAGES / "astronaut.png", "img.png")

    job = ["venv/bin/fcmseg", "segment", "img.png", "--algo", "ifcm", "--clusters", "8"]
    subprocess.run(job, check=True)

    report = json.loads((tmp_path / "img_ifcm8.json").read_text())
    psnr = peak_signal_noise_ratio(iio.imread("img.png"), iio.imread("img_ifcm8.png", mode="RGB"))
    assert report["clusters"] == 8
    assert report["psnr"] == pytest.approx(psnr)
    (package,) = tmp_path.glob("venv/lib/*/site-packages/fcmseg")
    for folder in "common", "cluster", "spatial":
        ours = names(ROOT / "kernels" / folder, "**/*")
        assert names(package / "kernels" / folder, "**/*") == ours != []
    assert names(package / "sample_images", "*.*") == names(SAMPLE_IMAGES, "*.*")
