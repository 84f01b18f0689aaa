"""Arrays that are on the card already: they give the host's results, and stay where they are."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fcmseg
from fcmseg.backends import choose_backend
from fcmseg.bench import tensors
from fcmseg.pipeline.card_arrays import taken
from tests.photos import photo

# So many pixels are neither counted nor drawn whole.
SIDE = 136


class Foreign:
    """Another library's array, of which nothing is known but its interface."""

    def __init__(self, array, view=lambda array: array):
        self.memory, seen = choose_backend("cuda").store.upload(array), view(array)
        address = int(self.memory) + seen.ctypes.data - array.ctypes.data
        self.__cuda_array_interface__ = seen.__array_interface__ | {"data": (address, False)}


@pytest.fixture
def downloads(cuda, monkeypatch):
    """The size of each copy from the card to the host."""
    from fcmseg.backends.cuda.transfers import Transfers

    sizes, download = [], Transfers.download

    def record(transfers, array, *rest):
        sizes.append(array.nbytes)
        download(transfers, array, *rest)

    monkeypatch.setattr(Transfers, "download", record)
    return sizes


def scene(channels=3, dtype="float32", side=SIDE):
    """Four classes of unequal size under noise."""
    rng = np.random.default_rng(channels)
    classes = np.add.outer(np.arange(side) > side // 3, 2 * (np.arange(side) > side // 4))
    means = rng.permuted(np.tile([50.0, 100, 150, 200], (channels, 1)), axis=1).T
    values = means[classes] + rng.normal(0, 5, (side, side, channels))
    return (values * (1 + 99 * (np.dtype(dtype).name == "uint16"))).astype(dtype)


SELECTIONS = {
    "all": lambda a: a,
    "one": lambda a: a[2, 3, 1],
    "strided": lambda a: a[::2, ::-1, 1:],
    "new axis": lambda a: a[..., None][1],
    "none": lambda a: a[:0],
    "moved and flat": lambda a: np.moveaxis(a, 0, -1).reshape(-1, 5),
    "rows": lambda a: a[np.array([4, 0, -1, 4])],
    "no rows": lambda a: a[np.zeros(5, bool)],
    "mask": lambda a: a[np.arange(35).reshape(5, 7) % 3 == 0],
    "places": lambda a: a[np.array([1, 4]), np.array([6, 0])],
    "bands": lambda a: a[:, :, [2, 0]],
    "take": lambda a: a.take(np.array([6, 2]), axis=1),
    "whole rows": lambda a: a.reshape(35, 3).view(f"V{3 * a.itemsize}")[::2, 0].copy(),
    "arithmetic": lambda a: (a[0] > a[1]) * a.max(axis=0),
}


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "float64"])
def test_selections_are_numpys(cuda, dtype):
    array = np.arange(105).reshape(5, 7, 3).astype(dtype)
    on_card = taken(Foreign(array))
    for name, select in SELECTIONS.items():
        assert_array_equal(np.asarray(select(on_card)), select(array), name, strict=True)


def test_an_index_beyond_the_array_is_refused(cuda):
    with pytest.raises(IndexError):
        taken(Foreign(np.arange(5)))[np.array([5])]


def test_every_half_float_is_widened_exactly(cuda):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    assert_array_equal(np.asarray(taken(Foreign(halves)).astype(np.float32)), halves)


def assert_like_the_host(array, view=lambda array: array, **options):
    options = {"clusters": 4, "channel_axis": -1} | options
    found = fcmseg.segment(Foreign(array, view), **options)
    expected = fcmseg.segment(view(array), **options, device="cuda")
    assert found.device == expected.device
    assert (found.notes, found.warnings) == (expected.notes, expected.warnings)
    assert_allclose(found.centers, expected.centers, rtol=1e-4, atol=1e-3)
    assert found.psnr == pytest.approx(expected.psnr, abs=1e-3)
    assert hasattr(found.labels, "__cuda_array_interface__")
    assert_array_equal(np.asarray(found.labels), expected.labels, strict=True)
    assert_allclose(np.asarray(found.image), expected.image, rtol=1e-3, strict=True)
    if expected.validity:
        indices = [[each or 0 for each in result.validity.values()] for result in (found, expected)]
        assert_allclose(*indices, rtol=1e-3, atol=1e-6)
        assert_allclose(np.asarray(found.memberships()), expected.memberships(), atol=1e-3)


