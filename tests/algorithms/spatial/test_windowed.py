"""sfcm fitted on patches and applied in windows: no seams, and the accuracy of a fit in memory."""

import json
import pickle
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from fcmseg import algorithms, segment
from fcmseg.algorithms.spatial import label_bytes, max_halo, probe_bytes
from fcmseg.algorithms.spatial.fit import add_spatial_term
from fcmseg.algorithms.spatial.labeller import Labeller
from fcmseg.algorithms.spatial.sampling import overview, sample_patches
from fcmseg.api import segment_image
from fcmseg.backends import choose_backend
from fcmseg.bench import phantoms
from fcmseg.bench.phantoms import as_bytes, gaussian, grey, shaded
from fcmseg.errors import InputError, OptionError
from fcmseg.image import Image
from fcmseg.model import Model
from fcmseg.options import Options
from tests.algorithms.spatial.windows import CPU, Cut, apply, fit, survey_of

TRUTH, VOLUME = phantoms.shapes(200), phantoms.blobs((44, 50, 60), 3, 4)
NOISY = as_bytes(gaussian(grey(TRUTH), 0.05))
SOFT = gaussian(gaussian_filter(grey(phantoms.blobs((150, 170), 3, 4)), 2), 2e-4)[..., np.newaxis]
PATCHES = phantoms.blobs((150, 170), 5, 8)


def noisy(truth, variance=0.03, seed=0):
    return gaussian(grey(truth), variance, seed)[..., np.newaxis]


def lit(truth, brightness=1.0, seed=0):
    return gaussian(brightness * shaded(grey(truth, 0.25, 0.65), 0.4), 0.003, seed)


def hazy(truth):
    return gaussian(grey(truth, 0, 0.4) + shaded(np.ones(truth.shape), 0.2) - 0.8, 0.002)


def with_holes(pixels):
    pixels = pixels.copy()
    pixels[:70, :90] = pixels[::17, ::13] = np.nan
    return pixels


def share_right(labels, truth):
    return np.mean((labels == truth + 1)[labels > 0])


def centers_only(model):
    return replace(model, spatial=model.spatial._replace(filters=0, histograms=None, spreads=None))


# An image, its windows' shape and the options.
CASES = {
    "grey": (Image.from_array(NOISY), (64, 37), {}),
    "strips": (Image.from_array(NOISY), (7, 200), {}),
    "heavy noise": (Image(noisy(TRUTH, 0.4), "YX"), (90, 90), {}),
    "masked": (Image.from_array(NOISY, mask=np.indices(TRUTH.shape).sum(0) > 130), (50, 50), {}),
    "holes": (Image(with_holes(noisy(TRUTH)), "YX"), (50, 60), {}),
    "bias": (Image.from_array(with_holes(lit(TRUTH))), (50, 60), {"bias": True}),
    "bias in a volume": (Image(lit(VOLUME)[..., None], "XYZ"), (23, 26, 59), {"bias": True}),
    "volume": (Image(noisy(VOLUME), "ZYX", spacing=(2, 1, 1)), (22, 49, 20), {}),
    "thin volume": (Image(noisy(np.dstack([TRUTH] * 3)), "XYZ"), (80, 80, 1), {}),
    "time series": (Image(noisy(np.stack([TRUTH, TRUTH.T])), "TYX"), (1, 90, 120), {}),
    "little noise": (Image(SOFT, "YX"), (64, 37), {}),
    "mixture": (Image(SOFT, "YX"), (64, 37), {"algo": "gmm", "smoothing": "auto"}),
    "noisy mixture": (Image.from_array(NOISY), (64, 37), {"algo": "gmm", "smoothing": "auto"}),
    "haze": (Image.from_array(hazy(TRUTH)), (50, 60), {"algo": "gmm", "bias": True}),
    "line": (Image(noisy(TRUTH.ravel()), "X"), (7001,), {}),
    **{
        str(options): (
            Image.from_array(as_bytes(gaussian(phantoms.COLOURS[PATCHES], 0.01))),
            (80, 60),
            {"clusters": 5} | options,
        )
        for options in (
            {"fuzziness": 1.5},
            {"space": "lab"},
            {"space": "gray", "clusters": 2},
            {"metric": "mahalanobis", "clip": 1},
        )
    },
}


