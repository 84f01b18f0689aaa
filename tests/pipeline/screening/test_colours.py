"""`--metric auto` leaves grey and colours as they are, and weighs other bands alike."""

import numpy as np
import pytest
import tifffile

import fcmseg
from tests.cli.helpers import report, save
from tests.photos import photo
from tests.pipeline.screening.scenes import by_distance, command, save_map, scene, segment


@by_distance
@pytest.mark.parametrize("bands", [2, 3, 5])
@pytest.mark.parametrize(("dtype", "unit"), [("f8", 1e-6), ("i4", 1000)])
def test_the_widest_band_does_not_decide_alone(dtype, unit, bands, algo):
    means = np.array([[8000, 1, 5, 3, 7], [8000, 2, 3, 3, 9], [8000, 3, 4, 3, 8]])[:, :bands]
    deviations = np.array([900, 0.03, 0.03, 0, 0.03])[:bands]
    pixels, truth = scene(means[:2] * unit, deviations * unit, dtype)
    assert segment(pixels, truth, algo).metric == "diagonal"


@pytest.mark.parametrize(
    "convert", [np.uint8, np.float32, lambda a: a / 255, lambda a: np.uint16(a) * 257]
)
def test_a_picture_is_euclidean_and_unremarkable_whatever_its_hues(convert):
    logo, _ = scene([[250, 20, 30], [10, 24, 30], [120, 22, 34]], 0.5, "u1")
    for picture in logo, photo("coffee")[::4, ::4], photo("camera")[::4, ::4]:
        result = fcmseg.segment(convert(picture), 3)
        assert (result.metric, result.notes, result.warnings) == ("euclidean", [], [])


def test_a_file_says_whether_three_channels_are_colours():
    pixels, truth = scene([[50, 60, 70], [150, 120, 90]], 4, "u1")
    save("picture.png", pixels)
    save_map("aerial.tif", pixels)
    save_map("bands.tif", pixels.astype("u2") * 20)
    tifffile.imwrite(
        "stains.tif", np.moveaxis(pixels, -1, 0), imagej=True, metadata={"axes": "CYX"}
    )
    names = "picture.png", "aerial.tif", "bands.tif", "stains.tif"
    metrics = [report(name, "-c", 2)["metric"] for name in names]
    assert metrics == ["euclidean", "euclidean", "diagonal", "diagonal"]
    named = command("bands.tif", truth, "--metric", "euclidean")
    assert (named["metric"], named["model"]["metric"], named["notes"]) == (
        "euclidean",
        "euclidean",
        [],
    )
