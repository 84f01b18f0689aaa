from collections.abc import Sequence

from fcmseg.arrays import Array, Floats, Mask

RULE_CONSTANTS: int
MAX_PAIRS: int
MAX_COST: int
WHOLE_MEMBERSHIP: int
ROW_ALIGNMENT: int

def instruction_sets() -> list[str]: ...

class Kernel:
    def __init__(
        self,
        isa: str,
        name: str,
        columns: int,
        constants: Sequence[float],
        parameters: Array,
        channels: int,
    ) -> None: ...

class Points:
    def __init__(
        self, isa: str, values: Array, weights: Array | None, offset: Array, scale: Array
    ) -> None: ...
    def sums(
        self, start: int, stop: int, sums: Array, kernel: Kernel, labels: Array | None
    ) -> None: ...
    def labels(self, start: int, stop: int, output: Array, kernel: Kernel) -> None: ...
    def memberships(self, start: int, stop: int, output: Array, kernel: Kernel) -> None: ...
    def partition_sums(self, start: int, stop: int, output: Array, kernel: Kernel) -> None: ...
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
def widen_bounds(rows: Array, bounds: Array, hashes: Array | None) -> None: ...
def solid_bounds(
    upper: Array, lower: Array, columns: int, valid: Mask | None, bounds: Array
) -> None: ...
def class_moments(
    rows: Array,
    weights: Floats | None,
    labels: Array,
    references: Floats,
    scale: float,
    moments: Floats,
) -> None: ...
def hash_rows(rows: Array, hashes: Array) -> None: ...
def hash_sample(rows: Array, hashed: bool, weights: Floats | None, records: Array) -> None: ...
def spatial_pass(isa: str, name: str, arguments: bytes, start: int, stop: int) -> None: ...
