"""Reads DICOM through pydicom: `frames` has the headers, `stacks` the geometry, `reader` the rest.

Nothing that could name a patient leaves this package: of a header, only numbers that describe the
pixels are kept, and the modality.
"""

import warnings

warnings.filterwarnings("ignore", "The DICOM readers are highly experimental")  # says nibabel
# pydicom remarks on flaws in any element, and quotes its value.
warnings.filterwarnings("ignore", category=UserWarning, module=r"pydicom\.")
