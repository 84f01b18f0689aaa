"""The GPU benchmark's own code, on small data. Its timings are not looked at."""

import numpy as np
import pytest

from fcmseg.bench import kernels, tensors, textbook
from fcmseg.bench.timing import Setup
from fcmseg.errors import DeviceError


@pytest.mark.usefixtures("standin_only")
def test_every_table_is_filled():
    setup = Setup(devices=("cpu", "cuda:0"), runs=1)
    passes, overheads, fits, commands = kernels.run(setup, samples=10_000, volume_side=16)
    works = [row["work"] for row in passes.rows]
    assert works[:2] == ["copy on the card", "FCM, 3 ch., c = 8"]
    assert {"labels", "membership maps", "colour histogram, flat"} <= set(works)
    assert sum("share_of_limit" in row for row in passes.rows) == 5
    assert [row["work"].split()[0] for row in overheads.rows] == ["compile", "upload", "download"]
    assert (len(fits.columns), len(commands.columns)) == (6, 4)
    for table in fits, commands:
        assert table.rows[-1]["work"] == "sfcm, c = 3, 16^3 volume"
        assert all(table.text(row, key) != "-" for row in table.rows for key in table.columns)


def test_it_needs_a_gpu():
    with pytest.raises(DeviceError, match="needs a GPU"):
        next(kernels.run(Setup()))


def test_the_peers_pass_is_the_textbook_step():
    rng = np.random.default_rng(0)
    points, centers = rng.random((500, 3)), rng.random((4, 3))
    fuzzy, hard = (
        kernels.new_centers(np, points.T, centers, np.arange(4), fuzzy) for fuzzy in (True, False)
    )
    np.testing.assert_allclose(fuzzy, textbook.step(points, centers, 2.0)[0])
    nearest = textbook.squared_distances(points, centers).argmin(axis=1)
    np.testing.assert_allclose(hard, [points[nearest == k].mean(axis=0) for k in range(4)])


def test_tensors_need_a_gpu_and_pytorch(monkeypatch):
    with pytest.raises(DeviceError, match="tensors needs a GPU"):
        next(tensors.run(Setup()))
    monkeypatch.setattr(tensors, "find_spec", lambda name: None)
    (table,) = tensors.run(Setup(devices=("cpu", "cuda:0")))
    assert "pip install torch" in table.notes[0]
