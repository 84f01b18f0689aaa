import re

import numpy as np
import pytest

from fcmseg.report.html.charts import HEIGHT, WIDTH, Axis, curve, histogram


def heights(path):
    return [float(top) - float(base) for base, top in re.findall(r" ([\d.]+)V([\d.]+)H", path)]


def one_class(values):
    return histogram(values, np.ones(len(values), np.uint8), values[:1].astype(float), None)


def test_bars_centers_and_thresholds_share_one_axis():
    values, labels = np.array([0, 0, 0, 3], np.uint8), np.array([1, 1, 1, 2], np.uint8)
    chart = histogram(values, labels, np.array([0.0, 3.0]), np.array([1.5]))
    assert chart.centers == {1: WIDTH / 8, 2: WIDTH * 7 / 8}
    assert chart.thresholds == [WIDTH / 2]
    assert heights(chart.bars[1]) == pytest.approx(chart.y.place([75]))
    assert heights(chart.bars[2]) == pytest.approx(chart.y.place([25]))


def test_whole_numbers_make_no_comb():
    assert len(set(heights(one_class(np.arange(200, dtype=np.uint8)).bars[1]))) == 1


def test_a_hot_pixel_does_not_squeeze_the_rest():
    chart = one_class(np.append(np.arange(5000) % 100, 65535).astype(np.uint16))
    assert chart.x.high == 99.5
    assert chart.beyond == 1


@pytest.mark.parametrize(
    "values",
    [
        np.array([True, False]),
        np.array([0.0]),
        np.array([-7.5]),
        np.array([-128, 127], np.int8),
        np.array([-65504, 65504], np.float16),
        np.array([-3e38, 3e38], np.float32),
        np.array([-1.7e308, 1.7e308]),
        np.array([1e-300, 2e-300]),
        np.array([0, 5e-324]),
        np.array([1e9, 1e9 + 1e-3]),
        np.array([2**64 - 2, 2**64 - 1], np.uint64),
    ],
    ids=str,
)
def test_extreme_values_get_bars_and_distinct_ticks(values):
    chart = one_class(values)
    assert chart.beyond == 0
    assert HEIGHT * 0.9 < max(heights(chart.bars[1])) <= HEIGHT
    texts = [text for _, text in chart.x.ticks()]
    assert len(set(texts)) == len(texts) > 0


def test_ticks_are_round():
    assert Axis(-0.05, 0.45, 100).ticks() == [(10 + 20 * k, f"{k / 10:g}") for k in range(5)]


def test_a_curve_of_one_point_lies_in_the_middle():
    assert curve([1], [0.0]).points == [(WIDTH / 2, 0)]
