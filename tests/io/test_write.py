"""Outputs hold the result exactly, in the source's layout, and open in other libraries."""

import io
import time
import tracemalloc

import imagecodecs
import nibabel
import numpy as np
import PIL.Image
import pytest
import tifffile
from hypothesis import example, given, settings
from hypothesis import strategies as st

import fcmseg
from fcmseg.errors import OutputError
from fcmseg.image import Image, shape_of
from fcmseg.io.formats import OUTPUT_SUFFIXES
from fcmseg.io.formats.png import montage, write_colours
from fcmseg.io.input import read_image
from fcmseg.io.layer import Layer
from fcmseg.io.pixels import select_bands
from fcmseg.io.tiling import Tiling
from fcmseg.io.writer import output_suffix, writer_for
from tests.io.helpers import (
    classify,
    encoded,
    kept,
    memberships_for,
    noise,
    npy,
    read_labels,
    save,
    save_labels,
    save_memberships,
    save_segmented,
    tiff,
)
from tests.photos import photo

PHOTO = encoded(noise(20, 30, 3), "JPEG")
SRGB = imagecodecs.cms_profile("srgb")


@pytest.mark.parametrize(
    ("data", "suffixes"),
    [
        (PHOTO, (".png", ".png", ".tif")),
        (b"Pf\n1 1\n-1.0\n\0\0\0\0", (".tif", ".png", ".tif")),
        (tiff(noise(5, 6)), (".tif",) * 3),
        (tiff(noise(5, 6), ome=True), (".ome.tif",) * 3),
        (nibabel.Nifti1Image(noise(5, 6, 7), np.eye(4)).to_bytes(), (".nii",) * 3),
        (npy(noise(5)), (".npy",) * 3),
    ],
    ids=["jpeg", "floats", "tiff", "ome", "nifti", "npy"],
)
def test_the_format_follows_the_source(data, suffixes):
    kinds = ("image", "labels", "memberships")
    assert tuple(output_suffix(read_image(data), kind) for kind in kinds) == suffixes


@pytest.mark.parametrize("array", [noise(5, 6, 7), noise(5, 6, 4), noise(5, 6, dtype=np.int16)])
def test_a_format_that_cannot_hold_the_image_is_refused(array):
    with pytest.raises(OutputError, match=r"\.png file cannot hold .* Use \.tif"):
        output_suffix(read_image(tiff(array, photometric="minisblack")), "image", requested=".png")


@pytest.mark.parametrize("has_gaps", [False, True])
@pytest.mark.parametrize("classes", [2, 8, 255, 256, 300])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_png_holds_classes_and_transparency(tmp_path, dtype, channels, classes, has_gaps):
    image = read_image(imagecodecs.png_encode(noise(40, 50, channels, dtype=dtype)))
    labels, palette = classify(image, classes)
    labels[0] *= not has_gaps
    valid = labels > 0
    output = save_segmented(tmp_path, image, labels, palette)
    pixels = np.atleast_3d(imagecodecs.png_decode(output.read_bytes()))
    assert pixels.shape[-1] == channels + has_gaps
    assert np.array_equal(pixels[valid, :channels], palette[labels[valid] - 1])
    assert np.array_equal(pixels[..., -1] > 0, valid)
    with PIL.Image.open(output) as file:
        fits_palette = (dtype, channels) == (np.uint8, 3) and classes + has_gaps <= 256
        assert (file.mode == "P") == fits_palette
    with PIL.Image.open(save_labels(tmp_path, image, labels)) as file:
        assert file.mode == ("L" if classes < 256 else "I;16")
        assert np.array_equal(file, labels)


