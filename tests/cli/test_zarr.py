"""Zarr stores as inputs and outputs. They are folders, and are treated as single files."""

import io
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr

from fcmseg.io.input import read_image
from tests.cli.helpers import files, photo, report, reports, segment, stripes

CLASSES = stripes((4, 12, 18))
VOLUME = np.uint16([[10, 400], [500, 20], [990, 990]])[CLASSES]
AXES = [
    {"name": "t", "type": "time"},
    {"name": "c", "type": "channel"},
    *({"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"),
]
PLACEMENT = [
    {"type": "scale", "scale": [1, 1, 2, 0.5, 0.5]},
    {"type": "translation", "translation": [0, 0, 7, 8, 9]},
]


def ome_zarr(name, zarr_format):
    datasets = [{"path": path, "coordinateTransformations": PLACEMENT} for path in ("s0", "s1")]
    attributes = {"multiscales": [{"axes": AXES, "datasets": datasets}]}
    attributes = {"ome": attributes} if zarr_format == 3 else attributes
    zarr.create_group(name, zarr_format=zarr_format, attributes=attributes)
    pixels = np.moveaxis(VOLUME, -1, 0)[np.newaxis]
    zarr.create_array(name, name="s0", zarr_format=zarr_format, data=pixels, chunks=(1, 1, 3, 5, 7))
    zarr.create_array(name, name="s1", zarr_format=zarr_format, data=pixels[..., ::2, ::2].copy())
    return pixels


@pytest.mark.parametrize("memory", ["1GB", "1kB"])
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_ome_zarr_keeps_its_axes_and_its_place(zarr_format, memory):
    pixels = ome_zarr("a.ome.zarr", zarr_format)
    found = report("a.ome.zarr/", "-c", 3, "--labels", "--memberships", "--memory", memory)
    assert (found["size_unit"], found["classes"][0]["size"]) == ("\N{MICRO SIGN}m^3", 288 * 0.5)
    image = zarr.open_group("a_fcm3.ome.zarr", mode="r")
    (multiscale,) = image.attrs["ome"]["multiscales"]
    assert multiscale["axes"] == AXES
    assert multiscale["datasets"] == [{"path": "0", "coordinateTransformations": PLACEMENT}]
    np.testing.assert_array_equal(image["0"], pixels, strict=True)
    labels = zarr.open_array("a_fcm3_labels.ome.zarr/0", mode="r")
    assert np.array_equal(labels[0], np.array([1, 2, 3])[CLASSES])
    maps = zarr.open_array("a_fcm3_memberships.ome.zarr/0", mode="r")
    assert np.array_equal(maps[0].argmax(axis=0), CLASSES)


def test_named_axes_and_left_out_pixels():
    pixels = np.moveaxis(VOLUME[0], -1, 0).astype(np.float32)
    pixels[:, 0] = np.nan
    zarr.create_array("a.zarr", data=pixels, dimension_names=["band", "lat", "lon"])
    assert report("a.zarr", "-c", 3)["counts"] == [66, 66, 66]
    output = zarr.open_array("a_fcm3.zarr", mode="r")
    assert output.metadata.dimension_names == ("c", "lat", "lon")
    np.testing.assert_array_equal(output, pixels, strict=True)
    assert report("a_fcm3.zarr", "-c", 3)["counts"] == [66, 66, 66]


@pytest.mark.parametrize(
    ("how", "left_out"),
    [
        ({"attributes": {"_FillValue": 10}}, 72),
        ({"attributes": {"_FillValue": "AAAAAAAAJEA="}}, 72),
        ({"attributes": {"_ARRAY_DIMENSIONS": ["y", "x"]}, "fill_value": 10, "zarr_format": 2}, 72),
        ({"fill_value": 10}, 0),
    ],
)
def test_xarray_s_nodata(how, left_out):
    zarr.create_array("a.zarr", data=VOLUME[0, ..., 0].astype(np.float32), **how)
    assert sum(report("a.zarr", "-c", 2)["counts"]) == 12 * 18 - left_out


@pytest.mark.parametrize(
    ("fill", "attributes", "left_out"),
    [
        (0, {"_ARRAY_DIMENSIONS": ["y", "x"]}, 72),
        (None, {"_ARRAY_DIMENSIONS": ["y", "x"]}, 0),
        (0, {}, 0),
    ],
)
def test_xarray_s_fill_value_may_be_0(fill, attributes, left_out):
    zarr.create_array(
        "a.zarr", data=np.uint8(CLASSES[0]), fill_value=fill, attributes=attributes, zarr_format=2
    )
    assert sum(report("a.zarr", "-c", 2)["counts"]) == 12 * 18 - left_out


def test_ome_zarr_names_its_channels_and_its_fill_value_is_data():
    image = {"axes": ["c", "y", "x"], "datasets": [{"path": "0"}]}
    omero = {"channels": [{"label": "DAPI"}, {"label": "GFP"}]}
    group = zarr.create_group(
        "a.zarr", zarr_format=2, attributes={"multiscales": [image], "omero": omero}
    )
    names = {"_ARRAY_DIMENSIONS": image["axes"]}
    array = group.create_array("0", shape=(2, 12, 18), dtype="u1", fill_value=0, attributes=names)
    array[:] = CLASSES[:2]
    found = report("a.zarr", "-c", 2)
    assert [band["name"] for band in found["bands"]] == ["DAPI", "GFP"]
    assert sum(found["counts"]) == 12 * 18


def test_a_voxel_size_goes_from_tiff_to_zarr():
    sizes = {"axes": "ZYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 2}
    tifffile.imwrite("a.ome.tif", VOLUME[..., 0], metadata=sizes, photometric="minisblack")
    segment("a.ome.tif", "-c", 3, "-o", "b.zarr")
    assert read_image(Path("b.zarr")).spacing == pytest.approx((2, 0.5, 0.5))


def test_a_folder_of_stores_is_resumed_and_a_changed_chunk_is_noticed():
    arrays = [zarr.create_array(f"in/{name}.zarr", data=VOLUME) for name in "ab"]
    segment("in", "-c", 3)
    arrays[1][0] = 10
    run = segment("in", "-c", 3, "--skip-existing")
    assert "2 inputs: 1 segmented, 1 skipped" in run.stderr
    assert len(reports("in", "-c", 3, "--force")) == 2
    assert not list(Path("in").glob(".*"))


def test_force_replaces_a_whole_store():
    photo("a.png")
    zarr.create_array("b.zarr", name="old", data=VOLUME)
    assert "exists" in segment("a.png", "-o", "b.zarr", status=1).stderr
    segment("a.png", "-o", "b.zarr", "--force")
    assert list(files("b.zarr")) == ["c/0/0/0", "zarr.json"]


def test_force_spares_other_folders_and_a_store_that_holds_the_input():
    photo("a.png")
    photo("a_fcm8.zarr/mine.png")
    ome_zarr("b.zarr", 3)
    before = files()
    assert "no Zarr store" in segment("a.png", "-o", "{stem}_fcm8.zarr", "--force", status=1).stderr
    assert "is an input" in segment("b.zarr/s0", "-o", "b.zarr", "--force", status=1).stderr
    assert files() == before


def test_standard_output_gets_an_npy_file():
    zarr.create_array("a.zarr", data=VOLUME)
    assert np.array_equal(np.load(io.BytesIO(segment("a.zarr", "-o", "-").stdout_bytes)), VOLUME)


def test_stores_that_hold_no_image():
    zarr.create_group("empty.zarr")
    zarr.create_array("complex.zarr", data=np.ones((4, 4), complex))
    zarr.create_array("damaged.zarr", data=VOLUME)
    Path("damaged.zarr/c/0/0/0/0").write_bytes(b"damaged")
    errors = [each["error"] for each in reports(".", status=1)]
    for error, cause in zip(errors, ["real numbers", "damaged", "holds no image"], strict=True):
        assert cause in error
