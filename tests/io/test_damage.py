"""A damaged file is refused, whole and in windows, and its sound look-alikes are read."""

import gzip
import io
import itertools
import struct
import subprocess
import sys
import zlib

import imagecodecs
import nibabel
import numpy as np
import PIL.Image
import pytest
import rasterio
import tifffile

from fcmseg.errors import InputError
from fcmseg.io.input import read_image
from tests.data import ROOT
from tests.io.helpers import appended, encoded, noise, npy, png, read_in_windows, tiff

STACK, GREY, RGB = noise(3, 5, 6), noise(64, 64), noise(64, 64, 3)
TILED = {"tile": (16, 16), "compression": "zlib"}


def animation(file_format, **options):
    first, *rest = map(PIL.Image.fromarray, STACK)
    return encoded(first, file_format, save_all=True, append_images=rest, **options)


def patched(data, place, layout, *values):
    data = bytearray(data)
    struct.pack_into(layout, data, place, *values)
    return bytes(data)


def with_tags(data, **values):
    stream = io.BytesIO(data)
    with tifffile.TiffFile(stream) as file:
        tags = file.pages[-1].tags
        for name, value in values.items():
            tags[name].overwrite(value(tags[name].value) if callable(value) else value, dtype=4)
    return stream.getvalue()


def assert_refused(folder, data):
    path = folder / "damaged"
    path.write_bytes(data)
    for read in read_image, read_in_windows:
        with pytest.raises(InputError, match=r"Cannot read .*damaged"):
            read(path)


STACKS = {
    "pages": appended(*STACK, metadata=None),
    "described pages": appended(*STACK, compression="zlib"),
    "shaped": tiff(STACK, photometric="minisblack"),
    "bigtiff": tiff(STACK, photometric="minisblack", bigtiff=True, metadata=None, **TILED),
    "big-endian": appended(*STACK.astype(">u2"), metadata=None, rowsperstrip=2),
    "imagej": tiff(STACK, imagej=True, metadata={"axes": "ZYX"}),
    "imagej, one page": tiff(STACK, imagej=True, metadata={"axes": "ZYX"}, truncate=True),
    "shaped, one page": tiff(STACK, photometric="minisblack", truncate=True),
    "ome": tiff(STACK, ome=True, metadata={"axes": "ZYX"}),
    "pillow": animation("TIFF"),
    "libtiff": animation("TIFF", compression="tiff_lzw"),
    "gif": animation("GIF"),
    "timed gif": animation("GIF", duration=50),
    "looped gif": animation("GIF", duration=50, loop=0),
    "apng": animation("PNG"),
    "webp": animation("WEBP", lossless=True),
    "npy": npy(STACK[..., np.newaxis]),
    "nifti": nibabel.Nifti1Image(STACK, np.eye(4)).to_bytes(),
    "zipped nifti": gzip.compress(nibabel.Nifti1Image(STACK, np.eye(4)).to_bytes()),
}


@pytest.mark.parametrize("read", [read_image, read_in_windows])
@pytest.mark.parametrize("kind", STACKS)
def test_a_stack_cut_at_any_offset_is_refused_or_lacks_nothing(tmp_path, kind, read):
    data, path, accepted = STACKS[kind], tmp_path / "cut", []
    for length in range(len(data) + 1):
        path.write_bytes(data[:length])
        try:
            image = read(path)
        except InputError:
            continue
        assert np.array_equal(image.pixels[..., 0], STACK), length
        accepted.append(length)
    assert accepted[-1] == len(data)


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("pixels", [GREY, noise(2, 64, 64)], ids=["page", "stack"])
@pytest.mark.parametrize(
    ("kind", "layout"), [("Tile", {"tile": (16, 16)}), ("Strip", {"rowsperstrip": 4})]
)
def test_too_few_tiles_or_strips_are_refused(tmp_path, kind, layout, pixels, compression):
    data = appended(*pixels.reshape(-1, 64, 64), compression=compression, metadata=None, **layout)
    names = f"{kind}Offsets", f"{kind}ByteCounts"
    for count in 1, 8, 15:
        shortened = dict.fromkeys(names, lambda values, count=count: values[:count])
        assert_refused(tmp_path, with_tags(data, **shortened))


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_tiles_that_are_too_short_are_refused(tmp_path, compression):
    data = tiff(GREY, tile=(16, 16), compression=compression, metadata=None)
    assert_refused(tmp_path, with_tags(data, TileWidth=32, TileLength=32))