@pytest.mark.parametrize(("image", "shape", "options"), CASES.values(), ids=CASES)
def test_windows_leave_no_trace(image, shape, options):
    whole, cut = Cut(image), Cut(image, shape)
    model = fit([cut], **options)
    assert model.spatial.to_dict() == fit([whole], **options).spatial.to_dict()
    np.testing.assert_equal(apply(model, cut), apply(model, whole))


@pytest.mark.parametrize(("image", "shape", "options"), CASES.values(), ids=CASES)
def test_windows_agree_with_a_fit_in_memory(image, shape, options):
    result = segment_image(image, Options(**{"algo": "sfcm", "clusters": 3} | options))
    source = Cut(image, shape)
    for model in result.model, fit([source], **options), centers_only(result.model):
        labels, memberships = apply(model, source)
        np.testing.assert_array_equal(labels == 0, result.labels == 0)
        assert np.mean(labels == result.labels) > 0.98
        np.testing.assert_array_equal((memberships.argmax(-1) + 1) * (labels > 0), labels)


def test_a_labeller_is_small_enough_to_send_to_workers():
    source = Cut(Image(np.broadcast_to(np.uint8(0), (9000, 9000, 1)), "YX"))
    assert len(pickle.dumps(Labeller(fit([Cut(NOISY)]), source, CPU))) < 50_000


def test_a_narrower_halo_would_leave_seams(monkeypatch):
    source = Cut(NOISY, (50, 50))
    model = fit([source])
    expected = apply(model, source)[0]
    narrow = Labeller(model, source, CPU)
    narrow.halo = 2, 2
    monkeypatch.setattr("tests.algorithms.spatial.windows.Labeller", lambda *_: narrow)
    assert (apply(model, source)[0] != expected).any()


@pytest.mark.parametrize(
    ("shape", "axes", "widest"),
    [
        ((99, 99), "YX", (32, 32)),
        ((4, 1, 99, 99), "TZYX", (0, 0, 32, 32)),
        ((9,) * 3, "XYZ", (16,) * 3),
    ],
)
def test_the_halo_is_modest_and_only_in_space(shape, axes, widest):
    model = fit([Cut(noisy(TRUTH, 0.5))], smoothing=100)
    source = Cut(Image(np.zeros((*shape, 1)), axes))
    assert Labeller(model, source, CPU).halo == max_halo(source.header) == widest


@pytest.mark.parametrize("bias", [False, True])
def test_an_image_larger_than_the_sample_is_read_few_times(bias):
    truth = phantoms.shapes(1500)
    source = Cut(as_bytes(lit(truth) if bias else gaussian(grey(truth), 0.05)), (700, 600))
    model = fit([source], bias=bias)
    assert source.passes == 1 + bias
    assert model.spatial.histograms.counts.sum() < truth.size / 2
    assert share_right(apply(model, source)[0], truth) > 0.999
    assert source.passes == 1 + 2 * bias


def test_patches_are_found_inside_a_small_mask_and_spread_over_a_large_one():
    places = np.indices((1000, 1000)).transpose(1, 2, 0)
    for mask in (places > 940).all(axis=-1), np.ones((1000, 1000), bool):
        sources = [Cut(places, shape, mask) for shape in ((300, 211), None)]
        cut, whole = (
            sample_patches([each], 100_000, lambda _, piece: piece.pixels, mask.sum())
            for each in sources
        )
        np.testing.assert_array_equal(cut.pixels, whole.pixels)
        found = cut.pixels[cut.valid].astype(int)
        assert min(mask.sum(), 70_000) <= len(np.unique(found, axis=0)) == len(found) <= 100_000
        assert mask[tuple(found.T)].all()
    assert np.histogram2d(*found.T, bins=3)[0].min() > len(found) / 9 * 0.6


def test_an_overview_takes_every_nth_pixel():
    image, steps = overview(Cut(NOISY[:150], (7, 33)), 2000)
    assert 1000 < image.pixels.size <= 2000
    np.testing.assert_array_equal(image.pixels[..., 0], NOISY[: 150 : steps[0], :: steps[1]])


