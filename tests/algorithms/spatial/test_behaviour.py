"""sfcm's promises about options, geometry and results."""

import numpy as np
import pytest

import fcmseg
from fcmseg import segment
from fcmseg.api import segment_image
from fcmseg.bench import phantoms
from fcmseg.bench.phantoms import as_bytes, gaussian, grey
from fcmseg.image import Image
from fcmseg.options import Options

TRUTH = phantoms.shapes(96)
NOISY = as_bytes(gaussian(grey(TRUTH), 0.02))


def sfcm(pixels, clusters=3, **options):
    return segment(pixels, clusters, algo="sfcm", **options)


def share_right(labels, truth):
    return np.mean(labels == truth + 1)


def test_no_smoothing_is_plain_fcm():
    spatial, plain = sfcm(NOISY, smoothing=0), segment(NOISY, 3, algo="fcm")
    np.testing.assert_array_equal(spatial.labels, plain.labels)
    np.testing.assert_array_equal(spatial.centers, plain.centers)
    np.testing.assert_array_equal(spatial.memberships(), plain.memberships())


def test_more_smoothing_leaves_fewer_boundaries():
    labels = [sfcm(NOISY, smoothing=strength).labels for strength in (0.5, 2, 8)]
    weak, middling, strong = (np.count_nonzero(np.diff(each)) for each in labels)
    assert weak > 1.5 * middling > 2 * strong


def test_result_describes_its_own_labels():
    mask = np.indices(TRUTH.shape).sum(axis=0) > 30
    result = sfcm(NOISY, mask=mask)
    memberships = result.memberships()
    np.testing.assert_array_equal(result.labels != 0, mask)
    np.testing.assert_allclose(memberships[mask].sum(axis=-1), 1, atol=1e-6)
    np.testing.assert_array_equal(memberships[mask].argmax(axis=-1) + 1, result.labels[mask])
    np.testing.assert_array_equal(result.counts, np.bincount(result.labels[mask])[1:])
    means = [NOISY[result.labels == label].mean() for label in (1, 2, 3)]
    np.testing.assert_allclose(result.means[:, 0], means)
    # The centers are the means before the last labelling, which moves a few pixels.
    np.testing.assert_allclose(result.centers[:, 0], means, atol=0.1)
    error = np.square(result.image - NOISY.astype(float))[mask].mean()
    assert result.psnr == pytest.approx(10 * np.log10(255**2 / error))
    assert result.thresholds is None


def test_fuzziness_softens_memberships():
    sharp, soft = (sfcm(NOISY, fuzziness=m).memberships().max(axis=-1).mean() for m in (1.5, 3))
    assert sharp > soft


def test_left_out_pixels_have_no_say():
    mask = np.ones(TRUTH.shape, bool)
    mask[40:44] = mask[:, 70] = False
    results = [sfcm(np.where(mask, NOISY, fill), mask=mask, bias=True) for fill in (0.0, 1e9)]
    results.append(sfcm(np.where(mask, NOISY, np.nan), bias=True))
    np.testing.assert_equal([each.labels for each in results[1:]], [results[0].labels] * 2)


def odd_slice_share(axes, spacing=None):
    """How much is found of one slice whose class differs from all the others' in its place."""
    truth = np.repeat((np.indices((48, 48))[1] >= 24)[np.newaxis], 9, axis=0).astype(int)
    truth[4] = 1 - truth[4]
    image = Image(gaussian(grey(truth), 0.15)[..., np.newaxis], axes, spacing=spacing)
    labels = segment_image(image, Options(algo="sfcm", clusters=2)).labels
    return share_right(labels[4], truth[4])


def test_neighbours_do_not_reach_across_time():
    assert odd_slice_share("TYX") > 0.98 > 0.8 > odd_slice_share("ZYX")


def test_distant_slices_count_for_little():
    assert odd_slice_share("ZYX", (6.0, 1.0, 1.0)) > 0.98


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.astype(np.uint16) * 257,
        lambda x: x.astype(np.int32) - 100,
        lambda x: x.astype(np.float32) * 1e-20,
        lambda x: x + 1e9,
        lambda x: np.asfortranarray(x),
    ],
)
def test_units_and_types_do_not_matter(convert):
    assert np.mean(sfcm(convert(NOISY)).labels == sfcm(NOISY).labels) > 0.999


def test_a_hot_pixel_takes_no_class():
    pixels = NOISY.astype(np.uint16)
    pixels[10, 10] = 65535
    assert share_right(sfcm(pixels).labels, TRUTH) > 0.99


def test_the_number_of_classes_is_found_through_noise():
    assert len(sfcm(NOISY, "auto").centers) == 3


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (40, 1), (2, 2), (3, 5, 6), (30,)])
@pytest.mark.parametrize("spread", [0, 100])
def test_tiny_and_flat_images(shape, spread, bias):
    pixels = np.random.default_rng(0).integers(spread + 1, size=shape)
    result = sfcm(pixels, bias=bias, smoothing=3)
    assert result.labels.shape == shape
    np.testing.assert_array_equal(np.unique(result.labels), np.arange(len(result.centers)) + 1)
    np.testing.assert_allclose(result.memberships().sum(axis=-1), 1, atol=1e-6)


def test_a_class_that_smoothing_erases_is_reported():
    pixels = np.where(np.random.default_rng(0).random(TRUTH.shape) < 0.01, 1.0, 0.0)
    result = sfcm(gaussian(pixels, 0.005), 2, smoothing=1000)
    assert result.counts[1] == 0
    assert "Smoothing has left class 2 empty. Lower smoothing." in result.warnings


def test_a_flat_image_has_no_shading_to_find():
    result = sfcm(np.full((8, 8), 1e200), bias=True)
    np.testing.assert_array_equal(result.centers, [[1e200]])


def test_threads_do_not_change_the_result():
    pixels = gaussian(grey(phantoms.shapes(400)), 0.05)
    one, three = (sfcm(pixels, threads=threads, bias=True) for threads in (1, 3))
    np.testing.assert_array_equal(one.memberships(), three.memberships())
    assert one.objective == three.objective


@pytest.mark.parametrize(("channels", "clusters"), [(40, 40), (3, 12), (1, 6)])
def test_classes_that_lie_at_random_stay_those_of_fcm(channels, clusters):
    rng = np.random.default_rng(0)
    means = rng.standard_normal((12, channels))
    image = means[rng.integers(12, size=(200, 200))] + rng.normal(0, 0.3, (200, 200, channels))
    plain, smooth = (
        fcmseg.segment(image, clusters, each, channel_axis=-1) for each in ("fcm", "sfcm")
    )
    np.testing.assert_array_equal(smooth.centers, plain.centers)
    assert np.mean(smooth.labels == plain.labels) > 0.98


def test_noise_that_all_bands_share_does_not_blur_thin_stripes():
    rng = np.random.default_rng(0)
    truth = np.tile(np.repeat(np.arange(120) % 2, rng.integers(1, 12, 120))[:300], (150, 1))
    colours = np.array([[0.5, 0.4, 0.6, 0.5, 0.5], [0.5, 0.6, 0.4, 0.5, 0.5]])
    image = colours[truth] + rng.normal(0, 0.03, (*truth.shape, 1))
    image += rng.normal(0, 0.01, image.shape)
    labels = fcmseg.segment(image, 2, "sfcm", channel_axis=-1, metric="euclidean").labels
    assert max(np.mean(labels == truth + 1), np.mean(labels == 2 - truth)) > 0.999
