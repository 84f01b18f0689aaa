"""Reads FreeSurfer's MGH and MGZ volumes, whose voxels are laid out as those of NIfTI are."""

from typing import Any

from nibabel.freesurfer.mghformat import DATA_OFFSET, MGHHeader

from fcmseg.io.formats import GZIP
from fcmseg.io.formats.nifti import NiftiReader
from fcmseg.io.metadata import with_affine
from fcmseg.io.reader import RawArray, Request, too_short


class MghReader(NiftiReader):
    """Reads a volume whole. Its frames are channels."""

    def read_header(self, request: Request) -> None:
        self.is_zipped = request.read(2) == GZIP
        with self.open() as stream:
            block = stream.read(DATA_OFFSET)
        if len(block) < DATA_OFFSET:
            raise too_short()
        # The check would refuse the codes that newer FreeSurfers put beside the version.
        header: Any = MGHHeader(block, check=False)
        shape = tuple(map(int, header.get_data_shape()))
        if not all(shape):
            raise ValueError("it declares no voxels")
        self.describe(RawArray(DATA_OFFSET, shape[::-1], header.get_data_dtype()))
        self.header = with_affine(self.header, header.get_affine().astype(float))