@pytest.mark.parametrize(
    ("channels", "dtype"),
    [
        *((1, dtype) for dtype in ("uint8", "int16", "float16", "float32", "int64")),
        *((3, dtype) for dtype in ("uint8", "uint16", "float32", "float64")),
        (2, "uint8"),
        (20, "float32"),
    ],
)
def test_every_type_gives_the_hosts_result(cuda, channels, dtype):
    assert_like_the_host(scene(channels, dtype))


def test_true_and_false_are_two_classes(cuda):
    assert_like_the_host(scene(1) > 125, clusters=2)


@pytest.mark.parametrize(
    ("view", "axis"),
    [
        (lambda a: a.reshape(-1)[1:-2].reshape(-1, 3), -1),
        (lambda a: a[::-1, 3:], -1),
        (lambda a: a.transpose(2, 0, 1), 0),
        (lambda a: a[..., 1], None),
    ],
    ids=["misaligned", "cropped", "channels first", "one band"],
)
def test_every_layout_gives_the_hosts_result(cuda, view, axis):
    assert_like_the_host(scene(), view, channel_axis=axis)


MARKS = np.zeros((SIDE, SIDE), int)
MARKS[2:5, 2:5], MARKS[60:63, 60:63] = 3, 7


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    "options",
    [
        *({"algo": algo} for algo in ("kmeans", "ifcm", "gmm", "sfcm", "firefly", "kapur")),
        {"algo": "gmm", "smoothing": 2, "bias": True},
        {"clusters": "auto"},
        {"clusters": 2, "train": MARKS},
        {"mask": np.tri(SIDE, k=20, dtype=bool)},
        {"space": "lab"},
        {"space": "gray"},
        {"metric": "mahalanobis"},
        {"clip": 1},
        {"nodata": 0},
    ],
    ids=lambda options: "-".join(f"{k}={v if np.isscalar(v) else ''}" for k, v in options.items()),
)
def test_every_option_gives_the_hosts_result(cuda, options, channels):
    assert_like_the_host(scene(channels), **options)


@pytest.mark.parametrize("odd", [np.nan, -9999, 1e6], ids=["gaps", "fill", "strays"])
def test_screening_gives_the_hosts_result(cuda, odd):
    array = scene()
    array[:9, :9, :] = odd if odd < 0 else array[:9, :9]
    array[20, 30, 1] = array[41, 7, :] = odd
    assert fcmseg.segment(array, 4).notes
    assert_like_the_host(array)


def test_a_flat_background_gives_the_hosts_result(cuda):
    array = scene(5)
    array[:40] = 60
    assert_like_the_host(array, nodata=None)


def test_a_far_class_that_the_draw_misses_gives_the_hosts_result(cuda):
    array = scene(5, side=300)
    array[100:102, 100:102] += 3000
    assert_like_the_host(array, clusters=5, algo="kmeans")


def test_alpha_gives_the_hosts_result(cuda):
    alpha = (
        np.repeat([0, 128, 255], [9, 9, SIDE - 18]).astype(np.uint8)[:, None].repeat(SIDE, axis=1)
    )
    assert_like_the_host(np.dstack([scene(3, "uint8"), alpha]), channel_axis="auto")


def test_a_mask_and_marks_may_be_on_the_card_too(cuda):
    array, inside = scene(), np.tri(SIDE, k=20, dtype=bool)
    found = fcmseg.segment(Foreign(array), 2, mask=Foreign(inside), train=Foreign(MARKS))
    expected = fcmseg.segment(array, 2, mask=inside, train=MARKS)
    assert_array_equal(np.asarray(found.labels), expected.labels)


