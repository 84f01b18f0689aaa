"""TIFF files give their own axes, colours and calibration."""

import io

import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
import tifffile

from fcmseg.errors import InputError
from fcmseg.io.input import read_image
from tests.io.helpers import appended, encoded, kept, noise, read_in_windows, tiff

MICROMETRE = "\N{MICRO SIGN}m"


def test_planar_rgb_is_not_a_stack():
    planes = noise(3, 10, 12)
    planar = read_image(tiff(planes, photometric="rgb", planarconfig="separate"))
    assert np.array_equal(planar.pixels, np.moveaxis(planes, 0, -1))
    stack = read_image(tiff(planes, photometric="minisblack", metadata=None))
    assert (stack.axes, stack.channels) == ("ZYX", 1)
    assert np.array_equal(stack.pixels[..., 0], planes)


@pytest.mark.parametrize(
    ("dialect", "axes"), [("imagej", "TZCYX"), ("ome", "TCZYX"), ("ome", "CZTYX"), (None, "ZCTYX")]
)
def test_c_is_channels(dialect, axes):
    array = noise(2, 5, 6, 7, 8, dtype=np.uint16)
    options = {dialect: True} if dialect else {}
    image = read_image(tiff(array, metadata={"axes": axes}, **options))
    assert image.axes == axes.replace("C", "")
    assert np.array_equal(image.pixels, np.moveaxis(array, axes.index("C"), -1))


def test_c_and_s_together_are_channels():
    array = noise(2, 7, 8, 3)
    image = read_image(tiff(array, ome=True, photometric="rgb", metadata={"axes": "CYXS"}))
    assert np.array_equal(image.pixels, np.concatenate(array, axis=-1))


def test_an_array_without_axis_names_is_read_as_the_api_takes_it():
    pair, bands = noise(9, 8, 2), noise(9, 8, 6)
    assert np.array_equal(read_image(tiff(pair, photometric="minisblack")).pixels, pair)
    assert read_image(tiff(bands)).shape == (9, 8, 6)
    image = read_image(tiff(bands), channel_axis=-1)
    assert image.axes == "YX"
    assert np.array_equal(image.pixels, bands)
    assert read_image(tiff(noise(9, 8, 3)), channel_axis=None).pixels.shape == (9, 8, 3, 1)


@pytest.mark.parametrize("metadata", [{}, None])
def test_appended_pages_are_one_volume(metadata):
    pages = noise(5, 10, 12)
    image = read_image(appended(*pages, metadata=metadata))
    assert np.array_equal(image.pixels[..., 0], pages)
    assert not image.notices


@pytest.mark.parametrize("metadata", [{}, None])
def test_unrelated_pages_give_the_first_and_a_notice(metadata):
    large, half = noise(64, 80), noise(32, 40)
    data = appended(large, half, metadata=metadata)
    assert np.array_equal(read_image(data).pixels[..., 0], large)
    assert "--series" in read_image(data).notices[0]
    assert np.array_equal(read_image(data, series=2).pixels[..., 0], half)


def test_a_thumbnail_is_not_the_image():
    stream = io.BytesIO()
    with tifffile.TiffWriter(stream) as writer:
        writer.write(noise(5, 7), subfiletype=1, metadata=None)
        writer.write(noise(64, 80), metadata=None)
    image = read_image(stream.getvalue())
    assert (image.shape, image.notices) == ((64, 80), ())


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_turns_pixels_and_alpha(orientation):
    stored = noise(5, 7, 4)
    stored[0, :2, 3] = 0
    picture = PIL.Image.fromarray(stored)
    picture.getexif()[274] = orientation
    shown = np.asarray(PIL.ImageOps.exif_transpose(picture))
    image = read_image(tiff(stored, extratags=[(274, 3, 1, orientation, True)]))
    assert np.array_equal(image.pixels, shown[..., :3])
    assert np.array_equal(image.valid, shown[..., 3] > 0)


