from pathlib import Path

import pytest

from fcmseg.errors import OptionError
from fcmseg.io.formats import requested_suffix, stem, suffix_of


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("t1.nii.gz", ("t1", ".nii.gz")),
        ("Cell.OME.TIF", ("Cell", ".ome.tif")),
        ("v1.2.JPG", ("v1.2", ".jpg")),
        ("plain", ("plain", "")),
    ],
)
def test_stem_and_suffix(name, parts):
    assert (stem(Path(name)), suffix_of(Path(name))) == parts


@pytest.mark.parametrize(("name", "cause"), [("a.JPG", "lossy"), ("a.txt", "not that of")])
def test_an_output_must_be_in_a_lossless_format(name, cause):
    assert requested_suffix(Path("a.PNG")) == ".png"
    with pytest.raises(OptionError, match=cause):
        requested_suffix(Path(name))
