import pytest
from sklearn.datasets import load_iris

from fcmseg.bench import tabular
from fcmseg.bench.timing import Setup


def test_each_library_reaches_the_known_objective_of_iris():
    table = tabular.compare(Setup(runs=1), "Iris", load_iris().data, 3)
    found = {row["method"]: row["objective"] for row in table.rows}
    assert {"fcmseg, cpu", "scikit-fuzzy"} <= found.keys()
    assert found == pytest.approx(dict.fromkeys(found, 60.5057), abs=1e-3)
