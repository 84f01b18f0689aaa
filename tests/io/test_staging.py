"""No failure leaves a partial file under a final name, or harms an earlier output."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from fcmseg.errors import OutputError
from fcmseg.io import staging
from fcmseg.io.staging import staged_outputs
from tests.data import ROOT

EARLIER = {"image": b"old image", "report": b"old report"}
NEW = {"image": b"new", "report": b"new"}


@pytest.fixture
def folder(tmp_path):
    for name, data in EARLIER.items():
        (tmp_path / name).write_bytes(data)
    return tmp_path


def contents(folder, pattern="*"):
    return {path.name: path.read_bytes() for path in folder.glob(pattern) if path.is_file()}


def write_both(folder, midway=lambda: None):
    with staged_outputs() as stage:
        with stage.open(folder / "image") as stream:
            stream.write(b"new")
        with stage.open(folder / "report") as stream:
            stream.write(b"new")
            midway()


def run_writer(folder, setup="", midway="None"):
    script = (
        "import os, pathlib, resource, sys\n"
        "from tests.io.test_staging import write_both\n"
        f"os.chdir(sys.argv[1]); {setup}\n"
        f"write_both(pathlib.Path(), lambda: {midway})"
    )
    command = [sys.executable, "-c", script, folder]
    return subprocess.run(command, capture_output=True, text=True, cwd=ROOT, check=False)


def test_files_appear_together_with_the_usual_permissions(folder):
    usual = (folder / "image").stat().st_mode
    seen = []
    write_both(folder, lambda: seen.append(contents(folder, "[!.]*")))
    assert seen == [EARLIER]
    assert contents(folder) == NEW
    assert (folder / "image").stat().st_mode == usual


def test_a_missing_folder_is_made(tmp_path):
    write_both(tmp_path / "a" / "b")
    assert contents(tmp_path / "a" / "b") == NEW


def test_ctrl_c_changes_nothing(folder):
    with pytest.raises(KeyboardInterrupt):
        write_both(folder, lambda: signal.default_int_handler(signal.SIGINT, None))
    assert contents(folder) == EARLIER


def test_a_kill_leaves_only_hidden_files(folder):
    assert run_writer(folder, midway="os.kill(os.getpid(), 9)").returncode == -9
    assert contents(folder, "[!.]*") == EARLIER


def test_a_full_disk_changes_nothing(folder):
    def fill():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.raises(OutputError, match=r"report: No space left .* Free some space"):
        write_both(folder, fill)
    assert contents(folder) == EARLIER


def test_a_write_that_fails_only_on_closing_changes_nothing(folder):
    run = run_writer(folder, setup="resource.setrlimit(resource.RLIMIT_FSIZE, (2, 2))")
    assert "OutputError: Cannot write image: File too large" in run.stderr
    assert contents(folder) == EARLIER


def test_a_read_only_folder_changes_nothing(folder):
    folder.chmod(0o555)
    # Permissions do not bind root.
    run = run_writer(folder, setup="os.getuid() or os.setuid(65534)")
    folder.chmod(0o755)
    assert "Cannot write image: Permission denied. Make the folder writable" in run.stderr
    assert contents(folder) == EARLIER


def test_a_folder_in_the_way_changes_nothing(folder):
    (folder / "report").unlink()
    (folder / "report").mkdir()
    with pytest.raises(OutputError, match="A folder has that name"):
        write_both(folder)
    assert contents(folder) == {"image": b"old image"}


@pytest.mark.parametrize(("failing", "left"), [("image", EARLIER), ("report", {"image": b"new"})])
def test_an_old_report_never_describes_a_new_image(folder, monkeypatch, failing, left):
    rename = Path.replace

    def fail_once(source, target):
        if target.name == failing and source.read_bytes() == b"new":
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", fail_once)
    with pytest.raises(OutputError):
        write_both(folder)
    assert contents(folder) == left


def test_a_link_is_replaced_and_its_target_is_kept(tmp_path):
    (tmp_path / "source").write_bytes(b"source")
    (tmp_path / "image").symlink_to("source")
    write_both(tmp_path)
    assert contents(tmp_path) == NEW | {"source": b"source"}


def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "report")
    with pytest.raises(OutputError, match="A device or a pipe has that name"):
        write_both(tmp_path)
    assert [path.is_fifo() for path in tmp_path.iterdir()] == [True]


def test_a_store_is_put_back_if_the_new_one_cannot_take_its_name(tmp_path, monkeypatch):
    def write_store(content):
        with staged_outputs() as stage, stage.open_folder(tmp_path / "a.zarr") as add:
            add(Path("zarr.json"), content)

    def fail_for_the_new(source, target, rename=Path.replace):
        if contents(source) == {"zarr.json": b"new"}:
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return rename(source, target)

    write_store(b"old")
    monkeypatch.setattr(Path, "replace", fail_for_the_new)
    with pytest.raises(OutputError):
        write_store(b"new")
    assert [path.name for path in tmp_path.iterdir()] == ["a.zarr"]
    assert contents(tmp_path / "a.zarr") == {"zarr.json": b"old"}


def test_only_what_a_dead_run_left_long_ago_is_swept(tmp_path):
    file, folder, recent = (staging.hidden_beside(tmp_path / "a") for _ in range(3))
    file.touch()
    (folder / "c").mkdir(parents=True)
    (tmp_path / ".fcmseg-mine.part").touch()
    with staged_outputs() as running, running.open(tmp_path / "slow") as stream:
        for path in tmp_path.iterdir():
            os.utime(path, (0, 0))
        recent.touch()
        staging.remove_leftovers.cache_clear()  # as in another process
        with staged_outputs() as stage, stage.open(tmp_path / "next"):
            pass
        stream.write(b"whole")
    left = {path.name for path in tmp_path.iterdir()}
    assert left == {".fcmseg-mine.part", recent.name, "slow", "next"}
    assert (tmp_path / "slow").read_bytes() == b"whole"
