"""The API against outside references, and the promises that it makes about devices and reuse."""

import json
import multiprocessing
import os
import subprocess
import sys

import dask.array
import imageio.v3 as iio
import numpy as np
import pytest
import skfuzzy
from skimage.metrics import peak_signal_noise_ratio

import fcmseg
from fcmseg.api import segment_image
from fcmseg.image import Image
from fcmseg.keywords import in_keywords
from fcmseg.options import ALGORITHMS, CLUSTERINGS, METRICS, SPACES, Options
from tests import standin
from tests.cli.helpers import COMMAND, report
from tests.data import SAMPLE_IMAGES
from tests.photos import continuous, distance_to_fixed_point, photo
from tests.pipeline.helpers import joint_model

COLOUR = ["astronaut", "coffee"]
BY_VALUE = [algo for algo in CLUSTERINGS if algo != "sfcm"]


@pytest.mark.parametrize(("algo", "m"), [("fcm", 2), ("fcm", 1.5), ("fcm", 3), ("ifcm", 2)])
@pytest.mark.parametrize("name", COLOUR)
def test_centers_are_at_the_float64_fixed_point(name, algo, m):
    result = fcmseg.segment(photo(name), 8, algo, fuzziness=m)
    assert distance_to_fixed_point(photo(name), result.centers, m) < 0.02


@pytest.mark.parametrize("name", COLOUR)
def test_labels_memberships_and_objective_agree_with_scikit_fuzzy(name):
    result = fcmseg.segment(photo(name))
    points = photo(name).reshape(-1, 3).T.astype(float)
    u, _, distances, *_ = skfuzzy.cmeans_predict(points, result.centers, 2, 0, maxiter=2, seed=0)
    runner_up, best = np.sort(u, axis=0)[-2:]
    differs = result.labels.ravel() != u.argmax(axis=0) + 1
    assert (best - runner_up)[differs].max(initial=0) < 1e-6
    assert np.abs(result.memberships().reshape(-1, 8) - u.T).max() < 1e-5
    assert result.objective == pytest.approx((u**2 * distances**2).sum(), rel=1e-6)


@pytest.mark.parametrize("name", COLOUR)
def test_psnr_equals_scikit_images_on_the_written_file(name, tmp_path):
    found = report(SAMPLE_IMAGES / f"{name}.png", "-o", tmp_path / "out.png")
    expected = peak_signal_noise_ratio(photo(name), iio.imread(tmp_path / "out.png"))
    assert found["psnr"] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("algo", ALGORITHMS)
@pytest.mark.parametrize("kind", [photo, continuous])
def test_the_thread_count_changes_nothing(kind, algo):
    first, *others = (fcmseg.segment(kind("coffee"), 6, algo, threads=n) for n in (1, 2, 5))
    for other in others:
        assert np.array_equal(other.centers, first.centers)
        assert np.array_equal(other.labels, first.labels)
        assert (other.objective, other.psnr) == (first.objective, first.psnr)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("space", SPACES)
@pytest.mark.parametrize("kind", [photo, continuous])
@pytest.mark.parametrize("algo", ["fcm", "kmeans", "kapur"])
def test_a_saved_model_labels_a_crop_as_the_fit_did(algo, kind, space, metric):
    image, region = kind("coffee")[::2, ::2], np.s_[31:150, 77:190]
    fitted = fcmseg.segment(image, 5, algo, space=space, metric=metric, clip=0.5)
    model = fcmseg.Model.from_dict(json.loads(json.dumps(fitted.model.to_dict())))
    crop = fcmseg.segment(image[region], model=model)
    assert np.array_equal(crop.labels, fitted.labels[region])
    assert np.array_equal(crop.image, fitted.image[region])
    if algo == "fcm":
        assert np.abs(crop.memberships() - fitted.memberships()[region]).max() < 1e-6


