import threading
import time
import weakref
from pathlib import Path

import pytest
from click.testing import CliRunner

from fcmseg.batch import work
from fcmseg.cli import main
from tests.cli.helpers import files, photo, reports, segment


@pytest.fixture
def around_each_fit(monkeypatch):
    """Takes a function, which is called with each image before it is segmented."""

    def install(hook):
        segmentation = work.Segmentation

        def hooked(raster, *arguments):
            hook(raster.header)
            return segmentation(raster, *arguments)

        monkeypatch.setattr(work, "Segmentation", hooked)

    return install


def test_jobs_overlap_and_reports_come_in_input_order(around_each_fit):
    photo("first.png", shape=(6, 6))
    photo("second.png")
    photo("third.png", shape=(9, 9))
    overtaken = threading.Event()

    def hold_the_first(image):
        if image.shape == (9, 9):
            overtaken.set()
        if image.shape == (6, 6):
            assert overtaken.wait(10)

    around_each_fit(hold_the_first)
    names = ["first.png", "second.png", "third.png"]
    assert [each["input"] for each in reports(*names, "--threads", 2)] == names


def test_a_bad_file_is_reported_and_the_rest_go_on():
    photo("a.png")
    Path("b.png").write_text("")
    photo("c.png")
    run = segment(".", "--html", status=1)
    assert "b.png is empty" in run.stderr
    assert "3 inputs: 2 segmented, 1 failed" in run.stderr
    assert {"a_fcm8.png", "c_fcm8.png"} <= set(files())
    index = Path("fcm8_index.html").read_text()
    assert 'href="c_fcm8.html"' in index
    assert "b.png is empty" in index


def test_an_unforeseen_fault_stops_only_its_own_input(around_each_fit):
    photo("a.png", shape=(6, 6))
    photo("b.png")
    around_each_fit(lambda image: 1 / (image.shape[0] - 6))
    run = CliRunner().invoke(main, ["segment", "."])
    assert run.exit_code == 1
    assert "a.png: fcmseg met a fault of its own (ZeroDivisionError" in run.stderr
    assert "b_fcm8.json" in files()


@pytest.mark.parametrize(("memory", "most"), [("1GB", 3), ("3kB", 1)])
def test_images_in_memory_are_bounded_by_threads_and_budget(around_each_fit, memory, most):
    for number in range(12):
        photo(f"{number}.png")
    alive, counts = weakref.WeakSet(), []

    def count_images(image):
        alive.add(image)
        time.sleep(0.01)  # gives other jobs their chance to start
        counts.append(len(alive))

    around_each_fit(count_images)
    segment(".", "--threads", 3, "--memory", memory)
    assert len(counts) == 12
    assert max(counts) <= most


def test_a_batch_gives_the_bytes_of_single_runs():
    for number in range(4):
        photo(f"in/{number}.png", seed=number)
        segment(f"in/{number}.png", "--out-dir", "alone")
    segment("in", "--out-dir", "batch", "--threads", 3)
    for number in range(4):
        assert files("batch")[f"{number}_fcm8.png"] == files("alone")[f"{number}_fcm8.png"]
