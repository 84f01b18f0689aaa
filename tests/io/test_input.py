"""An input gives the same pixels whole and in windows, and says what memory that takes."""

import os
import pickle
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nibabel
import numpy as np
import PIL.Image
import pytest
import tifffile

from fcmseg.errors import InputError
from fcmseg.image import whole
from fcmseg.io.file import NamedBytes
from fcmseg.io.formats.png import PngReader
from fcmseg.io.formats.tiff import segments
from fcmseg.io.input import open_input
from fcmseg.io.reader import RawArray
from fcmseg.io.tiling import Windows
from tests.data import ROOT
from tests.io.helpers import appended, encoded, kept, noise, npy, read_in_windows, selection, tiff

RGB, INSIDE = noise(45, 70, 3), noise(45, 70) > 99
WINDOWS = Windows((45, 70), (16, 32))
ENCODERS = {
    "png": lambda pixels: encoded(pixels, "PNG"),
    "tif": lambda pixels: tiff(pixels, tile=(16, 16), compression="zlib"),
    "npy": npy,
}


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def stored(name, pixels):
    Path(name).write_bytes(ENCODERS[name[-3:]](pixels))
    return Path(name)


def opened(*sources, **fields):
    return open_input(selection(*sources, **fields))


@pytest.mark.parametrize("mask", ENCODERS)
@pytest.mark.parametrize("second", ENCODERS)
@pytest.mark.parametrize("first", ENCODERS)
def test_any_mix_of_formats_is_stacked_masked_and_cut_to_its_bands(first, second, mask):
    grey = noise(45, 70, top=9)
    sources = stored(f"a.{first}", RGB), stored(f"b.{second}", grey)
    source = opened(*sources, mask=stored(f"m.{mask}", INSIDE), bands=(4, 1), nodata=3)
    held = [RGB.nbytes + INSIDE.size, 2 * grey.size, INSIDE.size]
    is_held = [kind == "png" for kind in (first, second, mask)]
    assert source.held_bytes == np.dot(held, is_held)
    assert (source.obstacle is None) == (not any(is_held))
    assert source.header.pixels.shape == (45, 70, 2)
    windows = [*WINDOWS, whole((45, 70))]
    with ThreadPoolExecutor(4) as pool:
        for window, part in zip(windows, pool.map(source.read, windows), strict=True):
            assert np.array_equal(part.pixels, np.dstack([grey, RGB[..., 0]])[window])
            assert np.array_equal(kept(part), (INSIDE & (grey != 3))[window])


def test_a_picture_is_decoded_late_and_once_and_never_copied(monkeypatch):
    calls, decode = [], PngReader.decode
    monkeypatch.setattr(PngReader, "decode", lambda self: calls.append(1) or decode(self))
    source = opened(stored("a.png", RGB))
    assert (source.header.shape, source.chunk_shape, calls) == ((45, 70), (1, 1), [])
    source.load()
    assert np.shares_memory(source.read().pixels, source.read(WINDOWS[1]).pixels)
    assert calls == [1]


def test_loading_makes_a_provisional_header_exact():
    first, second = map(PIL.Image.fromarray, noise(2, 5, 6))
    source = opened(NamedBytes("a", encoded(first, "GIF", save_all=True, append_images=[second])))
    assert source.header.channels == 3
    source.load()
    assert source.header.pixels.shape == (2, 5, 6, 1)


@pytest.mark.parametrize("kind", ENCODERS)
def test_a_true_label_means_the_same_in_every_window(kind):
    """The one colour that is not grey lies beyond the first part that is looked through."""
    truth = np.full((600, 700, 3), 7, np.uint8)
    image = stored("a.npy", truth[..., 0])
    corner = whole((2, 2))
    assert (
        opened(image, truth=stored(f"t.{kind}", truth)).read_side("truth", corner).values == 7
    ).all()
    truth[-1, -1] = 1, 2, 3
    source = opened(image, truth=stored(f"t.{kind}", truth))
    assert (source.read_side("truth", corner).values == 0x070707).all()
    assert source.read_side("truth", whole((600, 700))).values[-1, -1] == 0x010203


