"""Images whose regions are known, and the checks that every result must pass."""

import numpy as np
from scipy import ndimage

COLOURS = np.array([[40, 70, 130], [210, 60, 50], [210, 60, 50], [90, 200, 110]], np.uint8)


def shapes(shape=(120, 180)):
    """A background, two discs of one colour, and a slanted ground."""
    y, x = np.ogrid[0 : 1 : shape[0] * 1j, 0 : 1.5 : shape[1] * 1j]
    truth = np.where(y > 0.7 + 0.1 * x, 3, 0).astype(np.uint8)
    for number, middle in (1, 0.4), (2, 1.1):
        truth[(y - 0.35) ** 2 + (x - middle) ** 2 < 0.05] = number
    return truth


def painted(truth, noise=4):
    grain = np.random.default_rng(0).integers(0, 2 * noise + 1, (*truth.shape, 3), np.uint8)
    return COLOURS[truth] + grain


def wrong_pixels(labels, truth):
    """How many pixels lie off their region's main true one. There must be as many of each."""
    kept = labels != 0
    table = np.zeros((labels.max() + 1, truth.max() + 1), int)
    np.add.at(table, (labels[kept], truth[kept]), 1)
    assert labels.max() == table.any(axis=0).sum()
    return table.sum() - table.max(axis=1).sum()


def assert_connected(labels):
    boxes = ndimage.find_objects(labels)
    pieces = [ndimage.label(labels[box] == number)[1] for number, box in enumerate(boxes, 1)]
    assert set(pieces) == {1}
