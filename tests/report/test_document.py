import json

import numpy as np
import pytest

from fcmseg.image import Image
from fcmseg.report.document import physical_size, plain, to_document


@pytest.mark.parametrize(
    ("shape", "axes", "spacing", "unit", "expected"),
    [
        ((4, 5), "YX", (0.5, 3), "um", (1.5, "um^2")),
        ((3, 4, 5), "ZYX", (2, 1, 3), "mm", (6, "mm^3")),
        ((1, 4, 5), "TYX", (9, 1, 3), "mm", (3, "mm^2")),
        ((3, 4, 5), "TYX", (9, 1, 3), "mm", (None, None)),
        ((4, 5), "YX", (0.5, 3), None, (None, None)),
    ],
)
def test_physical_size_needs_true_lengths(shape, axes, spacing, unit, expected):
    image = Image(np.zeros((*shape, 1)), axes, spacing=spacing, unit=unit)
    assert physical_size(image) == expected


def test_a_document_is_strict_json():
    values = {"a": np.array([[1.5, np.nan]], np.float32), "b": {2: (np.int64(3), -np.inf)}}
    assert json.loads(to_document(plain(values))) == {"a": [[1.5, None]], "b": {"2": [3, None]}}