@pytest.mark.parametrize(("channels", "message"), [(1, "fractions"), (2, "2 channels")])
def test_a_flaw_anywhere_in_the_truth_is_found_before_the_work(channels, message):
    truth = np.ones((600, 700, channels), np.float32)
    truth[-1, -1, -1] = 1.5
    source = opened(stored("a.npy", truth[..., 0]), truth=stored("t.npy", truth))
    with pytest.raises(InputError, match=rf"t\.npy .*{message}"):
        source.load()


def test_it_pickles_as_its_selection_and_reopens_once(monkeypatch):
    source = opened(stored("a.png", RGB), mask=stored("m.tif", INSIDE))
    source.load()
    sent, other_run = pickle.dumps(source), pickle.dumps(opened(Path("a.png")))
    assert len(sent) < 1000
    monkeypatch.chdir("/")
    arrived = pickle.loads(sent)
    assert pickle.loads(sent) is arrived is not pickle.loads(other_run)
    part = arrived.read(WINDOWS[4])
    assert np.array_equal(part.pixels, RGB[WINDOWS[4]])
    assert np.array_equal(part.valid, INSIDE[WINDOWS[4]])


@pytest.mark.parametrize("kind", ENCODERS)
def test_pipes_are_read_once(kind):
    for name, pixels in ("image", RGB), ("mask", INSIDE):
        os.mkfifo(name)
        content = ENCODERS[kind](pixels)
        threading.Thread(target=Path(name).write_bytes, args=[content], daemon=True).start()
    source = opened(Path("image"), mask=Path("mask"))
    assert source.held_bytes > RGB.nbytes
    for each in source, pickle.loads(pickle.dumps(source)):
        for window in WINDOWS:
            assert np.array_equal(each.read(window).pixels, RGB[window])
            assert np.array_equal(each.read(window).valid, INSIDE[window])


def test_nodata_in_some_bands_is_marked_in_every_window():
    bands = RGB.astype(np.int16)
    bands[0], bands[10:40, 5, 1] = -9999, -9999
    source = opened(stored("a.npy", bands), nodata=-9999)
    for window in WINDOWS:
        part, lacks = source.read(window), bands[window] == -9999
        assert np.array_equal(kept(part), ~lacks.all(axis=-1))
        gaps = np.zeros_like(lacks) if part.gaps is None else part.gaps
        assert np.array_equal(gaps[kept(part)], lacks[kept(part)])


def test_an_oversized_strip_is_an_obstacle_but_a_tile_of_many_planes_is_none():
    tifffile.imwrite("a.tif", np.ones((5000, 5000), "u1"), rowsperstrip=5000, compression="zlib")
    source = opened(Path("a.tif"))
    assert (source.held_bytes, source.decode_bytes) == (0, 50_000_000)
    assert "smaller tiles" in source.obstacle
    planes = {"planarconfig": "separate", "photometric": "minisblack", "compression": "zlib"}
    tifffile.imwrite("b.tif", np.ones((300, 256, 256), "u1"), tile=(256, 256), **planes)
    assert opened(Path("b.tif")).obstacle is None


def test_pages_that_are_stored_in_different_ways_are_held():
    pages = noise(2, 45, 70)
    Path("a.tif").write_bytes(appended(pages[0], compression="zlib"))
    tifffile.imwrite("a.tif", pages[1], append=True, tile=(16, 16))
    assert "irregular" in opened(Path("a.tif")).obstacle
    assert np.array_equal(read_in_windows(Path("a.tif")).pixels[..., 0], pages)


