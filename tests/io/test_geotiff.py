"""GeoTIFFs that GDAL wrote are read as it reads them, and it reads what is written."""

import sys

import numpy as np
import pytest
import rasterio
from rasterio.rpc import RPC
from rasterio.shutil import copy
from rasterio.transform import Affine

from fcmseg.errors import InputError
from fcmseg.io.file import Selection
from fcmseg.io.formats.tiff.epsg import fair_unit
from fcmseg.io.input import open_input, read_image
from fcmseg.io.pixels import select_bands
from tests.io import epsg
from tests.io.helpers import (
    classify,
    kept,
    memberships_for,
    noise,
    read_in_windows,
    save_labels,
    save_memberships,
    save_segmented,
    tiff,
)

GRID = Affine(10, 0, 500_000, 0, -20, 4_000_000)
ALBERS = "+proj=aea +lat_1=29.5 +lat_2=45.5 +lat_0=23 +lon_0=-91 +datum=WGS84 +units=m"


def geotiff(path, bands, crs="EPSG:32618", transform=GRID, mask=None, driver="GTiff", **options):
    count, height, width = bands.shape
    with rasterio.open(
        path, "w", driver, width, height, count, crs, transform, bands.dtype, **options
    ) as file:
        file.write(bands)
        if mask is not None:
            file.write_mask(mask)
    return path


@pytest.mark.parametrize(
    ("dtype", "nodata"),
    [("uint8", 0), ("int16", -9999), ("float32", -3.4e38), ("float32", np.nan), ("float64", -1.5)],
)
def test_a_pixel_is_left_out_if_all_bands_are_nodata(tmp_path, dtype, nodata):
    bands = noise(2, 4, 5, dtype=dtype)
    bands[:, 0, 0] = bands[0, 1, 1] = nodata
    image = read_image(geotiff(tmp_path / "a.tif", bands, nodata=nodata))
    partly = [[1, 1]] if np.isnan(nodata) else []
    assert np.argwhere(~kept(image)).tolist() == [[0, 0], *partly]
    assert np.argwhere(~kept(select_bands(image, [1]))).tolist() == [[0, 0], [1, 1]]


@pytest.mark.parametrize("options", [{"nbits": 1}, {"photometric": "miniswhite"}])
def test_nodata_names_a_stored_value(tmp_path, options):
    path = geotiff(tmp_path / "a.tif", np.uint8([[[0, 1]]]), nodata=1, **options)
    assert read_image(path).valid.tolist() == [[True, False]]


def test_the_users_nodata_replaces_the_files(tmp_path):
    path = geotiff(tmp_path / "a.tif", np.uint8([[[0, 7, 9]]]), nodata=0)
    assert read_image(path, nodata=7).valid.tolist() == [[True, False, True]]
    assert read_image(path, nodata=None).valid is None


def test_an_internal_mask_is_left_out_and_overviews_are_no_series(tmp_path):
    mask = noise(64, 64) > 100
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True):
        path = geotiff(tmp_path / "a.tif", noise(3, 64, 64), mask=mask)
        with rasterio.open(path, "r+") as file:
            file.build_overviews([2, 4])
    image = read_image(path)
    assert np.array_equal(image.valid, mask)
    assert not image.notices


def test_the_gaps_of_a_sparse_file_are_nodata(tmp_path):
    bands = np.full((1, 32, 32), -3.4e38, np.float32)
    bands[0, :16, :16] = 1
    options = {"tiled": True, "blockxsize": 16, "blockysize": 16, "sparse_ok": True}
    image = read_image(geotiff(tmp_path / "a.tif", bands, nodata=-3.4e38, **options))
    assert np.array_equal(image.valid, bands[0] == 1)


@pytest.mark.parametrize(
    ("crs", "metres"),
    [
        ("EPSG:32618", 1),
        (ALBERS, 1),
        ("EPSG:2263", 1200 / 3937),
        ("EPSG:25832", 1),
        ("EPSG:4326", None),
        *((f"EPSG:{code}", None) for code in (5641, 3388, 3786, 3413, 3034)),
        ("ESRI:54003", None),
        ("EPSG:3857", None),
        ("ESRI:102100", None),
        ("+proj=merc +a=6378137 +b=6378137 +units=m", None),
    ],
)
@pytest.mark.parametrize("version", ["1.0", "1.1"])
@pytest.mark.parametrize("has_extra", [True, False])
def test_spacing_is_true_only_in_a_fair_projection(
    tmp_path, monkeypatch, crs, metres, version, has_extra
):
    path = geotiff(tmp_path / "a.tif", noise(1, 4, 5), crs, geotiff_version=version)
    if not has_extra:
        monkeypatch.setitem(sys.modules, "rasterio", None)
    image = read_image(path)
    assert image.unit == (metres and "m")
    assert image.spacing == (metres and pytest.approx((20 * metres, 10 * metres)))


