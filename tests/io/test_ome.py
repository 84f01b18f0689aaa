"""An OME image is read once, whole and calibrated, however it is spread over files."""

from pathlib import Path

import numpy as np
import pytest
import tifffile

from fcmseg.io.input import read_image
from tests.cli.conftest import in_empty_folder
from tests.cli.helpers import report, reports, segment
from tests.io.helpers import noise, read_in_windows

__all__ = ["in_empty_folder"]

STACKS = noise(2, 3, 6, 8, dtype=np.uint16, top=4000)
ROOT = '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"'


def image_xml(size, planes):
    """An image whose planes are each a file's name and a page."""
    data = "".join(
        f'<TiffData IFD="{page}" FirstZ="{z}" PlaneCount="1">'
        f'<UUID FileName="{name}.ome.tif">urn:uuid:{name}</UUID></TiffData>'
        for z, (name, page) in enumerate(planes)
    )
    return (
        '<Image><Pixels DimensionOrder="XYZCT" Type="uint16" SizeX="8" SizeY="6" SizeZ="3" '
        f'SizeC="1" SizeT="1" PhysicalSizeX="{size}" PhysicalSizeY="{size}" PhysicalSizeZ="5">'
        f'<Channel SamplesPerPixel="1"/>{data}</Pixels></Image>'
    )


def write(name, pages, body, **options):
    xml = f'{ROOT} UUID="urn:uuid:{name}">{body}</OME>'
    path = Path(f"{name}.ome.tif")
    tifffile.imwrite(
        path, pages, description=xml, metadata=None, photometric="minisblack", **options
    )
    return path


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_each_position_is_its_own_files_series(compression):
    body = "".join(image_xml(p + 1, [(f"p{p}", z) for z in range(3)]) for p in range(2))
    paths = [write(f"p{p}", STACKS[p], body, compression=compression) for p in range(2)]
    for p, path in enumerate(paths):
        for image in read_image(path), read_in_windows(path):
            assert np.array_equal(image.pixels[..., 0], STACKS[p])
            assert (image.spacing, image.notices) == ((5, p + 1, p + 1), ())
    assert len(reports(".", "-c", 2)) == 2


def spread(master):
    """Write a stack with a file for each plane. `master` is the only file to describe it."""
    body = image_xml(2, [(f"z{z}", 0) for z in range(3)])
    pointer = f'<BinaryOnly MetadataFile="{master}" UUID="urn:uuid:m"/>' if master else body
    if master == "a.companion.ome":
        Path(master).write_text(f'{ROOT} UUID="urn:uuid:m">{body}</OME>')
    bodies = [body if master == f"z{z}.ome.tif" else pointer for z in range(3)]
    return [write(f"z{z}", STACKS[0, z], bodies[z]) for z in range(3)]


@pytest.mark.parametrize("master", [None, "a.companion.ome", "z0.ome.tif"])
def test_a_stack_over_several_files_is_segmented_once(master):
    paths = spread(master)
    for image in *map(read_image, paths), *map(read_in_windows, paths):
        assert np.array_equal(image.pixels[..., 0], STACKS[0])
        assert (image.spacing, image.notices) == ((5, 2, 2), ())
    arguments = ".", "-c", 2, "--skip-existing"
    before = report(*arguments)
    assert "skipped" in segment(*arguments).stdout
    with tifffile.TiffFile(paths[2]) as tiff:
        text = tiff.pages.first.description
    tifffile.imwrite(paths[2], STACKS[1, 2], description=text, metadata=None)
    assert report(*arguments)["centers"] != before["centers"]
    assert "is an input" in report(paths[0], "-o", paths[1], "--force", status=1)["error"]


@pytest.mark.parametrize("lost", ["a.companion.ome", "z0.ome.tif"])
def test_a_missing_file_is_not_passed_over_in_silence(lost):
    paths = spread("a.companion.ome")
    Path(lost).unlink()
    image = read_image(paths[1])
    assert np.array_equal(image.pixels[..., 0], STACKS[0, 1])
    assert "missing" in image.notices[0]


def test_a_cut_sibling_is_an_error():
    paths = spread(None)
    with tifffile.TiffFile(paths[2]) as tiff:
        end = tiff.pages.first.dataoffsets[0] + 50
    paths[2].write_bytes(paths[2].read_bytes()[:end])
    assert "truncated" in report(paths[0], status=1)["error"]


@pytest.mark.parametrize(("bits", "peak"), [(12, 4095), (16, 65535), (8, 65535)])
def test_significant_bits_give_the_peak_unless_the_values_exceed_it(bits, peak):
    metadata = {"axes": "CYX", "SignificantBits": bits, "Channel": {"Name": ["DAPI", "GFP", "A<1"]}}
    tifffile.imwrite("a.ome.tif", STACKS[0], photometric="minisblack", metadata=metadata)
    found = report("a.ome.tif", "-c", 2, "--bands", "3,1")
    assert found["peak"] == peak
    assert found["bands"] == [{"number": 3, "name": "A<1"}, {"number": 1, "name": "DAPI"}]
    again = report(found["outputs"]["image"], "-c", 2)
    assert (again["peak"], [band["name"] for band in again["bands"]]) == (peak, ["A<1", "DAPI"])
