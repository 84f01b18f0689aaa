"""Keeps samples on a device for as long as one image is worked on."""

from collections.abc import Callable
from contextlib import closing
from functools import partial, reduce

from fcmseg.arrays import Floats
from fcmseg.backends.protocol import Backend, Loaded, Sums
from fcmseg.features.map import FeatureMap
from fcmseg.samples.chunks import Chunk, Held, Source

Pass = Callable[[Floats, float | None], Sums]


class Workspace:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        # The chunk and the map are kept, so that their ids stay theirs.
        self._loaded: dict[tuple[int, int], tuple[Loaded, Chunk, FeatureMap]] = {}

    def load(self, chunk: Chunk, features: FeatureMap) -> Loaded:
        """Fitting and labelling share one upload."""
        key = id(chunk), id(features)
        if key not in self._loaded:
            loaded = self.backend.load(features.points(chunk, self.backend.threads))
            self._loaded[key] = loaded, chunk, features
        return self._loaded[key][0]

    def full_pass(self, source: Source, features: FeatureMap) -> Pass:
        """The fused pass over every chunk, with their sums added in order."""

        def run(centers: Floats, m: float | None) -> Sums:
            if isinstance(source, Held):
                parts = source.map(lambda chunk: self.load(chunk, features).sums(centers, m))
            else:
                parts = source.map(partial(_pass_once, self.backend, features, centers, m))
            return reduce(Sums.__add__, parts)

        return run

    def close(self) -> None:
        while self._loaded:
            self._loaded.popitem()[1][0].close()


def _pass_once(
    backend: Backend, features: FeatureMap, centers: Floats, m: float | None, chunk: Chunk
) -> Sums:
    with closing(backend.load(features.points(chunk, backend.threads))) as loaded:
        return loaded.sums(centers, m)
