"""NRRD and MGZ volumes keep their values and their place, and are written as NIfTI."""

import gzip
from pathlib import Path

import nibabel
import nrrd
import numpy as np
import pytest

from fcmseg.errors import InputError
from fcmseg.io.input import read_image
from tests.cli.conftest import in_empty_folder
from tests.cli.helpers import reports, segment
from tests.io.helpers import noise

__all__ = ["in_empty_folder"]

VOLUME = noise(5, 6, 7, dtype=np.int16)
AFFINE = np.array([[0, -2, 0, 90], [1.5, 0, 0, -126], [0, 0, 3, -72], [0, 0, 0, 1]])
PLACE = {"space": "RAS", "space directions": AFFINE[:3, :3].T, "space origin": AFFINE[:3, 3]}


def saved(name, array=VOLUME, **fields):
    if ".mg" in name:
        nibabel.MGHImage(array, AFFINE).to_filename(name)
    else:
        nrrd.write(name, array, PLACE | fields)
    return Path(name)


def by_hand(*lines):
    header = "NRRD0005", "type: uint8", "dimension: 3", "sizes: 2 3 4", "encoding: raw", *lines
    return "\n".join([*header, "", ""]).encode() + bytes(range(24))


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        *(("a.nrrd", {"encoding": each}) for each in ("raw", "gzip", "bzip2", "ascii")),
        *((name, {}) for name in ("a.nhdr", "a.mgz", "a.mgh")),
    ],
)
def test_values_and_geometry_reach_the_outputs(name, fields):
    assert np.array_equal(read_image(saved(name, **fields)).pixels[..., 0], VOLUME)
    (found,) = reports(".", "-c", 2, "--labels")
    assert [row["size"] for row in found["classes"]] == pytest.approx(
        np.multiply(found["counts"], 9)
    )
    for kind in "image", "labels":
        written = nibabel.load(found["outputs"][kind])
        assert written.shape == VOLUME.shape
        np.testing.assert_allclose(written.affine, AFFINE, atol=1e-5)
        np.testing.assert_allclose(written.get_qform(), AFFINE, atol=1e-4)


@pytest.mark.parametrize(
    ("space", "signs"), [("left-posterior-superior", [-1, -1, 1, 1]), ("LAS", [-1, 1, 1, 1])]
)
def test_each_world_becomes_ras(space, signs):
    image = read_image(saved("a.nrrd", space=space))
    assert np.array_equal(image.metadata.affine, np.diag(signs) @ AFFINE)


@pytest.mark.parametrize("axis", [0, 3])
def test_an_axis_without_a_direction_is_channels(axis):
    array = noise(5, 6, 7, 2)
    steps = np.insert(PLACE["space directions"], axis, np.nan, axis=0)
    image = read_image(saved("a.nrrd", np.moveaxis(array, 3, axis), **{"space directions": steps}))
    assert np.array_equal(image.pixels, array)
    assert image.spacing == (1.5, 2, 3)


def test_rgba_has_alpha_and_mgh_frames_are_channels():
    array = noise(4, 5, 6)
    array[3, 0] = 0
    nrrd.write("a.nrrd", array, {"kinds": ["RGBA-color", "domain", "domain"]})
    image = read_image(Path("a.nrrd"))
    assert np.array_equal(image.pixels, np.moveaxis(array[:3], 0, -1))
    assert np.array_equal(image.valid, array[3] > 0)
    frames = noise(5, 6, 7, 2)
    assert np.array_equal(read_image(saved("a.mgz", frames)).pixels, frames)


STEPS = "space dimension: 3", "space directions: (1,0,0) (0,2,0) (0,1,3)"


@pytest.mark.parametrize(
    ("lines", "spacing"),
    [
        ((), None),
        (STEPS, (1, 2, 3)),
        ((*STEPS, 'space units: "\N{MICRO SIGN}m" "um" "microns"'), (1e-3, 2e-3, 3e-3)),
        ((*STEPS, 'space units: "pixel" "pixel" "pixel"'), None),
        (("spacings: 1 2 3", 'units: "cm" "cm" "cm"', "note:=a: b", "note:=c"), (10, 20, 30)),
        (("spacings: 1 2 nan",), None),
    ],
)
def test_spacing_is_in_millimetres_if_it_is_a_true_length(lines, spacing):
    assert read_image(by_hand(*lines)).spacing == (spacing and pytest.approx(spacing))


@pytest.mark.parametrize("name", ["raw.nrrd", "gzip.nrrd", "bzip2.nrrd", "a.mgz", "a.mgh"])
def test_no_cut_goes_unnoticed(name):
    data = saved(name, encoding=Path(name).stem).read_bytes()
    footer = 20 * (name == "a.mgh")  # which is optional
    for length in range(len(data) - footer - 1, 0, -11):
        with pytest.raises(InputError, match="cut file"):
            read_image(data[:length], name="cut file")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (by_hand().replace(b"2 3 4", b"2 3"), "sizes do not fit"),
        (by_hand().replace(b"2 3 4", b"2 3 4000000000"), "too short"),
        (by_hand().replace(b"2 3 4", b"2 3 3"), "damaged"),
        (by_hand("space directions: (1,0,0) (0,1,0)"), "directions do not fit"),
        (by_hand("data file: gone.raw"), r"Put gone\.raw beside it"),
        (by_hand("data file: s%03d.raw 1 4 1"), "in many files"),
        (gzip.compress(by_hand()), "NRRD data inside gzip"),
        (gzip.compress(b"some text"), "not an image"),
    ],
)
def test_an_inconsistent_file_is_explained(data, message):
    Path("a").write_bytes(data)
    with pytest.raises(InputError, match=message):
        read_image(Path("a"))


def test_a_changed_data_file_is_noticed_on_resuming():
    arguments = saved("a.nhdr", encoding="raw"), "-c", 2, "--skip-existing"
    segment(*arguments)
    assert "skipped" in segment(*arguments).stdout
    Path("a.raw").write_bytes((VOLUME // 2).tobytes())
    assert "skipped" not in segment(*arguments).stdout
