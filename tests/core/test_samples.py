import numpy as np
import pytest

from fcmseg.core.chunks import Chunk, merge
from fcmseg.core.samples import CountTable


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
    for ours, theirs in zip(table.chunk()[:2], expected[:2], strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
