"""DICOM is read as pydicom reads it, on the grid that its positions give."""

import gzip
import itertools
import shutil
from functools import partial
from pathlib import Path

import imagecodecs
import nibabel
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.pixels import apply_color_lut, apply_modality_lut, pixel_array

from fcmseg.errors import InputError
from fcmseg.io.input import read_image
from tests.cli.conftest import in_empty_folder
from tests.cli.helpers import files, photo, report, reports, segment, stripes
from tests.data import outside_data
from tests.io.dicom import AXIAL, dicom, item, series
from tests.io.helpers import kept, noise, read_in_windows

__all__ = ["in_empty_folder"]

VOLUME = noise(5, 6, 8, dtype=np.int16, top=3000)
PYDICOM = Path(pydicom.__file__).parent / "data" / "test_files"
ORDINARY = (
    "693_J2KI CT_small ExplVR_BigEnd J2K_pixelrep_mismatch JPEG2000 MR_small* SC_* examples_* "
    "image_dfl liver* rtdose*"
)
# pydicom cannot decode these without more libraries, so they are compared with their originals.
ORIGINALS = {"MR_small_jpeg_ls_lossless": "MR_small", "SC_rgb_jpeg_gdcm": "SC_rgb_rle"}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "name",
    [
        path.stem
        for pattern in ORDINARY.split()
        for path in sorted(PYDICOM.glob(f"{pattern}.dcm"))
        if "jls_lossy" not in path.name
    ],
)
def test_pydicoms_images_agree_with_pydicom(name):
    dataset = pydicom.dcmread(PYDICOM / f"{ORIGINALS.get(name, name)}.dcm")
    is_jpeg = "JPEG" in dataset.file_meta.TransferSyntaxUID.name
    stored = pixel_array(dataset, decoding_plugin="pillow" if is_jpeg else "")
    is_palette = dataset.PhotometricInterpretation == "PALETTE COLOR"
    expected = (apply_color_lut if is_palette else apply_modality_lut)(stored, dataset)
    assert np.array_equal(read_image(PYDICOM / f"{name}.dcm").pixels.squeeze(), expected)


LOSSLESS_JPEG = partial(imagecodecs.jpeg8_encode, lossless=True, bitspersample=12)
CODECS = {
    uid.JPEGLosslessSV1: partial(LOSSLESS_JPEG, predictor=1),
    uid.JPEGLossless: partial(LOSSLESS_JPEG, predictor=6),
    uid.JPEGExtended12Bit: partial(imagecodecs.jpeg8_encode, level=100, bitspersample=12),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: partial(imagecodecs.jpeg2k_encode, codecformat="j2k", reversible=True),
    uid.HTJ2KLossless: partial(imagecodecs.htj2k_encode, reversible=True),
}


@pytest.mark.parametrize("syntax", CODECS, ids=lambda syntax: syntax.keyword)
def test_the_usual_compressions_are_read_and_a_cut_frame_is_refused(syntax):
    frames, encode = noise(2, 40, 48, dtype=np.uint16, top=4095), CODECS[syntax]
    image = read_image(dicom("a", frames, syntax, encode, BitsStored=12))
    error = np.abs(image.pixels[..., 0] - frames.astype(int)).max()
    assert (error <= 2 * (syntax == uid.JPEGExtended12Bit), image.peak) == (True, 4095)
    with pytest.raises(InputError, match="truncated"):
        read_image(dicom("a", frames, syntax, lambda plane: encode(plane)[:-500], BitsStored=12))


def test_signed_values_survive_lossless_jpeg():
    signed = noise(8, 8, dtype=np.int16, top=4000) - 2000
    encode = lambda plane: LOSSLESS_JPEG(plane.view(np.uint16) & 4095)  # noqa: E731
    image = read_image(dicom("a", signed, uid.JPEGLosslessSV1, encode, BitsStored=12))
    assert np.array_equal(image.pixels[..., 0], signed)


def test_a_video_is_refused_by_the_name_of_its_compression():
    with pytest.raises(InputError, match="compressed as MPEG2"):
        read_image(dicom("a", VOLUME, uid.MPEG2MPML, np.ndarray.tobytes))


def test_a_file_without_a_preamble_is_read():
    dataset = pydicom.dcmread(dicom("a", VOLUME[0], uid.ImplicitVRLittleEndian))
    dataset.preamble = None
    del dataset.file_meta
    dataset.save_as("b", implicit_vr=True)
    assert np.array_equal(read_image(Path("b")).pixels[..., 0], VOLUME[0])


