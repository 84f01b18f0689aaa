"""What only GDAL reads is read as it does, in windows, and is written as GeoTIFF."""

import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import rasterio
from rasterio.control import GroundControlPoint
from rasterio.shutil import copy
from scipy.io import netcdf_file

from fcmseg.errors import InputError
from fcmseg.io.input import open_input, read_image
from tests.cli.conftest import in_empty_folder
from tests.cli.helpers import report, reports, save, segment
from tests.data import outside_data
from tests.io.helpers import kept, noise, read_in_windows, selection
from tests.io.test_geotiff import GRID, geotiff

__all__ = ["in_empty_folder"]

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

BANDS = noise(3, 70, 90, dtype=np.uint16, top=4000)
BANDS[:, :5] = 0
WORLD_FILE = "10\n0\n0\n-20\n500005\n3999990\n"
KINDS = {
    "bsq.img": ("ENVI", {}),
    "bip": ("ENVI", {"interleave": "bip"}),
    "a.bil": ("EHdr", {}),
    "a.vrt": ("VRT", {}),
    "classic.nc": ("netCDF", {"format": "NC2"}),
    "hdf.nc": ("netCDF", {"format": "NC4"}),
    "gml.jp2": ("JP2OpenJPEG", {"geojp2": False, "reversible": True, "quality": 100}),
}


def scene(name):
    Path("source").mkdir(exist_ok=True)
    bands = BANDS.astype(np.int16) if name == "classic.nc" else BANDS
    source = geotiff(Path("source/a.tif"), bands, nodata=0)
    copy(source, name, KINDS[name][0], **{k.upper(): v for k, v in KINDS[name][1].items()})
    return Path(name)


@pytest.fixture
def without_the_extra(monkeypatch):
    return lambda: monkeypatch.setitem(sys.modules, "rasterio", None)


@pytest.mark.parametrize("name", KINDS)
def test_a_scene_is_read_in_windows_and_written_on_its_grid(name):
    path = scene(name)
    for image in read_image(path), read_in_windows(path):
        assert np.array_equal(np.moveaxis(image.pixels, -1, 0), BANDS)
    assert open_input(selection(path)).held_bytes == 0
    (found,) = reports(".", "-c", 2, "--labels", "--memory", "30kB")
    assert ("chunks" in found["device"], found["warnings"]) == (True, [])
    assert sum(row["size"] for row in found["classes"]) == pytest.approx(65 * 90 * 200)
    for kind in "image", "labels":
        with rasterio.open(found["outputs"][kind]) as file:
            assert (file.driver, file.crs.to_epsg(), file.transform) == ("GTiff", 32618, GRID)
            assert np.array_equal(file.dataset_mask() > 0, BANDS[0] > 0)


@pytest.mark.parametrize("share", [0.02, 0.5, 0.98])
@pytest.mark.parametrize("name", KINDS)
def test_a_cut_file_is_refused(name, share):
    path = scene(name)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    assert name in report(path, status=1)["error"]


