from pathlib import Path

import pytest

from tests.cli.helpers import files, photo, reports, segment


@pytest.mark.parametrize(
    ("inputs", "arguments", "outputs"),
    [
        ("a.png", "--algo kmeans -c 4 --tag run1", "a_kmeans4_run1.png"),
        ("a.b.png", "", "a.b_fcm8.png"),
        ("a.jpg a.png b.png", "", "a_jpg_fcm8.png a_png_fcm8.png b_fcm8.png"),
        ("a.jpg a.png a_jpg.png", "", "a_jpg_fcm8.png a_png_fcm8.png a_jpg_png_fcm8.png"),
        ("A.jpg a.png", "", "A_jpg_fcm8.png a_png_fcm8.png"),
        ("x/a.png y/a.png", "", "x/a_fcm8.png y/a_fcm8.png"),
        ("in/x/a.png in/x/b.png", "--out-dir out", "out/a_fcm8.png out/b_fcm8.png"),
        ("in/x/a.png in/y/z/a.png", "--out-dir out", "out/x/a_fcm8.png out/y/z/a_fcm8.png"),
        ("x/a.png y/a.png", "-o {dir}/seg/{stem}.tif", "x/seg/a.tif y/seg/a.tif"),
        ("a.jpg a.png", "-o out/{stem}.png", "out/a_jpg.png out/a_png.png"),
    ],
)
def test_output_names(inputs, arguments, outputs):
    for name in inputs.split():
        photo(name)
    found = reports(*inputs.split(), *arguments.split())
    assert [each["outputs"]["image"] for each in found] == outputs.split()
    assert set(outputs.split()) <= set(files())


def test_outputs_stay_under_the_out_dir(monkeypatch):
    photo("up/a.png")
    photo("here/a.png")
    monkeypatch.chdir("here")
    segment("../up/a.png", Path("a.png").absolute(), "--out-dir", "out")
    assert {"up/a_fcm8.png", "here/a_fcm8.png"} <= set(files("out"))


@pytest.mark.parametrize(
    ("inputs", "extras"), [("x/a.png y/a.png", []), ("a.png a_labels.png", ["--labels"])]
)
def test_a_shared_name_is_refused_before_any_work(inputs, extras):
    for name in inputs.split():
        photo(name)
    run = segment(*inputs.split(), "-o", "out/{stem}.png", *extras, status=2)
    assert "would share the name" in run.stderr
    assert list(files()) == inputs.split()
