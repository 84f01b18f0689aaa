"""Paths in and files out of the API, which must be the command's own."""

import json
import pickle
from pathlib import Path

import dask.array as da
import imageio.v3 as iio
import nibabel
import numpy as np
import pytest
import rasterio
import tifffile

import fcmseg
from tests.backends.test_card_arrays import Foreign
from tests.cli.helpers import report
from tests.maps import CRS, TRANSFORM, scene, write_map

EVERYTHING = {"labels": True, "memberships": True, "objects": 2, "split": True, "preview": True}
FLAGS = "--labels", "--memberships", "--objects", "2", "--split", "--preview"
OWN_KEYS = "outputs", "seconds", "origin"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_map("map.tif", scene())
    volume = scene().astype(np.int16).transpose(1, 2, 0)[..., 1:]
    for name, voxels in ("scan", volume.clip(0)), ("brain", np.uint8(volume > 0)):
        nibabel.Nifti1Image(voxels, np.diag([1, 2, 3, 1])).to_filename(f"{name}.nii.gz")
    iio.imwrite("photo.png", (scene()[:3].transpose(1, 2, 0).clip(0) // 12).astype(np.uint8))


def stored(path):
    return {key: each for key, each in json.loads(path.read_text()).items() if key not in OWN_KEYS}


@pytest.mark.parametrize(
    ("name", "keywords", "flags"),
    [
        ("map.tif", {"bands": [4, 2, 1], "min_size": 4}, ["--bands", "4,2,1", "--min-size", 4]),
        ("scan.nii.gz", {"mask": Path("brain.nii.gz")}, ["--mask", "brain.nii.gz"]),
        ("photo.png", {"algo": "sfcm"}, ["--algo", "sfcm"]),
    ],
)
def test_a_script_writes_the_commands_very_files(name, keywords, flags):
    expected = report(name, "-c", 3, *flags, *FLAGS, "--out-dir", "command")["outputs"]
    result = pickle.loads(pickle.dumps(fcmseg.segment(name, 3, **keywords)))
    saved = result.save(out_dir="script", **EVERYTHING)
    assert {kind: f"command/{path.name}" for kind, path in saved.items()} == expected
    assert stored(saved.pop("report")) == stored(Path(expected["report"]))
    for kind, path in saved.items():
        assert path.read_bytes() == Path(expected[kind]).read_bytes()


def test_regions_are_saved_and_shown_as_the_command_does():
    expected = report("photo.png", "--algo", "regions", "--preview")["outputs"]
    result = fcmseg.segment("photo.png", algo="regions")
    saved = result.save(out_dir="script", preview=True)
    assert stored(saved["report"]) == stored(Path(expected["report"]))
    assert saved["preview"].read_bytes() == Path(expected["preview"]).read_bytes()
    assert f"{len(result.centers)} regions" in result._repr_html_()


@pytest.mark.usefixtures("cuda")
def test_an_array_on_the_card_is_saved_and_shown():
    result = fcmseg.segment(Foreign(iio.imread("photo.png")), 3)
    saved = result.save("a.npy", labels=True, memberships=True, objects=True, html=True)
    assert np.array_equal(np.load(saved["labels"]), np.asarray(result.labels))
    assert np.allclose(np.load(saved["memberships"]), np.asarray(result.memberships()))
    assert result._repr_html_().count("<img") == 2


def test_a_maps_nodata_is_left_out_and_kept():
    result, is_fill = fcmseg.segment(Path("map.tif"), 3), scene()[0] == -9999
    assert np.array_equal(result.labels == 0, is_fill)
    assert (result.image[is_fill] == -9999).all()
    with rasterio.open(result.save("out.tif", html=True)["image"]) as saved:
        assert (saved.crs, saved.transform, saved.nodata) == (CRS, TRANSFORM, -9999)
    assert "map.tif" in Path("out.html").read_text()


def test_a_file_beyond_the_budget_is_segmented_and_saved_in_windows():
    tifffile.imwrite("large.tif", np.tile(scene()[0].clip(0), (30, 20)), tile=(256, 256))
    whole, lazy = (fcmseg.segment("large.tif", 3, memory=size) for size in (None, 2_000_000))
    assert lazy.labels.npartitions > 1
    assert np.array_equal(lazy.labels.compute(), whole.labels)
    assert np.array_equal(tifffile.imread(lazy.save(labels=True)["labels"]), whole.labels)


@pytest.mark.parametrize("min_size", [0, 5])
def test_an_array_is_saved_in_the_format_that_is_named(min_size):
    pixels = np.tile(iio.imread("photo.png"), (8, 8, 1))
    for name, array in ("a.png", pixels), ("b.tif", da.from_array(pixels, (101, 77, 3))):
        result = fcmseg.segment(array, 3, min_size=min_size)
        saved = result.save(name, labels=True, objects=True)
        assert np.array_equal(
            iio.imread(name, **{"mode": "RGB"} if "png" in name else {}), np.asarray(result.image)
        )
        assert saved["labels"].suffix == Path(name).suffix
        assert len(saved["object_table"].read_text().splitlines()) == len(result.objects()) + 1
        again = fcmseg.segment(pixels, model=saved["report"])
        assert np.array_equal(again.labels, np.asarray(result.labels))


def test_the_report_of_an_applied_model_can_be_applied():
    pixels = iio.imread("photo.png")
    fitted = fcmseg.segment(pixels, 3, "gmm", space="gray")
    saved = fcmseg.segment(pixels, model=fitted.model).save("a.npy")
    found = report("photo.png", "--model", saved["report"])
    assert (found["algo"], found["counts"]) == ("gmm", fitted.counts.tolist())


def test_saving_replaces_nothing_unasked_and_never_an_input():
    result, before = fcmseg.segment("scan.nii.gz", 2, mask="brain.nii.gz"), {*Path().iterdir()}
    for name in "scan.nii.gz", "brain.nii.gz":
        with pytest.raises(fcmseg.OutputError, match="is an input"):
            result.save(name, force=True)
    with pytest.raises(fcmseg.OutputError, match=r"with force=True, or use another name or tag\.$"):
        result.save("map.tif", labels=True)
    assert {*Path().iterdir()} == before
    assert tifffile.imread(result.save("map.tif", force=True)["image"]).size == result.labels.size


def test_the_command_does_not_take_a_masked_result_for_its_own():
    fcmseg.segment("photo.png", 3, mask=np.tri(40, 60)).save()
    assert sum(report("photo.png", "-c", 3, "--skip-existing")["counts"]) == 40 * 60


def test_several_files_make_one_image_only_if_that_is_asked_for():
    Path("bands").mkdir()
    for number, band in enumerate(scene()):
        write_map(f"bands/b{number}.tif", band[None])
    names = sorted(Path("bands").iterdir())
    assert fcmseg.segment(names, 3, stack=True).centers.shape == (3, 5)
    assert fcmseg.segment("bands", 3, slices=True).labels.shape == (5, 40, 60)
    with pytest.raises(fcmseg.InputError, match=r"There are 5 images.*stack=True"):
        fcmseg.segment("bands")


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: fcmseg.segment("none.png"), "Cannot open none.png"),
        (lambda: fcmseg.segment("map.tif", bands=[9]), "no band 9: the image has 5. bands counts"),
        (lambda: fcmseg.segment("map.tif", bands="1-3"), "bands must be numbers from 1"),
        (lambda: fcmseg.segment([[1, 9]], 2).save(), "Give save the path of a file"),
        (lambda: fcmseg.segment([[1, 9]], 2).save("a.jpg"), "is lossy"),
        (lambda: fcmseg.segment([[1, 9]], 2).save("a.npy", objects=3), "classes, 1 to 2, not"),
        (lambda: fcmseg.segment([[1, 9]], 2).save("a.npy", corrected=True), "needs bias=True"),
    ],
)
def test_errors(act, message):
    with pytest.raises(fcmseg.FcmsegError, match=message):
        act()


