"""Agreement of a label map with a reference that numbers or colours its classes in its own way."""

from typing import Any

import numpy as np

from fcmseg.arrays import Array
from fcmseg.errors import InputError


def score(labels: Array, truth: Array) -> dict[str, Any]:
    """Match classes to the truth's one to one, so that the most pixels agree, and score them.

    `truth` has the shape of `labels`, with or without a last axis of channels. Each of its values
    is a class, 0 too. Pixels with label 0, or whose truth is not finite, are left out.

    `dice` and `matched` have an entry for each label from 1 to the largest. A class with no
    partner has Dice 0 and the match None. `missed` counts the truth's classes with no partner.
    """
    found, values = _compared_pixels(labels, truth)
    expected, examples = _number_rows(values)
    classes = int(labels.max())
    pairs, overlaps = np.unique(expected * classes + (found - 1), return_counts=True)
    columns, rows = np.divmod(pairs, classes)
    partners = _best_partners(rows, columns, overlaps, classes)
    agree = partners[rows] == columns
    sizes = np.bincount(rows, overlaps)[rows] + np.bincount(columns, overlaps)[columns]
    dice = np.zeros(classes)
    dice[rows[agree]] = 2 * overlaps[agree] / sizes[agree]
    return {
        "accuracy": int(overlaps[agree].sum()) / len(found),
        "dice": dice.tolist(),
        "matched": [
            examples[partner].squeeze().tolist() if partner < len(examples) else None
            for partner in partners
        ],
        "missed": len(examples) - int(agree.sum()),
        "pixels": len(found),
    }


def _compared_pixels(labels: Array, truth: Array) -> tuple[Array, Array]:
    """The labels, shape (n,), and the truth, shape (n, channels), where both have a class."""
    if truth.shape == labels.shape:
        truth = truth[..., np.newaxis]
    if truth.shape[:-1] != labels.shape:
        raise InputError(
            f"The truth has shape {truth.shape}, but the image has {labels.shape} without its "
            "channels. Give --truth a label image on the same grid."
        )
    compared = (labels != 0) & np.isfinite(truth).all(axis=-1)
    if not compared.any():
        raise InputError(
            "The truth has no value at any segmented pixel. Check that it belongs to this image."
        )
    return labels[compared], truth[compared]


def _number_rows(values: Array) -> tuple[Array, Array]:
    """Each row's index among the distinct rows, and those rows.

    Goes channel by channel, since `np.unique` along an axis compares rows slowly.
    """
    numbers = _ranks(values[:, 0])
    for channel in values.T[1:]:
        ranks = _ranks(channel)
        numbers = _ranks(numbers * (ranks.max() + 1) + ranks)
    places = np.empty(numbers.max() + 1, np.intp)
    places[numbers] = np.arange(len(numbers))
    return numbers, values[places]


def _ranks(values: Array) -> Array:
    return np.searchsorted(np.unique(values), values)


def _best_partners(rows: Array, columns: Array, overlaps: Array, classes: int) -> Array:
    """The column matched to each row; one beyond all of `columns` where there is none.

    The table is sparse, since a truth may have as many values as pixels.
    """
    from scipy.sparse import csr_array, eye_array, hstack
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    # The solver matches every row and takes 0 for no edge. So each row gets a spare column that
    # is worth 1, and each overlap is worth 1 more than its pixels.
    table = csr_array((overlaps + 1, (rows, columns)), shape=(classes, int(columns.max()) + 1))
    padded = csr_array(hstack([table, eye_array(classes)]))
    return np.asarray(min_weight_full_bipartite_matching(padded, maximize=True)[1])
