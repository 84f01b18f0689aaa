"""No run destroys a file that fcmseg did not write for that input, or takes it for a result."""

import json
import os
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import xxhash
import zarr
from click.testing import CliRunner

from fcmseg.cli import main
from fcmseg.io import staging
from tests.cli.helpers import files, photo, python, report, reports, save, segment, stripes

EVERYTHING = "--labels", "--memberships", "--preview", "--html"
NAMES = [f"a_fcm8{end}" for end in (".png", "_labels.png", "_memberships.tif", ".html", ".json")]

KILL_AT_A_RENAME = """
import itertools, os, sys
from fcmseg.cli import main

renames, fatal, replace = itertools.count(), int(sys.argv.pop(1)), os.replace
os.replace = lambda *names: os._exit(9) if next(renames) == fatal else replace(*names)
main()
"""


def visible():
    """The files' contents, but only the names of reports, which hold times."""
    found = {name: content for name, content in files().items() if name[0] != "."}
    return found | {name: b"" for name in found if name.endswith("8.json")}


def assert_refused(*arguments):
    before = files()
    assert "--force" in segment(*arguments, "--skip-existing", status=1).stderr
    assert files() == before


def as_written_by_0_1_0(name):
    stored = json.loads(Path(name).read_text())
    del stored["origin"], stored["checksums"]
    Path(name).write_text(json.dumps(stored))


def twins(first, second):
    """Two different images with one size and one time."""
    for seed, name in enumerate([first, second]):
        photo(name, seed)
        os.utime(name, (1e9, 1e9))
    assert Path(first).stat().st_size == Path(second).stat().st_size


def test_a_report_gives_the_xxh128_of_each_output():
    photo("a.png")
    segment("a.png", "--labels")

    assert json.loads(Path("a_fcm8.json").read_text())["checksums"] == {
        "image": xxhash.xxh3_128_hexdigest(Path("a_fcm8.png").read_bytes()),
        "labels": xxhash.xxh3_128_hexdigest(Path("a_fcm8_labels.png").read_bytes()),
    }


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("earlier", ["no run", "a finished run"])
def test_resuming_spares_a_users_file_under_any_outputs_name(name, earlier):
    photo("a.png")
    if earlier == "a finished run":
        segment("a.png", *EVERYTHING)
    Path(name).write_text("my notes")

    assert_refused("a.png", *EVERYTHING)


def test_resuming_spares_a_users_picture_and_store():
    photo("a.png")
    photo("res/a.png", seed=1)
    zarr.open_group("a.zarr").create_array("counts", data=np.arange(5))

    assert_refused("a.png", "-o", "res/{stem}.png")
    assert_refused("a.png", "-o", "a.zarr")


def test_a_store_that_has_gained_an_array_is_spared():
    photo("a.png")
    segment("a.png", "-o", "a.ome.zarr")
    zarr.open_group("a.ome.zarr").create_array("mine", data=np.arange(5))

    assert_refused("a.png", "-o", "a.ome.zarr", "-c", 3)


@pytest.mark.parametrize("release", ["this", "0.1.0"])
@pytest.mark.parametrize("stamps", ["differ", "agree"])
def test_another_inputs_results_are_neither_replaced_nor_passed_off(release, stamps):
    twins("w1/a.tif", "w2/a.tif")
    if stamps == "differ":
        os.utime("w2/a.tif")
    segment("w1", "--out-dir", "out")
    if release == "0.1.0":
        as_written_by_0_1_0("out/a_fcm8.json")

    assert_refused("w2", "--out-dir", "out", "--csv", "t.csv")
    assert "skipped" in segment("w1", "--out-dir", "out", "--skip-existing").stdout


def test_inputs_are_told_apart_when_they_are_typed_alike(monkeypatch):
    twins("w1/a.tif", "w2/a.tif")
    monkeypatch.chdir("w1")
    segment("a.tif", "--out-dir", "../out", "--csv", "../t.csv")
    table = Path("../t.csv").read_bytes()
    monkeypatch.chdir("../w2")

    segment("a.tif", "--out-dir", "../out", "--skip-existing", status=1)
    segment("a.tif", "--csv", "../t.csv", "--skip-existing", status=1)
    assert Path("../t.csv").read_bytes() == table


def test_another_image_on_standard_input_is_another_input():
    photo("a.png")
    photo("b.png", seed=1)
    first, second = files().values()
    segment("-", input=first)

    assert "skipped" in segment("-", "--skip-existing", input=first).stdout
    segment("-", "--skip-existing", input=second, status=1)


@pytest.mark.parametrize("option", ["--mask", "--truth", "--joint"])
def test_another_side_file_of_the_same_size_and_time_is_noticed(option):
    photo("a.tif", seed=2)
    for folder, inside in ("w1", stripes() > 0), ("w2", stripes() < 2):
        save(f"{folder}/b.tif", np.dstack([inside.astype(np.uint8)] * 3))
        os.utime(f"{folder}/b.tif", (1e9, 1e9))

    first = reports("a.tif", option, "w1/b.tif")[0]
    assert reports("a.tif", option, "w2/b.tif", "--skip-existing")[0]["seconds"] != first["seconds"]