def test_a_joint_fit_numbers_classes_alike_in_inputs_of_any_shape():
    truths = [TRUTH, np.maximum(phantoms.shapes(90), 1), VOLUME, TRUTH[:1], TRUTH[:40, :1]]
    sources = [Cut(Image(noisy(each, 0.02), "ZYX"[-each.ndim :])) for each in truths]
    model = fit(sources)
    np.testing.assert_allclose(model.centers[:, 0], [0.2, 0.5, 0.8], atol=0.01)
    for source, truth in zip(sources, truths, strict=True):
        assert share_right(apply(model, source)[0], truth) > 0.97


def test_each_image_has_its_own_bias_field_and_brightness():
    lacking = np.maximum(TRUTH, 1)
    truths = [TRUTH, TRUTH[::-1, ::-1]]
    sources = [Cut(lit(TRUTH)), Cut(lit(TRUTH, 1.4, seed=1)[::-1, ::-1])]
    model = fit(sources, bias=True)
    assert model.spatial.bias
    # Without every class, an image must be about as bright as the model, here 1.2.
    truths += [TRUTH[::-1], lacking, np.full_like(TRUTH, 2)]
    sources += [Cut(lit(TRUTH, 0.7)[::-1]), Cut(lit(lacking, 1.1)), Cut(lit(truths[-1], 1.3))]
    for source, truth in zip(sources, truths, strict=True):
        assert share_right(apply(model, source)[0], truth) > 0.99


@pytest.mark.parametrize("seed", range(6))
def test_an_image_of_one_class_takes_the_class_that_needs_least_change(seed):
    model, truth = fit([Cut(lit(TRUTH, 1.2))], bias=True), np.full_like(TRUTH, 2)
    assert share_right(apply(model, Cut(lit(truth, 1.3, seed=seed)))[0], truth) > 0.99


def test_centers_alone_keep_their_numbers_in_an_image_that_lacks_a_class():
    truth = np.maximum(TRUTH.T, 1)
    labels, _ = apply(centers_only(fit([Cut(NOISY)])), Cut(as_bytes(gaussian(grey(truth), 0.05))))
    assert share_right(labels, truth) > 0.99


@pytest.mark.parametrize(
    ("image", "options"),
    [
        (as_bytes(grey(np.indices((40, 40)).sum(axis=0) % 3)), {}),
        (np.ones((40, 40)), {"bias": True}),
        (Image(noisy(TRUTH[100]), "T"), {}),
    ],
)
def test_an_image_without_regions_or_space_keeps_its_model_by_value(image, options):
    assert fit([Cut(image)], **options).by_value


@pytest.mark.parametrize("stored", [lambda model: model, centers_only])
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize(("shape", "axes"), [((1, 1), "YX"), ((5,), "T"), ((30, 2), "YX")])
def test_a_model_applies_to_tiny_and_flat_images(shape, axes, bias, stored):
    model = stored(fit([Cut(noisy(TRUTH, 0.01))], bias=bias))
    labels, _ = apply(model, Cut(Image(np.full((*shape, 1), 0.8), axes)))
    np.testing.assert_array_equal(labels, np.full(shape, 3))


def test_a_model_refuses_another_kind_of_image():
    with pytest.raises(InputError, match="1 channel of uint8"):
        segment(noisy(TRUTH), model=fit([Cut(NOISY)]))


def stored_model():
    return json.loads(json.dumps(segment(lit(TRUTH), 3, "sfcm", bias=True).model.to_dict()))


def test_a_stored_model_is_exact_and_small():
    model, stored = segment(lit(TRUTH), 3, "sfcm", bias=True).model, stored_model()
    np.testing.assert_equal(Model.from_dict(stored).spatial, model.spatial)
    assert len(json.dumps(stored)) < 6000
    bare = Model.from_dict(centers_only(model).to_dict())
    assert bare.spatial[:5] == (model.spatial.strength, True, 0, None, None)
    assert "spatial" not in segment(NOISY, 3, "sfcm", smoothing=0).model.to_dict()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("strength", -1),
        ("strength", None),
        ("strength", 1e308),
        ("strength", float("nan")),
        ("bias", "no"),
        ("histograms", None),
        ("bins", 128),
        ("bins", 1 << 40),
        ("levels", "AAAA"),
        ("levels", 3),
        ("counts", ""),
        ("redundancy", [0]),
        ("filters", -1),
        ("reference", []),
        ("reference", [[1, 2]]),
    ],
)
def test_a_damaged_model_is_refused(key, value):
    stored = stored_model()
    term = stored["spatial"]
    (term if key in term else term["histograms"])[key] = value
    with pytest.raises(InputError, match="damaged"):
        Model.from_dict(stored)


