"""Agreement of a label map with a reference that numbers its classes in its own way."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fcmseg.arrays import Array
from fcmseg.threads import blocks

# Pixels are counted this many at a time, which bounds the temporary arrays.
COUNTED_PIXELS = 1 << 18


@dataclass(frozen=True)
class Confusion:
    """A sparse confusion matrix: how many pixels have each pair of a label and a true value."""

    labels: Array
    values: Array
    counts: Array

    @classmethod
    def of(cls, labels: Array, truth: Array) -> Self:
        """Count two arrays of one shape. Pixels with label 0 are left out."""
        labels, truth = labels.reshape(-1), truth.reshape(-1)
        parts = []
        for span in blocks(len(labels), COUNTED_PIXELS):
            kept = labels[span] != 0
            values, keys = _pair_keys(labels[span][kept], truth[span][kept])
            keys, counts = np.unique(keys, return_counts=True)
            parts.append(cls(keys & 0xFFFF, values[keys >> 16], counts))
        return cls.merged(parts)

    @classmethod
    def merged(cls, parts: list[Self]) -> Self:
        """Return the sum of several matrices, such as those of an image's windows."""
        labels, truth, counts = (
            np.concatenate([getattr(part, name) for part in parts])
            for name in ("labels", "values", "counts")
        )
        values, keys = _pair_keys(labels, truth)
        keys, places = np.unique(keys, return_inverse=True)
        return cls(keys & 0xFFFF, values[keys >> 16], np.bincount(places, counts).astype(np.int64))

    def score(self, classes: int) -> dict[str, Any]:
        """Match the classes to the true values one to one, so that most pixels agree, and score.

        `dice` and `matched` have an entry for each class. One with no partner has Dice 0 and the
        match None. `missed` counts the true values with no partner.
        """
        values, columns = np.unique(self.values, return_inverse=True)
        rows, overlaps = self.labels - 1, self.counts
        partners = _best_partners(rows, columns, overlaps, classes)

        agree = partners[rows] == columns
        sizes = np.bincount(rows, overlaps)[rows] + np.bincount(columns, overlaps)[columns]
        dice = np.zeros(classes)
        dice[rows[agree]] = 2 * overlaps[agree] / sizes[agree]
        return {
            "accuracy": int(overlaps[agree].sum()) / int(overlaps.sum()),
            "dice": dice.tolist(),
            "matched": [values[each].item() if each < len(values) else None for each in partners],
            "missed": len(values) - int(agree.sum()),
            "pixels": int(overlaps.sum()),
        }


def score(labels: Array, truth: Array) -> dict[str, Any]:
    """Return the scores of `Confusion.score` for a whole label map and its truth."""
    return Confusion.of(labels, truth).score(int(labels.max()))


def _pair_keys(labels: Array, truth: Array) -> tuple[Array, Array]:
    """Return the distinct true values, and keys of a value's rank above a 16-bit label."""
    values = np.unique(truth)
    return values, np.searchsorted(values, truth) << 16 | labels


def _best_partners(rows: Array, columns: Array, overlaps: Array, classes: int) -> Array:
    """Return the column that is matched to each row, or one beyond all where there is none.

    The table is sparse, since a truth may have as many values as pixels.
    """
    from scipy.sparse import csr_array, eye_array, hstack
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    # The solver matches every row and takes 0 for no edge. So each row gets a spare column that
    # is worth 1, and each overlap is worth 1 more than its pixels.
    table = csr_array((overlaps + 1, (rows, columns)), shape=(classes, int(columns.max()) + 1))
    padded = csr_array(hstack([table, eye_array(classes)]))
    return np.asarray(min_weight_full_bipartite_matching(padded, maximize=True)[1])