@pytest.mark.parametrize("moved", ["all", "the outputs"])
def test_results_that_were_moved_are_still_resumed(moved):
    photo("old/in/a.png")
    segment("old/in", "--out-dir", "old/out")
    if moved == "all":
        Path("old").rename("new")
    else:
        shutil.copytree("old/out", "new/out", copy_function=shutil.copy)
    source = "new/in" if moved == "all" else "old/in"

    assert "skipped" in segment(source, "--out-dir", "new/out", "--skip-existing").stdout


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("kept", [0, 0.5, 0.95])
def test_an_emptied_or_truncated_output_is_written_again(name, kept):
    photo("a.png")
    segment("a.png", *EVERYTHING)
    whole = visible()
    os.truncate(name, int(kept * Path(name).stat().st_size))

    assert "skipped" not in segment("a.png", *EVERYTHING, "--skip-existing").stdout
    assert visible() == whole


@pytest.mark.parametrize("lost", ["c", "."])
def test_a_store_that_has_lost_its_chunks_is_written_again(lost):
    photo("a.png")
    segment("a.png", "-o", "a8.zarr")
    whole = visible()
    shutil.rmtree(Path("a8.zarr", lost))
    Path("a8.zarr").mkdir(exist_ok=True)

    segment("a.png", "-o", "a8.zarr", "--skip-existing")
    assert visible() == whole


def test_a_result_of_0_1_0_is_redone_when_it_is_emptied_or_outdated():
    photo("a.png")
    segment("a.png", "--labels")
    whole = visible()
    as_written_by_0_1_0("a_fcm8.json")
    os.truncate("a_fcm8.png", 0)
    segment("a.png", "--labels", "--skip-existing")
    assert visible() == whole

    as_written_by_0_1_0("a_fcm8.json")
    photo("a.png", seed=1)
    segment("a.png", "--skip-existing")
    assert files()["a_fcm8.png"] != whole["a_fcm8.png"]
    assert "a_fcm8_labels.png" not in files()


def test_an_output_of_0_1_0_that_was_changed_later_is_spared():
    photo("a.png")
    segment("a.png")
    as_written_by_0_1_0("a_fcm8.json")
    os.utime("a_fcm8.json", (1e9, 1e9))
    photo("a_fcm8.png", seed=1)

    assert_refused("a.png", "-m", 3)


@pytest.mark.parametrize("earlier", [False, True])
@pytest.mark.parametrize("fatal", range(5))
def test_a_run_that_was_killed_between_the_renames_is_resumed_with_any_options(earlier, fatal):
    photo("a.png")
    outputs = "--labels", "--preview", "--html", "--memberships"
    segment("a.png", *outputs, "-m", 1.5)
    expected = visible()
    for name in () if earlier else expected.keys() - {"a.png"}:
        Path(name).unlink()
    killed = "segment", "a.png", *outputs, "--force", "--bands", "3,2,1"
    with python(KILL_AT_A_RENAME, str(fatal), *killed) as process:
        assert process.wait() == 9

    segment(".", *outputs, "-m", 1.5, "--skip-existing")
    assert visible() == expected


@pytest.mark.parametrize("permission", ["--force", "--skip-existing"])
def test_the_extras_of_a_replaced_result_go_with_it(permission):
    photo("a.png")
    segment("a.png", *EVERYTHING)
    Path("a_fcm8_preview.png").write_text("retouched")

    segment("a.png", "--mask", "a_fcm8_labels.png", permission)
    spared = {"a_fcm8_preview.png", "a_fcm8_labels.png"}
    assert set(files()) == {"a.png", "a_fcm8.png", "a_fcm8.json", *spared}


def test_force_without_labels_removes_the_earlier_labels():
    photo("a.png")
    segment("a.png", "--labels")
    segment("a.png", "--force")

    assert set(files()) == {"a.png", "a_fcm8.png", "a_fcm8.json"}


def test_asking_for_one_more_extra_keeps_the_others():
    photo("a.png")
    segment("a.png", "--labels")

    assert "labels" in report("a.png", "--preview", "--skip-existing")["outputs"]
    assert "skipped" in segment("a.png", "--labels", "--preview", "--skip-existing").stdout


@pytest.mark.parametrize("name", ["t.csv", "fcm8_index.html"])
def test_resuming_spares_a_users_table_or_index(name):
    photo("a.png")
    photo("b.png")
    Path(name).write_text("file,class,remark\na.png,1,blurred\n")

    assert_refused(".", "--csv", "t.csv", "--html")


@pytest.mark.parametrize("summary", [["--csv", "t.csv"], ["--html"]])
def test_resuming_spares_the_summary_of_other_inputs(summary):
    for name in "w1/a.png", "w1/b.png", "w2/c.png", "w2/d.png":
        photo(name)
    segment("w1", "--out-dir", "out", *summary)

    assert_refused("w2", "--out-dir", "out", *summary)