@pytest.mark.parametrize("spreads", [{}, {"variances": [1, 1, 0], "weights": [1] * 3}, None])
def test_damaged_spreads_are_refused(spreads):
    stored = segment(SOFT, 3, "sfcm").model.to_dict()
    np.testing.assert_equal(Model.from_dict(stored).spatial.to_dict(), stored["spatial"])
    stored["spatial"]["spreads"] = spreads
    with pytest.raises(InputError, match="damaged"):
        Model.from_dict(stored)


def test_a_spatial_term_that_does_nothing_is_refused():
    with pytest.raises(InputError, match="damaged"):
        Model.from_dict(stored_model() | {"spatial": {"strength": 0, "bias": False, "filters": 0}})


def test_a_strength_that_would_overflow_is_refused():
    with pytest.raises(OptionError, match="smoothing must"):
        segment(NOISY, 3, "sfcm", smoothing=1e50)


def test_centers_alone_cannot_be_applied_where_every_pixel_is_left_out():
    model = centers_only(fit([Cut(NOISY)]))
    with pytest.raises(InputError, match="Every pixel is left out"):
        Labeller(model, Cut(NOISY, mask=np.zeros(NOISY.shape)), CPU)


def peak_bytes(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("side", "channels", "clusters"), [(1200, 1, 3), (600, 3, 32), (200, 60, 4)]
)
def test_memory_stays_within_the_plan(side, channels, clusters):
    random = np.random.default_rng(0)
    truth = np.tile(phantoms.blobs((100, 100), 4, 6), (side // 100,) * 2)
    pixels = as_bytes(gaussian(random.uniform(0.3, 0.7, (4, channels))[truth], 0.02))
    source, plan = Cut(Image(pixels, "YX"), (200, 200)), (truth.size, channels, clusters)
    settings = Options(algo="sfcm", clusters=clusters, smoothing=3, max_iter=3)
    survey = survey_of([source], gray=False)
    plain = algorithms.fit(survey, settings)
    (model, _), sampled = peak_bytes(lambda: add_spatial_term(plain, [source], survey, settings))
    model = replace(model, spatial=model.spatial._replace(filters=2))  # which takes the most
    labeller, window = Labeller(model, source, CPU), (slice(0, side),) * 2
    _, labelling = peak_bytes(lambda: labeller.label(source.image, window, (), CPU).at(slice(9)))
    _, fitting = peak_bytes(lambda: segment_image(source.image, settings, device="cpu"))
    assert sampled < 35e6
    assert label_bytes(*plan) / 1.5 < labelling < label_bytes(*plan)
    assert fitting < label_bytes(*plan) + probe_bytes(truth.size, channels)


@pytest.mark.usefixtures("cuda")
def test_cuda_leaves_no_seams_and_agrees_with_the_cpu():
    pixels, cuda = lit(phantoms.shapes(64)), choose_backend("cuda", 2)
    model = fit([Cut(pixels)], bias=True)
    cut, whole = (apply(model, Cut(pixels, shape), cuda)[0] for shape in ((64, 20), None))
    np.testing.assert_array_equal(cut, whole)
    assert np.mean(whole == apply(model, Cut(pixels))[0]) > 0.998


def test_left_out_pixels_have_no_say_in_the_patches():
    mask = np.indices(TRUTH.shape).sum(axis=0) > 130
    sources = [Cut(np.where(mask, NOISY * 1e-9, fill), mask=mask) for fill in (0, 1e308)]
    plain, filled = (fit([source], bias=True).to_dict() for source in sources)
    assert plain == filled