@pytest.mark.parametrize("requested", [".png", ".tif"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_the_profile_passes_only_while_it_is_true(tmp_path, dtype, requested):
    def profile(image, channels=3):
        labels, palette = classify(image)
        path = save_segmented(tmp_path, image, labels, palette[:, :channels], requested)
        with PIL.Image.open(path) as file:
            return file.info.get("icc_profile")

    image = read_image(tiff(noise(5, 6, 3, dtype=dtype), iccprofile=SRGB))
    assert profile(image) == SRGB
    assert profile(image, channels=1) is None
    assert profile(select_bands(image, [3, 2, 1])) is None


@pytest.mark.parametrize(("unit", "dpi"), [("inch", (300, 150)), ("none", None)])
def test_a_png_has_a_dpi_only_where_the_source_does(tmp_path, unit, dpi):
    image = read_image(tiff(noise(5, 6, 3), resolution=(300, 150), resolutionunit=unit))
    with PIL.Image.open(save_segmented(tmp_path, image, *classify(image), ".png")) as file:
        assert file.info.get("dpi") == (dpi and pytest.approx(dpi, abs=0.02))


@pytest.mark.parametrize("classes", [3, 300])
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((2, 5, 2, 6, 7), {"imagej": True, "axes": "TZCYX", "unit": "\\u00B5m", "spacing": 3.0}),
        ((5, 6, 7, 3), {"imagej": True, "axes": "ZYXS", "unit": "nm", "spacing": 3.0}),
        ((2, 5, 6, 7), {"ome": True, "axes": "CZYX", **{f"PhysicalSize{a}": 0.4 for a in "XYZ"}}),
        ((6, 7, 3), {"ome": True, "axes": "YXS", "PhysicalSizeX": 0.4, "PhysicalSizeY": 0.2}),
    ],
    ids=["imagej", "imagej-rgb", "ome", "ome-rgb"],
)
def test_microscopy_outputs_keep_axes_and_voxel_size(tmp_path, shape, options, classes):
    metadata = dict(options)
    dialect = next(name for name in ("imagej", "ome") if metadata.pop(name, False))
    image = read_image(tiff(noise(*shape), resolution=(2, 4), metadata=metadata, **{dialect: True}))
    labels, palette = classify(image, classes)
    values = memberships_for(labels, 3)
    segmented = save_segmented(tmp_path, image, labels, palette)
    label_map = save_labels(tmp_path, image, labels)
    memberships = save_memberships(tmp_path, image, labels, values)
    with tifffile.TiffFile(segmented) as file:
        series = file.series[0]
        assert (series.kind, series.axes, series.shape) == (dialect, options["axes"], shape)
    assert np.array_equal(read_image(segmented).pixels, palette[labels - 1])
    assert np.array_equal(tifffile.imread(label_map), labels)
    assert np.array_equal(read_labels(label_map, image), labels)
    assert np.array_equal(read_image(memberships).pixels, values)
    assert image.unit
    for output in map(read_image, (segmented, label_map, memberships)):
        assert (output.axes, output.spacing, output.unit) == (image.axes, image.spacing, image.unit)


def test_voxel_size_passes_between_formats(tmp_path):
    volume = nibabel.Nifti1Image(noise(5, 6, 7), np.diag([1, 2, 3, 1]))
    image = read_image(volume.to_bytes())
    as_tiff = read_image(save_segmented(tmp_path, image, *classify(image), ".tif"))
    assert (as_tiff.axes, as_tiff.shape) == ("ZYX", (7, 6, 5))
    assert as_tiff.spacing == pytest.approx((3000, 2000, 1000))
    back = nibabel.load(save_segmented(tmp_path, as_tiff, *classify(as_tiff), ".nii"))
    assert back.header.get_zooms() == pytest.approx((1, 2, 3))


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@example(shape=[2, 3, 1], channels=1, dtype="u1", suffix=".tif", has_gaps=False)
@given(
    shape=st.lists(st.integers(1, 5), min_size=1, max_size=5),
    channels=st.integers(1, 5),
    dtype=st.sampled_from(["u1", "i1", "u2", "i4", "u8", "f2", "f4", "f8"]),
    suffix=st.sampled_from([".tif", ".ome.tif", ".npy", ".nii"]),
    has_gaps=st.booleans(),
)
def test_any_shape_and_dtype_reads_back(tmp_path_factory, shape, channels, dtype, suffix, has_gaps):
    image = Image.from_array(np.zeros((*shape, channels), dtype), channel_axis=-1)
    try:
        output_suffix(image, "image", requested=suffix)
    except OutputError:
        suffix = ".npy"
    labels, palette = classify(image)
    labels.flat[1:2] *= not has_gaps
    path = save_segmented(tmp_path_factory.getbasetemp(), image, labels, palette, suffix)
    output = read_image(path, channel_axis=-1 if suffix == ".npy" else "auto")
    valid = labels.ravel() > 0
    assert (output.pixels.dtype, output.channels) == (dtype, channels)
    assert np.array_equal(
        output.pixels.reshape(-1, channels)[valid], palette[labels[labels > 0] - 1]
    )
    is_zero = ~output.pixels.any(axis=-1)  # where a format cannot declare a nodata value
    shown = kept(output) & ~(is_zero & (suffix == ".nii"))
    assert suffix == ".npy" or np.array_equal(shown.ravel(), valid)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_an_array_keeps_its_channel_axis(tmp_path, axis):
    image = read_image(npy(noise(4, 5, 6, dtype=np.float32)), channel_axis=axis)
    labels, palette = classify(image)
    labels[0, 0] = 0
    expected = np.moveaxis(np.vstack([palette[0] * np.nan, palette])[labels], -1, axis)
    output = np.load(save_segmented(tmp_path, image, labels, palette))
    assert np.array_equal(output, expected, equal_nan=True)
    values = memberships_for(labels, 3)
    assert np.array_equal(np.load(save_memberships(tmp_path, image, labels, values)), values)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".ome.tif", ".nii.gz", ".npy"])