@pytest.mark.parametrize(
    ("make", "axis"),
    [
        (lambda: photo("astronaut").repeat(2, axis=0).repeat(2, axis=1)[:, :600] // 16 * 16, -1),
        (lambda: photo("camera").repeat(2, axis=0).repeat(2, axis=1), None),
        (lambda: photo("camera").repeat(4, axis=0).repeat(2, axis=1) / np.float32(255), None),
        (lambda: np.moveaxis(scene(3, side=700), -1, 0).copy(), 0),
        (lambda: scene(12, "uint16", side=500), -1),
    ],
    ids=["colour", "grey", "grey floats", "channels first", "bands"],
)
def test_neither_the_pixels_nor_the_labels_reach_the_host(downloads, make, axis):
    array = np.ascontiguousarray(make())
    result = fcmseg.segment(Foreign(array), 4, "kmeans", channel_axis=axis)
    labels, image = result.labels, result.image
    # What travels is a draw, a few rows and the sweeps' tables, whatever the image's size.
    assert max(downloads) <= 1 << 20
    assert sum(downloads) < array.nbytes / 3
    assert labels.size not in downloads
    again = fcmseg.segment(array, model=result.model, channel_axis=axis)
    assert_array_equal(np.asarray(labels), again.labels)
    assert_array_equal(np.asarray(image), again.image)


def test_a_tensor_on_the_host_is_an_ordinary_array():
    class Tensor:
        """As in PyTorch, its class has the interface wherever it lies."""

        @property
        def __cuda_array_interface__(self):
            raise AttributeError

        def __array__(self, dtype=None, copy=None):
            return scene()

    assert_array_equal(
        fcmseg.segment(Tensor(), 4).labels, fcmseg.segment(scene(), 4).labels, strict=True
    )


def test_the_cpu_can_be_asked_for(cuda):
    result = fcmseg.segment(Foreign(scene()), 4, device="cpu")
    assert result.device.startswith("cpu")
    assert_array_equal(np.asarray(result.labels), fcmseg.segment(scene(), 4).labels)


def test_what_cannot_be_used_is_refused(cuda):
    def described(**changes):
        return SimpleNamespace(__cuda_array_interface__=array.__cuda_array_interface__ | changes)

    array, on_host = Foreign(scene()), scene()
    with pytest.raises(fcmseg.OptionError, match="is on cuda:0, and not on cuda:1"):
        fcmseg.segment(array, device="cuda:1")
    for changes, reason in [
        ({"shape": (0, 3)}, "holds no image"),
        ({"mask": array}, "mask="),
        ({"data": (on_host.ctypes.data, False)}, "none holds its address"),
        ({"typestr": "<c8"}, "real numbers"),
    ]:
        with pytest.raises(fcmseg.InputError, match=reason):
            fcmseg.segment(described(**changes))


@pytest.fixture
def real_gpu(pytestconfig):
    if not pytestconfig.getoption("--gpu"):
        pytest.skip("needs a real GPU")


@pytest.mark.parametrize("kind", ["uint8", "float16", "bfloat16", "float32"])
def test_a_tensor_gives_tensors(real_gpu, kind):
    torch = pytest.importorskip("torch")
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.from_numpy(scene()).cuda().permute(2, 0, 1).to(getattr(torch, kind))
        result = fcmseg.segment(tensor.requires_grad_(kind != "uint8"), 4, channel_axis=0)
        assert result.labels.device == result.image.device == tensor.device
        assert result.image.shape == tensor.shape
        assert result.labels.equal((result.memberships().argmax(-1) + 1).to(torch.uint8))
    expected = fcmseg.segment(scene(), 4).labels
    assert_array_equal(result.labels.cpu().numpy(), expected)


def test_a_cupy_array_gives_cupy_arrays(real_gpu):
    cupy = pytest.importorskip("cupy")
    labels = fcmseg.segment(cupy.asarray(scene())[::-1], 4).labels
    assert isinstance(labels, cupy.ndarray)
    assert_array_equal(labels.get(), fcmseg.segment(scene(), 4).labels[::-1])


def test_the_benchmark_scores_labels_by_their_squared_error(real_gpu):
    torch = pytest.importorskip("torch")
    image = tensors.scene(torch, 300, 12, "cuda:0")
    result = fcmseg.segment(image, 5, "kmeans", channel_axis=-1, metric="euclidean")
    error = tensors.squared_error(torch, image.reshape(-1, 12), result.labels.reshape(-1))
    assert error == pytest.approx(result.counts @ (result.spreads**2).sum(axis=1))
