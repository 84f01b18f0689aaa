import numpy as np
import pytest

from fcmseg.bench import peers


@pytest.mark.parametrize(
    "library",
    [*peers.FCM_PEERS, *peers.KMEANS_PEERS, peers.INTELEX, *peers.OTSU_PEERS],
    ids=lambda library: library.name,
)
def test_each_peer_gives_centers_and_their_labels(library):
    module = pytest.importorskip(library.module)
    points = np.r_[40:61, 190:211].repeat(3).astype(np.uint8)[:, None]
    iterations = [20] if library in peers.FCM_PEERS else []
    centers, labels = library.call(module, points, 2, *iterations)
    assert centers[labels] == pytest.approx(np.where(points < 128, 50, 200), abs=0.1)


def test_libimagequant_gives_colours_and_their_labels():
    module = pytest.importorskip(peers.LIBIMAGEQUANT.module)
    points = np.array([[10, 200, 30], [250, 5, 90]], np.uint8).repeat(30, axis=0)
    centers, labels = peers.LIBIMAGEQUANT.call(module, points, 2)
    assert centers[labels].tolist() == points.tolist()
