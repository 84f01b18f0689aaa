"""The mixture's accuracy on real images with reference labels, at its default settings."""

import numpy as np
import pytest

import fcmseg
from fcmseg.io.input import read_image
from fcmseg.report.truth import score
from tests.data import outside_data
from tests.io.helpers import read_labels

DATA = outside_data("truth")


def labelled(kind, count):
    """Each image of a kind, with its channels last, and its truth."""
    truths = sorted(DATA.glob(f"{kind}/*_truth.*"))
    assert len(truths) == count
    for path in truths:
        image = read_image(path.with_name(path.name.replace("_truth", "")), nodata=None)
        yield image.pixels, read_labels(path, image)


def gmm(pixels, clusters, **options):
    return fcmseg.segment(pixels, clusters, "gmm", channel_axis=-1, **options).labels


def test_brains():
    shares = [
        (gmm(x, 3, mask=truth) == truth)[truth > 0].mean() for x, truth in labelled("brain", 3)
    ]
    assert np.mean(shares) >= 0.78


def test_land_cover():
    scores = [score(gmm(x, 4) * (truth > 0), truth) for x, truth in labelled("bands", 3)]
    assert np.mean([each["accuracy"] for each in scores]) >= 0.90


def test_nuclei():
    pairs = [(gmm(x, 2) == 2, truth > 0) for x, truth in labelled("nuclei", 59)]
    assert np.mean([2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in pairs]) >= 0.88


@pytest.mark.parametrize(("kind", "target"), [("bands", 0.96), ("rock", 0.94)])
def test_ten_marked_pixels_a_class(kind, target):
    rng, shares = np.random.default_rng(0), []
    for pixels, truth in labelled(kind, 3):
        for _ in range(10):
            marks = np.zeros_like(truth)
            for number in 1, 2, 3, 4:
                marks.flat[rng.choice(np.flatnonzero(truth == number), 10, replace=False)] = number
            mask = truth if kind == "rock" else None
            labels = gmm(pixels, 4, train=marks, mask=mask, smoothing="auto")
            shares.append((labels == truth)[truth != marks].mean())
    assert np.mean(shares) >= target