def test_narrow_windows_of_many_planes_share_their_reads(monkeypatch):
    bands = noise(200, 64, 1000, dtype=np.uint16)
    tifffile.imwrite("a.tif", bands, photometric="minisblack", planarconfig="separate")
    source, windows = opened(Path("a.tif")), Windows((64, 1000), (64, 64))
    sizes, read = [], RawArray.read

    def counted(self, stream, window):
        values = read(self, stream, window)
        sizes.append(values.nbytes * (values.shape[-1] == 1000))
        return values

    monkeypatch.setattr(RawArray, "read", counted)
    for order in windows, reversed(windows):
        for window in order:
            assert np.array_equal(source.read(window).pixels, np.moveaxis(bands, 0, -1)[window])
        if order is windows:
            assert bands.nbytes <= sum(sizes) <= 3 * bands.nbytes


@pytest.mark.parametrize("cutting", [{"rowsperstrip": 128}, {"tile": (128, 128)}])
@pytest.mark.parametrize("room", ["ample", "small", "none"])
def test_small_windows_of_many_planes_decode_each_segment_once(monkeypatch, cutting, room):
    bands = noise(140, 150, 140, dtype=np.uint16)
    planes = {"planarconfig": "separate", "photometric": "minisblack", "compression": "zlib"}
    tifffile.imwrite("a.tif", bands, byteorder=">", **planes, **cutting)
    if room == "small":
        monkeypatch.setattr(segments, "_MAX_SPILL_BYTES", 1_000_000)
    elif room == "none":
        monkeypatch.setattr(tempfile, "tempdir", "missing")
    source, windows, calls = opened(Path("a.tif")), Windows((150, 140), (48, 80)), []
    stored = source._sources[0].reader._stored
    decode = stored._decode
    stored._decode = lambda data, index, **how: calls.append(index) or decode(data, index, **how)
    with ThreadPoolExecutor(2) as pool:
        for window, part in zip(windows, pool.map(source.read, windows), strict=True):
            assert np.array_equal(part.pixels, np.moveaxis(bands, 0, -1)[window])
    assert (len(calls) == len(set(calls))) == (room == "ample")


MEASURE_DECODING = """
import pathlib, re, sys
from fcmseg.io.file import Selection
from fcmseg.io.input import open_input
def memory(key):
    status = pathlib.Path("/proc/self/status").read_text()
    return 1024 * int(re.search(key + r":\\s*(\\d+)", status)[1])
source = open_input(Selection(sources=(pathlib.Path(sys.argv[1]),)))
estimate, before = source.decode_bytes, memory("VmRSS")
source.load()
print((memory("VmHWM") - before) / estimate)
"""


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *[("a.png", "L"), ("a.png", "RGB"), ("a.png", "RGBA"), ("a.jpg", "RGB")],
        *[("a.jpg", "CMYK"), ("a.gif", "P"), ("a.bmp", "RGB"), ("a.webp", "RGB"), ("a.nii", "L")],
    ],
)
def test_decode_bytes_is_near_the_true_peak(name, mode):
    picture = PIL.Image.fromarray(RGB).convert(mode).resize((3000, 2500), PIL.Image.NEAREST)
    if name == "a.nii":
        nibabel.Nifti1Image(np.asarray(picture, np.int16), np.eye(4)).to_filename(name)
    else:
        picture.save(name, compress_level=1, method=0)
    command = [sys.executable, "-c", MEASURE_DECODING, Path(name).absolute()]
    share = float(subprocess.run(command, capture_output=True, check=True, cwd=ROOT).stdout)
    assert 0.5 < share < 1.2


@pytest.mark.parametrize("loads_first", [True, False])
def test_a_band_marked_as_alpha_is_judged_once(loads_first):
    """It varies only away from the diagonal, along which it is sampled for windows."""
    bands = noise(2400, 2400, 4)
    bands[..., 3][np.abs(np.subtract.outer(range(2400), range(2400))) < 300] = 255
    tifffile.imwrite("a.tif", bands)
    source = opened(Path("a.tif"), channel_axis=-1)
    if loads_first:
        source.load()
    image = source.read()
    source.load()
    assert image.channels == source.header.channels == source.read(WINDOWS[0]).channels
    assert image.channels == (3 if loads_first else 4)
