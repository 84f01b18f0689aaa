"""NIfTI volumes are read as nibabel reads them, and it reads what is written."""

import itertools

import nibabel
import numpy as np
import pytest

from fcmseg.errors import InputError
from fcmseg.io.file import Selection
from fcmseg.io.input import open_input, read_image
from tests.cli.helpers import report
from tests.io.helpers import (
    classify,
    memberships_for,
    noise,
    read_labels,
    save_labels,
    save_memberships,
    save_segmented,
)

AFFINE = np.array([[0, -2, 0, 90], [1.5, 0, 0, -126], [0, 0, 3, -72], [0, 0, 0, 1]])


def nifti(path, array, affine=AFFINE, unit="mm", scaling=None, kind=nibabel.Nifti1Image, order="<"):
    volume = kind(array, affine, kind.header_class(endianness=order), dtype=array.dtype)
    volume.header.set_xyzt_units(unit, "sec")
    if scaling:
        volume.header.set_slope_inter(*scaling)
    volume.to_filename(path)
    return path


@pytest.fixture
def brain():
    volume = noise(5, 6, 7, dtype=np.int16)
    volume[0] = 0
    return volume


def test_scaling_is_applied(tmp_path, brain):
    image = read_image(nifti(tmp_path / "a.nii", brain, scaling=(0.5, -10)))
    assert np.array_equal(image.pixels[..., 0], brain * 0.5 - 10)


@pytest.mark.parametrize("shape", [(5, 6), (5, 6, 3), (5, 6, 7, 1), (5, 6, 7, 9), (5, 6, 7, 1, 2)])
def test_axes_after_the_third_are_channels(tmp_path, shape):
    array = noise(*shape)
    image = read_image(nifti(tmp_path / "a.nii.gz", array))
    assert np.array_equal(image.pixels, array.reshape(*shape[:3], -1))
    assert nibabel.load(save_segmented(tmp_path, image, *classify(image))).shape == shape


@pytest.mark.parametrize(("unit", "scale"), [("mm", 1), ("unknown", 1), ("micron", 1e-3)])
def test_spacing_is_in_millimetres(tmp_path, brain, unit, scale):
    image = read_image(nifti(tmp_path / "a.nii", brain, unit=unit))
    assert (image.axes, image.unit) == ("XYZ", "mm")
    assert image.spacing == pytest.approx(np.array([1.5, 2, 3]) * scale)


@pytest.mark.parametrize("memory", ["1GB", "2kB"])
def test_zeros_are_background_and_a_note_says_so(tmp_path, brain, memory):
    found = report(nifti(tmp_path / "a.nii", brain), "-c", 2, "--memory", memory)
    assert sum(found["counts"]) == np.count_nonzero(brain)
    assert "42 pixels" in found["notes"][0]
    assert "--nodata none" in found["notes"][0]


def test_zeros_count_on_request_under_a_mask_or_inside_negatives(tmp_path, brain):
    def counted(*arguments):
        return sum(report(path, "-c", 2, "--force", *arguments)["counts"])

    brain = np.roll(brain, 2, axis=0)
    brain[2, [0, -1]] = brain[2, :, [0, -1]] = brain[2, ::2] = 500
    path, inside = nifti(tmp_path / "a.nii", brain), noise(5, 6, 7) > 99
    assert counted() < brain.size == counted("--nodata", "none") == counted("--nodata", "file")
    assert counted("--mask", nifti(tmp_path / "mask.nii", inside.astype(np.uint8))) == inside.sum()
    brain[1, 1, 1] = -1
    nifti(path, brain)
    assert counted() == brain.size


def test_a_mirrored_mask_is_refused(tmp_path, brain):
    mask = nifti(tmp_path / "mask.nii", brain, AFFINE @ np.diag([-1, 1, 1, 1]))
    with pytest.raises(InputError, match=r"mask\.nii is on another grid"):
        read_image(nifti(tmp_path / "a.nii", brain), mask=mask)


@pytest.mark.parametrize("order", [*itertools.permutations(range(3))])
@pytest.mark.parametrize("signs", [(-1, 1, 1), (1, -1, -1), (1, 1, 1)])
def test_the_same_voxels_in_another_orientation_are_reoriented(tmp_path, brain, order, signs):
    path, turned = nifti(tmp_path / "a.nii", brain), tmp_path / "turned.nii"
    nibabel.load(path).as_reoriented(np.column_stack([order, signs])).to_filename(turned)
    assert np.array_equal(read_image(path, mask=turned).valid, brain != 0)
    stacked = open_input(Selection(sources=(path, turned))).read()
    assert np.array_equal(stacked.pixels, np.stack([brain, brain], axis=-1))


