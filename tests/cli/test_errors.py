import os
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.cli.helpers import COMMAND, files, photo, report, save, segment


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ("-m 1", "--algo kmeans"),
        ("-m 0.8", "--algo kmeans"),
        ("-m nan", "--algo kmeans"),
        ("-c 1", "from 2 to 1024"),
        ("-c many", "a whole number or auto"),
        ("--algo otsu", "'kapur'"),
        ("--device gpu", "auto, cpu, cuda or cuda:N"),
        ("--memory lots", "2GB"),
        ("--threads 0", "x>=1"),
        ("--bands 0,1", "counts from 1"),
        ("--bands red", "1,2,4"),
        ("--clip 50", "below 50"),
        ("-o b.jpg", "Use .png"),
        ("-o .", "--out-dir"),
        ("-o b.png --out-dir out", "not both"),
        ("-o - --json", "file name"),
        ("-o - --labels", "file name"),
        ("b.png -o -", "--out-dir"),
        ("b.png -o c.png", "{stem}"),
        ("--tag x/y", "--out-dir"),
        ("--force --skip-existing", "one of them"),
        ("--algo kmeans --memberships", "--algo fcm"),
        ("--csv a_fcm8.json", "another name"),
        ("- -", "once"),
    ],
)
def test_bad_usage_names_the_remedy(arguments, remedy):
    photo("a.png")
    run = segment("a.png", *arguments.split(), status=2)
    assert remedy in run.stderr
    assert run.stdout == ""
    assert list(files()) == ["a.png"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("missing.png", ["missing.png", "Check the path"]),
        ("text.png", ["text.png", "Give a PNG"]),
        ("cut.png", ["cut.png", "truncated"]),
        ("a.png --mask missing.png", ["missing.png"]),
        ("a.png --mask small.png", ["small.png", "Resample"]),
        ("a.png --truth small.png", ["small.png", "Resample"]),
        ("a.png --mask blank.png", ["left out"]),
        ("a.png --bands 4", ["no band 4"]),
        ("a.png --memory 500B", ["648 bytes", "--memory"]),
        ("a.png a.png --stack --memory 1KB", ["--memory"]),
        ("a.png --bands 1,2 -o b.png", ["Use .tif"]),
        ("a.png --model text.png", ["text.png", "not JSON"]),
        ("empty", ["empty", "no images"]),
    ],
)
def test_bad_input_gives_one_message_and_no_output(arguments, words):
    photo("a.png")
    save("small.png", np.ones((2, 2), np.uint8))
    save("blank.png", np.zeros((12, 18), np.uint8))
    Path("text.png").write_text("not a picture")
    Path("cut.png").write_bytes(Path("a.png").read_bytes()[:300])
    Path("empty").mkdir()
    before = files()
    (message,) = segment(*arguments.split(), status=1).stderr.splitlines()
    assert all(word in message for word in words)
    assert files() == before


def test_an_image_within_the_budget_is_not_refused():
    photo("a.png")
    assert report("a.png", "--memory", "648B")["clusters"] == 8


def test_a_failure_is_a_json_line_too():
    assert list(report("missing.png", status=1)) == ["input", "error"]


@pytest.mark.parametrize(("device", "status"), [("cuda", 1), ("auto", 0)])
def test_without_a_gpu_cuda_fails_and_auto_runs_on_the_cpu(device, status):
    photo("a.png")
    hidden = os.environ | {
        "CUDA_VISIBLE_DEVICES": "",
        "FCMSEG_STANDIN_NO_DEVICE": "1",
        "FCMSEG_DEVICE": device,
    }
    run = subprocess.run([*COMMAND, "segment", "a.png"], env=hidden, capture_output=True, text=True)
    assert run.returncode == status
    assert "Traceback" not in run.stderr
    if status:
        assert "--device cpu" in run.stderr
        assert list(files()) == ["a.png"]
    else:
        assert "no CUDA GPU was found" in run.stdout


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize(
    "arguments",
    [
        *(f"segment a.png {more}" for more in ("", "--json", "-o -", "--help")),
        *("info", "--version", "bench --help"),
    ],
)
def test_a_full_standard_output_is_an_error_without_a_traceback(arguments):
    photo("a.png")
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}
    with Path("/dev/full").open("wb") as full:
        command = [*COMMAND, *arguments.split()]
        run = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, env=buffered)
    assert run.returncode == 1
    (message,) = run.stderr.splitlines()
    assert "Cannot write standard output" in message


@pytest.mark.parametrize(
    ("arguments", "status"),
    [("- <&-", 2), ("a.png -o - >&-", 2), ("a.png --json >&-", 2), ("a.png <&- >&- 2>&-", 0)],
)
def test_closed_standard_streams(arguments, status):
    photo("a.png")
    line = f"{shlex.join(COMMAND)} segment {arguments}"
    run = subprocess.run(line, shell=True, capture_output=True, text=True)

    assert run.returncode == status
    assert ("closed" in run.stderr) == (status == 2)
    assert Path("a_fcm8.json").exists() == (status == 0)
