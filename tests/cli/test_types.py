import pytest

from fcmseg.cli.types import parse_size
from fcmseg.errors import OptionError


@pytest.mark.parametrize(
    ("text", "size"),
    [("300MB", 300e6), ("2g", 2e9), ("1.5 GiB", 1.5 * 2**30), ("4096", 4096), ("1TB", 1e12)],
)
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "0", "-1GB", "GB", "2 gigs"])
def test_bad_sizes(text):
    with pytest.raises(OptionError, match="such as 500MB"):
        parse_size(text)
