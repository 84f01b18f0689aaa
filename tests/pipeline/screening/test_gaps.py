"""A pixel that lacks some bands is labelled from the rest, and pulls no center."""

import tracemalloc

import numpy as np
import pytest
import rasterio

import fcmseg
from fcmseg.options import ALGORITHMS
from fcmseg.pipeline.memory import IMAGE_COPIES
from tests.cli.helpers import report, reports
from tests.pipeline.helpers import TIGHT, stored
from tests.pipeline.screening.scenes import (
    assert_found,
    by_distance,
    command,
    save_map,
    scene,
    segment,
)

pytestmark = pytest.mark.filterwarnings("error")

MEANS = np.array(
    [[300, 420, 350, 200, 150], [700, 900, 800, 2900, 1700], [1500, 1500, 1900, 2100, 2800]]
)


def gappy(share=0.25, dtype="f4", value=np.nan, seed=0):
    """A scene in which every pixel keeps a band, and where its gaps are."""
    pixels, truth = scene(MEANS, 30, dtype, seed=seed)
    chances = np.random.default_rng(seed).random(pixels.shape)
    gaps = (chances < share) & (chances < chances.max(axis=-1, keepdims=True))
    pixels[gaps] = value
    return pixels, truth, gaps


@by_distance
@pytest.mark.parametrize(
    ("share", "dtype", "value"),
    [(0.1, "f4", np.nan), (0.6, "f8", -np.inf), (0.3, "i2", -9999), (0.3, "u2", 0)],
)
def test_gaps_pull_no_center_and_count_in_no_measure(algo, share, dtype, value):
    pixels, truth, gaps = gappy(share, dtype, value)
    result = segment(pixels, truth, algo, nodata=value)
    assert result.centers == pytest.approx(MEANS, abs=8)
    assert result.findings.incomplete == gaps.any(axis=-1).sum()
    known = np.ma.array(pixels.astype(float), mask=gaps)
    for label in 1, 2, 3:
        own = np.ma.compress_rows(known[result.labels == label][:, :1])
        assert result.means[label - 1, 0] == pytest.approx(own.mean())
        assert result.spreads[label - 1, 0] == pytest.approx(own.std())
    assert result.rmse == pytest.approx(
        np.sqrt(np.square(pixels - result.image.astype(float))[~gaps].mean())
    )


@pytest.mark.parametrize("algo", ALGORITHMS)
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_every_algorithm_and_device_labels_as_without_the_gaps(algo, device, request):
    if device == "cuda":
        request.getfixturevalue("cuda")
    settings = {"clusters": 3, "algo": algo, "device": device, "channel_axis": -1}
    found, whole = (fcmseg.segment(gappy(share)[0], **settings).labels for share in (0.1, 0))
    assert found.all()
    assert algo == "kapur" or np.mean(found == whole) > 0.99


@pytest.mark.parametrize(
    "options",
    [{}, {"metric": "euclidean"}, {"space": "gray"}, {"clip": 1}, {"clusters": "auto"}],
    ids=str,
)
def test_a_series_with_no_complete_pixel(options):
    seasons = 0.3 + np.outer([0, 0.3, 0.6], 1 + 0.3 * np.sin(np.arange(12) / 2))
    pixels, truth = scene(seasons, 0.03, "f4")
    for date, rows in enumerate(np.array_split(np.arange(70), 12)):
        pixels[rows, :, date] = pixels[:, 7 * date : 7 * date + 30, date - 5] = np.nan
    assert np.isnan(pixels).any(axis=-1).all()
    segment(pixels, truth, **options)


def test_a_class_that_always_lacks_a_band_is_found():
    pixels, truth = scene(MEANS, 30, "u2")
    pixels[truth == 1, 3:] = 0
    segment(pixels, truth, nodata=0)


def test_only_a_pixel_with_no_band_is_left_out():
    pixels, truth, _ = gappy()
    pixels[:9], truth[:9] = np.nan, 0
    segment(pixels, truth)
    hidden = np.ma.masked_invalid(pixels)
    hidden.data[hidden.mask] = 1e6
    assert_found(fcmseg.segment(hidden, 3, channel_axis=-1).labels, truth)


