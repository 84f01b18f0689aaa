"""xarray in, xarray out."""

import pickle

import dask.array as da
import nibabel
import numpy as np
import pytest
import rasterio
import rioxarray
import tifffile
import xarray as xr

import fcmseg
from tests.maps import CRS, TRANSFORM, scene, write_map

pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning:rioxarray")
EXTRAS = {"labels": True, "memberships": True, "preview": True}
IS_FILL = scene()[0] == -9999


@pytest.fixture
def path(tmp_path):
    write_map(tmp_path / "map.tif", scene())
    return tmp_path / "map.tif"


@pytest.fixture
def bands(path):
    with rioxarray.open_rasterio(path) as opened:
        return opened.load()


@pytest.mark.parametrize("opening", [{}, {"masked": True}, {"chunks": {"x": 25}}], ids=str)
def test_a_map_keeps_its_coordinates_its_crs_and_its_fill(path, opening):
    given = rioxarray.open_rasterio(path, **opening)
    result = fcmseg.segment(given, 3)
    labels, image, memberships = result.labels, result.image, result.memberships()
    assert np.array_equal(labels, fcmseg.segment(path, 3).labels)
    assert (labels.dims, labels.rio.nodata) == (("y", "x"), 0)
    assert (memberships.dims, memberships["class"].values.tolist()) == (
        ("y", "x", "class"),
        [1, 2, 3],
    )
    assert np.array_equal(memberships.idxmax("class").where(labels > 0, 0), labels)
    assert (image.dims, image.dtype) == (given.dims, given.dtype)
    assert np.array_equal(image[:, :6, :9], given[:, :6, :9], equal_nan=True)
    assert image.attrs.get("_FillValue") == given.attrs.get("_FillValue")
    for each in labels, image, memberships, result.objects().labels:
        assert each.x.identical(given.x)
        assert (each.rio.crs, each.rio.transform()) == (CRS, TRANSFORM)
        assert isinstance(each.data, da.Array) == ("chunks" in opening)


def test_a_map_is_measured_and_saved_in_its_place(bands, tmp_path):
    result = pickle.loads(pickle.dumps(fcmseg.segment(bands[:, 10:30:2], 3)))
    assert result.objects().table["size"].sum() == 10 * 60 * (60 * 30)
    for name in result.save(tmp_path / "out.tif", labels=True)["labels"], tmp_path / "out.tif":
        with rasterio.open(name) as saved:
            assert saved.crs == CRS
            assert saved.xy(3, 5) == (result.labels.x[5], result.labels.y[3])


def test_what_cannot_be_placed_on_a_map_is_segmented_with_a_warning(bands):
    bare = xr.DataArray(scene(), dims=bands.dims)
    for array, reason in [
        (bands.isel(x=[0, 1, 2, 30, 31, 59]), "not evenly spaced"),
        (bare.assign_attrs(crs="local"), "cannot be read"),
        (bare.assign_attrs(crs="EPSG:4326"), "no coordinates"),
    ]:
        (warning,) = fcmseg.segment(array, 3).warnings
        assert reason in warning


def test_a_declared_fill_counts_even_where_it_does_not_stand_out():
    row = xr.DataArray([[1, 2, 5, 8, 9]], dims=("y", "x"), attrs={"missing_value": 5})
    assert fcmseg.segment(row, 2).labels.values.tolist() == [[1, 1, 0, 2, 2]]
    assert fcmseg.segment(row, 2, nodata=None).labels.all()
    assert fcmseg.segment(row, 2, nodata=9).image.values[0, -1] == 9


def test_the_channel_axis_and_the_mask_go_by_name(bands):
    turned = bands.rename(band="time").transpose("x", "time", "y")
    mask = (bands.y < bands.y[20]).drop_vars("spatial_ref").where(lambda inside: inside)
    labels = fcmseg.segment(turned, 3, channel_axis="time", mask=mask).labels
    assert labels.dims == ("x", "y")
    assert np.array_equal(labels.T > 0, np.arange(40)[:, None].repeat(60, axis=1) > 20)
    with pytest.raises(fcmseg.OptionError, match="'x', 'time' or 'y', not 'band'"):
        fcmseg.segment(turned, channel_axis="band")
    with pytest.raises(fcmseg.InputError, match="mask must lie on the array's own coordinates"):
        fcmseg.segment(bands, mask=bands[:1, ::-1] > 0)


