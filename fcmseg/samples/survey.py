"""Samples, with the facts about them that several steps need, each found at most once."""

from dataclasses import dataclass

from fcmseg.backends.protocol import Backend, Sweeps
from fcmseg.samples.chunks import Chunk, Held
from fcmseg.samples.collect import Samples, collect
from fcmseg.samples.draw import Draw, draw_samples
from fcmseg.samples.extent import Extent, find_extent
from fcmseg.threads import Threads, cached_property

DRAW_SIZE = 8192


@dataclass(frozen=True)
class Survey:
    samples: Samples
    sweeps: Sweeps

    @property
    def threads(self) -> Threads:
        return self.sweeps.threads

    @cached_property
    def extent(self) -> Extent:
        return find_extent(self.samples, self.sweeps)

    @cached_property
    def draw(self) -> Draw:
        return draw_samples(self.samples, DRAW_SIZE, self.sweeps)


def survey_finite(pixels: Chunk, backend: Backend) -> tuple[Chunk, Survey]:
    """Leaves out the pixels that are not finite. The extent shows if there are any, at no cost."""
    survey = Survey(collect(Held([pixels]), backend), backend.sweeps())
    if not survey.extent.is_finite:
        pixels = pixels.finite(backend.threads)
        survey = Survey(collect(Held([pixels]), backend), survey.sweeps)
    return pixels, survey
