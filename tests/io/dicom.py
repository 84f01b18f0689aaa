"""Makes DICOM files as scanners write them."""

from pathlib import Path

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate

AXIAL = [1, 0, 0, 0, 1, 0]
PATIENT = {
    "PatientName": "Secret^Person",
    "PatientID": "SECRET-4711",
    "PatientBirthDate": "19470419",
    "InstitutionName": "Secret Clinic",
    "SeriesDescription": "Secret protocol",
    "StudyInstanceUID": "1.2.826.19470419",
}


def item(**elements):
    dataset = Dataset()
    dataset.update({key: value for key, value in elements.items() if value is not None})
    return dataset


def dicom(path, pixels, syntax=uid.ExplicitVRLittleEndian, encode=None, samples=1, **elements):
    """Write a CT of one or more frames. An element that is None is left out."""
    *frames, rows, columns = pixels.shape[: pixels.ndim - (samples > 1)]
    usual = {
        "SOPClassUID": uid.CTImageStorage,
        "SOPInstanceUID": uid.generate_uid(),
        "SeriesInstanceUID": "1.2.3",
        "Modality": "CT",
        "Rows": rows,
        "Columns": columns,
        "NumberOfFrames": frames[0] if frames else None,
        "SamplesPerPixel": samples,
        "PlanarConfiguration": 0 if samples > 1 else None,
        "PhotometricInterpretation": "RGB" if samples > 1 else "MONOCHROME2",
        "BitsAllocated": 8 * pixels.itemsize,
        "BitsStored": 8 * pixels.itemsize,
        "PixelRepresentation": int(pixels.dtype.kind == "i"),
        "PixelSpacing": [0.5, 0.25],
        "ImageOrientationPatient": AXIAL,
        "ImagePositionPatient": [10, 20, 30],
    }
    dataset = item(**PATIENT | usual | elements)
    dataset.HighBit = dataset.BitsStored - 1
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    if encode:
        dataset.PixelData = encapsulate(
            [bytes(encode(each)) for each in (pixels if frames else [pixels])]
        )
    else:
        dataset.PixelData = pixels.tobytes()
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return Path(path)


def series(folder, volume, heights=None, name="{}", **elements):
    """Write a slice to a file, with names and instance numbers in no order."""
    heights = 30 + 2 * np.arange(len(volume)) if heights is None else heights
    numbers = np.random.default_rng(1).permutation(len(volume))
    for number, height, plane in zip(numbers.tolist(), heights, volume, strict=True):
        place = {"ImagePositionPatient": [10, 20, float(height)], "InstanceNumber": number}
        dicom(Path(folder, name.format(number)), plane, **place | elements)
    return Path(folder)