def test_a_wrong_checksum_is_an_error(tmp_path, brain):
    data = bytearray(nifti(tmp_path / "a.nii.gz", brain).read_bytes())
    data[-6] ^= 1
    with pytest.raises(InputError, match="damaged"):
        read_image(bytes(data))


@pytest.mark.parametrize(
    "options",
    [{}, {"scaling": (2, 0)}, {"kind": nibabel.Nifti2Image}, {"order": ">"}, {"unit": "micron"}],
)
def test_nibabel_reads_every_output_on_the_inputs_grid(tmp_path, brain, options):
    path = nifti(tmp_path / "a.nii.gz", np.stack([brain, brain], -1), **options)
    image = read_image(path)
    labels, palette = classify(image)
    values = memberships_for(labels, 3)
    outputs = {
        save_segmented(tmp_path, image, labels, palette): np.pad(palette, ((1, 0), (0, 0)))[labels],
        save_labels(tmp_path, image, labels): labels,
        save_memberships(tmp_path, image, labels, values): values,
    }
    source = nibabel.load(path)
    for output, expected in outputs.items():
        volume = nibabel.load(output)
        assert np.array_equal(volume.affine, source.affine)
        assert volume.header.get_zooms()[:3] == source.header.get_zooms()[:3]
        assert volume.header.get_xyzt_units() == source.header.get_xyzt_units()
        assert volume.get_data_dtype().name == expected.dtype.name
        assert np.array_equal(volume.get_fdata(), expected)
    assert np.array_equal(read_labels(tmp_path / "labels.nii.gz", image), labels)


def test_a_slice_keeps_the_thickness_that_its_qform_needs(tmp_path):
    plane = nibabel.Nifti1Image(noise(5, 6), None)
    plane.set_qform(AFFINE, "scanner")
    image = read_image(plane.to_bytes())
    output = nibabel.load(save_labels(tmp_path, image, classify(image)[0]))
    np.testing.assert_allclose(output.affine, AFFINE, atol=1e-6)


def test_the_header_says_outright_that_values_are_not_scaled(tmp_path, brain):
    image = read_image(nifti(tmp_path / "a.nii", brain, scaling=(2, 5)))
    with save_labels(tmp_path, image, classify(image)[0]).open("rb") as stream:
        assert nibabel.Nifti1Header.from_fileobj(stream).get_slope_inter() == (1, 0)


def test_rgb_voxels_stay_rgb(tmp_path):
    colours = noise(5, 6, 7, 3)
    packed = colours.view([(name, "u1") for name in "RGB"])[..., 0]
    image = read_image(nifti(tmp_path / "a.nii", packed))
    assert np.array_equal(image.pixels, colours)
    labels, palette = classify(image)
    output = save_segmented(tmp_path, image, labels, palette)
    assert nibabel.load(output).get_data_dtype() == packed.dtype
    assert np.array_equal(read_image(output).pixels, palette[labels - 1])


@pytest.mark.parametrize("kind", [nibabel.Nifti1Pair, nibabel.Nifti2Pair, nibabel.Spm2AnalyzeImage])
@pytest.mark.parametrize("name", ["a.hdr", "a.img"])
def test_a_pair_is_read_by_either_name_and_written_as_one_file(tmp_path, brain, kind, name):
    brain[0, 0, 0] = int.from_bytes(b"\x1f\x8b", "little", signed=True)  # as gzip begins
    pair = kind(brain, AFFINE)
    pair.header.set_slope_inter(0.5, 0)
    pair.to_filename(tmp_path / name)
    image = read_image(tmp_path / name)
    assert np.array_equal(image.pixels[..., 0], brain * 0.5)
    assert image.spacing == (1.5, 2, 3)
    labels, palette = classify(image)
    path = save_segmented(tmp_path, image, labels, palette)
    written = nibabel.load(path)
    assert path.suffix == ".nii"
    assert np.array_equal(written.affine, AFFINE)
    assert np.array_equal(written.get_fdata(), palette[labels - 1, 0])


def test_a_header_without_its_voxels_is_explained(tmp_path, brain):
    nibabel.Nifti1Pair(brain, AFFINE).to_filename(tmp_path / "a.hdr")
    (tmp_path / "a.img").unlink()
    with pytest.raises(InputError, match=r"Put a\.img beside it"):
        read_image(tmp_path / "a.hdr")


def test_a_sheared_voxel_has_the_volume_of_its_determinant(tmp_path, brain):
    sheared = AFFINE @ np.array([[1, 0, 0.2, 0], [0, 1, 0.7, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    row = report(nifti(tmp_path / "a.nii", brain, sheared), "-c", 2)["classes"][0]
    assert row["size"] == pytest.approx(9 * row["pixels"])
