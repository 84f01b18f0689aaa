from dataclasses import field, replace

import pytest

from fcmseg.records import record


@record
class Pair:
    first: int
    second: str = "b"


@record(eq=False, kw_only=True)
class Unique:
    value: int


@record
class Listed:
    items: list = field(default_factory=list)


def test_a_record_compares_hashes_and_prints_by_its_fields():
    assert Pair(1) == replace(Pair(2), first=1) != Pair(1, "c")
    assert Pair(1) != (1, "b")
    assert len({Pair(1), Pair(1), Pair(2)}) == 2
    assert repr(Pair(1)) == "Pair(first=1, second='b')"


def test_without_eq_only_itself_is_equal():
    assert len({Unique(value=1), Unique(value=1)}) == 2


def test_each_record_gets_its_own_default_list():
    Listed().items.append(1)
    assert Listed().items == []


@pytest.mark.parametrize(
    "make",
    [
        Pair,
        lambda: Pair(1, "b", 3),
        lambda: Pair(1, third=3),
        lambda: Pair(1, first=1),
        lambda: Unique(1),
    ],
)
def test_wrong_arguments_are_refused(make):
    with pytest.raises(TypeError, match="takes"):
        make()
