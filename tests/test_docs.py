"""The examples in the README, the docs and `--help` run, and the docs' links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile
import zarr

from fcmseg.cli import main
from fcmseg.cli.segment import RECIPES
from tests.cli.helpers import invoke, photo, save, stripes
from tests.data import ROOT, SAMPLE_IMAGES

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(text):
    lines = re.findall(r"^\s*fcmseg ([^|\n]*)", text, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


SHELL = {f"{page.name}-{n}": text for page in PAGES for n, text in enumerate(blocks(page, "sh"))}
SHELL = {name: text for name, text in SHELL.items() if commands(text)} | {"help": RECIPES}


@pytest.fixture
def example_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(SAMPLE_IMAGES, "sample_images")
    for seed, name in enumerate(["img.png", "photo.jpg", "slide.tif", "mosaic.tif"]):
        pixels = photo(name, seed)
    for folder in "photos", "study", "week1", "week2":
        photo(f"{folder}/a.png")
    save("study/a_mask.png", (stripes() > 0).astype(np.uint8))
    photo("rock.png")
    save("marks.png", (np.eye(12, 18) * (stripes() + 1)).astype(np.uint8))
    for band in 2, 3, 4, 8, 11:
        tifffile.imwrite(f"b{band}.tif", pixels[..., band % 3])
    volume = 50 + 60 * stripes((8, 9, 12)) + np.random.default_rng(0).normal(0, 9, (8, 9, 12))
    Path("scans").mkdir()
    for names, voxels in (
        (["t1", "scan", "scans/a"], volume),
        (["brain", "scans/a_mask"], volume > 45),
    ):
        for name in names:
            nibabel.Nifti1Image(voxels.astype(np.uint8), np.eye(4)).to_filename(f"{name}.nii.gz")
    for name in "brain.zarr", "slide.ome.zarr":
        zarr.create_array(name, data=volume)


@pytest.mark.usefixtures("example_files")
@pytest.mark.parametrize("name", SHELL)
def test_commands(name):
    for command, *arguments in commands(SHELL[name]):
        if command in ("bench", "install-cuda") or "--scheduler" in arguments:
            # These take long or name another machine, and have tests of their own.
            main.commands[command].make_context(command, arguments)
        elif "<" in arguments:
            *arguments, _, source, _, _ = arguments
            assert invoke(command, *arguments, input=Path(source).read_bytes()).stdout_bytes
        else:
            assert invoke(command, *arguments).stdout


@pytest.mark.usefixtures("example_files")
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python(page):
    names = {}
    exec("\n".join(blocks(page, "python")), names)
    counts = names["result"].counts if "result" in names else names["model"].labels_
    assert counts.sum() > 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_the_reference_has_every_option():
    reference = (ROOT / "docs" / "command.md").read_text()
    flags = [flag for option in main.commands["segment"].params for flag in option.opts]
    missing = [flag for flag in flags if flag.startswith("-") and f"`{flag}" not in reference]
    assert set(missing) <= {"-h", "--help"}
