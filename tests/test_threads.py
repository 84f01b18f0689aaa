import ast
import os
import subprocess
import sys

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController

from fcmseg.backends import run_on
from fcmseg.threads import Threads, _blas_controller, blocks, one_blas_thread
from tests.data import ROOT


def blas_threads():
    libraries = _blas_controller().select(user_api="blas").info()
    return {library["num_threads"] for library in libraries}


def test_the_limit_lasts_until_the_last_of_overlapping_fits_ends():
    with ThreadpoolController().limit(limits=2, user_api="blas"):
        assert run_on("cpu", 1, lambda _: blas_threads()).value == {1}
        first, second = one_blas_thread(), one_blas_thread()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert blas_threads() == {1}
        second.__exit__(None, None, None)
        assert blas_threads() == {2}


def run(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


FORKS = """
import os, signal, threading, time
import numpy as np, threadpoolctl
import fcmseg, fcmseg.threads

def blas_threads():
    return {library["num_threads"] for library in threadpoolctl.threadpool_info()}

def fit_until_stopped():
    while not stopped.is_set():
        for algo in "sfcm", "fcm":
            fcmseg.segment(image, 3, algo, smoothing=1, max_iter=3).validity

threadpoolctl.threadpool_limits(2)
image, stopped = np.random.default_rng(0).random((100, 100, 3)), threading.Event()
thread = threading.Thread(target=fit_until_stopped)
thread.start()
for _ in range(30):
    time.sleep(0.013)
    if (child := os.fork()) == 0:
        signal.alarm(20)
        before = blas_threads()
        fcmseg.segment(image[:20], 3, "sfcm", smoothing=1, max_iter=3).validity
        os._exit(0 if before == blas_threads() == {2} else 1)
    print(status := os.waitpid(child, 0)[1])
    if status:
        break
stopped.set()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_while_another_thread_fits_can_segment_and_has_its_blas_threads():
    assert run(FORKS) == ["0"] * 30


IMPORTS = """
import sys
import numpy as np
import fcmseg
from fcmseg.options import ALGORITHMS
from fcmseg.threads import FORK_LOCK

def watch(event, arguments):
    if event == "import":
        print("locked" if FORK_LOCK._is_owned() else arguments[0])

image = np.sin(np.arange(30000.0)).reshape(100, 100, 3) + np.arange(100)[:, None] // 40
sys.addaudithook(watch)
for algo in ALGORITHMS:
    for options in {}, {"clusters": "auto", "clip": 1, "metric": "mahalanobis", "bias": True}:
        result = fcmseg.segment(image, algo=algo, max_iter=3, **options)
        result.image, result.validity and result.memberships()
"""


def test_no_fork_can_catch_a_fit_in_an_import():
    assert set(run(IMPORTS)) == {"locked"}


def test_nothing_uses_the_cached_property_whose_lock_a_fork_would_copy():
    users = [
        path
        for path in (ROOT / "fcmseg").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module == "functools"
        if "cached_property" in [alias.name for alias in node.names]
    ]
    assert users == [], "import it from fcmseg.threads"


@pytest.mark.parametrize("count", [1, 2, 5])
def test_a_sum_is_taken_in_order(count):
    terms = np.random.default_rng(0).standard_cauchy((40, 1 << 15))
    total = Threads(count).sum(lambda span: terms[span][0], blocks(40, 1), np.zeros(1 << 15))
    assert np.array_equal(total, sum(terms, np.zeros(1 << 15)))


OVERLAP = """
from concurrent.futures import ThreadPoolExecutor
import numpy, threadpoolctl
from fcmseg.threads import one_blas_thread

def show():
    print(*{library["num_threads"] for library in threadpoolctl.threadpool_info()})

show()
with ThreadPoolExecutor(1) as other:
    for _ in range(2):
        first, second = one_blas_thread(), one_blas_thread()
        first.__enter__()
        other.submit(second.__enter__).result()
        first.__exit__(None, None, None)
        show()
        other.submit(second.__exit__, None, None, None).result()
        show()
"""


def test_the_limit_ends_on_another_thread_than_the_one_that_set_it():
    usual, *seen = run(OVERLAP)
    assert seen == ["1", usual, "1", usual]
