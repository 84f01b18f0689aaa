"""Fill that no file declares is left out, and what only looks like it is kept."""

import nibabel
import numpy as np
import pytest
import rasterio

import fcmseg
from fcmseg.options import ALGORITHMS
from tests.cli.helpers import report, reports, save
from tests.cli.helpers import segment as run
from tests.pipeline.helpers import TIGHT, stored
from tests.pipeline.screening.scenes import (
    assert_found,
    by_distance,
    command,
    outside,
    regions,
    save_map,
    scene,
    segment,
)

pytestmark = pytest.mark.filterwarnings("error")

CORNER, HOLE, SEAM = np.s_[:25, :40], np.s_[20:35, 30:50], np.s_[33:35]
COLOURS = [[900, 1100, 700], [1300, 2600, 900], [2500, 2300, 2800]]
FILLS = {
    "below": ([5, 9, 14], 0.4, "f8", -9999, CORNER),
    "above": ([5, 9, 14], 0.4, "f4", 9999, HOLE),
    "a few pixels": ([5, 9, 14], 0.4, "f4", -999, np.s_[8:11, 8:11]),
    "a few bright pixels": ([500, 900, 1400], 40, "i2", 32767, np.s_[8:12, 8:12]),
    "seams in a grid": (
        [20, 60, 110],
        4,
        "u2",
        65535,
        (np.indices((70, 90)) % 25 > 22).any(axis=0),
    ),
    "parallel seams": ([20, 60, 110], 4, "u2", 65535, np.arange(70) % 15 > 12),
    "the lowest float": ([-2, 0, 3], 0.2, "f8", np.finfo("f8").min, CORNER),
    "netCDF's": (COLOURS, 50, "f4", 9.96921e36, HOLE),
    "a detector's seam": ([20, 60, 110], 4, "i4", 2**31 - 1, SEAM),
    "a seam of -1": ([200, 600, 1100], 20, "i4", -1, SEAM),
    "64 bits": ([200, 600], 20, "u8", 2**64 - 1, CORNER),
    "16 bits": (COLOURS, 50, "u2", 65535, CORNER),
    "zeros": (COLOURS, 50, "u2", 0, CORNER),
    "many bands": (np.tile(COLOURS, 7), 50, "i2", -32768, CORNER),
    "padding": ([-1000, 30, 900], 20, "i2", -2000, outside((70, 90))),
    "most of the image": ([5, 9, 14], 0.4, "f4", -99, np.s_[4:]),
    "scattered": ([5, 9, 14], 0.4, "f4", -9999, np.random.default_rng(0).random((70, 90)) < 0.2),
}


def filled(name):
    means, deviation, dtype, value, where = FILLS[name]
    pixels, truth = scene(means, deviation, dtype)
    pixels[where], truth[where] = value, 0
    return pixels, truth


@pytest.mark.parametrize("name", FILLS)
def test_fill_is_left_out_and_said_to_be(name):
    pixels, truth = filled(name)
    result = segment(pixels, truth)
    assert result.notes[0].startswith(f"Left out {np.count_nonzero(truth == 0):,} pixels")
    assert np.array_equal(result.image[truth == 0], pixels[truth == 0])
    assert result.warnings == []
    assert fcmseg.segment(pixels, 3, channel_axis=-1, nodata="none").labels.all()


@pytest.mark.parametrize("algo", ALGORITHMS)
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_every_algorithm_fits_as_if_the_fill_were_masked(algo, device, request):
    if device == "cuda":
        request.getfixturevalue("cuda")
    pixels, truth = filled("below")
    found = fcmseg.segment(pixels, 3, algo, device=device)
    masked = fcmseg.segment(pixels, 3, algo, device=device, mask=truth, nodata=None)
    assert np.array_equal(found.labels, masked.labels)
    assert np.array_equal(found.centers, masked.centers)


def test_a_small_fill_in_a_large_image_is_found_though_a_draw_misses_it():
    pixels, truth = scene([5, 9, 14], 0.4, "f4", (700, 900))
    pixels[300:305, 200:204], truth[300:305, 200:204] = -32767, 0
    segment(pixels, truth)


@pytest.mark.parametrize(
    ("name", "other"),
    [("padding", -32768), ("below", -9998), ("a seam of -1", -2), ("16 bits", 65534)],
)
def test_two_fills_are_both_left_out(name, other):
    pixels, truth = filled(name)
    pixels[45:60, 30:50], truth[45:60, 30:50] = other, 0
    assert len(segment(pixels, truth).notes) == 2