@pytest.mark.parametrize("mode", ["P", "CMYK", "LAB", "YCbCr"])
def test_other_colour_spaces_give_rgb(mode):
    picture = PIL.Image.fromarray(noise(6, 8, 3)).convert(mode)
    image = read_image(encoded(picture, "TIFF"))
    assert image.pixels.dtype == np.uint8
    # Two colour engines round Lab differently.
    error = np.abs(image.pixels - np.asarray(picture.convert("RGB"), float))
    assert error.mean() <= (1 if mode == "LAB" else 0)


@pytest.mark.parametrize(
    ("stored", "photometric", "shown"),
    [
        (np.uint8([[0, 55]]), "miniswhite", [255, 200]),
        (np.uint16([[0, 35]]), "miniswhite", [65535, 65500]),
        (np.array([[False, True]]), "miniswhite", [255, 0]),
        (np.array([[False, True]]), "minisblack", [0, 255]),
    ],
)
def test_grey_is_as_shown(stored, photometric, shown):
    assert read_image(tiff(stored, photometric=photometric)).pixels.ravel().tolist() == shown


def test_premultiplied_colours_are_restored():
    stored = np.uint8([[[100, 50, 0, 255], [20, 10, 0, 51], [0, 0, 0, 0]]])
    image = read_image(tiff(stored, photometric="rgb", extrasamples=["assocalpha"]))
    assert image.pixels[image.valid].tolist() == [[100, 50, 0]] * 2


def test_a_band_that_is_marked_as_alpha_is_not_dropped_in_silence():
    bands = noise(9, 8, 4)
    assert "band 4 as alpha" in read_image(tiff(bands)).notices[0]
    assert np.array_equal(read_image(tiff(bands), channel_axis=-1).pixels, bands)
    bands[..., 3] = 255
    image = read_image(tiff(bands), channel_axis=-1)
    assert (image.channels, image.notices) == (3, ())


def test_big_endian_pixels_come_native():
    pixels = noise(4, 5, dtype=np.uint16)
    image = read_image(tiff(pixels, byteorder=">"))
    assert image.pixels.dtype.isnative
    assert np.array_equal(image.pixels[..., 0], pixels)


@pytest.mark.parametrize(
    ("unit", "expected"),
    [("um", MICROMETRE), ("micron", MICROMETRE), ("inch", None), ("pixel", None)],
)
def test_imagej_voxel_size(unit, expected):
    metadata = {"axes": "ZYX", "unit": unit, "spacing": 3.0}
    image = read_image(tiff(noise(5, 6, 7), imagej=True, resolution=(2, 4), metadata=metadata))
    assert (image.spacing, image.unit) == (expected and (3, 0.25, 0.5), expected)