def test_the_earlier_treatments_remain_on_request():
    pixels, _, gaps = gappy(0.05, "i2", -9999)
    dropped = fcmseg.segment(pixels, 3, channel_axis=-1, nodata=-9999, gaps="drop")
    assert np.array_equal(dropped.labels == 0, gaps.any(axis=-1))
    settings = {"clusters": 3, "channel_axis": -1, "outliers": "keep"}
    kept = fcmseg.segment(pixels, nodata=-9999, gaps="keep", **settings)
    assert np.array_equal(kept.centers, fcmseg.segment(pixels, nodata=None, **settings).centers)


@pytest.mark.parametrize("memory", [(), TIGHT])
@pytest.mark.parametrize(("dtype", "nodata"), [("f4", np.nan), ("i2", -9999)])
def test_empty_bands_are_passed_over_and_named(dtype, nodata, memory):
    pixels, truth = scene(np.tile(MEANS, 2), 30, dtype)
    empty = [0, 4, 5, 6]
    pixels[..., empty] = nodata
    found = command(
        save_map("a.tif", pixels, nodata=nodata), truth, "--html", "--csv", "a.csv", *memory
    )
    assert found["notes"][0] == "Passed over bands 1, 5-7, which had no data."
    assert found["screening"]["empty_bands"] == [1, 5, 6, 7]
    assert found["screening"]["incomplete"] == 0
    for values in found["centers"][0], found["classes"][0]["mean"]:
        assert [band for band, value in enumerate(values) if value is None] == empty
    others = report(
        "a.tif", "-c", 3, "--bands", "2,3,4,8,9,10", "--tag", "others", "--peak", found["peak"]
    )
    assert found["psnr"] == pytest.approx(others["psnr"], abs=1e-3)
    with rasterio.open(found["outputs"]["image"]) as written:
        assert np.flatnonzero(~written.read_masks().any(axis=(1, 2))).tolist() == empty


def test_a_model_passes_over_the_bands_that_it_never_saw_and_those_that_an_image_lacks():
    pixels, truth = scene(MEANS, 30, "f4")
    lacking = np.where(np.arange(5) == 3, np.nan, pixels)
    for fitted, applied in (lacking, pixels), (pixels, lacking):
        model = fcmseg.Model.from_dict(fcmseg.segment(fitted, 3, channel_axis=-1).model.to_dict())
        assert_found(fcmseg.segment(applied, model=model, channel_axis=-1).labels, truth)


def test_a_stack_gives_the_result_of_the_same_bands_in_one_file():
    pixels, truth, gaps = gappy(0.2, "i2", -9999)
    names = []
    for band, nodata in enumerate([-9999, -1, -9999, 0, 32767]):
        plane = np.where(gaps[..., [band]], np.int16(nodata), pixels[..., [band]])
        names.append(save_map(f"b{band}.tif", plane, nodata=nodata))
    whole = command(save_map("whole.tif", pixels, nodata=-9999), truth)
    stacked = report(*names, "--stack", "-c", 3)
    for key in "centers", "counts", "psnr", "notes":
        assert stacked[key] == whole[key]


def test_a_joint_fit_serves_inputs_that_lack_different_bands():
    pixels, truth = scene(MEANS, 30, "f4")
    for band in 0, 3:
        np.save(f"{band}.npy", np.where(np.arange(5) == band, np.nan, pixels))
    for found in reports(".", "--joint", "-c", 3, "--labels", "--channel-axis", 2):
        assert_found(stored(found["outputs"]["labels"]), truth)
        assert np.array(found["model"]["centers"]) == pytest.approx(MEANS, abs=8)


def test_gaps_fill_and_strays_in_one_image():
    pixels, truth, _ = gappy(0.1)
    pixels[..., 2] = np.nan
    truth[np.isnan(pixels).all(axis=-1)] = 0
    pixels[:20, :30, [0, 1, 3, 4]], truth[:20, :30] = -9999, 0
    pixels[50, 50], truth[50, 50] = [1e6, 1e6, np.nan, 1e6, 1e6], -1
    assert len(segment(pixels, truth).notes) == 5


def test_all_three_together_take_no_more_memory_than_an_image_is_planned_for():
    pixels, _ = scene(MEANS, 30, "f4", (1200, 1200))
    pixels[:200, :300], pixels[500:700, :, 2], pixels[900, 900] = -9999, np.nan, 1e6
    tracemalloc.start()
    result = fcmseg.segment(pixels, 3, channel_axis=-1, threads=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(result.notes) == 4
    assert peak < IMAGE_COPIES * pixels.nbytes
