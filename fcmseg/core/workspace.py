"""Keeps samples on a device for as long as one image is worked on."""

from collections.abc import Callable
from contextlib import closing
from functools import partial, reduce

import numpy as np

from fcmseg.arrays import Floats
from fcmseg.backends.protocol import Backend, Loaded, RuleKernel
from fcmseg.core.chunks import Chunk, Held, Source
from fcmseg.core.features import FeatureMap

# A pass returns a kernel's sums over some samples, for each set of class parameters.
Pass = Callable[[RuleKernel, Floats], Floats]


class Workspace:
    """The chunks that are loaded on a back end, so that fitting and labelling share one upload."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        # The chunk and the map are kept, so that their ids stay theirs.
        self._loaded: dict[tuple[int, int], tuple[Loaded, Chunk, FeatureMap]] = {}

    def load(self, chunk: Chunk, features: FeatureMap) -> Loaded:
        """Return the chunk's features on the device, loading them on first use."""
        key = id(chunk), id(features)
        if key not in self._loaded:
            loaded = self.backend.load(features.points(chunk, self.backend.threads))
            self._loaded[key] = loaded, chunk, features
        return self._loaded[key][0]

    def full_pass(self, source: Source, features: FeatureMap) -> Pass:
        """Return the fused pass over every chunk, which adds their sums in order."""

        def run(kernel: RuleKernel, parameters: Floats) -> Floats:
            if isinstance(source, Held):
                parts = source.map(lambda each: self.load(each, features).sums(kernel, parameters))
            else:
                parts = source.map(partial(_pass_once, self.backend, features, kernel, parameters))
            return reduce(np.add, parts)

        return run

    def close(self) -> None:
        """Give back the memory of all that is loaded."""
        while self._loaded:
            self._loaded.popitem()[1][0].close()


def _pass_once(
    backend: Backend, features: FeatureMap, kernel: RuleKernel, parameters: Floats, chunk: Chunk
) -> Floats:
    with closing(backend.load(features.points(chunk, backend.threads))) as loaded:
        return loaded.sums(kernel, parameters)