def test_the_bytes_repeat(tmp_path, suffix, monkeypatch):
    image = read_image(PHOTO)
    first = save_segmented(tmp_path, image, *classify(image), suffix).read_bytes()
    monkeypatch.setattr(time, "time", lambda: 1e9)
    assert save_segmented(tmp_path, image, *classify(image), suffix).read_bytes() == first


@pytest.mark.parametrize("suffix", [".tif", ".ome.tif", ".nii", ".npy"])
def test_memberships_are_never_held_whole(tmp_path, suffix):
    labels, classes = np.ones((500, 500), np.uint8), 32
    image = Image.from_array(labels)

    path, layer = tmp_path / f"memberships{suffix}", Layer("memberships", noise(classes, 1), False)
    rows = np.broadcast_to(
        np.arange(500, dtype=np.float32)[:, None, None] // 5, (500, 500, classes)
    )

    def write():
        save(path, image, layer, labels, lambda window: rows[window].copy())

    write()  # Imports the writer, which would count towards the peak.
    tracemalloc.start()
    write()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < labels.size * classes * 4 / 5
    output = read_image(path, channel_axis=-1 if suffix == ".npy" else "auto")
    assert np.array_equal(output.pixels.reshape(100, -1).mean(axis=1), np.arange(100))


def preview(image, labels, colours):
    stream = io.BytesIO()
    write_colours(stream, montage(image, labels), colours)
    return np.asarray(PIL.Image.open(stream).convert("RGBA"))


def test_the_preview_of_a_volume_without_a_class_is_transparent():
    labels = np.zeros((4, 6, 7), np.uint8)
    shown = preview(Image.from_array(labels), labels, noise(3, 3))
    assert shown.shape == (12, 14, 4)
    assert not shown[..., 3].any()


def test_a_preview_shows_the_given_colours():
    labels = np.uint8([[0, 1, 2]])
    shown = preview(Image.from_array(labels), labels, np.uint8([[9, 8, 7], [1, 2, 3]]))
    assert shown.tolist() == [[[0, 0, 0, 0], [9, 8, 7, 255], [1, 2, 3, 255]]]


def test_a_volumes_preview_spreads_over_the_slices_that_hold_a_class():
    labels = np.zeros((60, 5, 6), np.uint8)
    labels[10:42] = np.arange(1, 33).reshape(-1, 1, 1)
    greys = np.repeat(np.arange(1, 33, dtype=np.uint8), 3).reshape(-1, 3)
    shown = preview(Image.from_array(labels), labels, greys)
    assert shown[::5, ::6, 0].ravel().tolist() == list(range(2, 33, 2))


