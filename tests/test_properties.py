"""What holds for any array, whatever its shape, type, layout, scale or mask."""

import json
import os

import numpy as np
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import fcmseg
from fcmseg.bench import textbook
from fcmseg.core.features import luma
from fcmseg.options import ALGORITHMS, INITS, METRICS

pytestmark = pytest.mark.filterwarnings("error")

UNSCREENED = {"nodata": None, "gaps": "drop", "outliers": "keep", "metric": "euclidean"}
seeded = settings(
    max_examples=int(os.environ.get("FCMSEG_TEST_EXAMPLES", 60)),
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.data_too_large],
)

DTYPES = ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]


@st.composite
def noise(draw, dtype, shape):
    """A few blobs, at any scale that the type holds and any distance from zero."""
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    means = rng.uniform(-1, 1, (draw(st.integers(1, 4)), shape[-1]))
    signal = means[rng.integers(len(means), size=shape[:-1])] + 0.1 * rng.standard_normal(shape)
    signal = signal.clip(-1, 1)
    if dtype.kind == "b":
        return signal > 0
    if dtype.kind == "f":
        digits, precision = int(np.log10(np.finfo(dtype).max)), np.finfo(dtype).precision
        size = 10.0 ** draw(st.integers(-digits, digits - 1))
        share = 10.0 ** -draw(st.integers(0, precision))
        return (size * (draw(st.sampled_from([0, 1, -1])) + share * signal)).astype(dtype)
    limits = np.iinfo(dtype)
    spread = ((signal + 1) * 2.0 ** draw(st.integers(0, limits.bits - 3))).astype(dtype)
    return draw(st.sampled_from([spread, limits.max - spread, limits.min + spread]))


@st.composite
def images(draw):
    """An array with its channels last, and a mask or None."""
    dtype = np.dtype(draw(st.sampled_from(DTYPES)))
    grid = draw(
        arrays.array_shapes(min_dims=1, max_dims=3, max_side=7)
        | st.sampled_from([(33, 47), (97, 101), (5, 20, 21)])
    )
    shape = (*grid, draw(st.sampled_from([1, 1, 2, 3, 3, 4, 7])))
    odd_values = [arrays.arrays(dtype, shape)] * int(np.prod(shape) < 2000)
    image = draw(st.one_of(noise(dtype, shape), *odd_values))
    image = image.astype(dtype.newbyteorder(draw(st.sampled_from("<>"))))
    image = draw(st.sampled_from([np.asarray, np.asfortranarray, _reversed, _unaligned]))(image)
    image.flags.writeable = draw(st.booleans())
    return image, draw(st.none() | arrays.arrays(bool, grid))


def _reversed(image):
    return image[::-1].repeat(2, axis=0)[::-2]


def _unaligned(image):
    return np.frombuffer(bytearray(b"\0" + image.tobytes()), image.dtype, offset=1).reshape(
        image.shape
    )


def takes(algo, image):
    """Whether the algorithm is for such an image: regions are not for volumes."""
    return algo != "regions" or sum(length > 1 for length in image.shape[:-1]) <= 2


def fit(image, mask, clusters, algo, **options):
    """The result and the valid pixels, once all that holds for every fit is checked."""
    before = image.tobytes()
    options = UNSCREENED | options
    valid = np.isfinite(image).all(axis=-1) & (True if mask is None else mask)
    if not valid.any():
        with pytest.raises(fcmseg.InputError, match="Every pixel is left out"):
            fcmseg.segment(image, clusters, algo, mask=mask, channel_axis=-1, **options)
        return None, valid
    if not takes(algo, image):
        return None, valid
    result = fcmseg.segment(image, clusters, algo, mask=mask, channel_axis=-1, **options)
    assert image.tobytes() == before
    assert np.array_equal(result.labels > 0, valid)
    found = len(result.centers)
    assert result.counts.tolist() == np.bincount(result.labels[valid], None, found + 1)[1:].tolist()
    assert result.counts.all()
    if clusters != "auto":
        wanted = f"of the {clusters} {'regions' if algo == 'regions' else 'classes'}"
        assert (found < clusters) == any(wanted in each for each in result.warnings)
    assert np.isfinite(result.centers).all()
    assert result.converged
    assert result.psnr is None or np.isfinite(result.psnr)
    return result, valid


def assert_inside(centers, rows):
    assert (centers >= rows.min(axis=0).astype(float)).all()
    assert (centers <= rows.max(axis=0).astype(float)).all()


def assert_nearest(result, rows, labels):
    """Up to the rounding of features in float32, and of values in float64."""
    scale = 2.0 ** -max(np.frexp(np.abs(rows.astype(float)).max())[1], -1000)
    points, centers = rows.astype(float) * scale, result.centers * scale
    distances = np.sqrt(textbook.squared_distances(points, centers))
    reach = np.abs(points - np.median(points, axis=0)).max()
    excess = distances[np.arange(len(rows)), labels - 1] - distances.min(axis=1)
    assert excess.max() <= 2e-6 * reach + 1e-15


