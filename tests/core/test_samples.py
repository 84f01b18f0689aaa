import numpy as np
import pytest

from fcmseg.backends import choose_backend
from fcmseg.core.chunks import Chunk, Held, merge
from fcmseg.core.samples import DRAW_SIZE, CountTable, collect
from tests.core.sources import Reread


@pytest.mark.parametrize(("dtype", "channels"), [("u1", 3), ("i1", 2), ("i2", 1), ("u2", 1)])
def test_the_table_adds_up_as_sorting_does_beyond_32_bits(dtype, channels):
    rows = np.random.default_rng(0).integers(-3, 4, (3, 200, channels)).astype(dtype)
    tallies = [
        merge(Chunk(part, np.full(200, 10.0**power + 1)))
        for power, part in zip((0, 10, 3), rows, strict=True)
    ]
    table = CountTable(tallies[0])
    for tally in tallies[1:]:
        table.add(tally)
    expected = merge(*tallies)
    assert table.distinct == len(expected.values)
    for ours, theirs in zip(table.drain()[:2], expected[:2], strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_the_table_keeps_fractions_of_a_count():
    rows = np.array([[0, 0, 1], [200, 3, 4], [255, 255, 255]], np.uint8)
    table = CountTable(Chunk(rows, np.array([1e-30, 2.5, 65535])))
    table.add(Chunk(rows[1:], np.array([3, 1], np.uint8)))
    assert table.drain().weights.tolist() == [1e-30, 5.5, 65536]


def test_counting_gives_up_as_soon_as_the_colours_are_too_many():
    read = []

    def noise():
        for seed in range(100):
            read.append(seed)
            yield Chunk(np.random.default_rng(seed).integers(0, 256, (1000, 3), np.uint8))

    assert collect(Reread(noise), choose_backend(), 2500).distinct is None
    assert read == [0, 1, 2]


@pytest.mark.parametrize("count", [12_000, 40_000])
@pytest.mark.parametrize("channels", [5, 50])
def test_a_draw_is_the_same_in_any_chunks_and_has_all_of_a_few_samples(count, channels):
    rows = np.random.default_rng(0).random((count, channels), np.float32)
    backend = choose_backend("cpu")
    whole, parted = (
        collect(Held([Chunk(part) for part in np.array_split(rows, parts)]), backend).draw
        for parts in (1, 5)
    )
    np.testing.assert_array_equal(whole.values, parted.values)
    np.testing.assert_array_equal(whole.weights, parted.weights)
    assert whole.weights.all()
    assert whole.weights.sum() == count
    assert len(np.unique(whole.values[:, :2], axis=0)) == len(whole.values)
    assert (len(whole.values) == count) == (count < 2 * DRAW_SIZE)
