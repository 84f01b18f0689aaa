import json
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

import fcmseg
from fcmseg import driver
from fcmseg.bench import papers, textbook
from tests.cli.helpers import files, invoke, load, photo, save
from tests.data import SAMPLE_IMAGES


def bench(*arguments, **more):
    return invoke("bench", "--runs", 2, *arguments, **more)


def tables(*arguments):
    return json.loads(bench("--json", *arguments).stdout)["tables"]


@pytest.fixture
def grey():
    return save("grey.png", load(SAMPLE_IMAGES / "camera.png")[::8, ::8] // 4)


def test_with_no_arguments_it_runs_both_papers_on_the_bundled_images(monkeypatch):
    monkeypatch.setattr(papers, "PAPER_SIZES", [(40, 30)])
    run = bench(env={"COLUMNS": "80"})
    for text in "40x30", "textbook", "ifcm, cpu", "camera.png", "PSO-FFCM", "firefly", "optimum":
        assert text in run.stdout
    assert max(map(len, run.stdout.splitlines())) <= 80
    assert "…" not in run.stdout
    assert not run.stderr
    assert not files()


def test_speed_gives_every_timing_and_marks_the_extrapolated():
    pixels = photo("own.png", shape=(30, 40))
    (table,) = tables("own.png", "--suite", "speed")
    slow, fast = table["rows"]
    assert [row["seconds"]["extrapolated"] for row in (slow, fast)] == [True, False]
    assert len(fast["seconds"]["runs"]) == 2
    assert fast["speedup"] == pytest.approx(slow["seconds"]["median"] / fast["seconds"]["median"])
    result = fcmseg.segment(pixels, 8, algo="ifcm")
    assert fast["psnr"] == pytest.approx(result.psnr)
    assert fast["objective"] == pytest.approx(
        textbook.step(pixels.reshape(-1, 3), result.centers, 2)[1]
    )


def test_quality_has_each_method_at_each_c_and_none_above_the_optimum(grey):
    (table,) = tables("grey.png", "--suite", "quality")
    rows = {(row["clusters"], row["method"]): row for row in table["rows"]}
    methods = "K-means", "T-FFCM", "PSO-FFCM", "firefly", "optimum"
    assert list(rows) == [(clusters, method) for clusters in (3, 4, 7) for method in methods]
    for (clusters, _), row in rows.items():
        assert len(row["centers"]) == clusters
        assert row["worst_psnr"] == min(seed["psnr"] for seed in row["seeds"])
        # Rounding the centers can reorder near ties.
        assert row["psnr"] <= rows[clusters, "optimum"]["psnr"] + 0.05
    assert rows[4, "optimum"]["psnr"] == fcmseg.segment(grey, 4, algo="kmeans").psnr


def test_peers_are_scored_and_missing_ones_are_named(grey, monkeypatch):
    for module in "faiss", "fcmeans", "cv2", "sklearn.cluster", "sklearnex.cluster":
        monkeypatch.setitem(sys.modules, module, None)
    fcm, kmeans, otsu = tables("grey.png", "--suite", "peers")
    assert [row["method"] for row in fcm["rows"]] == ["fcmseg, cpu", "scikit-fuzzy"]
    assert "fuzzy-c-means is not installed" in fcm["notes"][-1]
    assert [note.split()[0] for note in kmeans["notes"][1:]] == [
        "faiss",
        "scikit-learn",
        "OpenCV",
        "scikit-learn-intelex",
    ]
    ours, theirs = otsu["rows"]
    assert ours["objective"] == pytest.approx(theirs["objective"], rel=1e-3)


@pytest.mark.parametrize(
    "pixels",
    [
        np.full((9, 9), 7, np.uint8),
        np.eye(9, dtype=np.uint8) * 200,
        np.eye(9, dtype=bool),
        np.where(np.eye(20), np.nan, np.arange(400).reshape(20, 20) * 1e20).astype(np.float32),
    ],
    ids=["flat", "two levels", "binary", "huge floats with gaps"],
)
@pytest.mark.filterwarnings("ignore:::sklearn", "ignore:overflow:RuntimeWarning")
def test_odd_images_run_through_every_suite_that_takes_images(pixels):
    np.save("odd.npy", pixels)
    suites = "--suite", "speed", "--suite", "quality", "--suite", "peers"
    assert "Quality on odd.npy" in invoke("bench", "odd.npy", "--runs", 1, *suites).stdout


def test_a_file_name_stays_text_in_the_table_and_the_chart():
    name = "[red]$_$\x1b.png"
    photo(name)
    run = bench(name, "--suite", "speed", "--plot", "chart.svg", env={"COLUMNS": "200"})
    assert r"[red]$_$\x1b.png" in run.stdout
    assert r"[red]$_$\x1b.png: textbook" in Path("chart.svg").read_text()


def test_a_chart_replaces_a_file_only_when_forced_and_never_an_input():
    photo("own.png")
    photo("chart.png")
    before = files()
    assert "--force" in bench("own.png", "--plot", "chart.png", status=1).stderr
    assert "is an input" in bench("own.png", "--plot", "own.png", "--force", status=1).stderr
    assert files() == before
    bench("own.png", "--suite", "speed", "--plot", "chart.png", "--force")
    with PIL.Image.open("chart.png") as chart:
        assert chart.width > 500


def test_a_file_that_appears_during_the_measuring_is_not_replaced_by_the_chart(monkeypatch):
    def speed(setup, measure=papers.speed):
        Path("chart.png").write_text("mine")
        return measure(setup)

    monkeypatch.setattr(papers, "speed", speed)
    photo("own.png")
    run = bench("own.png", "--suite", "speed", "--plot", "chart.png", status=1)
    assert "--force" in run.stderr
    assert Path("chart.png").read_text() == "mine"
    assert len(files()) == 2


def test_a_chart_does_not_replace_a_broken_link():
    Path("chart.png").symlink_to("gone.png")
    assert "--force" in bench("--plot", "chart.png", status=1).stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["missing.png"], 1, "Cannot open missing.png"),
        (["--plot", "chart.txt"], 2, ".svg"),
        (["--suite", "other"], 2, "quality"),
        (["--device", "tpu"], 2, "cuda:N"),
        (["--device", "cuda:99"], 1, "--device cpu"),
    ],
)
def test_bad_requests_are_refused_before_measuring(arguments, status, message):
    run = bench(*arguments, status=status)
    assert message in run.stderr
    assert not run.stdout


@pytest.mark.usefixtures("standin_only")
def test_the_stand_in_driver_is_never_timed():
    photo("own.png")
    run = bench("own.png", "--suite", "speed", "--device", "auto")
    assert "cuda" not in run.stdout
    assert "cuda:0 is not timed" in run.stderr
    assert "no memory clock" in bench("--device", "cuda", status=1).stderr


@pytest.mark.usefixtures("cuda")
def test_a_device_with_a_memory_clock_gets_its_own_row(monkeypatch):
    monkeypatch.setattr(driver, "memory_kilohertz", lambda index: 1)
    photo("own.png")
    (table,) = tables("own.png", "--suite", "speed", "--device", "cuda")
    _, cpu, cuda = table["rows"]
    assert cuda["method"] == "ifcm, cuda:0"
    assert cuda["objective"] == pytest.approx(cpu["objective"], rel=1e-3)