@pytest.mark.parametrize("algo", ["fcm", "gmm", "kapur", "sfcm"])
@pytest.mark.parametrize(
    ("fitted", "applied"),
    [("f4", "f8"), ("f8", "f4"), ("i2", "i4"), ("i8", "i2")],
)
def test_a_model_applies_to_a_type_whose_values_mean_the_same(fitted, applied, algo):
    pixels = scene()[0]
    first = fcmseg.segment(pixels.astype(fitted), 3, algo)
    model = fcmseg.Model.from_dict(first.model.to_dict())
    second = fcmseg.segment(pixels.astype(applied), model=model)
    assert np.array_equal(second.labels, first.labels)
    assert second.image.dtype == applied
    assert np.allclose(second.image, first.image)


@pytest.mark.parametrize(
    ("fitted", "applied"), [("u1", "u2"), ("u1", "f4"), ("f4", "u2"), ("u1", "i4"), ("i2", "u2")]
)
def test_a_model_is_refused_for_a_type_that_may_have_another_scale(fitted, applied):
    model = fcmseg.segment(np.array([[1, 2, 90]], fitted), 2).model
    with pytest.raises(fcmseg.InputError, match=f"convert it to {np.dtype(fitted)}"):
        fcmseg.segment(np.array([[1, 2, 90]], applied), model=model)


