"""Pictures are read as a viewer shows them, at their full depth."""

import itertools
import struct

import imagecodecs
import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest

from fcmseg.errors import InputError
from fcmseg.io.input import read_image
from tests.io.helpers import encoded, exif, heic, kept, noise, png

RGB = noise(20, 30, 3)


@pytest.mark.parametrize("bits", [12, 16])
@pytest.mark.parametrize(("magic", "channels"), [(b"P5", 1), (b"P6", 3)])
def test_deep_netpbm_keeps_its_values(magic, channels, bits):
    pixels = noise(5, 7, channels, dtype=np.uint16, top=2**bits - 1)
    header = b"%s\n# a comment\n7 5\n%d\n" % (magic, 2**bits - 1)
    image = read_image(header + pixels.astype(">u2").tobytes())
    assert image.pixels.dtype == np.uint16
    assert np.array_equal(image.pixels, pixels)
    assert image.peak == (4095 if bits == 12 else None)


@pytest.mark.parametrize(
    ("data", "values"),
    [
        (b"P1\n3 2\n010\n110\n", [[255, 0, 255], [0, 0, 255]]),
        (b"P4\n3 2\n\x40\xc0", [[255, 0, 255], [0, 0, 255]]),
        (b"P2\n2 1\n15\n3 15\n", [[3, 15]]),
        (b"Pf\n1 2\n-1.0\n" + struct.pack("<2f", 0.5, 2.5), [[2.5], [0.5]]),
    ],
)
def test_other_netpbm_kinds(data, values):
    assert read_image(data).pixels[..., 0].tolist() == values


@pytest.mark.parametrize("channels", [1, 3])
def test_16_bit_png_keeps_its_values(channels):
    pixels = noise(5, 7, channels, dtype=np.uint16)
    assert np.array_equal(read_image(imagecodecs.png_encode(pixels)).pixels, pixels)


@pytest.mark.parametrize("container", ["jp2", "j2k"])
@pytest.mark.parametrize("channels", [1, 3, 6])
def test_jpeg_2000_keeps_its_values(container, channels):
    pixels = noise(40, 50, channels, dtype=np.uint16, top=4095)
    data = imagecodecs.jpeg2k_encode(pixels, codecformat=container, bitspersample=12, planar=False)
    image = read_image(data)
    assert np.array_equal(image.pixels, pixels)
    assert image.peak == 4095


def test_10_bit_avif_keeps_its_values():
    pixels = noise(16, 24, 3, dtype=np.uint16, top=1023)
    image = read_image(imagecodecs.avif_encode(pixels, level=100, bitspersample=10, speed=10))
    assert np.array_equal(image.pixels, pixels)
    assert image.peak == 1023


def test_10_bit_heic_keeps_its_values():
    pixels = noise(64, 70, 3, dtype=np.uint16, top=1023)
    image = read_image(heic(pixels << 6, mode="RGB;16"))
    assert np.array_equal(image.pixels, pixels)
    assert image.peak == 1023


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("file_format", "mode"), [("JPEG", "RGB"), ("PNG", "P"), ("WEBP", "RGB"), ("AVIF", "RGB")]
)
def test_pictures_come_upright(tmp_path, file_format, mode, orientation):
    # The PNG is large enough to be turned in several bands.
    stored = PIL.Image.fromarray(noise(300, 410, 3) if mode == "P" else RGB).convert(mode)
    path = tmp_path / "picture"
    stored.save(path, file_format, exif=exif(orientation), speed=10)
    with PIL.Image.open(path) as file:
        shown = np.asarray(PIL.ImageOps.exif_transpose(file).convert("RGB"))
    assert shown.shape[:2] == (stored.size if orientation > 4 else stored.size[::-1])
    assert np.array_equal(read_image(path).pixels, shown)


def test_16_bit_png_and_heic_come_upright():
    grey = noise(5, 7, dtype=np.uint16)
    image = read_image(encoded(grey, "PNG", exif=exif(6)))
    assert np.array_equal(image.pixels[..., 0], np.rot90(grey, -1))
    colour = noise(64, 80, 3)
    assert np.array_equal(
        read_image(heic(colour, exif=exif(6).tobytes())).pixels, np.rot90(colour, -1)
    )


