"""`fcmseg.segment` on Dask arrays."""

import pickle

import dask.array as da
import numpy as np
import pytest

from fcmseg import InputError, OptionError, segment
from tests.pipeline.helpers import disc, noisy, scene


@pytest.mark.parametrize("dtype", ["uint8", "float32", "bool"])
@pytest.mark.parametrize("channel_axis", [0, -1])
def test_lazy_results_equal_those_in_memory(dtype, channel_axis):
    pixels = scene() > 100 if dtype == "bool" else scene(dtype=dtype)
    pixels = np.moveaxis(pixels, -1, channel_axis)
    how = {"mask": disc(), "channel_axis": channel_axis}
    whole = segment(pixels, 3, **how)
    lazy = segment(da.from_array(pixels, [2 if n == 3 else 97 for n in pixels.shape]), 3, **how)
    assert lazy.labels.chunks == ((97, 97, 9), (97, 97, 97, 40))
    np.testing.assert_allclose(lazy.centers, whole.centers, atol=255e-5)
    np.testing.assert_array_equal(lazy.labels.compute(), whole.labels, strict=True)
    np.testing.assert_allclose(lazy.image.compute(), whole.image, atol=255e-5, strict=True)
    np.testing.assert_allclose(lazy.memberships().compute(), whole.memberships(), atol=1e-4)
    pieces = (np.vstack(list(each.membership_pieces())) for each in (lazy, whole))
    np.testing.assert_allclose(*pieces, atol=1e-4)
    assert lazy.counts.tolist() == whole.counts.tolist()
    assert lazy.psnr == pytest.approx(whole.psnr)
    assert lazy.validity == pytest.approx(whole.validity, rel=1e-3)


def test_the_fit_reads_each_block_once_and_labels_only_what_is_asked_for():
    reads = []
    source = da.from_array(scene(channels=1), 120)
    watched = source.map_blocks(lambda block: reads.append(1) or block, meta=source._meta)
    labels = segment(watched, 3).labels
    assert len(reads) == 6
    labels[:10, :10].compute()
    assert len(reads) == 7


def test_masked_arrays_and_lazy_masks():
    pixels = scene(channels=1)
    hidden = da.ma.masked_greater(da.from_array(pixels, 90), 200)
    labels = segment(hidden, 3, "kmeans", mask=da.from_array(disc(), 70)).labels.compute()
    assert np.array_equal(labels > 0, disc() & (pixels <= 200))


@pytest.mark.parametrize("chunks", [(97, 120), (20, 331)])
def test_sfcm_labels_chunks_with_a_halo_as_it_labels_the_whole(chunks):
    pixels = noisy()
    hidden = da.ma.masked_greater(da.from_array(pixels, chunks), 240)
    lazy = segment(hidden, 3, "sfcm", mask=disc())
    whole = segment(pixels, model=lazy.model, mask=disc() & (pixels <= 240))

    assert not lazy.model.by_value
    np.testing.assert_array_equal(lazy.labels.compute(), whole.labels, strict=True)
    np.testing.assert_array_equal(lazy.memberships().compute(), whole.memberships())
    assert lazy.counts.tolist() == whole.counts.tolist()
    assert lazy.validity == pytest.approx(whole.validity)


def test_refusals():
    array = da.from_array(scene(channels=1), 100)
    with pytest.raises(InputError, match="compute_chunk_sizes"):
        segment(array[array > 50])
    with pytest.raises(InputError, match="mask has shape"):
        segment(array, mask=np.ones((3, 3)))
    with pytest.raises(InputError, match="Every pixel is left out"):
        segment(array, mask=np.zeros(array.shape))
    with pytest.raises(OptionError, match="no memberships"):
        segment(array, 3, "kmeans").memberships()


@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
@pytest.mark.parametrize("algo", ["fcm", "kmeans"])
def test_a_result_survives_pickling(wrap, algo):
    result = segment(wrap(scene()), 3, algo)
    copy = pickle.loads(pickle.dumps(result))

    assert np.array_equal(np.asarray(copy.labels), np.asarray(result.labels))
    assert copy.validity == result.validity
