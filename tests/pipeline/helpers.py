"""Small scenes that a tiny budget makes large, and the comparison with a run in memory."""

from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile
import zarr

from fcmseg.options import USUAL_TOL
from fcmseg.pipeline.passes import Machine, Raster, Scheduler
from fcmseg.pipeline.segmentation import fit_jointly
from tests.cli.helpers import load, report

# No block divides it.
SHAPE = (203, 331)
TIGHT = "--memory", "40kB"


def scene(shape=SHAPE, channels=3, dtype=np.uint8, seed=0):
    """Three noisy classes in diagonal bands. No value is 0."""
    classes = diagonals(shape) - 1
    levels = np.array([[40, 60, 50, 30, 45], [110, 90, 130, 100, 120], [200, 180, 190, 210, 170]])
    noise = np.random.default_rng(seed).normal(0, 12, (*shape, channels))
    pixels = (levels[classes, :channels] + noise).clip(1, 255).astype(dtype)
    return pixels if channels > 1 else pixels[..., 0]


def diagonals(shape=SHAPE):
    """The classes of `scene` and `noisy`, from 1."""
    return (np.indices(shape).sum(axis=0) * 3 // sum(shape) + 1).astype(np.uint8)


def noisy(shape=SHAPE, seed=0):
    """Grey classes that values alone cannot tell apart."""
    noise = np.random.default_rng(seed).normal(0, 30, shape)
    return (60 * diagonals(shape) + noise).clip(1, 255).astype(np.uint8)


def disc(shape=SHAPE):
    """A mask that leaves whole blocks empty."""
    rows, columns = np.indices(shape)
    return (rows - 60) ** 2 + (columns - 170) ** 2 < 110**2


def tiled(name, pixels, **more):
    tifffile.imwrite(name, pixels, **({"tile": (48, 80), "compression": "zlib"} | more))
    return name


def stored(path):
    """An output's values, by a reader that is not ours."""
    path = Path(path)
    if path.suffix == ".zarr":
        node = zarr.open(path, mode="r")
        return (node["0"] if isinstance(node, zarr.Group) else node)[...]
    if path.suffix == ".png":
        return load(path, "RGBA")
    if path.suffix == ".gz":
        return np.asarray(nibabel.load(path).dataobj)
    return np.load(path) if path.suffix == ".npy" else tifffile.imread(path)


def both_ways(*arguments):
    """The reports of a run in memory and of one in chunks, which must agree."""
    whole = report(*arguments, "--labels", "--tag", "whole")
    chunked = report(*arguments, "--labels", "--tag", "chunked", *TIGHT)
    assert "chunks" not in whole["device"]
    assert_agree(whole, chunked)
    return whole, chunked


def assert_agree(whole, chunked):
    assert "chunks" in chunked["device"]
    assert list(chunked) == list(whole)
    tolerance = USUAL_TOL * 255
    np.testing.assert_allclose(chunked["centers"], whole["centers"], rtol=0, atol=tolerance)
    for key in "psnr", "objective":
        assert chunked[key] == (whole[key] and pytest.approx(whole[key], rel=1e-4)), key
    for key, value in whole.get("validity", {}).items():
        np.testing.assert_allclose(chunked["validity"][key], value or 0, rtol=1e-3)
    for key in "counts", "shape", "dtype", "size_unit", "warnings", "peak":
        assert chunked[key] == whole[key], key
    for kind in whole["outputs"].keys() - {"report", "html"}:
        ours, theirs = (stored(each["outputs"][kind]) for each in (chunked, whole))
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), kind
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance, err_msg=kind)


def joint_model(images, options):
    rasters = list(map(Raster.held, images))
    return fit_jointly(rasters, options, Machine(Scheduler(2)))
