"""Names for the array types that cross module boundaries, and what suits NumPy."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
# In quotes, since NumPy takes 6 ms to load it, and the papers' seeding draws nothing.
Random: TypeAlias = "np.random.Generator"

# NumPy is slow along rows this short, so they are taken a channel at a time.
FEW_CHANNELS = 8


class OnCard:
    """The base of `CardArray`, which lies on a GPU and stands in for a NumPy array."""


def is_on_card(array: object) -> bool:
    return isinstance(array, OnCard)
