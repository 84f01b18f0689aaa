import pytest

from fcmseg.bench import timing
from fcmseg.bench.table import Timing
from fcmseg.bench.timing import Setup


@pytest.fixture
def spend(monkeypatch):
    """Advances a clock that otherwise stands still."""
    spent = []
    monkeypatch.setattr(timing, "perf_counter", lambda: sum(spent))
    return spent.append


def test_the_first_run_only_warms_up(spend):
    seconds = iter([1.5, 0.25, 1, 0.5])
    measured, _ = Setup(runs=3).time("", lambda: spend(next(seconds)))
    assert measured == Timing((0.25, 1, 0.5))
    assert str(measured) == "500 ms ±75%"


def test_slow_work_is_not_warmed_up_and_stops_at_the_budget(spend):
    assert Setup().time("", lambda: spend(6))[0] == Timing((6, 6))


def test_extrapolation_counts_the_overhead_once(spend):
    measured = Setup().extrapolate("", lambda iterations: spend(4 + 2 * iterations), 100)
    assert measured == Timing((204,), extrapolated=True)
    assert str(measured) == "~204 s once"
