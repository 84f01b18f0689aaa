"""`min_size=` and `Result.objects`, in memory and on Dask arrays."""

import pickle

import dask.array as da
import imageio.v3 as iio
import numpy as np
import pytest
from skimage import measure

import fcmseg
from tests.backends.test_card_arrays import Foreign
from tests.data import outside_data
from tests.objects.making import balls, patches


def noisy(labels, channels=2, seed=1):
    noise = np.random.default_rng(seed).integers(0, 20, (*labels.shape, channels))
    return (60 * labels[..., None] + noise).astype(np.uint8)


@pytest.mark.parametrize("shape", [(50, 60), (12, 15, 18)])
def test_the_table_is_that_of_regionprops(shape):
    pixels, spacing = noisy(patches(shape)), (2.0, 0.5, 0.25)[: len(shape)]
    result = fcmseg.segment(pixels, 3, mask=patches(shape, 5, seed=3) != 1)
    found = result.objects([1, 3], spacing=spacing)
    assert (found.labels == measure.label(result.labels % 2 * result.labels, connectivity=1)).all()
    wanted = ["label", "area", "centroid", "bbox", "intensity_mean"]
    expected, table = measure.regionprops_table(found.labels, pixels, wanted), found.table
    pairs = {"object": "label", "pixels": "area"}
    pairs |= {"mean_1": "intensity_mean-0", "mean_2": "intensity_mean-1"}
    for axis, name in enumerate("zyx"[-len(shape) :]):
        pairs |= {f"centroid_{name}": f"centroid-{axis}", f"start_{name}": f"bbox-{axis}"}
        pairs |= {f"stop_{name}": f"bbox-{axis + len(shape)}"}
    for ours, theirs in pairs.items():
        np.testing.assert_allclose(table[ours], expected[theirs], rtol=1e-12)
    np.testing.assert_allclose(table["size"], expected["area"] * np.prod(spacing))
    assert (np.r_[0, table["class"]][found.labels] == result.labels % 2 * result.labels).all()
    rim = found.labels.copy()
    rim[(slice(1, -1),) * len(shape)] = 0
    assert (table["touches_edge"] == np.isin(table["object"], rim)).all()


@pytest.mark.parametrize("algo", ["fcm", "sfcm", "kapur"])
def test_a_sieved_result_measures_its_own_labels(algo):
    pixels = noisy(patches((50, 60)), 1)[..., 0].astype(np.float32)
    pixels[10:14] = np.nan
    plain, result = (fcmseg.segment(pixels, 3, algo, min_size=size) for size in (0, 15))
    labels, kept = result.labels, np.isfinite(pixels)
    assert (labels != plain.labels).any()
    assert ((labels != 0) == kept).all()
    assert result.counts.tolist() == np.bincount(labels[kept])[1:].tolist()
    means = [pixels[labels == each].mean(dtype=float) for each in (1, 2, 3)]
    np.testing.assert_allclose(result.means[:, 0], means)
    assert result.rmse == pytest.approx(np.mean((result.image - pixels)[kept] ** 2) ** 0.5)
    assert result.psnr < plain.psnr
    assert result.objects().table["pixels"].min() >= 15


def test_a_class_that_the_sieve_empties_is_named():
    pixels = np.zeros((20, 20))
    pixels[3:5, 3:5] = 1
    result = fcmseg.segment(pixels, 2, min_size=5, nodata=None, outliers="keep")
    assert result.warnings == ["min_size has left class 2 empty."]
    assert len(result.objects(2, split=True)) == 0


def test_frames_are_kept_apart():
    volume = balls((9, 12, 12), [(4, 6, 6)], 3) * 9.0 + 1
    result = fcmseg.segment(np.stack([volume] * 3), 2)
    assert result.objects(2).table["t"].tolist() == [0, 1, 2]
    assert not result.objects(2).table["touches_edge"].any()
    size = np.count_nonzero(volume > 1)
    assert fcmseg.segment(np.stack([volume] * 3), 2, min_size=size + 1).counts[1] == 0


def test_means_leave_out_missing_values():
    pixels = noisy(patches((40, 40), 2, 3)).astype(float)
    pixels[::3, ::2, 1] = np.nan
    found = fcmseg.segment(pixels, 2, min_size=9).objects()
    expected = [np.nanmean(pixels[found.labels == each, 1]) for each in found.table["object"]]
    np.testing.assert_allclose(found.table["mean_2"], expected)