def test_the_objects_of_a_trained_class_are_saved_by_its_number():
    image = np.uint8([[10, 12, 200, 11, 205]] * 3)
    marks = np.where(image == 10, 7, 0) + np.where(image == 200, 40, 0)
    result = fcmseg.segment(image, train=marks)
    for name, classes, count in ("one", 40, 2), ("every", "all", 4):
        files = result.save(f"{name}.tif", objects=classes)
        assert stored(files["report"])["objects"] == len(result.objects(classes)) == count


def test_a_model_keeps_its_min_size_unless_another_is_given():
    image = np.zeros((20, 20), np.uint8)
    image[10:] = image[2, 2] = 200
    result = fcmseg.segment(image, 2, min_size=5)
    path = result.save("sieved.png")["report"]
    # 0.1.0, which would not sieve, refuses any rule but "nearest" and "thresholds".
    assert stored(path)["model"]["rule"] == "sieved nearest"
    for model in result.model, fcmseg.Model.from_dict(result.model.to_dict()), path:
        assert fcmseg.segment(image, model=model).counts.tolist() == [200, 200]
        unsieved = fcmseg.segment(image, model=model, min_size=0)
        assert unsieved.counts.tolist() == [199, 201]
        assert unsieved.model.to_dict()["rule"] == "nearest"


def test_a_reports_settings_can_be_set_back_to_their_defaults():
    path = fcmseg.segment("map.tif", 2, gaps="drop", transparency="cut").save()["report"]
    assert fcmseg.segment("map.tif", model=path).options.gaps == "drop"
    options = fcmseg.segment("map.tif", model=path, gaps="label").options
    assert (options.gaps, options.transparency) == ("label", "cut")


def test_a_result_keeps_to_its_file_when_the_working_directory_changes(tmp_path, monkeypatch):
    image = np.tile(np.uint8([10, 200]), (1500, 1000))
    Path("other").mkdir()
    np.save("big.npy", image)
    np.save("other/big.npy", image[:, ::-1])
    result = fcmseg.segment("big.npy", 2, memory=6_000_000)
    monkeypatch.chdir("other")
    assert result.labels[0, :2].compute().tolist() == [1, 2]
    assert result.save()["image"] == tmp_path / "big_fcm2.npy"
    assert np.array_equal(np.load(tmp_path / "big_fcm2.npy"), image)
