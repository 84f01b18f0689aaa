"""A bias field is a smooth gain that multiplies an image, and a haze that is added to it.

The gain's logarithm and the haze are polynomials in space, shared by all channels and frames.
"""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.legendre import legvander

from fcmseg.arrays import Array, Floats
from fcmseg.core.chunks import Chunk
from fcmseg.core.features import pixel_rows
from fcmseg.image import Image, Window
from fcmseg.threads import CACHE_VALUES, Threads, blocks

GAIN, HAZE = 0, 1


@dataclass(frozen=True, eq=False)
class BiasField:
    """The field of one image, whose pixels are `gain * brightness * corrected + haze`."""

    box: Array  # (axes, 2): the coordinates that map to -1 and 1; the field is constant beyond
    # The logarithm of the gain, and the haze: Legendre coefficients, with an axis for each axis.
    polynomials: Floats
    limits: Floats  # (2, 2): the least and the greatest value of each
    brightness: float = 1.0

    @property
    def is_flat(self) -> bool:
        """Whether removing the field changes no value."""
        return self.brightness == 1 and not self.limits.any()

    def remove(self, pixels: Array, window: Window, threads: Threads) -> Array:
        """Return the corrected values, as floats, of a window whose channels are last."""
        dtype = np.result_type(pixels.dtype, np.float32)
        *outer, inner = (
            legvander(np.interp(np.arange(at.start, at.stop), ends, (-1, 1)), terms - 1)
            for at, ends, terms in zip(window, self.box, self.polynomials.shape[1:], strict=True)
        )
        rows = self.polynomials
        for axis, factors in enumerate(outer, 1):
            rows = np.moveaxis(np.tensordot(factors, rows, (1, axis)), 0, axis)
        rows = rows.reshape(2, -1, inner.shape[1]).astype(dtype)
        columns, limits = inner.T.astype(dtype, order="C"), self.limits.astype(dtype)
        source = pixels.reshape(-1, *pixels.shape[-2:])
        corrected = np.empty(source.shape, dtype)

        def values(part: int, span: slice) -> Array:
            if not limits[part].any():
                return np.zeros((), dtype)
            # Not a matrix product, whose rounding can depend on a pixel's place in the window.
            terms = map(np.multiply, rows[part, span].T[..., np.newaxis], columns)
            return np.asarray(sum(terms, dtype.type(0)).clip(*limits[part])[..., np.newaxis])

        def correct(span: slice) -> None:
            with np.errstate(over="ignore"):  # pixels that are left out
                factors = np.exp(-values(GAIN, span)) / dtype.type(self.brightness)
                np.multiply(source[span] - values(HAZE, span), factors, out=corrected[span])

        threads.map(correct, blocks(len(source), max(CACHE_VALUES // 2 // source[0].size, 1)))
        return corrected.reshape(pixels.shape)


def corrected_rows(
    image: Image, window: Window, field: BiasField | None, gray: bool, threads: Threads
) -> Chunk:
    """Return a row for each pixel of a window, grey if asked, with any bias field removed."""
    rows = pixel_rows(image.pixels, image.valid, gray, threads).finite(threads)
    if field is None:
        return rows
    corrected = field.remove(rows.values.reshape(*image.shape, -1), window, threads)
    return rows._replace(values=corrected.reshape(rows.values.shape))
