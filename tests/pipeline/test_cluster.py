"""A real scheduler and two worker processes, on loopback."""

import os
import socket
import threading
from importlib.metadata import version
from pathlib import Path

import dask.array as da
import distributed
import numpy as np
import psutil
import pytest

import fcmseg
from fcmseg.errors import ClusterError
from fcmseg.pipeline.cluster import connect
from fcmseg.pipeline.passes import Machine, Task
from tests.cli.helpers import files, photo, python, report, reports, save, segment
from tests.objects.making import patches
from tests.pipeline.helpers import assert_agree, disc, scene, tiled

BUDGET = "--memory", "600kB"


def local_cluster(**more):
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    return distributed.LocalCluster(threads_per_worker=1, **loopback, **more)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Its workers stay in the folder that they began in, which is not a test's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("cluster"))
        with local_cluster(n_workers=2) as running:
            yield running


@pytest.fixture
def on_cluster(cluster):
    return "--scheduler", cluster.scheduler_address


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster, set_as_default=False) as connected:
        connected.wait_for_workers(2, timeout=60)
        yield connected


def tasks_done(client):
    return client.run(lambda dask_worker: dask_worker.state.executed_count)


def worked(client, before):
    """How many workers have run tasks since `before`."""
    return sum(count > before[worker] for worker, count in tasks_done(client).items())


def test_objects_cross_the_workers_windows(on_cluster):
    np.save("p.npy", patches((230, 250), 3, 2))
    options = "p.npy", "-c", 3, "--min-size", 9, "--objects", 2, "--split"
    found, expected = report(*options, *BUDGET, *on_cluster), report(*options, "--tag", "held")
    assert "Dask workers" in found["device"]
    for kind in "objects", "object_table":
        ours, theirs = (Path(each["outputs"][kind]).read_bytes() for each in (found, expected))
        assert ours == theirs


def test_one_large_image(client, on_cluster):
    tiled("a.tif", scene())
    tiled("mask.tif", disc())
    arguments = "a.tif", "-c", 3, "--mask", "mask.tif", "--labels", "--memberships"
    before = tasks_done(client)
    spread = report(*arguments, *BUDGET, *on_cluster, "--tag", "spread")
    assert spread["device"].endswith("on 2 Dask workers")
    assert worked(client, before) == 2
    assert_agree(report(*arguments), spread)


@pytest.mark.parametrize("more", [(), ("--joint", "-o", "{stem}_out.zarr", "--memberships")])
def test_a_batch_gives_the_files_of_a_local_run(client, on_cluster, monkeypatch, more):
    for folder in "here", "there":
        for number in range(6):
            photo(f"{folder}/{number}.png", seed=number)
        save(f"{folder}/mask.png", np.eye(12, 18) == 0)
        Path(folder, "bad.png").write_bytes(b"")
    arguments = ".", "-c", 3, "--labels", "--html", "--mask", "mask.png", "--csv", "t.csv", *more
    monkeypatch.chdir("here")
    local = reports(*arguments, status=1)
    monkeypatch.chdir("../there")
    before = tasks_done(client)
    remote = reports(*arguments, *on_cluster, status=1)
    assert worked(client, before) == 2
    for key in "input", "outputs", "centers", "error":
        assert [each.get(key) for each in remote] == [each.get(key) for each in local]
    ours, theirs = files(), files("../here")
    assert list(ours) == list(theirs)
    timeless = [name for name in ours if not name.endswith(("3.json", "out.json", ".html"))]
    assert [name for name in timeless if ours[name] != theirs[name]] == []
    assert "6 skipped" in segment(*arguments, *on_cluster, "--skip-existing", status=1).stderr


def test_a_joint_fit_of_a_large_and_a_small_image(on_cluster):
    arguments = tiled("a.tif", scene()), "b.png", "--joint", "-c", 3, "--labels"
    photo("b.png")
    spread, _ = reports(*arguments, *BUDGET, *on_cluster, "--tag", "spread")
    assert_agree(reports(*arguments)[0], spread)


def test_workers_that_cannot_see_the_input(cluster):
    with (
        connect(cluster.scheduler_address) as connected,
        pytest.raises(ClusterError, match="same path"),
    ):
        connected.check_sees(Path("elsewhere.tif"))


def test_a_worker_s_result_replaces_no_file(on_cluster):
    photo("a.png")
    Path("a_fcm8.png").write_text("mine")
    assert "exists" in segment("a.png", *on_cluster, status=1).stderr
    assert files().keys() == {"a.png", "a_fcm8.png"}
    assert Path("a_fcm8.png").read_text() == "mine"


