"""`algo="regions"` through the API."""

import dask.array as da
import numpy as np
import PIL.Image
import pytest
from scipy import ndimage

from fcmseg import InputError, OptionError, segment
from fcmseg.bench.partitions import Agreement
from tests.algorithms.regions.scenes import assert_connected, painted, shapes, wrong_pixels
from tests.backends.test_card_arrays import Foreign
from tests.data import outside_data
from tests.photos import photo

TRUTH = shapes()
# Three pixels by three make a cell of it, and the last cells are cut.
LARGE = (901, 1201)


def regions(pixels, clusters=None, **more):
    return segment(pixels, clusters, "regions", device="cpu", **more)


def enlarged(pixels, size):
    return np.asarray(PIL.Image.fromarray(pixels).resize(size, PIL.Image.Resampling.BICUBIC))


KINDS = {
    "colour": lambda pixels: pixels,
    "16 bits": lambda pixels: pixels * np.uint16(16),
    "floats": lambda pixels: pixels / 255,
    "grey": lambda pixels: pixels[..., 0],
    "tiny values": lambda pixels: pixels[..., 0] * 1e-30,
    "signed": lambda pixels: pixels.astype(np.int16) - 1000,
    "bands": lambda pixels: pixels @ np.random.default_rng(0).random((3, 20), np.float32),
}


@pytest.mark.parametrize("kind", KINDS)
def test_things_of_one_colour_are_separate_regions(kind):
    pixels = KINDS[kind](painted(TRUTH))
    result = regions(pixels, channel_axis=-1 if pixels.ndim == 3 else None)
    assert wrong_pixels(result.labels, TRUTH) <= 5
    means = [pixels[result.labels == number].mean(axis=0, dtype=float) for number in result.numbers]
    np.testing.assert_allclose(result.centers, np.reshape(means, (4, -1)), rtol=1e-6)
    assert (np.diff(result.centers.mean(axis=1)) >= 0).all()
    assert result.rmse == pytest.approx(np.sqrt(np.mean((result.image - pixels * 1.0) ** 2)), 1e-4)
    assert result.warnings == []


def test_textures_of_one_mean_are_told_apart():
    x = np.indices((200, 300))[1]
    pixels = np.random.default_rng(0).normal(120, np.where(x < 130, 30, 4))
    assert wrong_pixels(regions(pixels, 2).labels, (x >= 130) * 1) < 0.02 * x.size


@pytest.mark.parametrize("noise", [0, 20])
def test_a_blank_image_is_one_region(noise):
    pixels = np.random.default_rng(0).normal(100, noise, (150, 200))
    assert regions(pixels).counts.tolist() == [pixels.size]


@pytest.mark.parametrize("count", [2, 7, 300, 1024])
def test_a_count_is_met_with_connected_regions(count):
    result = regions(photo("coffee")[::3, ::3], count)
    assert result.labels.max() == len(result.centers) == count
    assert_connected(result.labels)


def test_borders_of_a_large_image_lie_on_its_own_pixels():
    truth = shapes(LARGE)
    assert wrong_pixels(regions(painted(truth)).labels, truth) < 100  # of 5,000 along the borders


def test_an_enlarged_photo_has_much_the_same_regions():
    pixels = enlarged(photo("astronaut"), (400, 400))
    labels = regions(enlarged(pixels, (1600, 1600))).labels[2::4, 2::4]
    assert Agreement.of(labels, [regions(pixels).labels]).pri > 0.9


def test_regions_of_a_large_noisy_photo_are_connected():
    pixels = enlarged(photo("coffee"), LARGE[::-1])
    pixels = pixels // 2 + np.random.default_rng(0).integers(0, 60, pixels.shape, np.uint8)
    result = regions(pixels, 200)
    assert len(result.centers) == 200
    assert_connected(result.labels)


@pytest.mark.parametrize(
    "shape", [(1, 2), (2, 1), (3, 3), (40,), (1, 5000), (400_000, 2), (1, 9, 8)]
)
def test_tiny_images_and_strips_are_cut_at_their_step(shape):
    axis = np.argmax(shape)
    truth = (np.indices(shape)[axis] > 0.4 * (shape[axis] - 1)).astype(np.uint8)
    labels = regions(50 + 100 * truth, 2, channel_axis=None).labels
    np.testing.assert_array_equal(labels, truth + 1)


def test_there_are_no_more_regions_than_pixels():
    result = regions(np.array([[1, 5, 9]]), 5)
    assert result.labels.tolist() == [[1, 2, 3]]
    assert "only 3 of the 5" in result.warnings[0]
    assert regions(np.array([[7]])).labels.tolist() == [[1]]