@pytest.mark.parametrize("name", ["{}", "IM{}.dcm", "1.2.840.{}", "{}.png"])
def test_slices_are_ordered_by_position_whatever_their_names(name):
    folder = series("ct", VOLUME, name=name)
    Path("ct/README").write_text("no image")
    shutil.copy(folder / name.format(0), folder / "a copy")
    shutil.copy(PYDICOM / "rtplan.dcm", folder)
    for image in read_image(folder), read_in_windows(folder):
        assert np.array_equal(image.pixels[..., 0], VOLUME)
        assert (image.axes, image.spacing, image.unit) == ("ZYX", (2, 0.5, 0.25), "mm")
        assert image.notices == ()
    assert report("ct/", "-c", 2)["outputs"]["image"] == "ct_fcm2.nii.gz"


@pytest.mark.parametrize(
    ("stored", "slope", "intercept", "dtype"),
    [
        (np.uint16([[0, 4095]]), 1, -1024, "int16"),
        (np.uint16([[0, 65535]]), 1, -1024, "int32"),
        (np.int16([[-32768, 5]]), 1, -1024, "int32"),
        (np.int16([[-3, 5]]), 0.25, 10, "float32"),
    ],
)
def test_values_are_rescaled_into_a_type_that_holds_them(stored, slope, intercept, dtype):
    volume = np.stack([np.ones_like(stored), stored])
    folder = series("ct", volume, RescaleSlope=slope, RescaleIntercept=intercept)
    for image in read_image(folder), read_in_windows(folder):
        assert image.pixels.dtype == dtype
        assert np.array_equal(image.pixels[..., 0], volume.astype(float) * slope + intercept)


def test_each_slice_has_its_own_slope_and_padding_is_a_stored_value():
    for z, slope in enumerate([0.5, 2]):
        place = {"ImagePositionPatient": [0, 0, z], "PixelPaddingValue": 4}
        dicom(f"pet/{z}", np.uint16([[1, 4, 16]]), RescaleSlope=slope, RescaleIntercept=0, **place)
    image = read_image(Path("pet"))
    assert image.pixels[kept(image)].ravel().tolist() == [0.5, 8, 2, 32]


def test_a_range_of_padding_is_left_out_unless_the_user_keeps_it():
    padding = {"PixelPaddingValue": -2000, "PixelPaddingRangeLimit": -1990}
    path = dicom("a", np.int16([[-2000, -1995, -1989, 0]]), RescaleIntercept=-1024, **padding)
    assert kept(read_image(path)).tolist() == [[False, False, True, True]]
    assert read_image(path, nodata=None).valid is None


def test_negative_padding_may_be_written_as_unsigned():
    dataset = pydicom.dcmread(dicom("a", np.int16([[-2000, 7]])))
    dataset.add_new("PixelPaddingValue", "US", 2**16 - 2000)
    dataset.save_as("a")
    assert kept(read_image(Path("a"))).tolist() == [[False, True]]


@pytest.mark.parametrize(("dtype", "shown"), [("u2", [4095, 4085, 3095]), ("i2", [-1, -11, -1001])])
def test_monochrome1_is_inverted(dtype, shown):
    elements = {"PhotometricInterpretation": "MONOCHROME1", "BitsStored": 12}
    image = read_image(
        dicom("a", np.array([[0, 10, 1000]], dtype), PixelPaddingValue=0, **elements)
    )
    assert image.pixels.ravel().tolist() == shown
    assert kept(image).tolist() == [[False, True, True]]


def test_a_modality_table_is_applied():
    table = item(LUTDescriptor=[3, 0, 16])
    table.add_new("LUTData", "US", [7, 700, 7000])
    table["LUTDescriptor"].VR = "US"
    image = read_image(dicom("a", np.uint8([[2, 0, 1, 1]]), ModalityLUTSequence=[table]))
    assert image.pixels.ravel().tolist() == [7000, 7, 700, 700]


def test_a_multi_frame_file_goes_by_its_functional_groups():
    order = [3, 0, 4, 1, 2]
    own = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=[0, 0, 3 * z])],
            PixelValueTransformationSequence=[item(RescaleSlope=1, RescaleIntercept=-z)],
        )
        for z in order
    ]
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=AXIAL)],
        PixelMeasuresSequence=[item(PixelSpacing=[2, 1], SliceThickness=9)],
    )
    absent = dict.fromkeys(["PixelSpacing", "ImagePositionPatient", "ImageOrientationPatient"])
    groups = {"PerFrameFunctionalGroupsSequence": own, "SharedFunctionalGroupsSequence": [shared]}
    image = read_image(dicom("a", VOLUME[order], **groups, **absent))
    assert np.array_equal(image.pixels[..., 0], VOLUME - np.arange(5)[:, None, None])
    assert image.spacing == (3, 2, 1)