def test_a_dim_seam_parts_objects_that_have_no_neck():
    pixels = np.full((30, 40), 10.0)
    pixels[10:20, 8:32] = 110
    assert len(fcmseg.segment(pixels, 2).objects(2, split=True)) == 1
    pixels[10:20, 18:22] = 65
    result = fcmseg.segment(pixels, 2)
    assert [len(result.objects(2, split)) for split in (False, True)] == [1, 2]


def test_heavy_noise_does_not_split_long_objects():
    y, x = np.indices((180, 240)) % 60 - 30
    inside = ((x + y) / 35) ** 2 + ((x - y) / 13) ** 2 < 1
    pixels = np.random.default_rng(0).normal(100 * inside, 70)
    assert len(fcmseg.segment(pixels, 2, "sfcm", min_size=10).objects(2, split=True)) == 12


def test_classes_keep_the_numbers_that_training_gave():
    labels = patches((30, 30), 2, 3)
    result = fcmseg.segment(noisy(labels), train=labels * 7, min_size=4)
    assert set(result.objects(14).table["class"]) == {14}
    with pytest.raises(fcmseg.OptionError, match="7, 14"):
        result.objects(2)


@pytest.mark.parametrize(("algo", "size"), [("fcm", 0), ("sfcm", 12)])
def test_a_dask_array_gives_what_an_array_does(algo, size):
    pixels = noisy(patches((50, 60), 3, 2))
    held = fcmseg.segment(pixels, 3, algo, min_size=size)
    chunked = da.from_array(pixels, (30, 25, 1))
    lazy = pickle.loads(pickle.dumps(fcmseg.segment(chunked, model=held.model, min_size=size)))
    assert (lazy.labels.compute() == held.labels).all()
    assert (lazy.counts == held.counts).all()
    assert lazy.psnr == pytest.approx(held.psnr)
    found, expected = (each.objects([2, 3], split=True) for each in (lazy, held))
    assert (found.labels.compute() == expected.labels).all()
    np.testing.assert_equal(found.table, expected.table)


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize("size", [0, 9])
def test_an_array_on_the_card_keeps_its_objects_there(size):
    pixels = noisy(patches((40, 50), 3, 2))
    held = fcmseg.segment(pixels, 3, min_size=size)
    result = fcmseg.segment(Foreign(pixels), model=held.model, min_size=size)
    found, expected = (each.objects(2, split=True) for each in (result, held))
    assert hasattr(found.labels, "__cuda_array_interface__")
    assert (np.asarray(found.labels) == expected.labels).all()
    assert (np.asarray(result.image) == held.image).all()
    np.testing.assert_equal(found.table, expected.table)


def test_a_pickled_result_finds_objects():
    result = fcmseg.segment(noisy(patches((20, 20))), 3, min_size=4)
    assert (pickle.loads(pickle.dumps(result)).objects().labels == result.objects().labels).all()


@pytest.mark.parametrize(
    "wrong",
    [{"classes": each} for each in (0, 4, [], "2", True, 1.5)]
    + [{"spacing": each} for each in (2, (1,), (1, 0), ("a", 1))],
)
def test_bad_arguments_are_refused(wrong):
    with pytest.raises(fcmseg.OptionError, match=next(iter(wrong))):
        fcmseg.segment(patches((9, 9)), 3).objects(**wrong)


def test_real_nuclei_are_counted():
    scores = []
    for path in sorted(outside_data("truth/nuclei").glob("n??.png")):
        found = fcmseg.segment(iio.imread(path), 2, "sfcm", min_size=10).objects(2, split=True)
        truth = iio.imread(path.with_stem(f"{path.stem}_truth"))
        shared = np.zeros((len(found) + 1, truth.max() + np.intp(1)))
        np.add.at(shared, (found.labels.ravel(), truth.ravel()), 1)
        unions = shared.sum(axis=0) + shared.sum(axis=1, keepdims=True) - shared
        matches = np.count_nonzero((2 * shared > unions)[1:, 1:])
        scores.append(2 * matches / (len(found) + len(np.unique(truth[truth != 0]))))
    assert np.mean(scores) >= 0.84
