"""How long work says where it stands."""

from collections.abc import Callable

# What is being done, how many parts of it are finished, and how many there are.
Progress = Callable[[str, int, int], None]


def unwatched(title: str, done: int, total: int) -> None:
    """The progress of a run that shows none."""