@pytest.mark.parametrize("direction", [1, -1])
def test_a_brains_preview_has_the_front_at_the_top(direction):
    labels = np.ones((5, 6, 4), np.uint8)
    labels[:, -1] = 2
    labels = labels[:, ::direction]
    image = read_image(nibabel.Nifti1Image(labels, np.diag([1, direction, 1, 1])).to_bytes())
    shown = preview(image, labels, np.uint8([[1, 1, 1], [2, 2, 2]]))
    assert shown[:6, 0, 0].tolist() == [2, 1, 1, 1, 1, 1]


SOURCES = {
    "photo": PHOTO,
    "planes": tiff(noise(3, 20, 40, dtype=np.uint16), photometric="rgb", planarconfig="separate"),
    "volume": nibabel.Nifti1Image(noise(5, 20, 40, 2), np.eye(4)).to_bytes(),
    "line": npy(noise(50, dtype=np.float32)),
}


@pytest.mark.parametrize("side", [16, 64])
@pytest.mark.parametrize("kind", ["image", "labels", "memberships"])
@pytest.mark.parametrize("source", SOURCES)
def test_windows_give_what_one_image_in_memory_does(tmp_path, source, kind, side):
    image = read_image(SOURCES[source])
    labels, palette = classify(image)
    labels.flat[7] = 0
    layer, values = Layer(kind, palette, True, noise(3, 3)), memberships_for(labels, 3)
    sides = (2, side, side)[-len(image.shape) :]
    tiling = Tiling(image.shape, tuple(map(min, sides, image.shape)))
    for suffix, row in OUTPUT_SUFFIXES.items():
        is_ome_line = suffix == ".ome.zarr" and source == "line"
        if is_ome_line or not row.holds(labels.ndim, layer.channels, layer.dtype):
            continue
        whole, cut = (
            save(tmp_path / f"{name}{suffix}", image, layer, labels, values.__getitem__, each)
            for name, each in (("whole", None), ("cut", tiling))
        )
        if suffix in (".png", ".nii", ".nii.gz", ".npy"):
            assert cut.read_bytes() == whole.read_bytes(), suffix
        np.testing.assert_array_equal(read_image(cut).pixels, read_image(whole).pixels, strict=True)
        assert np.array_equal(kept(read_image(cut)), kept(read_image(whole)))
        if "tif" in suffix:
            with tifffile.TiffFile(cut) as tiled, tifffile.TiffFile(whole) as stripped:
                assert (tiled.pages.first.is_tiled, stripped.pages.first.is_tiled) == (True, False)


@pytest.mark.parametrize(
    ("name", "kind", "shape", "sides"),
    [
        ("a.png", "image", (2000, 2000), (256, 256)),
        ("a.nii", "labels", (160, 160, 160), (2, 160, 160)),
        ("a.nii", "memberships", (160, 160, 160), (1, 160, 160)),
        ("a.tif", "labels", (2000, 2000), (16, 2000)),
        ("a.tif", "memberships", (2000, 2000), None),
        ("a.npy", "memberships", (2000, 2000), None),
    ],
)
def test_a_writer_keeps_to_the_memory_that_it_announces(tmp_path, name, kind, shape, sides):
    labels = np.ones(shape, np.uint8)
    image, layer = Image.from_array(labels), Layer(kind, noise(3, 3), True, noise(3, 3))
    tiling = Tiling(shape, sides) if sides else Tiling.whole(shape)
    announced = writer_for(tmp_path / name, image, layer, tiling).held_bytes()

    def memberships(window):
        return np.ones((*shape_of(window), 3), np.float32)

    tracemalloc.start()
    save(tmp_path / name, image, layer, labels, memberships, tiling)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < announced + 1_500_000  # the work on one window
    assert announced < 3.1 * labels.size


@pytest.mark.parametrize("clusters", [4, 16, 17, 64, 65, 256, 300])
def test_a_png_is_nearly_as_small_as_pillow_can_make_it(clusters):
    if clusters <= 16 and int(PIL.__version__.split(".")[0]) < 13:
        pytest.skip("matching an older Pillow's optimize here would slow the command")
    result = fcmseg.segment(photo("coffee"), clusters, "kmeans")
    ours, best = io.BytesIO(), io.BytesIO()
    write_colours(ours, result.labels, result.palette)
    PIL.Image.open(io.BytesIO(ours.getvalue())).save(best, "PNG", optimize=True)
    assert ours.tell() <= 1.1 * best.tell()