def test_other_projections_have_an_area_where_proj_finds_it_true(tmp_path, monkeypatch):
    """This one is true at 70 degrees north, which is 2,188 km from its origin."""
    transform = Affine(10, 0, 0, 0, -20, -2_188_000)
    path = geotiff(tmp_path / "a.tif", noise(1, 4, 5), "EPSG:3413", transform)
    assert read_image(path).spacing == (20, 10)
    monkeypatch.setitem(sys.modules, "rasterio", None)
    image = read_image(path)
    assert image.spacing is None
    assert "fcmseg[geo]" in image.notices[0]


def test_the_table_of_projections_is_what_proj_measures():
    codes = 2154, 2222, 2263, 3031, 3035, 3388, 3978, 4326, 5070, 26910, 27700, 32601, 32760
    assert list(map(fair_unit, codes)) == list(map(epsg.fair_unit, codes))
    assert {*map(fair_unit, codes)} == {None, 9001, 9002, 9003}


def test_nodata_values_mark_only_pixels_that_have_them_all(tmp_path):
    path = geotiff(tmp_path / "a.tif", np.uint8([[[1, 1, 9]], [[2, 9, 2]]]))
    with rasterio.open(path, "r+") as file:
        file.update_tags(NODATA_VALUES="1 2")
    copy(path, tmp_path / "a.vrt", "VRT")
    for each in path, tmp_path / "a.vrt":
        image = read_image(each)
        assert (image.valid.tolist(), image.gaps) == ([[False, True, True]], None)
        assert read_image(each, nodata=None).valid is None


def test_the_segmented_image_keeps_its_bands_scales_and_names(tmp_path):
    path = geotiff(tmp_path / "a.tif", noise(3, 4, 5, dtype=np.uint16))
    with rasterio.open(path, "r+") as file:
        file.scales, file.offsets, file.units = (1, 1e-4, 2), (0, -0.1, 3), ("", "K", "")
        file.descriptions = "blue", 'gr\xfcn <&> "2"', None
    image = read_image(path, bands=(3, 2))
    with rasterio.open(save_segmented(tmp_path, image, *classify(image))) as file:
        assert (file.scales, file.offsets, file.units) == ((2, 1e-4), (3, -0.1), (None, "K"))
        assert file.descriptions == (None, 'gr\xfcn <&> "2"')
    with rasterio.open(save_labels(tmp_path, image, classify(image)[0])) as file:
        assert (file.scales, file.descriptions) == ((1,), (None,))


@pytest.mark.parametrize("interleave", ["pixel", "band"])
@pytest.mark.parametrize(
    ("crs", "transform", "count"),
    [
        ("EPSG:32618", GRID, 3),
        (ALBERS, Affine(8, 12, 500_000, 6, -16, 4_000_000), 5),
        ("EPSG:4326", GRID, 1),
    ],
)
def test_gdal_reads_every_output_on_the_inputs_grid(tmp_path, crs, transform, count, interleave):
    bands = noise(count, 300, 500, dtype=np.int16)
    bands[:, :2] = -9999
    path = geotiff(tmp_path / "a.tif", bands, crs, transform, nodata=-9999, interleave=interleave)
    image = read_image(path)
    labels, palette = classify(image)
    values = memberships_for(labels, 3)
    outputs = [
        (save_segmented(tmp_path, image, labels, palette), palette[labels.astype(int) - 1], -9999),
        (save_labels(tmp_path, image, labels), labels[..., np.newaxis], 0),
        (save_memberships(tmp_path, image, labels, values), values, np.nan),
    ]
    for output, expected, nodata in outputs:
        with rasterio.open(path) as source, rasterio.open(output) as file:
            assert (file.crs, file.transform) == (source.crs, source.transform)
            assert np.array_equal(file.nodata, nodata, equal_nan=True)
            assert np.array_equal(file.dataset_mask(), source.dataset_mask())
            assert np.array_equal(np.moveaxis(file.read(), 0, -1)[2:], expected[2:])
    with rasterio.open(outputs[1][0]) as file:
        assert file.colormap(1)[3][:3] == tuple(noise(3, 3)[2])