@pytest.mark.parametrize("value", [-9999, 0])
def test_a_fill_whose_edge_differs_by_band_is_a_gap_there(value):
    pixels, truth = scene(COLOURS, 50, "i2")
    pixels[:10], pixels[:25, :, 1], truth[:10] = value, value, 0
    assert segment(pixels, truth).centers == pytest.approx(np.array(COLOURS), abs=10)


@pytest.mark.parametrize("space", ["gray", "lab"])
def test_fill_is_found_before_the_colours_are_converted(space):
    segment(*filled("16 bits"), space=space, peak=3000)


@pytest.mark.parametrize("memory", [(), TIGHT])
@pytest.mark.parametrize(("dtype", "bands"), [("u1", 1), ("u1", 3), ("u2", 1), ("f4", 4)])
def test_zeros_around_a_map_are_fill_however_dark_the_scene(dtype, bands, memory):
    pixels, truth = scene(np.outer([4, 90, 200], np.ones(bands)), 1.5, "f8", (150, 190))
    pixels = pixels.clip(min=1).astype(dtype)
    edge = np.indices(truth.shape).sum(axis=0) > 250
    pixels[edge], truth[edge] = 0, 0
    found = command(save_map("a.tif", pixels), truth, *memory)
    assert found["screening"]["fill"] == [
        {"value": [0] * bands, "by_band": False, "pixels": edge.sum()}
    ]
    with rasterio.open(found["outputs"]["image"]) as written:
        assert np.array_equal(written.dataset_mask() == 0, edge)


def test_white_around_a_map_is_fill_and_a_saturated_cloud_within_it_is_not():
    pixels, truth = scene([40, 90, 140], 4, "u1")
    cloudy, cloudy_truth = pixels.copy(), truth.copy()
    cloudy[HOLE], cloudy_truth[HOLE] = 255, 4
    command(save_map("cloudy.tif", cloudy), cloudy_truth)
    pixels[CORNER], truth[CORNER] = 255, 0
    command(save_map("a.tif", pixels), truth)


def test_a_dry_land_on_a_map_of_rainfall_is_data():
    from scipy.ndimage import gaussian_filter

    field = gaussian_filter(np.random.default_rng(0).normal(size=(120, 150)), 6) * 100
    rain = np.square(field.clip(min=0)).astype("f4")[..., None]
    found = report(save_map("a.tif", rain), "-c", 5)
    assert (sum(found["counts"]), found["notes"], found["warnings"]) == (rain.size, [], [])


@pytest.mark.parametrize("tag", [-3.4e38, -3.40282e38, -3.402823e38])
def test_a_rounded_nodata_tag_covers_the_lowest_float(tag):
    pixels, truth = scene([5, 9, 14], 0.4, "f4")
    pixels[::9, ::7], truth[::9, ::7] = np.finfo("f4").min, 0
    command(save_map("a.tif", pixels, nodata=tag), truth, "--nodata", "file")


BRAINS = {
    "one negative voxel": lambda brain, inside: np.where(brain == brain.max(), -0.5, brain),
    "z-scored whole": lambda brain, inside: (brain - brain.mean()) / brain.std(),
    "z-scored inside": lambda brain, inside: (
        (brain - brain[inside].mean()) / brain[inside].std() * inside[..., None]
    ),
    "8 bits": lambda brain, inside: (brain / 5).astype("u1"),
    "two contrasts": lambda brain, inside: np.concatenate([brain - 300, 50 - brain / 7], axis=-1),
}


@pytest.mark.parametrize("change", BRAINS)
def test_a_brains_surround_is_left_out_whatever_its_value(change):
    brain, truth = scene([200, 550, 900], 35, "f4", (22, 26, 30))
    truth[outside(truth.shape)] = 0
    brain = BRAINS[change](brain * (truth > 0)[..., None], truth > 0)
    truth[(brain == -0.5)[..., 0]] = -1
    segment(brain, truth)
    nibabel.Nifti1Image(brain.squeeze(), np.eye(4)).to_filename("t1.nii.gz")
    command("t1.nii.gz", truth)