@pytest.mark.parametrize("name", ["a.jp2", "a.vrt"])
def test_a_cut_jpeg_2000_of_many_tiles_is_refused(name):
    source = geotiff(Path("a.tif"), noise(1, 256, 256, dtype=np.uint16, top=4000))
    copy(source, "a.jp2", "JP2OpenJPEG", BLOCKXSIZE=64, BLOCKYSIZE=64, GEOJP2=False)
    copy("a.jp2", "a.vrt", "VRT")
    content = Path("a.jp2").read_bytes()
    Path("a.jp2").write_bytes(content[: len(content) * 9 // 10])
    assert "truncated" in report(name, status=1)["error"]


def test_an_envi_header_must_fit_its_data():
    header = scene("bsq.img").with_suffix(".hdr")
    assert len(reports(header, "bsq.img", "-c", 2)) == 1
    header.write_text(header.read_text().replace("lines   = 70", "lines   = 60"))
    with pytest.raises(InputError, match="more values than its header declares"):
        read_image(header)
    Path("bsq.img").unlink()
    with pytest.raises(InputError, match="only an ENVI header"):
        read_image(header)


@pytest.mark.parametrize(("bits", "row"), [(16, 32), (4, 8)])
def test_a_bil_header_must_fit_its_data(bits, row):
    Path("a.hdr").write_text(f"NROWS 99\nNCOLS 16\nNBANDS 1\nNBITS {bits}\nSKIPBYTES 600\n")
    Path("a.bil").write_bytes(bytes(600 + 99 * row))
    assert read_image(Path("a.bil")).shape == (99, 16)
    for rows, cause in (98, "too short"), (198, "more values"):
        Path("a.bil").write_bytes(bytes(600 + rows * row))
        with pytest.raises(InputError, match=cause):
            read_image(Path("a.bil"))


def test_a_changed_projection_file_is_noticed():
    arguments = scene("a.bil"), "-c", 2, "--skip-existing"
    assert report(*arguments)["size_unit"] == "m^2"
    Path("a.prj").write_text(rasterio.CRS.from_epsg(4326).to_wkt())
    assert report(*arguments)["size_unit"] is None


def test_a_vrt_stands_for_its_sources():
    arguments = scene("a.vrt"), "-c", 2
    assert "is an input" in report(*arguments, "-o", "source/a.tif", "--force", status=1)["error"]
    segment(*arguments)
    assert "skipped" in segment(*arguments, "--skip-existing").stdout
    source = geotiff(Path("source/a.tif"), BANDS // 2)
    assert "skipped" not in segment(*arguments, "--skip-existing").stdout
    source.write_bytes(source.read_bytes()[:9000])
    assert "truncated" in report(*arguments, "--force", status=1)["error"]
    source.unlink()
    assert "a.tif, which is missing" in report(*arguments, "--force", status=1)["error"]


def test_a_vrts_bands_may_differ_in_type_and_nodata():
    geotiff(Path("a.tif"), np.uint8([[[0, 1, 0]]]))
    Path("b.raw").write_bytes(np.float32([-9, -9, 0.5]).tobytes())
    Path("a.vrt").write_text("""<VRTDataset rasterXSize="3" rasterYSize="1">
        <VRTRasterBand dataType="Byte"><NoDataValue>0</NoDataValue>
        <SimpleSource><SourceFilename>a.tif</SourceFilename></SimpleSource></VRTRasterBand>
        <VRTRasterBand dataType="Float32" subClass="VRTRawRasterBand"><NoDataValue>-9</NoDataValue>
        <SourceFilename relativeToVRT="1">b.raw</SourceFilename></VRTRasterBand></VRTDataset>""")
    image = read_image(Path("a.vrt"))
    assert image.pixels.tolist() == [[[0, -9], [1, -9], [0, 0.5]]]
    assert image.gaps.tolist() == [[[True, True], [False, True], [True, False]]]
    assert read_image(Path("a.vrt"), nodata=None).valid is None
    Path("b.raw").write_bytes(bytes(11))
    with pytest.raises(InputError, match=r"b\.raw is too short"):
        read_image(Path("a.vrt"))


def test_a_warped_vrt_is_read_and_one_of_itself_is_not():
    from rasterio.vrt import WarpedVRT

    with rasterio.open(scene("a.vrt")) as source, WarpedVRT(source, crs="EPSG:4326") as warped:
        copy(warped, "warped.vrt", "VRT")
        assert np.array_equal(
            np.moveaxis(read_image(Path("warped.vrt")).pixels, -1, 0), warped.read()
        )
    Path("a.vrt").write_text(Path("a.vrt").read_text().replace("source/a.tif", "a.vrt"))
    with pytest.raises(InputError, match="made of itself"):
        read_image(Path("a.vrt"))


def test_netcdf_variables_are_series_and_their_other_axes_bands():
    values = noise(3, 4, 5, dtype=np.int16)
    with netcdf_file("a.nc", "w") as file:
        for name, steps in ("time", [0, 6, 12]), ("lat", [53, 52, 51, 50]), ("lon", range(5)):
            file.createDimension(name, len(steps))
            file.createVariable(name, "f8", [name])[:] = steps
        file.variables["lat"].units, file.variables["lon"].units = "degrees_north", "degrees_east"
        file.createVariable("height", "i2", ["lat", "lon"])[:] = values[0]
        rain = file.createVariable("rain", "i2", ["time", "lat", "lon"])
        rain[:], rain.scale_factor = values, 0.5
    notice = read_image(Path("a.nc")).notices[0]
    number = notice[notice.index(": rain") - 1]
    found = report("a.nc", "--series", number, "-c", 2)
    assert [band["name"] for band in found["bands"]] == [f"rain time={t}" for t in (0, 6, 12)]
    with rasterio.open(found["outputs"]["image"]) as file:
        assert (file.scales, file.bounds) == ((0.5,) * 3, (-0.5, 49.5, 4.5, 53.5))


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.bmp"])
def test_a_world_file_places_a_picture(name):
    picture = PIL.Image.fromarray(noise(6, 8, 3)).quantize(5)
    picture.save(name)
    arguments = name, "-c", 2, "--skip-existing"
    segment(*arguments)
    Path(f"a.{name[2]}{name[4]}w").write_text(WORLD_FILE)
    with rasterio.open(name) as file:
        colours = np.array(list(file.colormap(1).values()))[file.read(1), :3]
    assert np.array_equal(read_image(Path(name)).pixels, colours)
    with rasterio.open(report(*arguments)["outputs"]["image"]) as file:
        assert (file.driver, file.transform) == ("GTiff", GRID)


def test_a_mask_and_an_aux_file_count():
    inside = noise(70, 90) > 99
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
        path = geotiff(Path("a.tif"), BANDS, mask=inside, profile="baseline")
    assert {"a.tif.msk", "a.tif.aux.xml"} <= {each.name for each in Path().iterdir()}
    for image in read_image(path), read_in_windows(path):
        assert np.array_equal(image.valid, inside)
        assert (image.metadata.crs, image.spacing) == (32618, (20, 10))


def test_a_scenes_rpc_file_is_not_its_quick_looks():
    save("a.jpg", noise(8, 8))
    Path("a.rpb").write_text("")
    assert report("a.jpg", "-c", 2)["outputs"]["image"] == "a_fcm2.png"


def test_statistics_beside_a_picture_change_nothing():
    save("a.png", noise(6, 8))
    with rasterio.open("a.png") as file:
        file.stats()
    assert Path("a.png.aux.xml").exists()
    assert report("a.png", "-c", 2)["outputs"]["image"] == "a_fcm2.png"


@pytest.mark.parametrize("is_data", [True, False])
def test_a_fourth_band_is_judged_as_in_a_geotiff(is_data):
    bands = noise(4, 30, 40)
    bands[3] = bands[3] if is_data else 255 * (bands[3] > 99)
    copy(geotiff(Path("a.tif"), bands), "a.vrt", "VRT")
    image, expected = read_image(Path("a.vrt")), read_image(Path("a.tif"))
    assert image.channels == 3 + is_data
    assert np.array_equal(image.pixels, expected.pixels)
    assert np.array_equal(kept(image), kept(expected))


def test_control_points_are_kept():
    points = [GroundControlPoint(row, row % 7, 10 + row, 50) for row in (0, 10, 20)]
    copy(geotiff(Path("a.tif"), BANDS, "EPSG:4326", None, gcps=points), "a.vrt", "VRT")
    with rasterio.open(report("a.vrt", "-c", 2)["outputs"]["image"]) as file:
        assert ([point.x for point in file.gcps[0]], file.gcps[1]) == ([10, 20, 30], "EPSG:4326")


@pytest.mark.parametrize("name", ["bsq.img", "a.vrt", "hdf.nc"])
def test_without_the_extra_the_error_names_it(name, without_the_extra):
    path = scene(name)
    without_the_extra()
    assert "fcmseg[geo]" in report(path, status=1)["error"]


def test_without_the_extra_a_warning_says_what_is_lost(without_the_extra):
    path = scene("gml.jp2")
    Path("gml.jp2.aux.xml").unlink(missing_ok=True)
    geotiff(Path("plain.tif"), BANDS)
    save("a.png", noise(6, 8))
    Path("a.pgw").write_text(WORLD_FILE)
    without_the_extra()
    gml, png, plain = reports(path, "a.png", "plain.tif", "-c", 2)
    for found, lost in (gml, "GMLJP2 georeferencing"), (png, "georeferencing in a.pgw"):
        (warning,) = found["warnings"]
        assert lost in warning
        assert "fcmseg[geo]" in warning
    assert (plain["warnings"], plain["size_unit"]) == ([], "m^2")
    assert "fcmseg[geo]" in report(path, "a.png", "--stack", "--force", status=1)["error"]


def test_a_sentinel_band_gives_labels_in_its_utm_zone():
    path = outside_data("real/sentinel2_B04_60m.jp2")
    found = report(path, "-c", 3, "--labels", "--out-dir", ".")
    with rasterio.open(path) as source, rasterio.open(found["outputs"]["labels"]) as file:
        assert (file.crs.to_epsg(), file.transform) == (32629, source.transform)
        assert np.array_equal(file.read(1) > 0, source.read(1) > 0)
