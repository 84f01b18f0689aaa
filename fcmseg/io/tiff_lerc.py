"""Decodes LERC tiles and strips together with their masks, which tifffile drops.

GDAL stores NaN and transparency in those masks alone, so without them both would read as 0.
"""

from typing import Any

import numpy as np
from tifffile import COMPRESSION

from fcmseg.arrays import Array
from fcmseg.io.samples import full_scale


def restore_masks(page: Any) -> None:
    """Replace the decoder of a tifffile page, if it is compressed with LERC."""
    if page.compression != COMPRESSION.LERC:
        return
    locate = page.decode

    def decode(data: bytes | None, index: int, **_: Any) -> tuple[Array | None, Any, Any]:
        _nothing, place, shape = locate(None, index)
        return None if data is None else _decode(data, shape), place, shape

    page.decode = decode


def _decode(data: bytes, shape: tuple[int, ...]) -> Array:
    """`shape` is depth, rows, columns and samples."""
    import imagecodecs

    values, masks = imagecodecs.lerc_decode(data, masks=True)
    depth, _, columns, samples = shape
    if masks is not None and masks.ndim == 3:
        # Bands with masks of their own are stored one after another.
        values, masks = np.moveaxis(values, 0, -1), np.moveaxis(masks, 0, -1)
    elif masks is not None:
        values, masks = np.atleast_3d(values), np.atleast_3d(masks)
    if masks is not None and values.dtype.kind == "f":
        values = np.where(masks, values, np.nan)
    if values.dtype == np.uint8 and np.atleast_3d(values).shape[-1] == samples - 1:
        alpha = np.full(values.shape[:2], full_scale(values.dtype), np.uint8)
        values = np.dstack([values, alpha if masks is None else alpha * masks[..., 0]])
    return np.reshape(values, (depth, -1, columns, samples))