def test_ome_voxel_size_is_true_only_if_every_axis_has_one():
    sizes = {"axes": "ZYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25}
    assert read_image(tiff(noise(5, 6, 7), ome=True, metadata=dict(sizes))).unit is None
    sizes |= {"PhysicalSizeZ": 300, "PhysicalSizeZUnit": "nm"}
    image = read_image(tiff(noise(5, 6, 7), ome=True, metadata=sizes))
    assert (image.spacing, image.unit) == (pytest.approx((0.3, 0.25, 0.5)), MICROMETRE)


def test_dpi_is_no_true_spacing():
    assert read_image(tiff(noise(5, 6), resolution=(300, 300), resolutionunit="inch")).unit is None


def test_missing_ome_planes_are_not_made_up():
    stack = noise(5, 6, 7)
    data = tiff(stack, ome=True, metadata={"axes": "ZYX"}).replace(b'SizeZ="5"', b'SizeZ="7"')
    image = read_image(data)
    assert np.array_equal(image.pixels[..., 0], stack)
    assert "missing" in image.notices[0]


@pytest.mark.parametrize(
    "make",
    [
        lambda stack: appended(*stack, metadata=None),
        lambda stack: appended(*stack, compression="zlib"),
        lambda stack: tiff(stack, imagej=True, metadata={"axes": "ZYX"}),
        lambda stack: tiff(stack, imagej=True, metadata={"axes": "ZYX"}, truncate=True),
        lambda stack: tiff(stack, ome=True, metadata={"axes": "ZYX"}),
    ],
    ids=["pages", "compressed", "imagej", "imagej-one-page", "ome"],
)
def test_no_cut_gives_a_shorter_stack(make):
    stack = noise(5, 8, 8)
    data = make(stack)
    refused = 0
    for length in range(4, len(data), 7):
        try:
            image = read_image(data[:length])
        except InputError:
            refused += 1
        else:
            assert np.array_equal(image.pixels[..., 0], stack), length
    assert refused > len(data) // 8


@pytest.mark.parametrize("order", "<>")
def test_imagej_signed_values_lose_their_offset(tmp_path, order):
    hounsfield = np.int16([[-1000, 0], [40, 3000]])
    path, stored = tmp_path / "ct.tif", (hounsfield + np.int32(2**15)).astype(np.uint16)
    metadata = {"cf": 0, "c0": -32768.0, "c1": 1.0, "vunit": "Gray Value"}
    path.write_bytes(tiff(stored, imagej=True, byteorder=order, metadata=metadata))
    for image in read_image(path), read_in_windows(path):
        assert image.pixels.dtype == np.int16
        assert np.array_equal(image.pixels[..., 0], hounsfield)


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("u1", {"imagej": True, "colormap": noise(3, 256, dtype=np.uint16)}),
        ("u1", {"ome": True, "colormap": noise(3, 256, dtype=np.uint16)}),
        ("u1", {"description": "ImageJ=1.54f\n", "metadata": None, "photometric": "miniswhite"}),
        ("u2", {"colormap": noise(3, 65536, dtype=np.uint16)}),
    ],
)
def test_a_display_table_leaves_the_stored_values(dtype, options):
    stored = noise(5, 6, dtype=dtype)
    np.testing.assert_array_equal(
        read_image(tiff(stored, **options)).pixels[..., 0], stored, strict=True
    )


def test_imagej_micrometres_with_a_resolution_in_centimetres():
    options = {"resolution": (5000, 10_000), "resolutionunit": "centimeter"}
    image = read_image(tiff(noise(5, 6), imagej=True, metadata={"unit": "um"}, **options))
    assert (image.spacing, image.unit) == ((1, 2), MICROMETRE)


def test_an_electron_microscopes_data_bar_is_left_out(tmp_path):
    text = "[Scan]\r\nPixelWidth=2e-008\r\nPixelHeight=2e-008\r\n"
    text += "[Image]\r\nResolutionX=8\r\nResolutionY=7\r\n"
    path = tmp_path / "a.tif"
    path.write_bytes(tiff(noise(10, 8), extratags=[(34682, 2, 0, text, True)]))
    for image in read_image(path), read_in_windows(path, nodata=0):
        assert image.valid.T.tolist() == [[True] * 7 + [False] * 3] * 8
        assert (image.spacing, image.unit) == (pytest.approx((0.02, 0.02)), MICROMETRE)
        assert "data bar, 3 rows" in image.metadata.notes[0]
    assert read_image(path, nodata=None).valid is None


@pytest.mark.parametrize(
    ("usual", "last", "channels", "hidden"),
    [(255, 0, 3, 1), (255, 255, 3, 0), (0, 0, 3, 0), (255, 7, 4, 0)],
)
def test_an_unspecified_fourth_sample_is_alpha_if_it_is_only_on_or_off(
    tmp_path, usual, last, channels, hidden
):
    stored, path = noise(600, 20, 4), tmp_path / "a.tif"
    stored[..., 3], stored[-1, 0, 3] = usual, last
    path.write_bytes(tiff(stored, photometric="rgb", extrasamples=["unspecified"]))
    for image in read_image(path), read_in_windows(path):
        assert np.array_equal(image.pixels, stored[..., :channels])
        assert np.count_nonzero(~kept(image)) == hidden
