"""Where the tests find images."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
SAMPLE_IMAGES = ROOT / "sample_images"
# The thresholds of highest Kapur entropy, and that entropy in nats.
KAPUR_ON_CAMERAMAN = [
    ([127, 192], 12.1688),
    ([43, 103, 192], 15.2274),
    ([43, 96, 145, 196], 18.3955),
    ([24, 61, 99, 145, 196], 21.1446),
]


def outside_data(relative=""):
    """A path in the outside test data, which the project may not ship. Skips without it."""
    folder = os.environ.get("FCMSEG_TEST_DATA")
    if not folder:
        pytest.skip("FCMSEG_TEST_DATA is not set", allow_module_level=True)
    return Path(folder) / relative