def test_a_datasets_variables_are_bands(bands):
    dataset = xr.Dataset({"red": bands[0].drop_vars("band"), "nir": bands[1].drop_vars("band")})
    other = dataset.nir.where(~IS_FILL, 7).assign_attrs(_FillValue=7)
    for each in dataset, dataset.assign(nir=other):
        result = fcmseg.segment(each, 3)
        assert np.array_equal(result.labels == 0, IS_FILL)
        assert (result.image.band.values.tolist(), result.labels.rio.crs) == (["red", "nir"], CRS)
    with pytest.raises(fcmseg.InputError, match="Choose among its variables: red, nir, row"):
        fcmseg.segment(dataset.assign(row=dataset.red[0].drop_vars("y")))


def test_coordinates_with_units_give_sizes_and_time_is_not_space():
    steps = {"y": 2.0, "x": 0.5}
    coords = {dim: (dim, step * np.arange(4), {"units": "um"}) for dim, step in steps.items()}
    frames = xr.DataArray(np.tile([0, 0, 9, 9], (2, 4, 1)), coords, ("time", "y", "x"))
    assert fcmseg.segment(frames[0], 2).objects(2).table["size"].tolist() == [8.0]
    assert len(fcmseg.segment(frames, 2).objects(2)) == 2


def test_grey_classes_of_colours_have_no_channel_axis(bands):
    assert fcmseg.segment(bands[:3], 3, space="gray").image.dims == ("y", "x")


def dates(crs):
    """Return three dates of a map of 10 x 30 m pixels, each with one bright object of six."""
    values = np.zeros((3, 8, 9))
    values[:, 2:4, 3:6] = 5
    steps = {"y": 5e6 - 30 * np.arange(8), "x": 4e5 + 10 * np.arange(9)}
    places = {dim: (dim, each, {"units": "m"}) for dim, each in steps.items()}
    return xr.DataArray(values, places, ("time", "y", "x")).rio.write_crs(crs)


@pytest.mark.parametrize("dims", [("time", "y", "x"), ("y", "x", "time"), ("x", "time", "y")])
def test_objects_have_their_dates_and_areas_in_any_order_of_dimensions(dims):
    given = dates(32633).transpose(*dims)
    given.x.attrs = given.y.attrs = {}
    found = fcmseg.segment(given, 2).objects(2)
    assert found.table["t"].tolist() == [0, 1, 2]
    assert (found.table["size"].tolist(), found.size_unit) == ([1800] * 3, "m^2")
    assert found.table["world_x"].tolist() == [400_040] * 3


def test_a_projection_that_stretches_areas_gives_none_though_its_unit_is_the_metre():
    found = fcmseg.segment(dates(3857)[0], 2).objects(2)
    assert (np.isnan(found.table["size"]).tolist(), found.size_unit) == ([True], None)


def test_time_connects_nothing_beside_dimensions_of_other_names():
    given = xr.DataArray(dates(32633).values, dims=("time", "row", "column"))
    assert fcmseg.segment(given, 2).objects(2).table["pixels"].tolist() == [6, 6, 6]


@pytest.mark.parametrize("dims", [("y", "x", "time"), ("x", "time", "y"), ("time", "x", "y")])
@pytest.mark.parametrize("chunk", [None, 5])
def test_saved_files_are_upright_in_any_order_of_dimensions(tmp_path, dims, chunk):
    upright = dates(32633)
    turned = upright.transpose(*dims).chunk(chunk) if chunk else upright.transpose(*dims)
    for suffix, read in (".tif", tifffile.imread), (".nii", lambda p: nibabel.load(p).get_fdata()):
        expected, found = (
            fcmseg.segment(given, 2).save(tmp_path / f"{name}{suffix}", **EXTRAS, force=True)
            for name, given in (("upright", upright), ("turned", turned))
        )
        assert np.array_equal(read(found["image"]), read(expected["image"]))
    for kind in "labels", "memberships":
        assert np.array_equal(tifffile.imread(found[kind]), tifffile.imread(expected[kind]))
    assert found["preview"].read_bytes() == expected["preview"].read_bytes()