@pytest.mark.parametrize(
    ("elements", "size"),
    [
        ({"GridFrameOffsetVector": [0, 4, 8, 12, 16]}, 0.5),
        ({"SpacingBetweenSlices": 4}, 0.5),
        ({"SpacingBetweenSlices": 4, "FrameTime": 30}, None),
        ({"SliceThickness": 4}, None),
    ],
)
def test_frames_have_a_volume_only_if_they_are_slices(elements, size):
    row = report(dicom("a", VOLUME, **elements), "-c", 2)["classes"][0]
    assert row["size"] == (size and pytest.approx(size * row["pixels"]))


def test_images_at_one_place_are_channels():
    for echo in 2, 1:
        series("mr", VOLUME + echo, name=f"{3 - echo}-{{}}", EchoNumbers=echo)
    assert np.array_equal(read_image(Path("mr")).pixels, np.stack([VOLUME + 1, VOLUME + 2], -1))
    Path("mr/1-3").unlink()
    with pytest.raises(InputError, match=r"2 images at the place of .* but 1 at that of mr/2-3"):
        read_image(Path("mr"))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("key", ["AcquisitionNumber", "AcquisitionTime", "TriggerTime"])
def test_time_points_that_share_instance_numbers_keep_their_order(key):
    for time, index in itertools.product(range(2), range(5)):
        elements = {"ImagePositionPatient": [0, 0, index], key: str(120000 + time)}
        dicom(f"a/{(time + index) % 2}_{index}", VOLUME[index] + time, **elements)
    assert np.array_equal(read_image(Path("a")).pixels, np.stack([VOLUME, VOLUME + 1], axis=-1))


@pytest.mark.parametrize("key", ["TemporalPositionIndex", "DimensionIndexValues"])
def test_the_time_points_of_a_multi_frame_file_go_by_their_indices(key):
    stored = [(0, 1), (1, 0), (0, 0), (1, 1)]
    groups = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=[0, 0, index])],
            FrameContentSequence=[
                item(**{key: [1, index + 1, time + 1] if "Values" in key else time + 1})
            ],
        )
        for index, time in stored
    ]
    frames = np.stack([VOLUME[index] + time for index, time in stored])
    image = read_image(dicom("a.dcm", frames, PerFrameFunctionalGroupsSequence=groups))
    assert np.array_equal(image.pixels, np.stack([VOLUME[:2], VOLUME[:2] + 1], axis=-1))


def test_a_siemens_mosaic_is_the_volume_that_nibabel_unpacks():
    from nibabel.nicom.dicomwrappers import wrapper_from_file

    packed = Path(nibabel.__file__).parent / "nicom/tests/data/siemens_dwi_0.dcm.gz"
    Path("a").write_bytes(gzip.decompress(packed.read_bytes()))
    dataset = pydicom.dcmread("a")
    dataset.PixelData = noise(dataset.Rows, dataset.Columns, dtype=np.uint16, top=4000).tobytes()
    dataset.save_as("a")
    image, expected = read_image(Path("a")), wrapper_from_file("a")
    assert np.array_equal(image.pixels[..., 0], np.moveaxis(expected.get_data(), -1, 0))
    in_ras = np.diag([-1, -1, 1, 1]) @ expected.affine[:, [1, 0, 2, 3]]
    np.testing.assert_allclose(image.metadata.affine, in_ras, atol=1e-3)


def test_the_series_of_a_folder_are_listed_and_chosen():
    series("study", VOLUME, name="a{}", SeriesNumber=10, SeriesInstanceUID="1.1")
    series("study", VOLUME[:3] + 1, name="b{}", SeriesNumber=9, SeriesInstanceUID="1.2")
    scout = {"ImageOrientationPatient": [0, 1, 0, 0, 0, -1], "InstanceNumber": -1}
    dicom("study/scout", VOLUME[0, :4], SeriesNumber=9, SeriesInstanceUID="1.2", **scout)
    first = read_image(Path("study"))
    assert np.array_equal(first.pixels[..., 0], VOLUME[:3] + 1)
    listed = "1: CT series 9, 3 x 6 x 8; 2: CT series 9, 1 x 4 x 8; 3: CT series 10, 5 x 6 x 8"
    assert listed in first.notices[0]
    chosen = report("study", "--series", 3, "-c", 2)
    assert (chosen["shape"], chosen["warnings"]) == ([5, 6, 8], [])
    assert listed in report("study", "--series", 4, "--force", status=1)["error"]


