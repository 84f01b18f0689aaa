"""Any window of a file holds what the same part of the whole image does."""

import itertools

import numpy as np
import pytest
import rasterio
import tifffile

from fcmseg.image import Image, header_of, shape_of
from fcmseg.io.input import open_input, read_image
from fcmseg.io.tiling import Tiling
from fcmseg.threads import blocks
from tests.io.helpers import kept, noise, selection

RGB, GREY, VOLUME = noise(45, 70, 3), noise(45, 70, dtype="uint16"), noise(5, 45, 70)
TILED = {"tile": (16, 32), "compression": "zlib"}
TIFFS = {
    "plain": (GREY, {}),
    "big-endian": (GREY, {"byteorder": ">"}),
    "bigtiff": (GREY, {"bigtiff": True, **TILED}),
    "raw tiles": (GREY, {"tile": (16, 16), "byteorder": ">"}),
    "strips": (GREY, {"rowsperstrip": 7, "compression": "lzw", "predictor": True}),
    "floats": (GREY.astype("f4"), {"predictor": True, **TILED}),
    "12 bits": (GREY >> 4, {"bitspersample": 12, "rowsperstrip": 8}),
    "1 bit": (GREY > 30_000, {"rowsperstrip": 8}),
    "jpeg": (RGB, {"tile": (16, 32), "compression": "jpeg"}),
    "planes": (np.moveaxis(RGB, -1, 0), {"photometric": "rgb", "planarconfig": 2, **TILED}),
    "alpha": (noise(45, 70, 4) * (GREY > 9000)[..., None], {"extrasamples": [2], **TILED}),
    "cmyk": (noise(45, 70, 4), {"photometric": "separated", **TILED}),
    "palette": (RGB[..., 0], {"colormap": noise(3, 256, dtype="uint16"), **TILED}),
    "min-is-white": (GREY, {"photometric": "miniswhite"}),
    "pages": (VOLUME, TILED),
    "deep tiles": (VOLUME, {"tile": (2, 16, 16), "volumetric": True, "compression": "zlib"}),
    "imagej": (noise(3, 2, 45, 70), {"imagej": True, "metadata": {"axes": "ZCYX"}}),
    "ome": (noise(2, 1, 5, 45, 70), {"ome": True, "metadata": {"axes": "CTZYX"}, **TILED}),
    "one row": (noise(1, 70), TILED),
} | {f"orientation {n}": (RGB, {"extratags": [(274, 3, 1, n, True)], **TILED}) for n in range(2, 9)}


def assert_windows_match(path, **how):
    whole = read_image(path, **how)
    large = open_input(selection(path, **how))
    assert (large.held_bytes, large.decode_bytes, large.obstacle) == (0, 0, None)
    large.load()
    for name in "shape", "axes", "spacing", "peak", "channel_axis", "notices":
        assert getattr(large.header, name) == getattr(whole, name), name
    sides = (2, 2, 19, 27)[-len(whole.shape) :]
    for window in itertools.product(*map(blocks, whole.shape, sides)):
        part = large.read(window)
        np.testing.assert_array_equal(part.pixels, whole.pixels[window], strict=True)
        assert np.array_equal(kept(part), kept(whole)[window])


@pytest.mark.parametrize("kind", TIFFS)
def test_tiff(tmp_path, kind):
    pixels, options = TIFFS[kind]
    tifffile.imwrite(tmp_path / "a.tif", pixels, **options)
    assert_windows_match(tmp_path / "a.tif")


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_pages_that_were_appended(tmp_path, compression):
    for page in VOLUME:
        tifffile.imwrite(tmp_path / "a.tif", page, append=True, compression=compression)
    assert_windows_match(tmp_path / "a.tif")


@pytest.mark.filterwarnings("ignore:Dataset has no geotransform")
@pytest.mark.parametrize("compress", ["jpeg", "zstd"])
def test_gdal_s_masks_and_overviews(tmp_path, compress):
    size = {"height": 45, "width": 70, "count": 3, "dtype": "uint8"}
    tiles = {"tiled": True, "blockxsize": 16, "blockysize": 16, "compress": compress}
    with rasterio.open(tmp_path / "a.tif", "w", **size, **tiles) as file:
        file.write(np.moveaxis(RGB, -1, 0))
        file.write_mask(GREY > 9000)
        file.build_overviews([2])
    assert not kept(read_image(tmp_path / "a.tif")).all()
    assert_windows_match(tmp_path / "a.tif")


@pytest.mark.parametrize(
    "array", [RGB, np.asfortranarray(RGB), VOLUME > 99, GREY.astype(">f8"), GREY.ravel()]
)
def test_npy(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    assert_windows_match(tmp_path / "a.npy")


def test_the_mask_of_a_thin_volume(tmp_path):
    np.save(tmp_path / "a.npy", RGB)
    np.save(tmp_path / "mask.npy", RGB > 99)
    assert_windows_match(tmp_path / "a.npy", channel_axis=None, mask=tmp_path / "mask.npy")


@pytest.mark.parametrize(
    ("shape", "chunk_shape"),
    [
        ((20_000, 20_001), (512, 512)),
        ((20_000, 300_001), (1, 300_001)),
        ((20_000, 20_001), (7, 20_001)),
        ((900, 2001, 2001), (100, 100, 100)),
        ((90_001, 33, 35), (1, 1, 1)),
    ],
)
def test_windows_keep_to_the_budget_and_hold_whole_tiles(shape, chunk_shape):
    image = header_of(Image.from_array(RGB), shape)
    tiling = Tiling.plan(image, chunk_shape, 300_000_000)
    assert tiling.work_bytes <= 150_000_000
    assert sum(np.prod(shape_of(window)) for window in tiling.windows) == np.prod(shape)
    for side, tile, length in zip(tiling.window_shape[-2:], tiling.tile, shape[-2:], strict=True):
        assert tile % 16 == 0
        assert side == length or side % tile == 0
