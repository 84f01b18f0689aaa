"""The scaling suite's own code, on tiny images. Its timings are not looked at."""

from fcmseg.bench import scaling, timing
from fcmseg.bench.timing import Setup
from tests.cli.helpers import invoke


def test_every_row_runs(monkeypatch):
    commands = []

    def in_this_process(*command):
        commands.append(command)
        invoke(*command[3:])

    monkeypatch.setattr(timing, "output_of", in_this_process)
    monkeypatch.setattr(scaling, "peak_bytes", lambda _: 1)
    sizes, kinds, options = scaling.run(Setup(runs=1), scale=0.006)
    assert sizes.rows[-1]["work"] == "72x50 photo"
    assert "8x8, 200 x float32" in [row["work"] for row in kinds.rows]
    assert [row["work"] for row in options.rows[-3:]] == ["--labels", "--memberships", "--html"]
    assert any(command[-4:] == ("--algo", "kmeans", "--clusters", "256") for command in commands)
    assert [*sizes.columns] == ["work", "iterations", "seconds", "command_seconds", "peak_bytes"]
    for row in [*sizes.rows, *kinds.rows, *options.rows[:-3]]:
        assert all(sizes.text(row, key) != "-" for key in sizes.columns)
