import numpy as np
import pytest

from fcmseg.bench import peers


@pytest.mark.parametrize(
    "library",
    [*peers.FCM_PEERS, *peers.KMEANS_PEERS, *peers.OTSU_PEERS],
    ids=lambda library: library.name,
)
def test_each_peer_gives_centers_and_their_labels(library):
    module = pytest.importorskip(library.module)
    points = np.r_[40:61, 190:211].repeat(3).astype(np.uint8)[:, None]
    iterations = [20] if library in peers.FCM_PEERS else []
    centers, labels = library.call(module, points, 2, *iterations)
    assert centers[labels] == pytest.approx(np.where(points < 128, 50, 200), abs=0.1)