@pytest.mark.parametrize("algo", ALGORITHMS)
@seeded
@given(images(), st.integers(2, 9))
def test_any_array_is_segmented_soundly(algo, case, clusters):
    image, mask = case
    result, valid = fit(image, mask, clusters, algo)
    if result is None:
        return
    rows, labels = image[valid], result.labels[valid]
    assert_inside(result.centers, rows)
    if algo == "kapur":
        cuts = result.model.rule
        if rows.shape[1] == 1:
            thresholds = cuts.thresholds
            assert np.array_equal(labels, (rows > thresholds).sum(axis=1) + 1)
        else:
            keys = luma(rows.astype(cuts.thresholds.dtype))
            assert np.array_equal(
                labels, cuts.numbers[(keys[:, None] > cuts.thresholds).sum(axis=1)]
            )
    elif algo == "gmm":
        memberships = result.memberships()[valid]
        assert np.array_equal(
            memberships[np.arange(len(rows)), labels - 1], memberships.max(axis=1)
        )
    elif algo not in ("sfcm", "regions"):
        assert_nearest(result, rows, labels)


@pytest.mark.parametrize("algo", ALGORITHMS)
@seeded
@given(images(), st.integers(2, 9) | st.just("auto"))
def test_any_array_is_screened_soundly(algo, case, clusters):
    image, mask = case
    before, has = image.tobytes(), np.isfinite(image)
    valid = has.any(axis=-1) & (True if mask is None else mask)
    assume(valid.any() and takes(algo, image))
    result = fcmseg.segment(image, clusters, algo, mask=mask, channel_axis=-1)
    assert image.tobytes() == before
    fill = sum(pixels for each, pixels in result.findings.fills if not each.by_band)
    assert not result.labels[~valid].any()
    assert result.counts.sum() == np.count_nonzero(result.labels) == valid.sum() - fill
    assert (np.isfinite(result.centers) == has[result.labels > 0].any(axis=0)).all()
    assert result.psnr is None or np.isfinite(result.psnr)
    if result.model.has_regions:
        return
    stored = fcmseg.Model.from_dict(json.loads(json.dumps(result.model.to_dict())))
    applied = fcmseg.segment(image, mask=mask, channel_axis=-1, model=stored)
    assert np.array_equal(applied.labels > 0, result.labels > 0)
    assert not result.model.by_value or np.array_equal(applied.labels, result.labels)


@settings(seeded, max_examples=3 * seeded.max_examples)
@given(
    images(),
    st.integers(2, 9) | st.just("auto"),
    st.sampled_from(["fcm", "ifcm", "kmeans", "gmm"]),
    st.fixed_dictionaries(
        {},
        optional={
            "init": st.sampled_from(INITS),
            "metric": st.sampled_from(METRICS),
            "space": st.sampled_from(["gray", "lab"]),
            "clip": st.sampled_from([0.1, 5]),
            "fuzziness": st.sampled_from([1.01, 1.5, 3]),
        },
    ),
)
def test_any_options_give_a_model_that_repeats_the_labels(case, clusters, algo, options):
    image, mask = case
    if options.get("space") == "lab" and image.shape[-1] != 3:
        del options["space"]
    result, valid = fit(image, mask, clusters, algo, swarm_iterations=10, **options)
    if result is None:
        return
    if options.get("space") != "gray":
        assert_inside(result.centers, image[valid])
    stored = fcmseg.Model.from_dict(result.model.to_dict())
    again = fcmseg.segment(image, model=stored, mask=mask, channel_axis=-1, **UNSCREENED)
    assert np.array_equal(again.labels, result.labels)
    if algo != "kmeans":
        assert result.memberships().sum(axis=-1) == pytest.approx(valid * 1.0, abs=1e-5)


@seeded
@given(images(), st.sampled_from(list(ALGORITHMS)))
def test_the_layout_in_memory_changes_nothing(case, algo):
    image, mask = case
    result, _ = fit(image, mask, 3, algo)
    if result is not None:
        plain = np.moveaxis(image, -1, 0).astype(image.dtype.newbyteorder("="), order="C")
        other = fcmseg.segment(plain, 3, algo, mask=mask, channel_axis=0, **UNSCREENED)
        assert np.array_equal(other.centers, result.centers)
        assert np.array_equal(other.labels, result.labels)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("algo", ALGORITHMS)
@pytest.mark.parametrize(
    ("base", "size"), [(0, np.finfo(float).max), (1e-308, 1e-321)], ids=["largest", "denormal"]
)
def test_the_ends_of_float64(base, size, algo, metric):
    image = base + size * np.random.default_rng(0).random((40, 50, 2))
    image[:10] = base + size
    result, _ = fit(image, None, 3, algo, metric=metric)
    assert_inside(result.centers, image.reshape(-1, 2))