def test_a_mask_gives_the_regions_of_the_crop():
    crop = photo("coffee")[100:250, 200:400]
    pixels, mask = np.zeros((*LARGE, 3), np.uint8), np.zeros(LARGE, bool)
    pixels[50:200, 70:270], mask[50:200, 70:270] = crop, True
    labels = regions(pixels, mask=mask).labels
    np.testing.assert_array_equal(labels[mask], regions(crop).labels.ravel())
    assert not labels[~mask].any()


@pytest.mark.parametrize("shape", [TRUTH.shape, LARGE])
def test_a_thin_line_of_left_out_pixels_parts_regions(shape):
    truth, mask, middle = shapes(shape), np.ones(shape, bool), shape[1] // 2 + 1
    mask[:, middle] = False
    pixels = painted(truth)
    truth[:, middle:] += 4
    labels = regions(pixels, mask=mask).labels
    np.testing.assert_array_equal(labels != 0, mask)
    assert wrong_pixels(labels, truth) < 100
    labels = regions(pixels, 3, mask=mask).labels
    assert labels.max() == 3
    assert_connected(labels)


@pytest.mark.parametrize(("shape", "share"), [((300, 400), 0.3), (LARGE, 0.15)])
def test_specks_that_are_cut_off_do_not_use_up_the_count(shape, share):
    pixels = painted(shapes(shape)).astype(np.float32)
    holes = np.random.default_rng(0).random(shape) < share * (np.arange(shape[1]) < 200)
    pixels[holes] = np.nan
    result = regions(pixels, 4)
    np.testing.assert_array_equal(result.labels == 0, holes)
    assert_connected(result.labels)
    assert (result.counts > 0.05 * holes.size).sum() >= 3
    assert f"There are {len(result.counts):,} regions, not 4" in result.warnings[0]


def test_more_pieces_than_numbers_are_refused():
    checkers = np.indices((380, 380)).sum(axis=0) % 2
    with pytest.raises(InputError, match="over 65,535 pieces"):
        regions(shapes(checkers.shape), mask=checkers)


def test_strays_and_gaps_change_no_region():
    pixels = painted(TRUTH).astype(np.float32)
    pixels[5, 5], pixels[30:50, 40:60, 1] = 1e30, np.nan
    result = regions(pixels)
    assert wrong_pixels(result.labels, TRUTH) <= 5
    assert result.labels.all()
    assert result.centers.max() < 255


def test_min_size_leaves_no_region_small_or_empty():
    result = regions(photo("coffee"), min_size=8000)
    assert 8000 <= result.counts.min() <= result.counts.max() < result.counts.sum()
    assert result.objects().table["pixels"].size == len(result.counts)


@pytest.mark.parametrize("is_masked", [False, True])
def test_chunks_and_threads_change_no_label(is_masked):
    pixels = enlarged(photo("coffee"), (820, 620))
    noise = np.random.default_rng(0).normal(size=pixels.shape[:2])
    mask = np.abs(ndimage.gaussian_filter(noise, 25)) > 2e-4 if is_masked else None
    whole = regions(pixels, mask=mask, threads=1)
    lazy = regions(da.from_array(pixels, ((301, 1, 318), (406, 1, 413), 3)), mask=mask, threads=2)
    np.testing.assert_array_equal(lazy.labels, whole.labels)
    np.testing.assert_allclose(lazy.centers, whole.centers)
    assert_connected(whole.labels)


@pytest.mark.usefixtures("cuda")
def test_an_array_on_a_gpu_gets_its_labels_there():
    pixels = painted(TRUTH)
    result, expected = segment(Foreign(pixels), algo="regions"), regions(pixels)
    assert hasattr(result.labels, "__cuda_array_interface__")
    np.testing.assert_array_equal(np.asarray(result.image), expected.image)
    assert result.psnr == pytest.approx(expected.psnr)


def test_what_needs_classes_is_refused():
    pixels = painted(TRUTH)
    result = regions(pixels)
    for call in (
        result.memberships,
        lambda: segment(pixels, model=result.model),
        lambda: regions(pixels, model=segment(pixels, 2).model),
        lambda: regions(pixels, train=TRUTH),
        lambda: regions(pixels, centers=["#000000", "#ffffff"]),
    ):
        with pytest.raises(OptionError, match='does not go with algo="regions"'):
            call()
    with pytest.raises(InputError, match="2-D images"):
        regions(np.arange(210).reshape(5, 6, 7))


def test_photos_of_bsds500_meet_the_targets():
    paths, scores = sorted(outside_data("truth/photos").glob("*.jpg")), []
    for path in paths:
        with PIL.Image.open(path) as picture, np.load(f"{path.with_suffix('')}_truth.npz") as truth:
            labels = regions(np.asarray(picture)).labels
            scores.append(Agreement.of(labels, truth["segs"].reshape(-1, *labels.shape)))
    pri, vi, covering = np.mean(scores, axis=0)
    assert pri >= 0.805
    assert vi <= 1.62
    assert covering >= 0.61