@pytest.mark.filterwarnings("ignore:Dataset has no geotransform")
@pytest.mark.parametrize("tiled", [True, False])
def test_a_sparse_geotiff_is_read(tmp_path, tiled):
    layout = {"tiled": tiled, "blockxsize": 16, "blockysize": 16, "sparse_ok": True, "nodata": 0}
    path, size = tmp_path / "a.tif", {"width": 64, "height": 64, "count": 1, "dtype": "uint8"}
    with rasterio.open(path, "w", **size, **layout) as file:
        file.write(GREY[:16, :16], 1, window=((16, 32), (16, 32)))
    for image in read_image(path), read_in_windows(path):
        assert np.array_equal(image.pixels[image.valid, 0], GREY[:16, :16].ravel())


@pytest.mark.parametrize(
    "data",
    [
        encoded(STACK[0], "PNG", compress_level=0),
        encoded(PIL.Image.fromarray(RGB[:4, :4]).quantize(4), "PNG", transparency=1),
        imagecodecs.png_encode(noise(4, 4, 3, dtype=np.uint16), 0),
        animation("PNG", compress_level=0),
    ],
    ids=["grey", "palette", "16 bits", "animation"],
)
def test_no_changed_byte_of_a_png_gives_other_pixels(data):
    sound, refused = read_image(data), 0
    for place in range(len(data)):
        try:
            image = read_image(patched(data, place, "B", data[place] ^ 4))
        except InputError:
            refused += 1
        else:
            assert np.array_equal(image.pixels, sound.pixels), place
            assert np.array_equal(image.valid, sound.valid), place
    assert refused >= len(data) - 12


