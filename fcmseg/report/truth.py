"""Agreement of a label map with a reference that numbers its classes in its own way."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from fcmseg.arrays import Array
from fcmseg.records import record
from fcmseg.threads import blocks

# Pixels are counted this many at a time, which bounds the temporary arrays.
COUNTED_PIXELS = 1 << 18
# An object spans at most this share of the image's longest side. A class is spread over it.
MAX_OBJECT_SPAN = 0.5


class Boxes(NamedTuple):
    """The bounding box of each true value."""

    values: Array
    low: Array  # (values, axes)
    high: Array

    def merged(self) -> "Boxes":
        """Return one box for each distinct value."""
        order = np.argsort(self.values, kind="stable")
        values, firsts = np.unique(self.values[order], return_index=True)
        low = np.minimum.reduceat(self.low[order], firsts)
        return Boxes(values, low, np.maximum.reduceat(self.high[order], firsts))


@record
class Confusion:
    """A sparse confusion matrix: how many pixels have each pair of a label and a true value."""

    labels: Array
    values: Array
    counts: Array
    boxes: Boxes

    @classmethod
    def of(cls, labels: Array, truth: Array, corner: Sequence[int] = (0,)) -> Self:
        """Count two arrays of one shape, which start at `corner`. Label 0 is left out."""
        shape = labels.shape
        labels, truth = labels.reshape(-1), truth.reshape(-1)
        parts = []
        for span in blocks(len(labels), COUNTED_PIXELS):
            kept = np.flatnonzero(labels[span])
            true = truth[span][kept]
            values, keys = _pair_keys(labels[span][kept], true)
            keys, counts = np.unique(keys, return_counts=True)
            # The two ends of each run along the last axis are enough for a box.
            rows = (span.start + kept) // shape[-1]
            is_end = np.ones(len(kept), bool)
            is_break = (true[1:] != true[:-1]) | (rows[1:] != rows[:-1])
            is_end[1:-1] = is_break[1:] | is_break[:-1]
            ends = np.transpose(np.unravel_index(span.start + kept[is_end], shape)) + corner
            boxes = Boxes(true[is_end], ends, ends).merged()
            parts.append(cls(keys & 0xFFFF, values[keys >> 16], counts, boxes))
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
        totals = np.bincount(places, counts).astype(np.int64)
        boxes = Boxes(*map(np.concatenate, zip(*(part.boxes for part in parts), strict=True)))
        return cls(keys & 0xFFFF, values[keys >> 16], totals, boxes.merged())

    def numbers_objects(self, shape: tuple[int, ...], classes: int) -> bool:
        """Return whether the truth has 0 for a background, and a number for each object on it."""
        values, low, high = self.boxes
        if len(values) <= max(classes, 2) or 0 not in values:
            return False
        spans = (high - low + 1)[values != 0].max(axis=1)
        return bool(np.median(spans) <= MAX_OBJECT_SPAN * max(shape))

    def as_foreground(self) -> Self:
        """Return the matrix of a truth that is 1 wherever this one is not 0."""
        return self.merged([replace(self, values=(self.values != 0).astype(np.uint8))])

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