@pytest.mark.parametrize(
    "palette", [np.uint8([[0, 9, 9], [255, 1, 9]]), np.arange(256, dtype=np.uint8)[:, np.newaxis]]
)
def test_no_class_is_mistaken_for_nodata(tmp_path, palette):
    bands = noise(palette.shape[1], 40, 50)
    bands[:, 0] = 0
    image = read_image(geotiff(tmp_path / "a.tif", bands, nodata=0))
    labels, _ = classify(image, len(palette))
    output = save_segmented(tmp_path, image, labels, palette)
    with rasterio.open(output) as file:
        assert np.array_equal(file.read_masks(1) > 0, labels > 0)
    assert np.array_equal(read_image(output).valid, labels > 0)


def test_a_scene_placed_by_rational_polynomials_keeps_them(tmp_path):
    terms = [float(term) for term in range(1, 21)]
    model = RPC(100, 500, 45, 0.1, terms, terms, 20, 20, 7, 0.1, terms, terms, 25, 25, 1, 1)
    image = read_image(geotiff(tmp_path / "a.tif", noise(1, 40, 50), None, None, rpcs=model))
    with rasterio.open(save_segmented(tmp_path, image, *classify(image))) as file:
        assert file.rpcs == model


def test_geojp2_gives_a_geotiff(tmp_path):
    image = read_image(geotiff(tmp_path / "a.jp2", noise(1, 40, 50), driver="JP2OpenJPEG"))
    with rasterio.open(save_segmented(tmp_path, image, *classify(image))) as file:
        assert (file.driver, file.crs, file.transform) == ("GTiff", "EPSG:32618", GRID)


@pytest.mark.parametrize(
    "elsewhere", [{"crs": "EPSG:32619"}, {"transform": Affine(10, 0, 500_010, 0, -20, 4_000_000)}]
)
def test_masks_and_stacked_inputs_must_lie_on_the_same_ground(tmp_path, elsewhere):
    path = geotiff(tmp_path / "a.tif", noise(1, 4, 5))
    other = geotiff(tmp_path / "b.tif", noise(1, 4, 5), **elsewhere)
    assert read_image(path, mask=path).valid is None
    with pytest.raises(InputError, match=r"b\.tif is on another grid"):
        read_image(path, mask=other)
    with pytest.raises(InputError, match="another grid"):
        open_input(Selection(sources=(path, other))).load()


def read_both_ways(path):
    """The image read whole, and through windows."""
    return read_image(path), read_in_windows(path)


LERC_LAYOUTS = [
    {"compress": "lerc", "blockysize": 16},
    {"compress": "lerc_zstd", "tiled": True, "blockxsize": 16, "blockysize": 16},
    {"compress": "lerc_deflate", "interleave": "band"},
]


@pytest.mark.parametrize("layout", LERC_LAYOUTS)
@pytest.mark.parametrize(("count", "holed"), [(1, 1), (3, 3), (3, 1), (3, 0)])
def test_lerc_keeps_nan(tmp_path, layout, count, holed):
    bands = noise(count, 40, 50, dtype=np.float32)
    bands[:holed, :20, 5:40] = np.nan
    path = geotiff(tmp_path / "a.tif", bands, **layout)
    if 0 < holed < count:
        with rasterio.open(path) as file:
            # Where only some bands are NaN, older versions of GDAL store the lowest float instead.
            lowest = np.finfo(np.float32).min
            bands[file.read() == lowest] = lowest
    for image in read_both_ways(path):
        assert np.array_equal(np.moveaxis(image.pixels, -1, 0), bands, equal_nan=True)


@pytest.mark.parametrize("layout", LERC_LAYOUTS)
@pytest.mark.parametrize("count", [2, 4])
def test_lerc_keeps_transparency(tmp_path, layout, count):
    bands = noise(count, 40, 50)
    bands[-1] = 255
    bands[-1, :20, 5:40] = 0
    shown = bands[-1] > 0
    for image in read_both_ways(geotiff(tmp_path / "a.tif", bands, alpha="yes", **layout)):
        assert np.array_equal(image.valid, shown)
        assert np.array_equal(image.pixels[shown].T, bands[:-1, shown])


def test_near_infrared_is_a_band_though_gdal_marks_it_as_alpha(tmp_path):
    bands = noise(4, 40, 50)
    bands[3, 0] = 0
    for image in read_both_ways(geotiff(tmp_path / "a.tif", bands)):
        assert np.array_equal(np.moveaxis(image.pixels, -1, 0), bands)
        assert (image.valid, image.notices) == (None, ())


def test_a_transformation_without_area_gives_no_spacing():
    keys = (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32618)
    tags = [(34264, 12, 16, (*[0.0] * 15, 1.0), True), (34735, 3, len(keys), keys, True)]
    image = read_image(tiff(noise(5, 6), extratags=tags))
    assert (image.spacing, image.unit) == (None, None)
