"""One window of an image with its labels, from which every output is made."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import numpy as np

from fcmseg.arrays import Array, is_on_card
from fcmseg.image import Image, Window, full_scale, shape_of, shifted, whole
from fcmseg.records import record
from fcmseg.threads import CACHE_VALUES, blocks


@record(eq=False)
class Labelled:
    """This is one window of an image with its labels. An image in memory is a single window."""

    image: Image
    window: Window
    labels: Array
    # Takes flat indices within the window. Its rows are 0 for pixels that are left out.
    memberships_at: Callable[[slice | Array], Array]
    # Takes some pixels and their window in the image, and returns them without their bias.
    correct: Callable[[Image, Window], Array]
    # The number of each pixel's object, if objects were sought.
    objects: Array | None = None

    def on_host(self) -> "Labelled":
        """Return the window with NumPy's arrays in place of any that lie on a GPU."""
        if not (is_on_card(self.labels) or is_on_card(self.image.pixels)):
            return self
        return replace(
            self,
            image=replace(self.image, pixels=np.asarray(self.image.pixels)),
            labels=np.asarray(self.labels),
            memberships_at=lambda pixels: np.asarray(self.memberships_at(pixels)),
        )

    def painted(self, table: Array) -> Array:
        """Return `table[labels]`, where the table has a row for each label from 0."""
        if is_on_card(self.labels):
            return cast(Array, cast(Any, self.labels).beside(table)[self.labels])
        labels = self.labels.reshape(-1)
        painted = np.empty((len(labels), table.shape[1]), table.dtype)
        for span in blocks(len(labels), CACHE_VALUES):
            table.take(labels[span], axis=0, out=painted[span], mode="clip")
        return painted.reshape(*self.labels.shape, -1)

    def corrected(self, part: Window | None = None) -> Array:
        """Return the values of the window, or of a part of it, as float32 without their bias."""
        part = part or whole(self.labels.shape)
        values = self.correct(self.image.crop(part), shifted(part, self.window))
        return np.where(self.labels[part][..., np.newaxis] != 0, values, 0).astype(
            np.float32, copy=False
        )

    def alpha(self, part: Window) -> Array:
        """Return the input's opacity in a part of the window."""
        alpha, dtype = self.image.alpha, self.image.pixels.dtype
        return np.full(shape_of(part), full_scale(dtype), dtype) if alpha is None else alpha[part]

    def memberships(self, part: Window | None = None) -> Array:
        """Return the memberships of the window, or of a part of it, along a last axis."""
        shape = self.labels.shape
        if part is None:
            return self.memberships_at(slice(None)).reshape(*shape, -1)
        first, last = np.ravel_multi_index([[span.start, span.stop - 1] for span in part], shape)
        pixels: slice | Array = slice(first, last + 1)
        if last - first + 1 > math.prod(shape_of(part)):  # they are not one run
            pixels = np.ravel(np.ravel_multi_index(tuple(np.ogrid[part]), shape))
        return self.memberships_at(pixels).reshape(*shape_of(part), -1)
