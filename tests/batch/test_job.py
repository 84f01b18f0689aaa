"""What may be overwritten, and what may be skipped."""

import os
import pickle
import subprocess
from pathlib import Path

import numpy as np
import pytest

from fcmseg.batch.plan import make_plan
from fcmseg.batch.request import Reading, Request, Writing
from fcmseg.batch.work import Site, run_job
from fcmseg.options import Options
from tests.cli.helpers import COMMAND, files, photo, report, reports, save, segment


def test_a_job_survives_pickling():
    photo("a.png")
    request = Request(options=Options(), reading=Reading(), writing=Writing(), memory=10**6)
    (job,) = make_plan(["a.png"], request).jobs
    outcome = pickle.loads(pickle.dumps(run_job(pickle.loads(pickle.dumps(job)), Site(10**6))))
    assert outcome.report["outputs"]["image"] in files()


@pytest.mark.parametrize("name", ["a_fcm8.png", "a_fcm8.json", "a_fcm8_labels.png", "t.csv"])
def test_an_existing_output_is_refused_unless_forced(name):
    photo("a.png")
    Path(name).write_text("precious")
    before = files()
    assert "--force" in segment("a.png", "--labels", "--csv", "t.csv", status=1).stderr
    assert files() == before
    segment("a.png", "--labels", "--csv", "t.csv", "--force")
    assert files()[name] != b"precious"


def test_a_link_that_leads_nowhere_counts_as_existing():
    photo("a.png")
    Path("a_fcm8.png").symlink_to("unmounted/a.png")
    assert "--force" in segment("a.png", status=1).stderr
    assert Path("a_fcm8.png").is_symlink()


@pytest.mark.parametrize("memory", ["1GB", "1kB"])
def test_the_report_takes_its_name_last(monkeypatch, memory):
    photo("a.tif")
    named, rename = [], Path.replace
    monkeypatch.setattr(Path, "replace", lambda old, new: named.append(str(rename(old, new))))
    outputs = report("a.tif", "--labels", "--memberships", "--memory", memory)["outputs"]
    assert sorted(named) == sorted(outputs.values())
    assert named[-1] == outputs["report"]


@pytest.mark.parametrize(
    "arguments",
    [
        "a.png -o a.png",
        "a.png -o soft.png",
        "a.png -o hard.png",
        "soft.png -o a.png",
        "a.png -o here/a.png",
        "a.png -o new/../a.png",
        "a.png --csv a.png",
        "a.png --mask b.png -o b.png",
        "a.png --truth b.png -o b.png",
        "a.png b.png a.png --stack -o b.png",
        "a.png b.png -o {stem}.png",
        "c_labels.png -o c.png --labels",
        "a.png --model a_fcm8.json",
    ],
)
@pytest.mark.parametrize("permission", ["--force", "--skip-existing"])
def test_an_input_is_never_overwritten(arguments, permission):
    for name in "a.png", "b.png", "c_labels.png":
        save(name, np.arange(1, 21, dtype=np.uint8).reshape(4, 5))
    segment("a.png")
    Path("soft.png").symlink_to("a.png")
    Path("hard.png").hardlink_to("a.png")
    Path("here").symlink_to(".")
    before = files()
    message = segment(*arguments.split(), permission, status=1).stderr
    assert "never overwritten" in message
    assert files() == before


def test_a_redirected_input_is_never_overwritten():
    photo("a.png")
    before = files()
    with Path("a.png").open("rb") as source:
        command = [*COMMAND, "segment", "-", "-o", "a.png", "--force"]
        run = subprocess.run(command, stdin=source, capture_output=True, text=True)
    assert "never overwritten" in run.stderr
    assert files() == before


def test_resuming_does_only_what_is_missing_and_reports_all():
    photo("in/a.png")
    photo("in/b.png")
    first = report("in/a.png")
    run = segment("in", "--skip-existing", "--json", "--csv", "t.csv")
    assert "1 segmented, 1 skipped" in run.stderr
    assert reports("in", "--skip-existing")[0] == first
    assert Path("t.csv").read_text().count("in/a.png") == 8


def test_resuming_works_from_another_folder_and_with_a_shell_pattern(monkeypatch):
    photo("in/a.png")
    first = report("in/a.png")
    monkeypatch.chdir("in")
    again = report("a.png", "a_fcm8.png", "--skip-existing")
    assert again["seconds"] == first["seconds"]
    assert (again["input"], again["outputs"]["image"]) == ("a.png", "a_fcm8.png")


@pytest.mark.parametrize(
    ("change", "more"),
    [
        (None, ["-m", 3]),
        (None, ["--seed", 1]),
        (None, ["--bands", "3,2,1"]),
        (None, ["--nodata", 7]),
        (None, ["--labels"]),
        (None, ["--truth", "mask.png"]),
        (lambda: photo("a.png", seed=1), []),
        (lambda: os.utime("mask.png", (0, 0)), []),
        (lambda: Path("a_fcm8.png").unlink(), []),
        (lambda: Path("a_fcm8.json").unlink(), []),
        (lambda: Path("a_fcm8.json").write_text("{"), []),
    ],
)
def test_a_result_of_other_options_or_files_is_not_passed_off(change, more):
    photo("a.png")
    save("mask.png", np.ones((12, 18), np.uint8))
    arguments = "a.png", "--mask", "mask.png", "--skip-existing"
    first = report(*arguments)
    assert report(*arguments) == first
    if change:
        change()
    assert report(*arguments, *more)["seconds"] != first["seconds"]


def test_an_extra_left_by_other_options_is_not_passed_off():
    photo("a.png")
    segment("a.png", "--memberships", "-m", 3)
    stale = files()["a_fcm8_memberships.tif"]
    segment("a.png", "--force")
    segment("a.png", "--memberships", "--skip-existing")
    assert files()["a_fcm8_memberships.tif"] != stale


def test_a_joint_fit_is_resumed_only_with_the_same_inputs():
    photo("in/a.png")
    photo("in/b.png", seed=1)
    first = reports("in", "--joint")
    Path("in/b_fcm8.json").unlink()
    resumed = reports("in", "--joint", "--skip-existing")
    assert resumed[0] == first[0]
    assert resumed[1]["centers"] == first[1]["centers"]
    photo("in/c.png", seed=2)
    grown = reports("in", "--joint", "--skip-existing")
    assert grown[0]["centers"] == grown[2]["centers"] != first[0]["centers"]


def test_resuming_spares_another_programs_sidecar():
    photo("a.jpg")
    Path("a.json").write_text('{"exposure": 0.01}')
    before = files()
    assert "--force" in segment("a.jpg", "-o", "a.png", "--skip-existing", status=1).stderr
    assert files() == before


@pytest.mark.parametrize(
    "arguments",
    [
        "a.png pipe --joint",
        "a.png --mask pipe --joint",
        "a.png b.png --mask pipe",
        "a.png b.png --truth pipe",
    ],
)
def test_a_pipe_that_would_be_read_twice_is_refused(arguments):
    photo("a.png")
    photo("b.png")
    os.mkfifo("pipe")
    command = [*COMMAND, "segment", *arguments.split()]
    run = subprocess.run(command, capture_output=True, text=True, timeout=30)
    assert (run.returncode, list(files())) == (2, ["a.png", "b.png"])
    assert "pipe is a pipe" in run.stderr
