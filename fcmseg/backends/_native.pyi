from collections.abc import Sequence
from typing import Protocol

from fcmseg.arrays import Array, Floats, Mask

def instruction_sets() -> list[str]: ...

class _RuledPass(Protocol):
    def __call__(
        self,
        start: int,
        stop: int,
        output: Array,
        centers: Array,
        rule: int,
        m: float,
        exponent: float,
        gain: float,
        /,
    ) -> None: ...

class Points:
    sums: _RuledPass
    memberships: _RuledPass
    partition_sums: _RuledPass
    def __init__(
        self, isa: str, values: Array, weights: Array | None, offset: Array, scale: Array
    ) -> None: ...
    def labels(self, start: int, stop: int, labels: Array, centers: Array) -> None: ...
    def cell_sums(
        self,
        start: int,
        stop: int,
        sums: Floats,
        low: Array,
        cells_per_unit: float,
        even: int,
        tail: int,
        rate: float,
    ) -> None: ...

class Histogram:
    def __init__(self, bits: int) -> None: ...
    def add(self, pixels: Array, valid: Mask | None) -> None: ...
    def lines(self) -> int: ...
    @staticmethod
    def distinct(parts: Sequence[Histogram], start: int, stop: int) -> int: ...
    @staticmethod
    def list(
        parts: Sequence[Histogram], start: int, stop: int, pixels: Array, counts: Floats
    ) -> int: ...

def count_rows(rows: Array, valid: Mask | None, firsts: Array, counts: Floats) -> int: ...
def fill_table(pixels: Array, labels: Array, table: Array) -> None: ...
def look_up(pixels: Array, table: Array, labels: Array) -> None: ...
def widen_bounds(rows: Array, bounds: Array) -> None: ...
def class_moments(
    rows: Array,
    weights: Floats | None,
    labels: Array,
    references: Floats,
    scale: float,
    moments: Floats,
) -> None: ...
def hash_rows(rows: Array, hashes: Array) -> None: ...
def deal_rows(rows: Array, weights: Floats | None, records: Array) -> None: ...
def spatial_pass(
    isa: str, name: str, arguments: bytes, start: int, stop: int, sums: Array
) -> None: ...