def resized(kind, side):
    """A file of 64 by 64 pixels whose header says `side` by `side`."""
    file_format, _, variant = kind.partition(" ")
    if file_format == "JPEG":
        options = {"progressive": {"progressive": True}, "restart": {"restart_marker_rows": 1}}
        picture = PIL.Image.fromarray(RGB).convert(variant if variant.isupper() else "RGB")
        data = encoded(picture, "JPEG", **options.get(variant, {}))
        frame = data.index(b"\xff\xc2" if variant == "progressive" else b"\xff\xc0")
        return patched(data, frame + 5, ">2H", side, side)
    if file_format == "PNG":
        bits = int(variant)
        return png(side, side, bits, 0, [b"\x55" * (side * bits // 8)] * (64 * 64 // side or 1))
    if file_format == "GIF":
        data = patched(encoded(GREY, "GIF"), 6, "<2H", side, side)
        frame = data.index(b",\0\0\0\0\x40\0\x40\0")
        return data if variant == "canvas" else patched(data, frame + 5, "<2H", side, side)
    if file_format == "TIFF":
        options = {"tiles": TILED, "strip": {"compression": "zlib"}, "raw": {}}[variant]
        rows = {} if variant == "tiles" else {"RowsPerStrip": side}
        data = tiff(GREY, metadata=None, **options)
        return with_tags(data, ImageWidth=side, ImageLength=side, **rows)
    if file_format == "NIFTI":
        data = nibabel.Nifti1Image(GREY.astype("f8"), np.eye(4)).to_bytes()
        data = patched(data, 42, "<2h", side, side)
        # The padding makes the file long enough to hold its voxels, if they compressed well.
        padding = noise(side * side // 100).tobytes()
        return gzip.compress(data + padding, 0) if variant == "zipped" else data
    if file_format == "J2K":
        data = imagecodecs.jpeg2k_encode(GREY, codecformat="j2k")
        return patched(data, 8, ">2I", side, side)
    return {
        "BMP": lambda: patched(encoded(RGB, "BMP"), 18, "<2i", side, side),
        "WEBP": lambda: patched(encoded(RGB, "WEBP"), 26, "<2H", side, side),
        "PGM": lambda: b"P5 %d %d 255\n" % (side, side) + GREY.tobytes(),
        "NPY": lambda: npy(GREY).replace(b"(64, 64), }      ", b"(%5d, %5d), }" % (side, side)),
    }[file_format]()


OVERSTATED = [
    *(f"JPEG {variant}" for variant in ("RGB", "L", "CMYK", "progressive", "restart")),
    *("PNG 1", "PNG 8", "PNG 16", "GIF frame", "TIFF tiles", "TIFF strip", "TIFF raw"),
    *("NIFTI", "NIFTI zipped", "J2K", "BMP", "WEBP", "PGM", "NPY"),
]


@pytest.mark.parametrize("kind", OVERSTATED)
def test_a_header_that_overstates_the_size_is_refused(tmp_path, kind):
    assert read_image(resized(kind, 64)).shape == (64, 64)
    assert_refused(tmp_path, resized(kind, 96))


def test_a_huge_header_is_refused_without_taking_the_memory(tmp_path):
    # libwebp clears the whole canvas before it decodes, and no size of file rules a canvas out.
    kinds = [*(kind for kind in OVERSTATED if kind != "WEBP"), "GIF canvas"]
    for kind in kinds:
        (tmp_path / kind).write_bytes(resized(kind, 12_000))
    script = """
import pathlib, re, sys
from fcmseg.errors import InputError
from fcmseg.io.input import read_image
for path in map(pathlib.Path, sys.argv[1:]):
    try:
        read_image(path)
    except InputError:
        peak = re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]
        print(path.name, int(peak) < 130_000)
"""
    command = [sys.executable, "-c", script, *(tmp_path / kind for kind in kinds)]
    run = subprocess.run(command, capture_output=True, check=True, cwd=ROOT, text=True)
    assert run.stdout.splitlines() == [f"{kind} True" for kind in kinds]


@pytest.mark.parametrize("level", [0, 128])
@pytest.mark.parametrize(
    ("file_format", "options"),
    [
        ("JPEG", {"optimize": True}),
        ("JPEG", {"progressive": True}),
        ("JPEG", {"restart_marker_rows": 1}),
        ("PNG", {"optimize": True}),
        ("GIF", {}),
        ("WEBP", {"lossless": True}),
        ("JPEG2000", {}),
    ],
)
def test_a_flat_picture_is_read(file_format, options, level):
    image = read_image(encoded(np.full((1500, 2001), level, np.uint8), file_format, **options))
    assert image.shape == (1500, 2001)
    assert (image.pixels == level).all()


def test_a_gif_may_draw_on_a_part_of_its_canvas():
    image = read_image(resized("GIF canvas", 1000))
    assert image.shape == (1000, 1000)
    assert np.array_equal(image.pixels[:64, :64, 0], GREY)


def test_a_flaw_after_the_pixels_of_a_png_does_no_harm():
    data = encoded(GREY, "PNG")
    comment = struct.pack(">I", 3) + b"tEXta\0b" + struct.pack(">I", zlib.crc32(b"other"))
    for flawed in data[:-12], data + b"a note", data[:-12] + comment + data[-12:]:
        assert np.array_equal(read_image(flawed).pixels[..., 0], GREY)


@pytest.mark.parametrize("bits", [1, 2, 4, 8])
def test_every_grey_level_of_a_png_can_be_the_transparent_one(bits):
    levels = np.arange(2**bits, dtype=np.uint8)
    row = np.packbits(np.unpackbits(levels[:, np.newaxis], axis=1)[:, -bits:]).tobytes()
    for key in itertools.islice(levels, 16):
        data = png(len(levels), 1, bits, 0, [row], b"tRNS" + struct.pack(">H", key))
        assert np.array_equal(read_image(data).valid[0], levels != key)
