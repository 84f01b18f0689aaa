"""Turns stored samples into the pixels that a viewer shows. Arrays are (..., Y, X, channels)."""

from dataclasses import replace

import numpy as np

from fcmseg.arrays import Array, Mask
from fcmseg.image import Image
from fcmseg.io.metadata import Metadata
from fcmseg.windows import Window

# The EXIF and TIFF orientations that exchange rows and columns, and those that then mirror them.
TRANSPOSED = (5, 6, 7, 8)
_MIRRORED_AXES = {2: (-2,), 3: (-3, -2), 4: (-3,), 6: (-2,), 7: (-3, -2), 8: (-3,)}


def as_picture(
    pixels: Array, has_alpha: bool, largest: int, metadata: Metadata, notices: tuple[str, ...] = ()
) -> Image:
    """A picture, or the frames of an animation, whose values go up to `largest`."""
    pixels, valid = split_alpha(pixels) if has_alpha else (pixels, None)
    return Image(
        packed(pixels),
        "TYX"[1 - pixels.ndim :],
        valid,
        peak=peak_of(largest, pixels.dtype),
        channel_axis=pixels.ndim - 1 if pixels.shape[-1] > 1 else None,
        metadata=replace(metadata, rgb=pixels.shape[-1] == 3),
        notices=notices,
    )


def upright(pixels: Array, orientation: int) -> Array:
    """A view of `pixels` in which the first row is the top and the first column the left."""
    if orientation in TRANSPOSED:
        pixels = pixels.swapaxes(-3, -2)
    return np.flip(pixels, _MIRRORED_AXES.get(orientation, ()))


def stored_window(window: Window, shape: tuple[int, ...], orientation: int) -> Window:
    """Where a window of the upright image, which has this shape, is stored."""
    spans = list(window)
    for axis in (axis + 1 for axis in _MIRRORED_AXES.get(orientation, ())):
        spans[axis] = slice(shape[axis] - window[axis].stop, shape[axis] - window[axis].start)
    return (*spans[:-2], spans[-1], spans[-2]) if orientation in TRANSPOSED else tuple(spans)


def packed(pixels: Array) -> Array:
    """In C order and the machine's byte order, copied only if need be."""
    return np.ascontiguousarray(pixels, pixels.dtype.newbyteorder("="))


def split_alpha(pixels: Array, index: int = -1) -> tuple[Array, Mask | None]:
    """The other channels, and where alpha is not 0 (None if that is everywhere)."""
    shown = pixels[..., index] != 0
    others = np.empty((*shown.shape, pixels.shape[-1] - 1), pixels.dtype)
    # Copying channel by channel is several times faster than np.delete.
    for place, channel in enumerate(np.delete(np.arange(pixels.shape[-1]), index)):
        others[..., place] = pixels[..., channel]
    return others, None if shown.all() else shown


def with_alpha(palette: Array) -> Array:
    """`palette` with a last column that makes every class opaque."""
    return np.pad(palette, ((0, 0), (0, 1)), constant_values=full_scale(palette.dtype))


def is_grey(colours: Array) -> bool:
    """Whether red, green and blue are equal throughout."""
    return all(np.array_equal(colours[..., 0], colours[..., other]) for other in (1, 2))


def full_scale(dtype: np.dtype[np.generic]) -> float:
    return 1.0 if dtype.kind == "f" else np.iinfo(dtype.str).max


def peak_of(largest: int, dtype: np.dtype[np.generic]) -> float | None:
    """`Image.peak` for a file whose values go up to `largest`."""
    return float(largest) if dtype.kind == "u" and largest < full_scale(dtype) else None


def cmyk_to_rgb(inks: Array, icc: bytes | None) -> Array:
    """Through the file's profile if it has one, and as ideal inks otherwise."""
    if icc and icc[16:20] == b"CMYK" and inks.dtype.kind == "u":
        return _to_srgb(inks, icc, "cmyk")
    scale = full_scale(inks.dtype)
    rgb = np.empty((*inks.shape[:-1], 3), inks.dtype)
    for row in np.ndindex(inks.shape[:-2]):
        light = scale - inks[row].astype(np.float64)
        values = light[:, :3] * light[:, 3:] / scale
        rgb[row] = values if inks.dtype.kind == "f" else np.rint(values)
    return rgb


def lab_to_rgb(lab: Array, signed: bool) -> Array:
    """Integer CIE L*a*b*, with a* and b* either signed or offset by half their range."""
    import imagecodecs

    if signed:
        half = 1 << (8 * lab.itemsize - 1)
        lab = lab ^ np.array([0, half, half], lab.dtype)
    return _to_srgb(lab, imagecodecs.cms_profile("lab4"), "lab")


def _to_srgb(pixels: Array, profile: bytes, space: str) -> Array:
    import imagecodecs

    rgb = imagecodecs.cms_transform(
        packed(pixels).reshape(-1, *pixels.shape[-2:]),
        profile,
        imagecodecs.cms_profile("srgb"),
        colorspace=space,
        outcolorspace="rgb",
        outdtype=pixels.dtype,
    )
    return np.reshape(rgb, (*pixels.shape[:-1], 3))
