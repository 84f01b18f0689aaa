"""SimpleITK finds the outputs on the grid on which it finds the input, with the same numbers."""

import nibabel
import numpy as np
import pytest
import SimpleITK
import tifffile

from tests.cli.helpers import report, stripes
from tests.io.dicom import dicom, series

# It differs along every axis, so that any turn or mirror shows.
CLASSES = (stripes((4, 6, 9)) + np.arange(6)[:, None] // 4 + np.arange(4)[:, None, None] // 3) % 3
VOLUME = (100 + 100 * CLASSES).astype(np.int16)
OBLIQUE = [0.6, 0.8, 0, 0, 0, -1]


def check(source, expected):
    found = report(source, "-c", 3, "--labels")
    values = SimpleITK.GetArrayFromImage(expected)
    ranks = np.searchsorted(np.unique(values), values) + 1
    for kind, numbers in ("image", values), ("labels", ranks):
        written = SimpleITK.ReadImage(found["outputs"][kind])
        assert np.array_equal(SimpleITK.GetArrayFromImage(written), numbers)
        for get in "GetOrigin", "GetSpacing", "GetDirection":
            assert getattr(written, get)() == pytest.approx(getattr(expected, get)(), abs=1e-4)


@pytest.mark.parametrize("orientation", [[1, 0, 0, 0, 1, 0], [1, 0, 0, 0, 0.8, -0.6]])
def test_a_dicom_series(orientation):
    series(
        "ct", VOLUME, ImageOrientationPatient=orientation, RescaleSlope=1, RescaleIntercept=-1024
    )
    check("ct", SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames("ct")))


def test_a_dicom_slice():
    dicom("a.dcm", VOLUME[0], ImageOrientationPatient=OBLIQUE, SpacingBetweenSlices=3)
    check("a.dcm", SimpleITK.ReadImage("a.dcm"))


@pytest.mark.parametrize(
    ("array", "direction"),
    [(VOLUME, [0.6, 0, 0.8, 0.8, 0, -0.6, 0, -1, 0]), (VOLUME[0], [0.6, -0.8, 0.8, 0.6])],
)
def test_nrrd(array, direction):
    image = SimpleITK.GetImageFromArray(array)
    image.SetSpacing((0.5, 2, 3)[: array.ndim])
    image.SetOrigin((7, -8, 9)[: array.ndim])
    image.SetDirection(direction)
    SimpleITK.WriteImage(image, "a.nrrd", useCompression=True)
    check("a.nrrd", image)


@pytest.mark.parametrize("dialect", [{}, {"imagej": True}, {"ome": True}])
def test_a_label_tiff_holds_numbers_and_not_colours(dialect):
    tifffile.imwrite(
        "a.tif",
        VOLUME.astype(np.uint16),
        photometric="minisblack",
        metadata={"axes": "ZYX"},
        **dialect,
    )
    labels = SimpleITK.ReadImage(report("a.tif", "-c", 3, "--labels")["outputs"]["labels"])
    assert np.array_equal(SimpleITK.GetArrayFromImage(labels), CLASSES + 1)


@pytest.mark.parametrize("memory", ["1GB", "400B"])
def test_x_stays_x_from_tiff_to_nifti_and_back(memory):
    sizes = {"axes": "ZYX", "PhysicalSizeX": 500, "PhysicalSizeY": 2000, "PhysicalSizeZ": 3000}
    tifffile.imwrite("a.ome.tif", VOLUME, photometric="minisblack", metadata=sizes)
    report("a.ome.tif", "-c", 3, "-o", "b.nii", "--memory", memory)
    assert nibabel.load("b.nii").header.get_zooms() == (0.5, 2, 3)
    report("b.nii", "-c", 3, "-o", "c.tif", "--memory", memory.replace("400", "700"))
    for name in "b.nii", "c.tif":
        assert np.array_equal(SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(name)), VOLUME)


@pytest.mark.parametrize("memory", ["1GB", "6kB"])
@pytest.mark.parametrize("code", ["LPS", "LAS", "RAI", "LIA", "SRP"])
@pytest.mark.parametrize("orientation", [[1, 0, 0, 0, 1, 0], [1, 0, 0, 0, 0.96, -0.28]])
def test_a_truth_that_itk_saved_in_any_orientation_fits(orientation, code, memory):
    series("ct", VOLUME, ImageOrientationPatient=orientation)
    scan = SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames("ct"))
    SimpleITK.WriteImage(SimpleITK.DICOMOrient(scan, code), "turned.nrrd")
    for image, truth in ("ct", "turned.nrrd"), ("turned.nrrd", "ct"):
        found = report(image, "-c", 3, "--truth", truth, "--memory", memory)
        assert found["truth"]["accuracy"] == 1
