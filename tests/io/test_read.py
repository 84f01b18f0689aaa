"""Rules that hold for every format, and masks, label maps and arrays."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import nibabel
import numpy as np
import PIL.Image
import pytest

from fcmseg.errors import InputError
from fcmseg.io.file import NamedBytes, Selection
from fcmseg.io.input import open_input, read_image
from tests.data import ROOT
from tests.io.helpers import encoded, exif, heic, noise, npy, png, read_labels, read_mask, tiff

RGB = noise(64, 80, 3)
INSIDE = noise(64, 80) > 128


def stored(folder, data):
    path = folder / "overlay"
    path.write_bytes(data)
    return path


def indexed(indices, table):
    picture = PIL.Image.fromarray(indices.astype(np.uint8))
    picture.putpalette(table)
    return picture


@pytest.fixture(scope="module")
def files():
    """An image of 64 by 80 with three channels, in each format."""
    by_pillow = [
        "JPEG",
        "PNG",
        "GIF",
        "BMP",
        "WEBP",
        "AVIF",
        "JPEG2000",
        "PPM",
        "TGA",
        "PCX",
        "QOI",
    ]
    return {name: encoded(RGB, name, speed=10) for name in by_pillow} | {
        "PNG16": imagecodecs.png_encode(RGB * np.uint16(257)),
        "HEIC": heic(RGB),
        "TIFF": tiff(RGB),
        "NPY": npy(RGB),
        "NIFTI": nibabel.Nifti1Image(RGB[:, :, np.newaxis], np.eye(4)).to_bytes(),
    }


def test_the_format_comes_from_the_content(tmp_path, files):
    path = tmp_path / "[red] -é.JPG"
    for name, data in files.items():
        path.write_bytes(data)
        image = read_image(path)
        assert (image.shape[:2], image.channels) == ((64, 80), 3), name
        assert image.pixels.flags.c_contiguous
        assert np.array_equal(image.pixels, read_image(data).pixels)


@pytest.mark.parametrize("share", [0.005, 0.2, 0.6, 0.98])
def test_a_truncated_file_is_an_error_that_names_it(tmp_path, files, share, capfd):
    for name, data in files.items():
        path = tmp_path / f"cut {name}"
        path.write_bytes(data[: int(len(data) * share)])
        with pytest.raises(InputError, match=f"cut {name}"):
            read_image(path)
    assert capfd.readouterr() == ("", "")


def test_the_header_gives_the_decoded_size(files):
    for name, data in files.items():
        header, image = (
            open_input(Selection(sources=(NamedBytes(name, data),))).header,
            read_image(data),
        )
        assert (header.pixels.shape, header.pixels.dtype) == (
            image.pixels.shape,
            image.pixels.dtype,
        )
        assert not any(header.pixels.strides)


def test_a_huge_picture_is_opened_without_decoding(tmp_path):
    path = stored(tmp_path, png(40_000, 50_000, 1, 0, [noise(300_000).tobytes()]))
    opened = open_input(Selection(sources=(path,)))
    assert opened.header.shape == (50_000, 40_000)
    assert opened.decode_bytes > opened.held_bytes == 2 * 10**9
    assert "overlay is not a TIFF, .npy or Zarr image" in opened.obstacle


def test_threads_read_what_one_thread_does(files):
    with ThreadPoolExecutor(4) as pool:
        images = list(pool.map(read_image, [*files.values()] * 3))
    for image, data in zip(images, [*files.values()] * 3, strict=True):
        assert np.array_equal(image.pixels, read_image(data).pixels)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b"some text", "not an image"),
        (npy(np.array([{}])), "pickled"),
        (npy(np.ones(3, complex)), "real numbers"),
        (npy(np.ones((0, 3))), "no image"),
    ],
)
def test_what_is_no_image_is_refused(tmp_path, data, message):
    with pytest.raises(InputError, match=f"overlay.*{message}"):
        read_image(stored(tmp_path, data))


def test_a_missing_file_and_a_folder_are_refused(tmp_path):
    for path in tmp_path / "missing.png", tmp_path:
        with pytest.raises(InputError, match=f"Cannot open .*{path.name}"):
            read_image(path)


def test_arrays_take_their_axes_from_the_api():
    array = np.asfortranarray(noise(5, 6, 3, dtype=np.int32).astype(">i4"))
    assert np.array_equal(read_image(npy(array)).pixels, array)
    assert read_image(npy(array)).pixels.dtype.isnative
    assert read_image(npy(array), channel_axis=None).shape == (5, 6, 3)
    assert np.array_equal(read_image(npy(array), channel_axis=0).pixels, np.moveaxis(array, 0, -1))


@pytest.mark.parametrize(
    "data",
    [
        encoded(INSIDE, "PNG"),
        encoded(np.rot90(INSIDE), "PNG", exif=exif(6)),
        encoded(RGB * INSIDE[..., np.newaxis], "PNG"),
        encoded(np.dstack([RGB, INSIDE]), "PNG"),
        encoded(indexed(~INSIDE, [255, 255, 255, 0, 0, 0]), "PNG"),
        encoded(indexed(~INSIDE, [255, 0, 0, 0, 0, 0]), "PNG"),
        encoded(indexed(INSIDE, [68, 1, 84, 253, 231, 37]), "PNG"),
        encoded(INSIDE, "TIFF", compression="group4"),
        tiff(INSIDE),
        npy(INSIDE),
        npy(np.where(INSIDE, -0.5, np.nan)),
    ],
    ids=lambda data: f"{len(data)}-bytes",
)
def test_a_mask_is_true_where_it_is_not_zero(tmp_path, data):
    assert np.array_equal(read_image(npy(RGB), mask=stored(tmp_path, data)).valid, INSIDE)


def test_a_mask_adds_to_what_the_file_leaves_out(tmp_path):
    alpha = noise(64, 80, seed=1) > 128
    data = encoded(np.dstack([RGB, alpha]), "PNG")
    assert np.array_equal(
        read_image(data, mask=stored(tmp_path, npy(INSIDE))).valid, alpha & INSIDE
    )


def test_a_mask_must_have_the_images_shape(tmp_path):
    with pytest.raises(InputError, match=r"overlay has the shape 80 x 64, .* 64 x 80"):
        read_mask(stored(tmp_path, npy(INSIDE.T)), read_image(npy(RGB)))
    thin = read_image(npy(RGB), channel_axis=None)
    assert np.array_equal(read_mask(stored(tmp_path, npy(RGB > 99)), thin), RGB > 99)


def test_label_maps_give_numbers(tmp_path):
    image = read_image(npy(RGB))
    labels = noise(64, 80, top=3) - 1
    table = [0, 0, 0, 128, 0, 0, 0, 128, 0]
    for data in encoded(indexed(labels, table), "PNG"), npy(labels.astype(float)):
        assert np.array_equal(read_labels(stored(tmp_path, data), image), labels)
    colours = stored(tmp_path, encoded(indexed(labels, table).convert("RGB"), "PNG"))
    assert np.array_equal(read_labels(colours, image), np.array([0, 0x800000, 0x8000])[labels])
    with pytest.raises(InputError, match="fractions"):
        read_labels(stored(tmp_path, npy(labels / 2)), image)


@pytest.mark.parametrize(("name", "own"), [("PNG", {"png"}), ("JPEG", {"jpeg", "png"})])
def test_a_photo_loads_no_other_format(files, name, own):
    script = """
import pathlib, sys
from fcmseg.io.layer import Layer
from fcmseg.io.writer import writer_for
from fcmseg.io.tiling import Tiling
from fcmseg.io.input import read_image
from fcmseg.io.staging import MemoryStage
image = read_image(sys.stdin.buffer.read())
layer, tiling = Layer("image", image.pixels[0, :2], False), Tiling.whole(image.shape)
with writer_for(pathlib.Path("a.png"), image, layer, tiling).open(MemoryStage()) as sink:
    sink.put(sink.encode(tiling.windows[0], image.pixels[..., 0] % 2 + 1, None))
print(*sys.modules)
"""
    command = [sys.executable, "-c", script]
    run = subprocess.run(command, input=files[name], capture_output=True, check=True, cwd=ROOT)
    modules = run.stdout.decode().split()
    heavy = {"tifffile", "imagecodecs", "imageio", "nibabel", "pi_heif", "PIL.WebPImagePlugin"}
    heavy |= {"pydicom", "nrrd", "rasterio"}
    assert heavy.isdisjoint(modules)
    formats = {each.split(".")[3] for each in modules if each.startswith("fcmseg.io.formats.")}
    assert formats == {"pillow", *own}
