"""What a fit of many windows holds, against what `fit_bytes` says."""

import json
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from fcmseg.core.chunks import Chunk
from fcmseg.core.features import FeatureMap
from fcmseg.core.space import _moments
from fcmseg.threads import Threads
from tests.data import ROOT

PEAK = r"""
import json, re, sys
import numpy as np
from fcmseg.algorithms import fit
from fcmseg.backends import choose_backend
from fcmseg.core.chunks import Chunk, Held
from fcmseg.core.problem import fit_bytes
from fcmseg.core.samples import collect
from fcmseg.options import Options
from tests.core.sources import Reread

channels, rows, windows, settings, dtype = json.loads(sys.argv[1])
options, backend = Options(max_iter=2, **settings), choose_backend("cpu", 2)

def chunks():
    for seed in range(windows):
        rng, shape = np.random.default_rng(seed), (rows, channels)
        if dtype == "f4":
            yield Chunk(rng.random(shape, np.float32))
        elif dtype == "u2":
            yield Chunk(rng.integers(0, 1 << 16, shape, np.uint16))
        else:
            values = rng.integers(0, 256, shape, np.uint8)
            values[:, -1] &= 0xF8  # 2^21 colours, spread over the whole table
            yield Chunk(values)

def status(key):
    return 1024 * int(re.search(key + r":\s+(\d+)", open("/proc/self/status").read())[1])

small = Chunk(np.arange(900).reshape(-1, 3).astype(np.uint8))
fit(collect(Held([small]), backend), Options(metric="mahalanobis"))  # loads the libraries
before = status("VmRSS")
samples = collect(Reread(chunks), backend, 1 << 21)
fit(samples, options)
distinct = len(samples.distinct.values) if samples.distinct else 0
pixels = np.broadcast_to(np.zeros(1, dtype), (rows * windows, channels))
print(distinct, status("VmHWM") - before, fit_bytes(options, pixels))
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def measure(*case):
    output = subprocess.check_output([sys.executable, "-c", PEAK, json.dumps(case)], cwd=ROOT)
    return map(int, output.split())


@pytest.mark.parametrize(
    "settings",
    [
        *({"algo": algo} for algo in ("fcm", "ifcm", "kapur", "firefly")),
        {"init": "random", "clusters": "auto"},
        {"space": "lab", "metric": "mahalanobis"},
        {"clip": 0.1},
    ],
    ids=str,
)
def test_two_million_colours_take_under_90_mb(settings):
    distinct, peak, _ = measure(3, 1 << 18, 32, settings, "u1")
    assert distinct > 2_000_000
    assert peak < 90e6


def test_mahalanobis_keeps_no_matrix_for_each_span():
    # The matrices of these rows' 62 spans would take 80 MB.
    bands = Chunk(np.random.default_rng(0).integers(0, 256, (20_000, 400), np.uint8))
    tracemalloc.start()
    gram = _moments(FeatureMap.identity(400), Threads(2), bands)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert gram[-1].tolist() == [*bands.values.sum(axis=0), 20_000]
    assert peak < 15e6


@pytest.mark.parametrize(
    ("dtype", "channels", "settings"),
    [
        ("u1", 400, {"metric": "mahalanobis", "clusters": 2}),
        ("f4", 100, {"clusters": "auto"}),
        ("u2", 1, {"algo": "kmeans", "clusters": 200}),
        ("u2", 1, {"clusters": 300}),
        ("f4", 1, {"algo": "kmeans"}),
        ("f4", 3, {"algo": "kapur", "clusters": 500}),
    ],
    ids=str,
)
def test_the_estimate_covers_many_bands_and_many_classes(dtype, channels, settings):
    _, peak, estimate = measure(channels, max(200_000 // channels, 3000), 4, settings, dtype)
    assert peak < estimate < 4 * peak


@pytest.mark.parametrize(("channels", "clusters"), [(200, 16), (200, 64), (12, 32)])
def test_the_estimate_covers_the_top_of_the_ladder(channels, clusters):
    windows = 40 if channels > 12 else 100
    _, peak, estimate = measure(
        channels, 500_000 // channels, windows, {"clusters": clusters}, "f4"
    )
    assert peak < estimate < 4 * peak
