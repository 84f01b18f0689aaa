import subprocess
import sys
from types import SimpleNamespace

import pytest

from fcmseg.bench import peers, pictures, scripts, targets
from fcmseg.bench.timing import Setup


def verdict(*others, peer_count=2):
    rows = [(1, 30), *others]
    rows = [{"method": "", "seconds": ratio, "ratio": ratio, "psnr": db} for ratio, db in rows]
    return targets.judge_fit(rows, 2, peer_count, by_quality=True)["met"]


def test_a_target_is_held_against_the_fastest_peer_and_the_best():
    assert verdict((2, 29), (9, 30.02)) is True
    assert verdict((1.9, 29), (9, 30)) is False
    assert verdict((2, 29), (9, 30.04)) is False


def test_a_missing_peer_leaves_the_target_unjudged():
    assert verdict((9, 29)) is None
    assert verdict() is None


def test_every_target_is_measured(monkeypatch):
    small = pictures.resized((32, 32))
    monkeypatch.setattr(pictures, "bundled", lambda name: small)
    monkeypatch.setattr(targets, "PHOTO_SIZE", (64, 48))
    monkeypatch.setattr(targets, "BANDS_SIZE", (40, 30))
    monkeypatch.setattr(peers, "MAX_VALUES_IN_FULL", 4000)
    monkeypatch.setattr(peers, "FUZZY_C_MEANS", peers.FCM_PEERS[1])
    monkeypatch.setattr(targets, "MIXTURE_SIZE", (40, 30))
    instant = SimpleNamespace(GaussianMixture=lambda *_, **__: SimpleNamespace(fit_predict=len))
    monkeypatch.setitem(sys.modules, "sklearn.mixture", instant)
    *_, mixture, fits, start, commands, memory = targets.run(Setup(runs=1))
    (row,) = start.rows
    assert row["met"] == (row["seconds"].median <= 1.6 * row["floor_seconds"].median)
    assert [(row["target"], row["met"]) for row in mixture.rows] == [(100, False)]
    assert [row["target"] for row in fits.rows] == [300, 2500, 300, 2, 5]
    assert [row["peer_seconds"].extrapolated for row in fits.rows[:3]] == [False, True, True]
    for row in commands.rows:
        assert row["met"] == (row["seconds"].median <= 1.5 * row["floor_seconds"].median)
    assert [row["target"] - 200e6 for row in memory.rows] == [9 * 32 * 32, 9 * 64 * 48]
    assert all(row["peak_bytes"] > 10e6 for row in memory.rows)


def test_peak_memory_is_that_of_the_command_alone():
    def peak(size):
        command = [sys.executable, "-c", f"b'x' * {size}"]
        return int(
            subprocess.check_output(
                [sys.executable, "-P", scripts.__file__, "peak_memory", *command]
            )
        )

    assert peak(1) < 30e6
    assert peak(90_000_000) == pytest.approx(100e6, abs=15e6)