@pytest.mark.parametrize("suffix", ["nii.gz", "npy"])
@pytest.mark.parametrize("how", ["padding", "mask"])
def test_a_left_out_voxel_of_a_ct_is_not_written_as_water(how, suffix):
    ct, truth = scene([-1000, 30, 900], 20, "i2", (4, 40, 50))
    if how == "mask":
        np.save("mask.npy", truth > 1)
    else:
        ct[:, :8] = -3024
    nibabel.Nifti1Image(ct[..., 0], np.eye(4)).to_filename("ct.nii")
    arguments = ("--mask", "mask.npy") * (how == "mask")
    found = report("ct.nii", "-c", 2, "--labels", "-o", f"out.{suffix}", *arguments)
    left_out = np.asarray(nibabel.load(found["outputs"]["labels"]).dataobj) == 0
    assert np.unique(stored(f"out.{suffix}")[left_out]).tolist() == [-32768 if arguments else -3024]


def cells(shape=(90, 110)):
    """Round cells: their soft profile from 0 to 1, and their truth, which spares their rims."""
    rows, columns = np.indices(shape) % 30 - 14.5
    profile = (9 - np.hypot(rows, columns)).clip(0, 2) / 2
    return profile, np.select([profile == 0, profile == 1], [1, 2], -1)


@pytest.mark.parametrize("scale", [1, 16, 257, 1 / 4095])
@pytest.mark.parametrize(
    ("dark", "bright", "top"), [(-4, 120, 255), (40, 400, 255), (-9, 500, 255)]
)
def test_a_clipped_background_and_saturated_cells_are_data(dark, bright, top, scale):
    profile, truth = cells()
    noise = np.random.default_rng(0).normal(0, 3 + 9 * profile)
    levels = np.rint(dark + (bright - dark) * profile + noise).clip(0, top)[..., None]
    assert segment((levels * scale).astype("u2" if scale >= 1 else "f4"), truth).notes == []


@pytest.mark.parametrize("value", [4095, 65535])
def test_flat_cells_are_data_where_all_else_is_noise(value):
    _, truth = cells()
    truth = np.abs(truth)
    background = np.random.default_rng(0).normal(300, 20, truth.shape)
    assert (
        segment(np.where(truth == 2, value, background).astype("u2")[..., None], truth).notes == []
    )


def test_a_fill_is_found_though_strays_lie_beyond_it():
    pixels, truth = scene([500, 900, 1400], 40, "i2")
    pixels[5:14, 5:14], truth[5:14, 5:14] = -9999, 0
    pixels[40, 40], truth[40, 40] = -32768, -1
    segment(pixels, truth)


@pytest.mark.parametrize(("dtype", "top"), [("u2", 4095), ("u2", 65535), ("f4", 1e4)])
def test_wholly_saturated_cells_are_a_class_beside_others(dtype, top):
    pixels, truth = scene([300, 700], 20, dtype, (90, 110))
    inside = np.roll(cells()[0] > 0, 8, axis=0)
    pixels[inside], truth[inside] = top, 3
    segment(pixels, truth)


@pytest.mark.parametrize(("dtype", "white"), [("u2", 65535), ("f4", 1)])
@pytest.mark.parametrize("backdrop", [0, 1])
def test_a_deep_colour_pictures_backdrop_is_a_class(dtype, white, backdrop):
    pixels, truth = scene(white * np.array([[0.3, 0.6, 0.4], [0.7, 0.3, 0.6]]), white / 50, dtype)
    pixels[outside(truth.shape)], truth[outside(truth.shape)] = backdrop * white, 3
    segment(pixels, truth)


@pytest.mark.parametrize("fills", [(0, -5), (-9999, -9998)])
def test_the_fills_of_a_joint_fits_inputs_do_not_hide_each_other(fills):
    pixels, truth = scene([500, 900, 1400], 40, "i2")
    truth[CORNER] = 0
    for value in fills:
        np.save(f"a{value}.npy", np.where(truth[..., None], pixels, np.int16(value)))
    for each in reports(".", "--joint", "-c", 3, "--labels"):
        assert_found(stored(each["outputs"]["labels"]), truth)


def test_a_tile_that_is_all_fill_takes_no_class_in_a_joint_fit():
    pixels, truth = scene([500, 900, 1400], 40, "i2")
    np.save("a.npy", pixels)
    np.save("b.npy", np.full_like(pixels, -9999))
    first, second = reports(".", "--joint", "-c", 3, "--labels", status=1)
    assert_found(stored(first["outputs"]["labels"]), truth)
    assert "Every pixel is left out" in second["error"]


