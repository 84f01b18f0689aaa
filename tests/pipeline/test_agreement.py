"""An image in chunks gives what it gives in memory."""

import re
from pathlib import Path

import nibabel
import numpy as np
import pytest
import rasterio
import tifffile
import zarr

from fcmseg.io.formats.tiff import writer as tiff_writer
from fcmseg.io.input import read_image
from tests.cli.helpers import files, load, report, reports, save, segment
from tests.pipeline.helpers import (
    SHAPE,
    TIGHT,
    assert_agree,
    both_ways,
    diagonals,
    disc,
    noisy,
    scene,
    stored,
    tiled,
)


@pytest.mark.parametrize(
    ("channels", "dtype"),
    [(1, "uint8"), (3, "uint8"), (1, "int16"), (5, "uint16"), (1, "float32"), (3, "float64")],
)
def test_with_a_mask_and_nodata(channels, dtype):
    pixels = scene(channels=channels, dtype=dtype)
    pixels[20:75, 100:190] = 0
    if pixels.dtype.kind == "f":
        pixels[90, ::3] = np.nan
    tiled(
        "a.tif", pixels, photometric="minisblack", planarconfig="contig" if channels > 1 else None
    )
    tiled("mask.tif", disc(), tile=(32, 32))
    _, chunked = both_ways("a.tif", "-c", 3, "--mask", "mask.tif", "--nodata", 0, "--memberships")
    inside = disc() & (np.atleast_3d(pixels) > 0).all(axis=-1)
    assert np.array_equal(stored(chunked["outputs"]["labels"]) > 0, inside)
    with tifffile.TiffFile(chunked["outputs"]["image"]) as tiff:
        assert tiff.pages.first.is_tiled


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize(
    "options",
    [
        "--algo kmeans",
        "--algo ifcm",
        "--algo kapur",
        "--algo firefly --swarm-iterations 20",
        "--space lab",
        "--space gray",
        "--metric mahalanobis",
        "--clip 2",
        "--bands 3,1",
        "-c auto",
    ],
)
def test_every_method(options, dtype):
    np.save("a.npy", scene((101, 167), dtype=dtype))
    both_ways("a.npy", "-c", 3, *options.split())


def test_colours_too_many_to_keep_are_read_again(monkeypatch):
    monkeypatch.setattr("fcmseg.pipeline.memory.MIN_DISTINCT", 100)
    both_ways(tiled("a.tif", scene()), "-c", 3)


def test_a_stack_with_a_png_mask():
    for band, plane in enumerate(np.moveaxis(scene(), -1, 0)):
        tifffile.imwrite(f"b{band}.tif", plane, rowsperstrip=7, compression="lzw")
    save("mask.png", disc())
    arguments = "b0.tif", "b1.tif", "b2.tif", "--stack", "--mask", "mask.png", "-c", 3, "--labels"
    assert_agree(report(*arguments), report(*arguments, "--tag", "t", "--memory", "140kB"))


def test_a_saved_model():
    save("small.png", scene((30, 40)))
    segment("small.png", "-c", 3)
    both_ways(tiled("a.tif", scene()), "--model", "small_fcm3.json")


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_a_joint_fit_of_large_and_small_images(dtype):
    tiled("a.tif", scene(dtype=dtype), photometric="rgb")
    np.save("b.npy", scene((20, 30), dtype=dtype, seed=1))
    Path("c.tif").write_bytes(b"")
    arguments = "a.tif", "b.npy", "c.tif", "--joint", "-c", 3, "--labels"
    whole = reports(*arguments, "--out-dir", "whole", status=1)
    large, small, bad = reports(*arguments, *TIGHT, "--csv", "all.csv", status=1)
    assert_agree(whole[0], large)
    assert small["centers"] == large["centers"]
    assert "is empty" in bad["error"]
    assert len(Path("all.csv").read_text().splitlines()) == 1 + 2 * 3


@pytest.mark.parametrize("interleave", ["pixel", "band"])
def test_a_geotiff_keeps_its_place_and_its_nodata(interleave):
    pixels = np.moveaxis(scene(channels=5, dtype="int16"), -1, 0)
    pixels[:, ~disc()] = -9999
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 4_600_000)}
    size = {"height": SHAPE[0], "width": SHAPE[1], "count": 5, "dtype": "int16"}
    storage = {"tiled": True, "blockxsize": 64, "blockysize": 64, "compress": "lzw", "predictor": 2}
    with rasterio.open(
        "a.tif",
        "w",
        nodata=-9999,
        interleave=interleave,
        sparse_ok=True,
        **place,
        **size,
        **storage,
    ) as source:
        source.write(pixels)
    _, chunked = both_ways("a.tif", "-c", 3, "--memberships")
    for kind, nodata, bands in ("image", -9999, 5), ("labels", 0, 1), ("memberships", np.nan, 3):
        with rasterio.open(chunked["outputs"][kind]) as output:
            assert (output.crs, output.transform) == (place["crs"], place["transform"])
            np.testing.assert_equal((output.nodata, output.count), (nodata, bands))
            assert np.array_equal(output.dataset_mask() > 0, disc())


