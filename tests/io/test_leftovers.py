import os

from fcmseg.io import leftovers, staged_outputs


def test_only_what_a_dead_run_left_long_ago_is_swept(tmp_path):
    file, folder, recent = (leftovers.hidden_beside(tmp_path / "a") for _ in range(3))
    file.touch()
    (folder / "c").mkdir(parents=True)
    (tmp_path / ".fcmseg-mine.part").touch()
    with staged_outputs() as running, running.open(tmp_path / "slow") as stream:
        for path in tmp_path.iterdir():
            os.utime(path, (0, 0))
        recent.touch()
        leftovers.sweep.cache_clear()  # as in another process
        with staged_outputs() as stage, stage.open(tmp_path / "next"):
            pass
        stream.write(b"whole")
    left = {path.name for path in tmp_path.iterdir()}
    assert left == {".fcmseg-mine.part", recent.name, "slow", "next"}
    assert (tmp_path / "slow").read_bytes() == b"whole"