@pytest.mark.parametrize(
    "settings",
    [{"algo": algo} for algo in BY_VALUE]
    + [{"metric": "mahalanobis"}, {"space": "lab"}, {"space": "gray"}, {"clip": 1}]
    + [{"clusters": "auto"}],
    ids=str,
)
@pytest.mark.parametrize("kind", [photo, continuous])
def test_a_joint_fit_equals_the_fit_of_the_images_side_by_side(kind, settings):
    parts = [kind("coffee")[:400:2, ::2], kind("astronaut")[:400:2, ::3]]
    options = Options(**{"clusters": 5} | settings)
    joint = joint_model(map(Image.from_array, parts), options)
    whole = segment_image(Image.from_array(np.hstack(parts)), options)
    if kind is photo:  # whose values are counted, which gives the very same samples
        assert np.array_equal(joint.centers, whole.centers)
    else:
        # The sums round differently, and hard classes have fixed points a few pixels apart.
        assert joint.centers == pytest.approx(
            whole.centers, abs=0.02 if joint.rule.is_fuzzy else 0.1
        )
        assert joint.fit.history[-1:] == pytest.approx(whole.model.fit.history[-1:], rel=1e-5)


def centers_of_coffee():
    return fcmseg.segment(continuous("coffee"), 4, threads=2).centers


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_segment_after_its_parent_has():
    expected = centers_of_coffee()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert np.array_equal(pool.apply_async(centers_of_coffee).get(timeout=60), expected)