def test_small_flat_spots_are_a_class():
    pixels, truth = scene([300, 900], 20, "u2")
    for corner in range(5, 60, 9):
        pixels[corner : corner + 3, 20:23], truth[corner : corner + 3, 20:23] = 16383, 3
    segment(pixels, truth)


@pytest.mark.parametrize("backdrop", [0, 255])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    "convert", [np.uint8, np.float32, lambda a: a / 255, lambda a: np.uint16(a) * 257]
)
def test_a_pictures_backdrop_is_a_class(convert, channels, backdrop):
    pixels, truth = scene(np.array([[80, 140, 90], [160, 70, 150]])[:, :channels], 5, "u1")
    pixels[outside(truth.shape)], truth[outside(truth.shape)] = backdrop, 3
    assert segment(convert(pixels), truth).notes == []


@pytest.mark.parametrize("values", [[-9999, 3, 7], [0, 1e6, 1e6 + 50], range(0, 12000, 1000)])
def test_in_an_image_without_noise_each_value_is_a_class(values):
    pixels, truth = scene(list(values), 0, "f4")
    assert segment(pixels, truth).notes == []


def test_a_table_of_samples_is_left_alone():
    rows = np.random.default_rng(0).normal(size=(500, 2))
    rows[:50], rows[60] = -9999, 1e4
    result = fcmseg.segment(rows, 3, channel_axis=-1, metric="euclidean")
    assert (result.counts.tolist(), result.notes) == ([50, 449, 1], [])


def test_a_model_keeps_the_fill_for_a_part_that_could_not_show_it():
    pixels, truth = filled("below")
    model = fcmseg.Model.from_dict(fcmseg.segment(pixels, 3).model.to_dict())
    part = fcmseg.segment(pixels[24:26, 39:], model=model)
    assert np.array_equal(part.labels == 0, truth[24:26, 39:] == 0)
    assert fcmseg.segment(pixels, model=model, nodata=None).labels.all()


def test_a_model_finds_a_new_fill_unless_it_has_a_class_there():
    pixels, truth = filled("below")
    clean = fcmseg.segment(scene([5, 9, 14], 0.4, "f8")[0], 3).model
    assert_found(fcmseg.segment(pixels, model=clean).labels, truth)
    with_class = fcmseg.segment(pixels, 4, nodata=None)
    assert np.array_equal(fcmseg.segment(pixels, model=with_class.model).labels, with_class.labels)


@by_distance
def test_a_joint_fit_leaves_out_each_inputs_own_fill(algo):
    pixels, truth = scene([5, 9, 14], 0.4, "f4")
    np.save("a.npy", pixels)
    truth[CORNER] = 0
    for name, value in ("b", -9999), ("c", -2), ("d", 1e20):
        np.save(f"{name}.npy", np.where(truth[..., None], pixels, np.float32(value)))
    first, *others = reports(".", "--joint", "-c", 3, "--labels", "--algo", algo)
    assert_found(stored(first["outputs"]["labels"]), regions(truth.shape, 3))
    assert np.ravel(first["centers"]) == pytest.approx([5, 9, 14], abs=0.1)
    for each in others:
        assert_found(stored(each["outputs"]["labels"]), truth)
        assert len(each["notes"]) == 1


def test_the_command_prints_each_decision_unless_it_is_quiet():
    pixels, _ = filled("16 bits")
    save("a.png", pixels[..., 0])
    save("b.png", pixels[..., 1])
    line = "Left out 1,000 pixels: the fill value 65535. Keep it with --nodata none."
    assert run("a.png", "-c", 3).stdout.count(line) == 1
    assert run("a.png", "b.png", "-c", 3, "--force").stdout.count(line) == 2
    assert run("a.png", "-c", 3, "--force", "-q").output == ""


@pytest.mark.parametrize(
    "screen",
    [{"fill": [{"value": [1, 2], "by_band": False}]}, {"empty_bands": [1]}, {"strays": None}],
)
def test_a_damaged_screen_is_refused(screen):
    stored_model = fcmseg.segment(filled("below")[0], 3).model.to_dict()
    with pytest.raises(fcmseg.InputError, match="damaged"):
        fcmseg.Model.from_dict(stored_model | {"screen": stored_model["screen"] | screen})