@pytest.mark.parametrize("file_format", ["PNG", "GIF", "BMP"])
@pytest.mark.parametrize(
    ("table", "shown"),
    [([9, 8, 7, 200, 0, 0], [[9, 8, 7], [200, 0, 0]]), ([90, 90, 90, 3, 3, 3], [[90], [3]])],
)
def test_a_palette_gives_its_colours_or_greys(file_format, table, shown):
    picture = PIL.Image.fromarray(np.uint8([[0, 1]]))
    picture.putpalette(table)
    assert read_image(encoded(picture, file_format)).pixels[0].tolist() == shown


@pytest.mark.parametrize("file_format", ["JPEG", "JPEG2000"])
def test_cmyk_gives_rgb(file_format):
    red = PIL.Image.new("CMYK", (8, 8), (0, 255, 255, 55))
    image = read_image(encoded(red, file_format, quality=100))
    assert image.pixels[0, 0].tolist() == pytest.approx([200, 0, 0], abs=1)
    assert image.valid is None


def test_cmyk_follows_its_profile():
    """A press whose coloured inks are all the same neutral grey, L* = 50."""
    corners = [
        (0 if black else 128 if any(colours) else 255, 128, 128)
        for *colours, black in itertools.product((0, 1), repeat=4)
    ]
    identity = struct.pack(">9i", *(np.eye(3, dtype=int).ravel() << 16))
    ramp = bytes(range(256))
    table = b"mft1\0\0\0\0\4\3\2\0" + identity + ramp * 4 + np.uint8(corners).tobytes() + ramp * 3
    header = struct.pack(">I4x4s12s12x4s", 144 + len(table), b"\2\x10", b"prtrCMYKLab ", b"acsp")
    profile = header.ljust(128, b"\0") + struct.pack(">I4s2I", 1, b"A2B0", 144, len(table)) + table
    cyan = PIL.Image.new("CMYK", (8, 8), (255, 0, 0, 0))
    for file_format in "JPEG", "TIFF":
        image = read_image(encoded(cyan, file_format, icc_profile=profile))
        assert image.pixels[0, 0].tolist() == pytest.approx([119] * 3, abs=2)


@pytest.mark.parametrize(("bits", "row"), [(1, b"\x40"), (2, b"\x30"), (4, b"\x0f")])
def test_shallow_png_is_scaled(bits, row):
    assert read_image(png(2, 1, bits, 0, [row])).pixels.ravel().tolist() == [0, 255]
    for key, shown in (0, [False, True]), (2**bits - 1, [True, False]):
        image = read_image(png(2, 1, bits, 0, [row], b"tRNS" + struct.pack(">H", key)))
        assert image.valid[0].tolist() == shown


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("encode", "dtype"),
    [
        (imagecodecs.png_encode, np.uint8),
        (imagecodecs.png_encode, np.uint16),
        (lambda pixels: encoded(pixels, "JPEG2000"), np.uint8),
        (imagecodecs.jpeg2k_encode, np.uint16),
    ],
)
def test_alpha_0_is_left_out_and_alpha_is_no_channel(encode, dtype, channels):
    pixels = noise(40, 50, channels + 1, dtype=dtype)
    pixels[:2, :, -1] = 0
    image = read_image(encode(pixels))
    assert np.array_equal(image.pixels, pixels[..., :-1])
    assert np.array_equal(image.valid, pixels[..., -1] > 0)


@pytest.mark.parametrize(
    ("file_format", "mode", "key"),
    [
        ("PNG", "RGB", (7, 7, 7)),
        ("PNG", "L", 7),
        ("PNG", "I;16", 7),
        ("PNG", "P", 7),
        ("GIF", "P", 7),
    ],
)
def test_a_transparent_value_is_left_out(file_format, mode, key):
    picture = PIL.Image.fromarray(np.uint8([[7, 8, 7]])).convert(mode)
    image = read_image(encoded(picture, file_format, transparency=key))
    assert image.valid[0].tolist() == [False, True, False]
    assert set(image.pixels[0, 1]) == {8}


@pytest.mark.parametrize("file_format", ["GIF", "PNG", "WEBP"])
def test_an_animation_is_one_volume(file_format):
    frames = noise(3, 6, 8, 3)
    first, *rest = map(PIL.Image.fromarray, frames)
    image = read_image(
        encoded(first, file_format, save_all=True, append_images=rest, lossless=True)
    )
    assert image.axes == "TYX"
    assert np.array_equal(image.pixels, frames)