def test_a_scout_is_not_the_first_series():
    series("study", VOLUME, SeriesNumber=2)
    dicom("study/a", VOLUME[0], SeriesNumber=1, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    assert read_image(Path("study")).shape == VOLUME.shape


def test_a_localizer_in_three_planes_is_not_the_first_series():
    series("study", VOLUME, SeriesNumber=2)
    for index, plane in enumerate([AXIAL, [0, 1, 0, 0, 0, -1], [1, 0, 0, 0, 0, -1]]):
        dicom(f"study/a{index}", VOLUME[0], SeriesNumber=1, ImageOrientationPatient=plane)
    assert read_image(Path("study")).shape == VOLUME.shape


@pytest.mark.parametrize(
    "unlike", [{"PixelSpacing": [1, 1]}, {"PhotometricInterpretation": "MONOCHROME1"}]
)
def test_unlike_views_of_one_series_are_images_of_their_own(unlike):
    dicom("views/a", VOLUME[0], ImagePositionPatient=None)
    dicom("views/b", VOLUME[1], ImagePositionPatient=None, **unlike)
    image = read_image(Path("views"))
    assert np.array_equal(image.pixels[..., 0], VOLUME[0])
    assert "holds 2 images" in image.notices[0]


def test_raw_numbers_are_not_taken_for_a_file_without_a_preamble():
    photo("a/a.png")
    np.full(99, 2, np.int32).tofile("a/classes.raw")
    assert report("a")["input"] == "a/a.png"


def test_a_disc_is_read_below_its_index():
    series("disc/DICOM/ST1/SE1", VOLUME)
    assert "Subfolders" in report("disc", status=1)["error"]
    shutil.copy(PYDICOM / "dicomdirtests/DICOMDIR", "disc")
    assert report("disc", "-c", 2)["shape"] == [5, 6, 8]
    assert "without pixels" in report("disc/DICOMDIR", status=1)["error"]


@pytest.mark.parametrize("heights", [[0, 2, 4, 8, 10], [0, 1, 2, 3.5, 5]])
def test_uneven_slices_have_no_volume_and_a_warning_says_why(heights):
    found = report(series("ct", VOLUME, heights), "-c", 2)
    assert (found["size_unit"], found["classes"][0]["size"]) == (None, None)
    gaps = np.diff(heights)
    assert f"unevenly spaced, from {gaps.min():g} to {gaps.max():g} mm" in found["warnings"][0]


def test_rounded_positions_are_even():
    heights = np.round(0.625 * np.arange(5), 1)
    assert read_image(series("ct", VOLUME, heights)).spacing[0] == pytest.approx(0.625)


def test_a_tilted_gantry_gives_the_volume_of_its_sheared_grid():
    cos, sin = 0.8, 0.6
    tilt = {"ImageOrientationPatient": [1, 0, 0, 0, cos, -sin], "PixelPaddingValue": -1500}
    volume = VOLUME.copy()
    volume[:, 0] = -1500
    found = report(series("ct", volume, **tilt), "-c", 2, "--labels")
    assert sum(row["size"] for row in found["classes"]) == pytest.approx(200 * 0.125 * 2 * cos)
    assert "pixdim finds 25.0% more" in found["notes"][0]
    assert report(series("upright", volume), "-c", 2, "--nodata", "none")["notes"] == []
    expected = [[-0.25, 0, 0, -10], [0, -0.5 * cos, 0, -20], [0, -0.5 * sin, 2, 30], [0, 0, 0, 1]]
    written = nibabel.load("ct_fcm2.nii.gz")
    np.testing.assert_allclose(written.affine, expected, atol=1e-6)
    assert (written.get_fdata()[:, 0] == -1500).all()
    again = report("ct", "-c", 2, "--truth", "ct_fcm2_labels.nii.gz", "--tag", "again")
    assert again["truth"]["accuracy"] == 1


@pytest.mark.parametrize("count", [1, 5])
def test_a_mask_with_mirrored_rows_is_read_in_windows(count):
    series("ct", VOLUME[:count])
    inside = (VOLUME[:count] > 1500).astype(np.uint8)
    for index, plane in enumerate(inside):
        place = {"ImagePositionPatient": [10, 22.5, 30 + 2 * index]}
        dicom(f"mask/{index}", plane[::-1], ImageOrientationPatient=[1, 0, 0, 0, -1, 0], **place)
    image = read_in_windows(Path("ct"), mask=Path("mask"))
    assert np.array_equal(image.valid, inside.squeeze())


def test_a_real_ct_whose_files_are_renamed():
    paths = sorted(outside_data("real/ct").glob("*.dcm"))
    Path("ct").mkdir()
    for path, name in zip(paths, "dafbec", strict=True):
        shutil.copy(path, f"ct/{name}")
    stored = np.stack([pixel_array(path) for path in paths])
    found = report("ct", "-c", 3, "--labels")
    labels = nibabel.load(found["outputs"]["labels"]).get_fdata()
    assert np.array_equal(labels.T == 0, stored == -1500)
    voxel = 0.4882812**2 * 4.22 * np.cos(np.radians(18.5))
    assert found["classes"][0]["size"] / found["counts"][0] == pytest.approx(voxel, rel=1e-5)


def test_nothing_of_the_patient_is_written_or_printed():
    series("ct", VOLUME)
    series("ct", VOLUME, name="b{}", SeriesInstanceUID="1.2.4")
    extras = "--labels", "--memberships", "--preview", "--html", "--csv", "out/a.csv"
    run = segment("ct", "-c", 2, "--out-dir", "out", *extras)
    written = {
        name: gzip.decompress(data) if ".gz" in name else data
        for name, data in files("out").items()
    }
    assert len(written) == 7
    for content in *written.values(), run.output.encode():
        assert b"secret" not in content.lower()
        assert b"19470419" not in content


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "coding", [{}, {"syntax": uid.JPEGLSLossless, "encode": imagecodecs.jpegls_encode}]
)
def test_no_cut_of_a_slice_gives_a_shorter_volume(coding):
    folder = series("ct", VOLUME[:2].view(np.uint16), name="{}.dcm", **coding)
    data = (folder / "1.dcm").read_bytes()
    for length in range(0, len(data) - 8, 13):
        (folder / "1.dcm").write_bytes(data[:length])
        with pytest.raises(InputError, match=r"ct/1\.dcm"):
            read_image(folder)