@pytest.mark.parametrize("dialect", ["imagej", "ome"])
def test_a_volume_keeps_its_voxel_size(dialect):
    volume = np.moveaxis(scene((9, 50, 70), channels=2, dtype="uint16"), -1, 1)
    sizes = {"spacing": 2, "unit": "um"} | {f"PhysicalSize{a}": 0.5 for a in "XY"}
    metadata = {"axes": "ZCYX", "PhysicalSizeZ": 2} | sizes
    tifffile.imwrite("a.tif", volume, resolution=(2, 2), metadata=metadata, **{dialect: True})
    _, chunked = both_ways("a.tif", "-c", 3, "--memberships")
    for kind in "image", "labels", "memberships":
        output = read_image(Path(chunked["outputs"][kind]))
        assert (output.axes, output.spacing) == ("ZYX", (2, 0.5, 0.5))


def test_arrays_keep_their_order_of_axes():
    pixels = np.moveaxis(scene(dtype="float32"), -1, 0)
    np.save("a.npy", pixels)
    zarr.create_array("b.zarr", data=pixels, chunks=(2, 50, 70))
    for name in "a.npy", "b.zarr":
        _, chunked = both_ways(name, "--channel-axis", 0, "-c", 3, "--memberships")
        assert stored(chunked["outputs"]["image"]).shape == pixels.shape
        assert stored(chunked["outputs"]["memberships"]).shape == (*SHAPE, 3)


@pytest.mark.parametrize(("dtype", "classes"), [("uint8", 255), ("uint8", 256), ("uint16", 300)])
def test_many_classes_with_gaps_in_a_bigtiff(dtype, classes, monkeypatch):
    monkeypatch.setattr(tiff_writer, "_MAX_CLASSIC_BYTES", 1000)
    tiled("a.tif", np.resize(np.arange(classes, dtype=dtype), SHAPE))
    tiled("mask.tif", disc())
    _, chunked = both_ways("a.tif", "--algo", "kmeans", "-c", classes, "--mask", "mask.tif")
    output = Path(chunked["outputs"]["image"])
    assert output.read_bytes().startswith(b"II+")
    assert np.array_equal(read_image(output).valid, disc())


def test_the_threads_change_no_byte():
    tiled("a.tif", scene(dtype="float32"), photometric="rgb")
    for threads in 1, 3:
        found = report("a.tif", "-c", 3, "--memory=3MB", "--threads", threads, "--out-dir", threads)
        assert f"chunks on {threads} thread" in found["device"]
    assert files("1")["a_fcm3.tif"] == files("3")["a_fcm3.tif"]


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_the_kernels_of_a_gpu(cuda, dtype):
    np.save("a.npy", scene((90, 110), channels=1, dtype=dtype))
    whole = report("a.npy", "-c", 3, "--labels")
    chunked = report("a.npy", "-c", 3, "--labels", "--tag", "t", "--device", "cuda", "--memory=9kB")
    assert chunked["device"].startswith("cuda:0")
    assert_agree(whole, chunked)


@pytest.mark.parametrize("shape", [SHAPE, (20, 50, 60)])
@pytest.mark.parametrize("algo", ["fcm", "kapur"])
def test_truth_preview_and_page(shape, algo):
    tiled("a.tif", scene(shape), photometric="rgb")
    colours = np.uint8([[0, 0, 0], [9, 9, 9], [200, 0, 0], [0, 200, 0]])
    tiled("truth.tif", colours[np.roll(diagonals(shape), 9, -1)], photometric="rgb")
    tiled("mask.tif", np.indices(shape)[0] > 4, photometric="minisblack")
    sides = "--truth", "truth.tif", "--mask", "mask.tif"
    whole, windowed = both_ways("a.tif", "--algo", algo, "-c", 3, "--preview", "--html", *sides)

    assert 0.3 < whole["truth"]["accuracy"] < 1
    assert windowed["truth"] == whole["truth"]
    pages = (Path(each["outputs"]["html"]).read_text() for each in (whole, windowed))
    first, second = (re.findall(r'<figure.*?</figure>|id="data">.*?<', p, re.DOTALL) for p in pages)
    assert len(first) > 3
    assert first == second


def test_a_preview_that_cannot_be_held_is_reduced(monkeypatch):
    monkeypatch.setattr("fcmseg.batch.outputs.MIN_PREVIEW_PIXELS", 1000)
    tiled("a.tif", scene())
    reduced = report("a.tif", "-c", 3, "--preview", *TIGHT)
    shown = load(reduced["outputs"]["preview"])

    assert shown.size <= 40_000 // 3
    assert np.mean(shown + 1 == diagonals(shown.shape)) > 0.97
    assert f"drawn from {shown.shape[0]} x {shown.shape[1]} pixels" in reduced["warnings"][0]