def test_the_summaries_of_a_batch_follow_its_inputs():
    for name in "a.png", "=b & <c>.png", "gone.png":
        photo(f"in/{name}")
    arguments = "in", "--csv", "t.csv", "--html", "--skip-existing"
    segment(*arguments)
    Path("in/gone.png").unlink()
    photo("in/a.png", seed=1)
    photo("in/new.png")

    segment(*arguments)
    for summary in Path("t.csv").read_text(), Path("in/fcm8_index.html").read_text():
        assert ("new.png" in summary, "gone.png" in summary) == (True, False)


@pytest.mark.parametrize("permission", [[], ["--skip-existing"]])
@pytest.mark.parametrize("name", [["-o", "out.png"], ["--csv", "out.csv"]])
def test_of_two_commands_that_want_one_name_only_one_succeeds(monkeypatch, permission, name):
    photo("a.png")
    photo("b.png", seed=1)
    publish, rival = staging.DiskStage.publish, {}

    def let_the_rival_finish_first(stage, claim):
        if Path(name[1]) in stage.hidden:
            with python("from fcmseg.cli import main; main()", "segment", "b.png", *name) as other:
                assert other.wait() == 0
            rival.update(files())
        publish(stage, claim)

    monkeypatch.setattr(staging.DiskStage, "publish", let_the_rival_finish_first)
    assert CliRunner().invoke(main, ["segment", "a.png", *name, *permission]).exit_code == 1
    assert files()[name[1]] == rival[name[1]]


def test_commands_take_turns_at_publishing_in_a_folder():
    entered = threading.Event()

    def publish():
        with staging._locked(Path()):
            entered.set()

    with staging._locked(Path()):
        (other := threading.Thread(target=publish)).start()
        assert not entered.wait(0.2)
    other.join()
    assert entered.is_set()
    assert files() == {}


def test_a_joint_fit_that_gains_an_input_is_redone_for_all():
    photo("a.png")
    photo("b.png", seed=1, shape=(300, 300))
    segment("a.png", "b.png", "--joint", "--memory", "100kB", status=1)

    first, second = reports("a.png", "b.png", "--joint", "--skip-existing")
    assert first["centers"] == second["centers"]


@pytest.mark.parametrize("summary", [["--csv", "../t.csv"], ["--html", "--out-dir", "../out"]])
def test_a_summary_of_namesakes_in_another_folder_is_spared(monkeypatch, summary):
    for seed, name in enumerate(["w1/a.png", "w1/b.png", "w2/a.png", "w2/c.png"]):
        photo(name, seed)
    monkeypatch.chdir("w1")
    segment(".", *summary)
    monkeypatch.chdir("../w2")
    segment(".")
    before = files("..")

    assert "--force" in segment(".", *summary, "--skip-existing", status=1).stderr
    assert files("..") == before


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text + "checked by eye\r\n",
        lambda text: text + "checked by eye",
        lambda text: text.replace('.png",2,', '.png",tumour,'),
        lambda text: text.replace('.png",2,', '.png","tumour",'),
    ],
)
def test_a_table_with_remarks_is_spared(edit):
    photo("a.png")
    segment("a.png", "--csv", "t.csv")
    Path("t.csv").write_bytes(edit(files()["t.csv"].decode()).encode())

    assert_refused("a.png", "--csv", "t.csv")


def test_a_table_is_resumed_from_any_folder_with_other_options_or_when_cut_short(monkeypatch):
    photo("in/a.png")
    photo("in/b.png", seed=1)
    for folder, inputs, up in (".", "in", ""), ("in", ".", "../"), ("..", "in", ""):
        monkeypatch.chdir(folder)
        segment(inputs, "--csv", f"{up}t.csv", "--skip-existing")
    os.truncate("t.csv", 500)
    segment("in", "-c", 3, "--csv", "t.csv", "--skip-existing")

    assert Path("t.csv").read_text().count("in/") == 6


@pytest.mark.parametrize("inputs", ["in", "{top}/in", "../top/in"])
@pytest.mark.parametrize("out", ["out", "{top}/out", "../top/out"])
def test_a_run_of_0_1_0_is_resumed_however_its_paths_were_typed(monkeypatch, inputs, out):
    photo("top/in/a.png")
    monkeypatch.chdir("top")
    segment(inputs.format(top=Path.cwd()), "--out-dir", out.format(top=Path.cwd()))
    as_written_by_0_1_0("out/a_fcm8.json")
    monkeypatch.chdir("in")

    assert "skipped" in segment(".", "--out-dir", "../out", "--skip-existing").stdout


@pytest.mark.parametrize("name", NAMES[:-1])
def test_an_output_of_0_1_0_is_redone_if_it_was_cut_short_but_not_if_it_was_copied(name):
    photo("a.png")
    segment("a.png", *EVERYTHING)
    whole = visible()
    as_written_by_0_1_0("a_fcm8.json")
    os.utime("a_fcm8.json", (1e9, 1e9))
    assert "skipped" in segment("a.png", *EVERYTHING, "--skip-existing").stdout

    os.truncate(name, Path(name).stat().st_size // 2)
    segment("a.png", *EVERYTHING, "--skip-existing")
    assert visible() == whole
