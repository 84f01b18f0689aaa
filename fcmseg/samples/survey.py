"""Samples, with the facts about them that several steps need, each found at most once."""

from dataclasses import dataclass
from functools import cached_property

from fcmseg.samples.collect import Samples
from fcmseg.samples.draw import Draw, draw_samples
from fcmseg.samples.extent import Extent, find_extent
from fcmseg.threads import Threads

DRAW_SIZE = 8192


@dataclass(frozen=True)
class Survey:
    samples: Samples
    threads: Threads

    @cached_property
    def extent(self) -> Extent:
        return find_extent(self.samples, self.threads)

    @cached_property
    def draw(self) -> Draw:
        return draw_samples(self.samples, DRAW_SIZE, self.threads)
