"""The pixels that a page shows, gathered window by window: few enough that any page is small."""

from typing import Self

import numpy as np

from fcmseg.arrays import Array
from fcmseg.core.features import luma
from fcmseg.image import Image, Window
from fcmseg.model import Model
from fcmseg.pipeline.labelled import Labelled
from fcmseg.records import record
from fcmseg.report.grid import Grid
from fcmseg.threads import blocks

# Three megabytes hold a plane of a million pixels, even one of pure noise in 1,024 classes.
PLANE_PIXELS = range(256 * 256, 1_000_000)
STACK_PIXELS, MIN_PIXELS = 4_000_000, 1 << 18
MAX_PLANES, LONGEST_SIDE = 512, 4096
MAX_HISTOGRAMS = 12
UNCERTAINTY_STEPS = 50
# What drawing a page takes for each pixel shown, beside its values.
DRAWING_BYTES = 32
VALUES_AT_ONCE = 1 << 19


@record
class Shown:
    """This says which pixels a page shows, and which layers of them it needs.

    The layers are "labels", "uncertainty" for fuzzy classes, "grey" where classes follow the luma,
    and channels by their index.
    """

    grid: Grid
    charted: tuple[int, ...]  # the channels that get a histogram
    has_grey: bool
    fuzzy_classes: int  # 0 for hard ones

    @classmethod
    def plan(cls, header: Image, model: Model, memory: int) -> Self:
        """Choose as many pixels as a page can bear, and as half of the memory budget can."""
        bands = np.delete(np.arange(header.channels), model.screen.empty_bands)
        spread = np.linspace(0, len(bands) - 1, min(len(bands), MAX_HISTOGRAMS))
        pixel_bytes = (
            DRAWING_BYTES + min(header.channels, MAX_HISTOGRAMS + 3) * header.pixels.itemsize
        )
        grid = Grid.over(
            header,
            pixels=min(STACK_PIXELS, max(MIN_PIXELS, memory // 2 // pixel_bytes)),
            plane_pixels=PLANE_PIXELS,
            planes=MAX_PLANES,
            longest_side=LONGEST_SIDE,
        )
        has_grey = header.channels > 1 and (model.gray or model.rule.thresholds is not None)
        charted = () if has_grey and model.gray else bands[spread.round().astype(int)].tolist()
        return cls(grid, tuple(charted), has_grey, len(model.centers) * model.rule.is_fuzzy)

    def take(self, labelled: Labelled) -> tuple[Window, dict[str | int, Array]]:
        """Return the part of the grid that lies in a window, and each layer's values there."""
        part, mesh = self.grid.within(labelled.window)
        image, labels = labelled.image, labelled.labels[mesh]
        channels = {*self.charted, *range(min(image.channels, 3))}
        layers: dict[str | int, Array] = {each: image.pixels[..., each][mesh] for each in channels}
        layers["labels"] = labels
        if self.has_grey:
            layers["grey"] = np.zeros(labels.shape, image.pixels.dtype)
        if self.fuzzy_classes:
            layers["uncertainty"] = np.zeros(labels.shape, np.uint8)

        for span in blocks(labels.size, VALUES_AT_ONCE // max(image.channels, self.fuzzy_classes)):
            kept = span.start + np.flatnonzero(labels.reshape(-1)[span])
            places = np.unravel_index(kept, labels.shape)
            pixels = tuple(axis.ravel()[own] for axis, own in zip(mesh, places, strict=True))
            if self.has_grey:
                layers["grey"][places] = luma(image.pixels[pixels])
            if self.fuzzy_classes and len(kept):
                flat = np.asarray(np.ravel_multi_index(pixels, image.shape))
                layers["uncertainty"][places] = _uncertainty(labelled.memberships_at(flat))
        return part, layers


def _uncertainty(memberships: Array) -> Array:
    """Return the second-largest membership over the largest, which means the same at every c."""
    winners = np.arange(len(memberships)), memberships.argmax(axis=1)
    largest = memberships[winners]
    memberships[winners] = 0
    second = memberships[winners[0], memberships.argmax(axis=1)]
    return np.asarray(np.rint(second / largest * UNCERTAINTY_STEPS))