@pytest.mark.parametrize("algo", ["fcm", "kmeans"])
def test_cuda_with_little_memory_streams_to_the_same_result(standin_only, monkeypatch, algo):
    image = continuous("coffee")[:, :400]
    on_cpu = fcmseg.segment(image, 3, algo, device="cpu")
    monkeypatch.setenv("FCMSEG_STANDIN_MEMORY", str(image.nbytes * 2 // 3))
    streamed = fcmseg.segment(image, 3, algo, device="cuda")
    assert streamed.device.startswith("cuda")
    assert streamed.centers == pytest.approx(on_cpu.centers, abs=0.005)
    assert streamed.psnr == pytest.approx(on_cpu.psnr, abs=1e-5)
    relabelled = fcmseg.segment(image, model=streamed.model, device="cpu")
    assert np.array_equal(streamed.labels, relabelled.labels)
    assert np.array_equal(streamed.counts, relabelled.counts)


@pytest.fixture
def command(tmp_path):
    """Runs the command on a small photo, in a process of its own."""
    iio.imwrite(tmp_path / "in.png", photo("coffee")[::4, ::4])

    def run(device, start=COMMAND, **environment):
        (tmp_path / "out.png").unlink(missing_ok=True)
        arguments = ["in.png", "-c", "3", "-o", "out.png", "--force", "--json", "--device", device]
        return subprocess.run(
            [*start, "segment", *arguments],
            cwd=tmp_path,
            env=os.environ | environment,
            capture_output=True,
            text=True,
        )

    return run


def assert_like_the_cpu(run, folder, device):
    assert run.returncode == 0, run.stderr
    found, expected = json.loads(run.stdout), fcmseg.segment(iio.imread(folder / "in.png"), 3)
    assert found["device"].startswith(device)
    assert np.array(found["centers"]) == pytest.approx(expected.centers, abs=0.005)
    assert np.array_equal(iio.imread(folder / "out.png"), expected.image)
    return found["warnings"]


# Colour's table of counts is too large to watch every access to.
@pytest.mark.parametrize(("sanitize", "name"), [(False, "coffee"), (True, "camera")])
def test_the_whole_command_on_cuda(standin_only, command, tmp_path, sanitize, name):
    iio.imwrite(tmp_path / "in.png", photo(name)[::8, ::8])
    switch = {"FCMSEG_NVRTC": standin.nvrtc(True)} if sanitize else {"FCMSEG_STANDIN_REVERSE": "1"}
    run = command("cuda", **switch)
    assert assert_like_the_cpu(run, tmp_path, "cuda") == []


@pytest.mark.parametrize("launch", ["1", "6"], ids=["first", "later"])
def test_a_failed_launch_hands_auto_to_the_cpu(standin_only, command, tmp_path, launch):
    run = command("auto", FCMSEG_STANDIN_FAIL_LAUNCH=launch)
    (warning,) = assert_like_the_cpu(run, tmp_path, "cpu")
    assert "The CPU ran in place of the GPU" in warning
    assert "launch" in warning.lower()


def test_a_failed_launch_is_an_error_if_cuda_was_asked_for(standin_only, command, tmp_path):
    run = command("cuda", FCMSEG_STANDIN_FAIL_LAUNCH="6")
    assert run.returncode == 1
    assert "--device cpu" in run.stderr
    assert "Traceback" not in run.stderr
    assert not (tmp_path / "out.png").exists()


def test_a_gpu_without_nvrtc_hands_auto_to_the_cpu(cuda, command, tmp_path):
    script = "import sys; sys.modules['nvidia'] = None; from fcmseg.cli import main; main()"
    run = command("auto", [sys.executable, "-c", script], FCMSEG_NVRTC="")
    (warning,) = assert_like_the_cpu(run, tmp_path, "cpu")
    assert "compiler, is not installed. Run `fcmseg install-cuda`" in warning


def test_a_gpu_without_pycuda_hands_auto_to_the_cpu(cuda, command, tmp_path):
    script = "import sys; sys.modules['pycuda'] = None; from fcmseg.cli import main; main()"
    run = command("auto", [sys.executable, "-c", script])
    (warning,) = assert_like_the_cpu(run, tmp_path, "cpu")
    assert "PyCUDA is not installed. Run `fcmseg install-cuda`" in warning


@pytest.mark.parametrize("shape", [(6, 40, 40), (3, 30, 50), (20, 20, 98)])
def test_an_array_that_may_have_bands_is_not_read_as_grey_in_silence(shape, tmp_path):
    array = np.random.default_rng(0).random(shape)
    (warning,) = fcmseg.segment(array, 2).warnings
    assert " x ".join(map(str, shape)) in warning
    assert "channel_axis=" in warning
    assert fcmseg.segment(dask.array.from_array(array), 2).warnings == [warning]
    np.save(tmp_path / "a.npy", array)
    assert list(map(in_keywords, report(tmp_path / "a.npy", "-c", 2)["warnings"])) == [warning]
    for named in None, 0:
        assert warning not in fcmseg.segment(array, 2, channel_axis=named).warnings


def test_the_command_says_that_it_read_a_table_as_a_grey_image(tmp_path):
    np.save(tmp_path / "a.npy", np.random.default_rng(0).random((400, 5)))
    (warning,) = report(tmp_path / "a.npy", "-c", 2)["warnings"]
    assert "400 x 5 array was read as one grey image" in warning


@pytest.mark.parametrize(
    ("dims", "shape"),
    [(("band", "y", "x"), (7, 4)), (("y", "x", "Band"), (6, 7)), (("z", "y", "x"), (6, 7, 4))],
)
def test_the_names_of_the_axes_say_which_holds_bands(dims, shape):
    class Named(np.ndarray):
        pass

    array = np.random.default_rng(0).random((6, 7, 4)).view(Named)
    array.dims = dims
    result = fcmseg.segment(array, 2)
    assert (result.labels.shape, result.warnings) == (shape, [])


def test_nodata_is_a_number_auto_or_none():
    row = np.uint8([[0, 5, 6, 200]])
    assert fcmseg.segment(row, 2, nodata=200).labels.tolist() == [[1, 2, 2, 0]]
    with pytest.raises(fcmseg.OptionError, match="nodata must be"):
        fcmseg.segment(row, 2, nodata="zero")