@pytest.mark.parametrize(
    ("plane", "elements", "message"),
    [
        (VOLUME[0, :5], {}, "differ in their size"),
        (VOLUME[0], {"PixelSpacing": [0.5, 0.3]}, "differ in their pixel spacing"),
        (VOLUME[0], {"PhotometricInterpretation": "MONOCHROME1"}, "differ in their photometric"),
        (VOLUME[0], {"Rows": 7}, "too short"),
        (noise(60, 8, dtype=np.int16), {"Rows": 6}, "more pixels than it declares"),
        (VOLUME[0], {"NumberOfFrames": 2}, "too short"),
    ],
)
def test_an_inconsistent_slice_is_named(plane, elements, message):
    series("ct", VOLUME)
    dicom("ct/odd", plane, ImagePositionPatient=[10, 20, 40], **elements)
    error = report("ct", status=1)["error"]
    assert "ct/odd" in error
    assert message in error


def test_a_folder_is_one_input_beside_its_pictures_and_resumes(monkeypatch):
    series("ct.v1", stripes((5, 6, 9)).astype(np.int16))
    photo("ct.v1/key.png")
    monkeypatch.chdir("ct.v1")
    arguments = ".", "-c", 2, "--skip-existing"
    written = [each["outputs"]["image"] for each in reports(*arguments)]
    assert written == ["ct.v1_fcm2.nii.gz", "key_fcm2.png"]
    assert "2 skipped" in segment(*arguments).stderr
    series(".", VOLUME)
    assert "1 segmented, 1 skipped" in segment(*arguments).stderr


def test_named_slices_keep_their_geometry_and_windows_change_nothing():
    folder = series("ct", noise(6, 64, 64, dtype=np.int16, top=900))
    whole = report(folder, "-c", 3, "-o", "a.nii", "--labels")
    cut = report(
        *folder.iterdir(), "--slices", "-c", 3, "-o", "b.nii", "--labels", "--memory", "50kB"
    )
    assert "chunks" in cut["device"]
    assert cut["classes"][0]["size"] == whole["classes"][0]["size"]
    assert Path("a_labels.nii.gz").read_bytes() == Path("b_labels.nii.gz").read_bytes()


def test_a_series_among_pictures_leaves_their_places_in_the_out_dir():
    series("mixed", VOLUME)
    photo("mixed/a.png")
    written = [each["outputs"]["image"] for each in reports("mixed", "-c", 2, "--out-dir", "out")]
    assert written == ["out/mixed_fcm2.nii.gz", "out/a_fcm2.png"]
