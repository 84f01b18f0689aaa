"""Files that other programs wrote, against the figures that independent readers gave."""

import csv

import numpy as np
import pytest
import rasterio

from fcmseg.errors import InputError
from fcmseg.io.input import read_image
from tests.data import outside_data
from tests.io.helpers import (
    classify,
    kept,
    memberships_for,
    read_labels,
    save_labels,
    save_memberships,
    save_segmented,
)

FOLDER = outside_data("formats")
ROWS = list(csv.DictReader((FOLDER / "expected.tsv").read_text().splitlines(), delimiter="\t"))
LOSSY = ("jpg", "jpeg", "mpo", "webp", "avif", "goes", "Lab")

pytestmark = pytest.mark.parametrize("row", ROWS, ids=[row["file"] for row in ROWS])


def test_reads_the_expected_pixels(row):
    image = read_image(FOLDER / row["file"])
    valid = kept(image)
    assert "x".join(map(str, image.shape)) == row["shape"]
    assert (image.channels, image.pixels.dtype.name) == (int(row["channels"]), row["dtype"])
    assert valid.sum() == int(row["valid_pixels"])
    corner = np.s_[..., : image.shape[-2] // 2, : image.shape[-1] // 2]
    in_corner = np.zeros_like(valid)
    in_corner[corner] = valid[corner]
    slack = 0.5 if any(word in row["file"] for word in LOSSY) else 0
    for column, chosen in ("mean", valid), ("upper_left_mean", in_corner):
        if row[column] != "-":
            mean = image.pixels[chosen].mean(dtype=np.float64)
            assert mean == pytest.approx(float(row[column]), rel=1e-5, abs=slack)


def test_outputs_read_back(row, tmp_path):
    image = read_image(FOLDER / row["file"])
    labels, palette = classify(image)
    labels.flat[0] = 3
    valid = labels > 0

    output = save_segmented(tmp_path, image, labels, palette)
    segmented = read_image(output)
    assert segmented.pixels.dtype == image.pixels.dtype
    assert np.array_equal(kept(segmented), valid)
    assert np.array_equal(segmented.pixels[valid], palette[labels[valid] - 1])
    assert (segmented.spacing, segmented.unit) == (image.spacing, image.unit)

    if row["file"].startswith("geotiff/"):
        with rasterio.open(FOLDER / row["file"]) as source, rasterio.open(output) as file:
            assert (file.crs, file.transform) == (source.crs, source.transform)
            assert np.array_equal(file.dataset_mask() > 0, valid)

    assert np.array_equal(read_labels(save_labels(tmp_path, image, labels), image), labels)

    values = memberships_for(labels, 3)
    memberships = read_image(save_memberships(tmp_path, image, labels, values))
    assert np.array_equal(kept(memberships), valid)
    assert np.array_equal(memberships.pixels[valid], values[valid])


@pytest.mark.parametrize("share", [0.3, 0.6, 0.9])
def test_a_cut_copy_is_refused_or_lacks_nothing(row, share):
    data = (FOLDER / row["file"]).read_bytes()
    try:
        cut = read_image(data[: int(len(data) * share)], name="cut file")
    except InputError as error:
        message = str(error)
    else:
        whole = read_image(data)
        assert np.array_equal(cut.pixels, whole.pixels, equal_nan=True)
        assert np.array_equal(kept(cut), kept(whole))
        return
    assert "cut file" in message
