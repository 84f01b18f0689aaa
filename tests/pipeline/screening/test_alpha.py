"""Alpha weighs a pixel in the fit and in the PSNR, and the output keeps it."""

import dask.array
import imagecodecs
import numpy as np
import pytest
import tifffile

import fcmseg
from tests.cli.helpers import load, report, reports, save
from tests.data import outside_data
from tests.pipeline.helpers import TIGHT, stored
from tests.pipeline.screening.scenes import assert_found, by_distance, scene


def logo(dtype="u1", channels=3, shape=(150, 190)):
    """Two colours beside a large, faint shadow, with alpha last. And their truth."""
    top = 1 if dtype == "f4" else np.iinfo(dtype).max
    colours, truth = scene(
        np.array([[0.5, 0.6, 0.8], [0.7, 0.8, 0.8]])[:, :channels], 0.01, "f8", shape
    )
    alpha = np.ones((*shape, 1))
    colours[40:], truth[40:] = 0, -1
    alpha[40:, :, 0] = np.linspace(0.01, 0.07, shape[1])
    alpha[-20:], truth[-20:] = 0, 0
    return (np.dstack([colours, alpha]) * top).astype(dtype), truth


def write(name, pixels):
    if name.endswith(".png"):
        imagecodecs.imwrite(name, pixels)
    else:
        photometric = "rgb" if pixels.shape[-1] == 4 else "minisblack"
        tifffile.imwrite(name, pixels, photometric=photometric, extrasamples=["unassalpha"])
    return name


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("name", "dtype", "more"),
    [
        ("a.png", "u1", ()),
        ("a.png", "u2", ()),
        ("a.png", "u1", ("-o", "b.tif")),
        ("a.tif", "f4", ()),
        ("a.tif", "u2", TIGHT),
        ("a.tif", "u1", ("-o", "b.png", *TIGHT)),
    ],
)
def test_the_colours_are_the_classes_and_the_output_has_the_inputs_alpha(
    name, dtype, channels, more
):
    pixels, truth = logo(dtype, channels)
    found = report(write(name, pixels), "-c", 2, "--labels", *more)
    labels = (
        imagecodecs.imread(found["outputs"]["labels"])
        if name == "a.png"
        else stored(found["outputs"]["labels"])
    )
    assert_found(labels, truth)
    written = imagecodecs.imread(found["outputs"]["image"])
    assert np.array_equal(written[..., -1], pixels[..., -1])

    assert found["screening"]["translucent"] == np.count_nonzero(truth < 0)
    assert found["counts"] == np.bincount(labels.ravel())[1:].tolist()
    assert found["classes"][0]["mean"][0] == pytest.approx(pixels[labels == 1, 0].mean(dtype=float))
    errors = np.square(written.astype(float) - pixels)[..., :-1].mean(axis=-1)
    visible = np.average(errors, weights=np.square(pixels[..., -1].astype(float)))
    assert found["rmse"] == pytest.approx(np.sqrt(visible))


@by_distance
def test_the_api_takes_a_fourth_channel_that_looks_like_alpha_for_that(algo):
    pixels, truth = logo()
    pixels[100:, :, 3], truth[100:] = 0, 0
    result = fcmseg.segment(pixels, 2, algo)
    assert_found(result.labels, truth)
    assert np.array_equal(result.image[..., 3], pixels[..., 3])
    assert np.array_equal(fcmseg.segment(pixels, model=result.model).labels, result.labels)
    assert "channel_axis=-1" in result.warnings[0]
    lazy = fcmseg.segment(dask.array.from_array(pixels, (60, 100, -1)), 2, algo)
    assert_found(lazy.labels.compute(), truth)
    assert np.array_equal(lazy.image[..., 3].compute(), pixels[..., 3])
    assert fcmseg.segment(pixels, 2, algo, channel_axis=-1).centers.shape == (2, 4)


def test_four_bands_and_an_opaque_picture_keep_their_four_channels():
    bands = np.random.default_rng(0).integers(0, 256, (30, 30, 4), np.uint8)
    result = fcmseg.segment(bands, 2)
    assert (result.centers.shape, result.metric) == ((2, 4), "diagonal")
    sparse = np.random.default_rng(0).normal(-0.2, 0.5, (30, 30, 4)).clip(0, 1)
    assert fcmseg.segment(sparse, 2).labels.all()
    bands[..., 3] = 255
    result = fcmseg.segment(bands, 2)
    assert (result.centers.shape, result.metric) == ((2, 4), "euclidean")


def test_a_mask_clears_the_alpha_and_cut_makes_all_else_opaque():
    pixels, truth = logo()
    inside = np.indices(truth.shape)[1] > 9
    save("mask.png", inside)
    masked = report(write("a.png", pixels), "-c", 2, "--mask", "mask.png")
    assert np.array_equal(load(masked["outputs"]["image"])[..., 3], pixels[..., 3] * inside)
    cut = report("a.png", "-c", 2, "--transparency", "cut", "--force")
    assert (cut["centers"][0][0] < 1, cut["notes"]) == (True, [])
    assert np.array_equal(load(cut["outputs"]["image"], "RGBA")[..., 3], 255 * (truth != 0))


def test_a_joint_fit_weighs_each_input_by_its_alpha():
    pixels, truth = logo()
    write("a.png", pixels)
    save("b.png", pixels[:40, :, :3])
    found = reports(".", "--joint", "-c", 2, "--labels")[0]
    assert_found(load(found["outputs"]["labels"]), truth)


def test_clip_art_on_white_looks_as_it_did():
    def on_white(path):
        picture = load(path, "RGBA") / 255
        return 1 + (picture[..., :3] - 1) * picture[..., 3:]

    source = outside_data("real/present.png")
    report(source, "-c", 16, "-o", "out.png")
    psnr = -10 * np.log10(np.square(on_white("out.png") - on_white(source)).mean())
    assert psnr > 28.1  # which pngquant reaches
