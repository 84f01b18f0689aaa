from dataclasses import replace

from fcmseg.records import record


@record
class Pair:
    first: int
    second: str = "b"


@record(eq=False, kw_only=True)
class Unique:
    value: int


def test_a_record_compares_hashes_and_prints_by_its_fields():
    assert Pair(1) == replace(Pair(2), first=1) != Pair(1, "c")
    assert Pair(1) != (1, "b")
    assert len({Pair(1), Pair(1), Pair(2)}) == 2
    assert repr(Pair(1)) == "Pair(first=1, second='b')"


def test_without_eq_only_itself_is_equal():
    assert len({Unique(value=1), Unique(value=1)}) == 2
