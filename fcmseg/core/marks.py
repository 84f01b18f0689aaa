"""Marked pixels: a few of each class, from which the classes are taken instead of being sought."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from fcmseg.arrays import Array, Floats
from fcmseg.core.chunks import Chunk
from fcmseg.core.features import FeatureMap
from fcmseg.errors import InputError
from fcmseg.options import MAX_CLUSTERS, MAX_NUMBER
from fcmseg.records import record
from fcmseg.threads import CACHE_VALUES, blocks


class Moments(NamedTuple):
    """The total weight, the mean and the covariance of some points."""

    size: float
    mean: Floats
    covariance: Floats

    @classmethod
    def of(cls, points: Floats, weights: Floats) -> "Moments":
        """Return the moments of (n, d) points, which are all 0 if there are none."""
        size = float(weights.sum())
        shares = weights / (size or 1)
        mean = shares @ points
        return cls(size, mean, ((points - mean).T * shares) @ (points - mean))

    def joined(self, other: "Moments") -> "Moments":
        """Return the moments of both sets of points, by Chan's formula, which does not cancel."""
        size, gap = self.size + other.size, other.mean - self.mean
        share = other.size / (size or 1)
        own = self.covariance + share * np.outer(gap, gap)
        return Moments(size, self.mean + share * gap, (1 - share) * own + share * other.covariance)


ByNumber = dict[int, Moments]
# Calls a function with each window's marked rows and their numbers, wherever the window is read.
Marks = Callable[[Callable[[Chunk, Array], ByNumber]], Iterable[ByNumber]]


@record
class MarkedClasses:
    """The marked pixels of each class, in feature space and by rising number."""

    numbers: tuple[int, ...]
    lost: list[int]  # the numbers whose marks all lie on pixels that are left out
    sizes: Floats
    means: Floats
    covariances: Floats

    @classmethod
    def of(cls, marks: Marks, features: FeatureMap) -> "MarkedClasses":
        """Return the classes that the marks name, or raise InputError if they cannot be used."""
        found = _joined(marks(partial(_moments_by_number, features)))
        numbers = tuple(sorted(number for number in found if found[number].size))
        if len(numbers) < 2:
            raise InputError(
                f"--train marks {'only one class' if numbers else 'no pixel'} where the image has "
                "data. Mark some pixels of each class with its number, and leave the rest 0."
            )
        columns = zip(*(found[each] for each in numbers), strict=True)
        return cls(numbers, sorted(found.keys() - numbers), *map(np.array, columns))


def check_numbers(numbers: Array) -> None:
    """Raise InputError unless these distinct marks, none of which is 0, can number classes."""
    wrong = numbers[(numbers != np.rint(numbers)) | (numbers < 1) | (numbers > MAX_NUMBER)]
    if len(wrong):
        raise InputError(
            f"--train marks a pixel with {wrong[0]}, but a class's number is a whole number from 1 "
            f"to {MAX_NUMBER}. Give a label map with one channel, and not a picture in colours."
        )
    if len(numbers) > MAX_CLUSTERS:
        raise InputError(f"--train marks over {MAX_CLUSTERS} classes. Give a label map.")


def _moments_by_number(features: FeatureMap, rows: Chunk, numbers: Array) -> ByNumber:
    def of_span(span: slice) -> ByNumber:
        check_numbers(distinct := np.unique(numbers[span]))
        part = rows.part(span)
        points = features.to_features(part.compacted().values)
        kept = numbers[span] if part.valid is None else numbers[span][part.valid]
        members = {int(number): points[kept == number] for number in distinct}
        return {number: Moments.of(own, np.ones(len(own))) for number, own in members.items()}

    return _joined(map(of_span, blocks(len(numbers), CACHE_VALUES // rows.values.shape[1])))


def _joined(parts: Iterable[ByNumber]) -> ByNumber:
    total: ByNumber = {}
    for part in parts:
        for number, moments in part.items():
            total[number] = total[number].joined(moments) if number in total else moments
        check_numbers(np.array(list(total)))
    return total