def test_a_dask_array_uses_the_caller_s_client(client):
    with client.as_current():
        lazy = fcmseg.segment(da.from_array(scene(), (70, 100, 3)), 3)
    assert "Dask workers" in lazy.device
    assert np.array_equal(client.compute(lazy.labels).result(), fcmseg.segment(scene(), 3).labels)


def test_killing_a_worker_in_mid_run_changes_nothing(client, on_cluster, monkeypatch):
    tiled("a.tif", scene(dtype="float32"), photometric="rgb")
    arguments = "a.tif", "-c", 3, "--labels", *BUDGET
    calm = report(*arguments, "--out-dir", "calm")
    victim = psutil.Process(min(client.run(lambda: psutil.Process().pid).values()))
    killed, run = threading.Event(), Machine.run

    def run_and_kill(passes, purpose, *more):
        for part in run(passes, purpose, *more):
            if passes.passes == 5 and not killed.is_set():
                victim.kill()
                killed.set()
            yield part

    monkeypatch.setattr(Machine, "run", run_and_kill)
    disturbed = report(*arguments, *on_cluster, "--out-dir", "disturbed")
    assert killed.is_set()
    for key in "centers", "counts", "objective", "psnr":
        assert disturbed[key] == calm[key]
    for name in "a_fcm3.tif", "a_fcm3_labels.tif":
        assert files("disturbed")[name] == files("calm")[name]


def test_an_address_where_nothing_listens():
    photo("a.png")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # held, so that no other program takes the port
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        command = "from fcmseg.cli import main; main()"
        with python(command, "segment", "a.png", "--scheduler", address) as process:
            try:
                _, messages = process.communicate(timeout=15)
            finally:
                process.kill()
    assert process.returncode == 1
    assert messages.startswith(f"Error: No Dask scheduler answers at {address}.")
    assert list(files()) == ["a.png"]


def test_a_scheduler_that_goes_away(monkeypatch):
    tiled("a.tif", scene())
    with local_cluster(n_workers=1, processes=False, protocol="tcp://") as doomed:
        run = Machine.run

        def close_and_run(passes, purpose, *more):
            if purpose == "labelling":
                doomed.close()
            return run(passes, purpose, *more)

        monkeypatch.setattr(Machine, "run", close_and_run)
        failed = segment("a.tif", *BUDGET, "--scheduler", doomed.scheduler_address, status=1)
    assert "connection to the Dask scheduler was lost" in failed.stderr
    assert list(files()) == ["a.tif"]


@pytest.mark.parametrize("lost_in", [None, "labelling"])
def test_a_scheduler_without_workers(monkeypatch, lost_in):
    tiled("a.tif", scene())
    monkeypatch.setattr("fcmseg.pipeline.cluster.NO_WORKER_SECONDS", 0.5)
    with local_cluster(n_workers=int(bool(lost_in)), processes=False, protocol="tcp://") as idle:
        run = Machine.run

        def dismiss_and_run(passes, purpose, *more):
            if purpose == lost_in:
                idle.sync(idle.workers[0].close)
            return run(passes, purpose, *more)

        monkeypatch.setattr(Machine, "run", dismiss_and_run)
        failed = segment("a.tif", *BUDGET, "--scheduler", idle.scheduler_address, status=1)
        assert f"Start some with: dask worker {idle.scheduler_address}" in failed.stderr
    assert list(files()) == ["a.tif"]


@pytest.mark.parametrize(
    ("package", "held"), [("numpy", f"fcmseg {version('numpy')}"), ("not-installed", "no fcmseg")]
)
def test_workers_with_another_version_or_none(on_cluster, monkeypatch, package, held):
    photo("a.png")
    here = os.getpid()
    monkeypatch.setattr(
        "fcmseg.pipeline.cluster.version",
        lambda name: version(name if os.getpid() == here else package),
    )
    messages = segment("a.png", *on_cluster, status=1).stderr
    assert f"has {held}. Install fcmseg {fcmseg.__version__} on all of them" in messages
    assert list(files()) == ["a.png"]


def test_a_task_s_own_timeout_is_not_taken_for_a_slow_task(cluster):
    def give_up():
        raise TimeoutError("of the task")

    with connect(cluster.scheduler_address) as connected:
        results = connected.run([Task(give_up)], 1)
        with pytest.raises(TimeoutError, match="of the task"):
            next(results)


def test_an_address_that_is_none():
    photo("a.png")
    assert "tcp://HOST:8786" in segment("a.png", "--scheduler", "nonsense://", status=2).stderr
