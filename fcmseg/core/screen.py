"""What screening decided about an image's values: the part that a model keeps, and the counts."""

from typing import Any, NamedTuple, Self

import numpy as np

from fcmseg.arrays import Array
from fcmseg.records import record


class Fill(NamedTuple):
    """A value that marks no data, though no file says so."""

    value: tuple[float, ...]  # one for each channel
    by_band: bool = False  # whether it counts in any channel alone, or only in all at once

    @property
    def scalar(self) -> float | None:
        """The value, if it is the same in every channel."""
        return self.value[0] if len(set(self.value)) == 1 else None

    def row(self, dtype: np.dtype[Any]) -> Array:
        """Return the value as pixels of this type hold it."""
        return np.array(self.value, dtype)


@record
class Screen:
    """The decisions that a fit was made under. A model applies them to other images too."""

    fills: tuple[Fill, ...] = ()
    empty_bands: tuple[int, ...] = ()  # counted from 0
    strays: int = 0  # the pixels that were kept out of the fit

    def to_dict(self) -> dict[str, Any]:
        """Return the decisions in JSON's types, with bands counted from 1."""
        return {
            "fill": [{"value": list(value), "by_band": by_band} for value, by_band in self.fills],
            "empty_bands": [band + 1 for band in self.empty_bands],
            "strays": self.strays,
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any], dtype: str, channels: int) -> Self:
        """Return what `to_dict` stored, or raise an error such as KeyError or ValueError."""
        rows = [np.array(each["value"], dtype).reshape(channels) for each in stored["fill"]]
        fills = zip(rows, (bool(each["by_band"]) for each in stored["fill"]), strict=True)
        bands = tuple(int(band) - 1 for band in stored["empty_bands"])
        if not {*bands} < {*range(channels)}:
            raise ValueError(f"its empty bands are {stored['empty_bands']}")
        return cls(
            tuple(Fill(tuple(row.tolist()), by) for row, by in fills), bands, int(stored["strays"])
        )


@record
class Findings:
    """What screening found in one image, in pixels."""

    fills: tuple[tuple[Fill, int], ...] = ()
    incomplete: int = 0  # those that lack some bands, and are labelled from the rest
    empty_bands: tuple[int, ...] = ()  # counted from 0
    translucent: int = 0
    has_alpha: bool = False
    # Whether many values are negative, as in a CT, so that 0 cannot stand for no data.
    is_signed: bool = False

    @property
    def nodata(self) -> float | None:
        """The fill value that an output should give to the pixels that are left out, if any."""
        return next((fill.scalar for fill, _ in self.fills if fill.scalar is not None), None)

    @property
    def is_plain(self) -> bool:
        """Whether every value of every pixel that is kept counts alike."""
        return not (self.incomplete or self.empty_bands or self.translucent)

    def notes(self) -> list[str]:
        """Return a line for each decision, with the option that turns it off."""
        notes = []
        for fill, pixels in self.fills:
            values = fill.value if fill.scalar is None else [fill.scalar]
            value = ", ".join(
                f"{each:.7g}" if isinstance(each, float) else str(each) for each in values
            )
            what = "Passed over in some bands of" if fill.by_band else "Left out"
            notes.append(
                f"{what} {_pixels(pixels)}: the fill value {value}. Keep it with --nodata none."
            )
        if self.empty_bands:
            bands = f"band{'s' * (len(self.empty_bands) > 1)} {_ranges(self.empty_bands)}"
            notes.append(f"Passed over {bands}, which had no data.")
        if self.incomplete:
            notes.append(
                f"Labelled {_pixels(self.incomplete)} with gaps from the other bands. "
                "Leave such pixels out with --gaps drop."
            )
        if self.translucent:
            notes.append(
                f"Weighed {_pixels(self.translucent)} by alpha, which the output keeps. "
                "Take them as opaque with --transparency cut."
            )
        return notes


def stray_note(strays: int) -> str:
    """Return the line that says how many pixels a fit passed over."""
    return (
        f"Kept {_pixels(strays)} out of the fit as strays, such as hot pixels, and labelled them. "
        "Fit them too with --outliers keep."
    )


def _pixels(count: int) -> str:
    return f"{count:,} pixel{'s' * (count != 1)}"


def _ranges(bands: tuple[int, ...]) -> str:
    """Return rising indices as numbers from 1, with runs as ranges: "3, 7-9"."""
    runs = np.split(np.add(bands, 1), np.flatnonzero(np.diff(bands) > 1) + 1)
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs)