@pytest.mark.parametrize("suffix", [".png", ".nii.gz"])
def test_formats_that_are_written_in_one_piece(suffix):
    tiled("a.tif", scene())
    arguments = "a.tif", "-c", 3, "--labels", "--memberships", "-o"
    assert_agree(report(*arguments, f"whole{suffix}"), report(*arguments, f"cut{suffix}", *TIGHT))


def test_standard_output():
    np.save("a.npy", scene())
    whole, windowed = (segment("a.npy", "-o", "-", *more).stdout_bytes for more in ((), TIGHT))
    assert windowed == whole


@pytest.mark.parametrize("shape", [SHAPE, (40, 70, 90)])
@pytest.mark.parametrize("more", [[], ["--bias"]])
def test_sfcm_in_windows_has_no_seams(shape, more):
    tiled("a.tif", noisy(shape), photometric="minisblack")
    outputs = "--labels", "--memberships"
    windowed = report("a.tif", "--algo", "sfcm", "-c", 3, *outputs, *more, *TIGHT)
    whole = report("a.tif", "--model", "a_sfcm3.json", "--tag", "whole", *outputs)

    assert int(re.search(r"in (\d+) chunks", windowed["device"])[1]) > 1
    assert "chunk" not in whole["device"]
    assert np.mean(stored(windowed["outputs"]["labels"]) == diagonals(shape)) > 0.99
    for kind in "image", "labels", "memberships":
        np.testing.assert_array_equal(
            *(stored(each["outputs"][kind]) for each in (whole, windowed))
        )
    assert windowed["counts"] == whole["counts"]
    assert windowed["psnr"] == pytest.approx(whole["psnr"])
    for key in "partition_coefficient", "partition_entropy":
        assert windowed["validity"][key] == pytest.approx(whole["validity"][key], rel=1e-5)


@pytest.mark.parametrize("budget", [(), TIGHT])
def test_sfcm_gives_a_study_one_set_of_classes(budget):
    tiled("a.tif", noisy())
    tiled("corner.tif", noisy(seed=1)[:100, :150])
    arguments = "--algo", "sfcm", "-c", 3, "--labels", "--joint", *budget
    first, corner = reports("a.tif", "corner.tif", *arguments)

    assert first["model"] == corner["model"]
    assert np.mean(stored(corner["outputs"]["labels"]) == diagonals()[:100, :150]) > 0.99
    assert corner["counts"][2] == 0


@pytest.mark.parametrize("suffix", [".tif", ".npy"])
@pytest.mark.parametrize("channels", [1, 3])
def test_the_corrected_image_does_not_depend_on_windows(suffix, channels):
    lit = noisy() * np.linspace(0.5, 1, SHAPE[1]) * np.ones((channels, 1, 1))
    pixels, source = np.moveaxis(lit, 0, -1).squeeze().astype(np.uint8), f"a{suffix}"
    (np.save if suffix == ".npy" else save)(source, pixels)
    arguments = source, "--algo", "sfcm", "-c", 3, "--bias", "--corrected"
    whole, windowed = report(*arguments), report(*arguments, "--tag", "cut", *TIGHT)
    corrected, cut = (
        read_image(Path(each["outputs"]["corrected"])).pixels for each in (whole, windowed)
    )

    assert "chunk" in windowed["device"]
    assert (corrected.dtype, corrected.size) == (np.float32, pixels.size)
    np.testing.assert_array_equal(cut, corrected)
    ratios = (corrected.reshape(*SHAPE, -1) + 1) / (pixels.reshape(*SHAPE, -1) + 1.0)
    assert np.median(ratios[:, 0]) / np.median(ratios[:, -1]) == pytest.approx(2, rel=0.1)


def test_a_corrected_volume_keeps_its_place_and_is_0_outside():
    volume = np.pad(noisy((30, 40, 50)), 2) * np.linspace(0.5, 1, 54)
    nibabel.Nifti1Image(volume, np.diag([1.0, 2, 3, 1])).to_filename("a.nii.gz")
    report("a.nii.gz", "--algo", "gmm", "-c", 3, "--bias", "--corrected")
    corrected = nibabel.load("a_gmm3_corrected.nii.gz")

    np.testing.assert_array_equal(corrected.affine, np.diag([1, 2, 3, 1]))
    np.testing.assert_array_equal(corrected.get_fdata() != 0, volume != 0)
    assert corrected.get_data_dtype() == np.float32


def test_the_corrected_image_needs_a_bias_field():
    save("a.png", noisy().astype(np.uint8))
    assert "--corrected needs --bias" in segment("a.png", "--corrected", status=2).stderr