def test_a_grey_animation_has_one_channel_and_no_cut_goes_unnoticed():
    frames = noise(3, 4, 4)
    first, *rest = map(PIL.Image.fromarray, frames)
    data = encoded(first, "GIF", save_all=True, append_images=rest, duration=50)
    assert np.array_equal(read_image(data).pixels, frames[..., np.newaxis])
    assert np.array_equal(read_image(data + b"a note").pixels, frames[..., np.newaxis])
    # A file that ends just after the first frame is a whole still picture.
    for length in range(data.index(b"!\xf9\x04", data.index(b"!\xf9\x04") + 1) + 1, len(data)):
        with pytest.raises(InputError, match="cut"):
            read_image(data[:length], name="cut")


@pytest.mark.parametrize("file_format", ["MPO", "HEIC"])
def test_unrelated_pictures_give_the_first_and_a_notice(file_format):
    first, second = noise(64, 80, 3), noise(72, 64, 3)
    if file_format == "HEIC":
        data = heic(first, second)
    else:
        data = encoded(first, "MPO", save_all=True, append_images=[PIL.Image.fromarray(second)])
    assert read_image(data).shape == (64, 80)
    assert "--series" in read_image(data).notices[0]
    chosen = read_image(data, series=2)
    assert (chosen.shape, chosen.notices) == ((72, 64), ())
    with pytest.raises(InputError, match="no series 3"):
        read_image(data, series=3)


def test_220_megapixels_are_read():
    image = read_image(png(16000, 13750, 1, 0, [b"\x80" + bytes(1999)] * 13750))
    assert image.shape == (13750, 16000)
    assert image.pixels[-1, :2, 0].tolist() == [255, 0]


def test_dpi_is_no_true_spacing():
    assert read_image(encoded(RGB, "PNG", dpi=(300, 300))).unit is None


@pytest.mark.parametrize("ink", [255, (255, 255, 255), (255, 0, 0)])
def test_the_specks_of_a_jpeg_mask_are_not_inside(tmp_path, ink):
    inside = np.hypot(*np.ogrid[-9:11, -13:17]) < 7
    path = tmp_path / "mask.jpg"
    path.write_bytes(encoded(np.multiply.outer(inside, ink).astype(np.uint8), "JPEG", quality=85))
    assert np.asarray(PIL.Image.open(path))[~inside].any()
    assert np.array_equal(read_image(encoded(RGB, "PNG"), mask=path).valid, inside)


def test_a_jpeg_of_many_levels_is_no_mask(tmp_path):
    path = tmp_path / "mask.jpg"
    path.write_bytes(encoded(RGB, "JPEG"))
    with pytest.raises(InputError, match="not black and white"):
        read_image(encoded(RGB, "PNG"), mask=path)


@pytest.mark.parametrize(
    ("file_format", "mode"),
    [
        *itertools.product(["BMP", "TGA", "PCX"], ["1", "L", "P", "RGB"]),
        *itertools.product(["TGA", "QOI", "WEBP"], ["RGB", "RGBA"]),
    ],
)
def test_imageio_gives_what_a_viewer_shows(file_format, mode):
    picture = PIL.Image.fromarray(RGB).convert(mode)
    if mode == "RGBA":
        picture.putpixel((0, 0), (0, 0, 0, 0))
    image = read_image(encoded(picture, file_format, lossless=True))
    shown = np.atleast_3d(picture.convert("L" if mode in ("1", "L") else "RGB"))
    valid = kept(image)
    assert np.count_nonzero(~valid) == (mode == "RGBA")
    assert np.array_equal(image.pixels[valid], shown[valid])


def test_a_sun_raster_is_read():
    header = struct.pack(">8I", 0x59A66A95, 2, 1, 8, 2, 1, 0, 0)
    assert read_image(header + b"\x07\xf0").pixels.ravel().tolist() == [7, 240]


def test_postscript_is_not_handed_to_an_interpreter():
    with pytest.raises(InputError, match="not an image in a known format"):
        read_image(encoded(RGB, "EPS"))


def test_a_gif_whose_frames_bring_their_own_colours_and_transparency():
    """The later frames draw only what changed."""
    frames = np.zeros((3, 6, 8, 3), np.uint8)
    frames[:], frames[1:, :2], frames[2, 4:] = (200, 0, 0), (0, 90, 0), (0, 0, 70)
    first, *rest = map(PIL.Image.fromarray, frames)
    image = read_image(encoded(first, "GIF", save_all=True, append_images=rest, optimize=True))
    assert np.array_equal(image.pixels, frames)
