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
# Those that have the stable ABI, the newest first.
PYTHONS = os.environ.get("FCMSEG_TEST_PYTHONS", "").split()


def install(python, *arguments, **environment):
    subprocess.run([python, "-m", "venv", "--without-pip", "venv"], check=True)
    command = [*PIP, "--python", "venv", "install", "--no-compile", *arguments]
    subprocess.run(command, check=True, env=os.environ | environment)


def from_a_wheel(folder):
    """The oldest Python builds it, and the newest installs it with no compiler to be found."""
    pythons = PYTHONS or [sys.executable]
    make = ["make", "--directory", ROOT, "wheel", f"PYTHON={pythons[-1]}", f"DIST={folder}"]
    subprocess.run(make, check=True)
    (wheel,) = folder.glob("fcmseg-*.whl")
    assert "-manylinux" in wheel.name
    assert ("-cp312-abi3-" in wheel.name) == bool(PYTHONS)
    install(pythons[0], "--only-binary", ":all:", wheel, PATH=str(folder))


def from_a_git_url(_folder):
    """Where there is clang, it builds this one, and may give no warning."""
    url = f"git+{ROOT.as_uri()}"
    if clang := shutil.which("clang++"):
        install(sys.executable, "-Ccmake.define.FCMSEG_WERROR=ON", url, CXX=clang)
    else:
        install(sys.executable, url)


def names(folder, pattern):
    return sorted(path.relative_to(folder) for path in folder.glob(pattern))


@pytest.mark.parametrize("install_it", [from_a_wheel, from_a_git_url])
def test_an_install_runs_the_main_job(install_it, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.delenv("FCMSEG_DEVICE")
    install_it(tmp_path)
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
