"""Where the tests find images."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
SAMPLE_IMAGES = ROOT / "sample_images"


def outside_data(relative=""):
    """A path in the outside test data, which the project may not ship. Skips without it."""
    folder = os.environ.get("FCMSEG_TEST_DATA")
    if not folder:
        pytest.skip("FCMSEG_TEST_DATA is not set", allow_module_level=True)
    return Path(folder) / relative
