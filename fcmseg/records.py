"""Dataclasses that are quick to define.

`dataclass(frozen=True)` compiles six methods for each class, which over this package would take a
sixth of the command's time on a photo. Records share theirs. Type checkers keep them frozen.
"""

from collections.abc import Callable
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, TypeVar, dataclass_transform, overload

Class = TypeVar("Class", bound=type)


@overload
def record(cls: Class, /) -> Class: ...
@overload
def record(*, eq: bool = True, kw_only: bool = False) -> Callable[[Class], Class]: ...
@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def record(cls: Any = None, /, *, eq: bool = True, kw_only: bool = False) -> Any:
    """Make a class a dataclass whose fields are not to be changed."""

    def define(cls: Any) -> Any:
        if eq:
            cls.__eq__, cls.__hash__ = _equal, _hash
        cls.__repr__ = vars(cls).get("__repr__", _describe)
        cls.__init__ = _initialiser(
            dataclass(cls, init=False, eq=False, repr=False, kw_only=kw_only)
        )
        return cls

    return define if cls is None else define(cls)


def _initialiser(cls: Any) -> Callable[..., None]:
    every = fields(cls)
    names, ordered = (
        {each.name for each in every},
        [each.name for each in every if not each.kw_only],
    )
    defaults = {each.name: each.default for each in every if each.default is not MISSING}
    makers = [(each.name, make) for each in every if (make := each.default_factory) is not MISSING]
    check = getattr(cls, "__post_init__", None)

    def initialise(instance: Any, /, *values: Any, **named: Any) -> None:
        own = defaults.copy()
        for name, make in makers:
            own[name] = make()
        given = dict(zip(ordered, values, strict=False), **named)
        own |= given
        if own.keys() != names or len(given) != len(values) + len(named):
            raise TypeError(f"{cls.__name__} takes {', '.join(each.name for each in every)}")
        instance.__dict__ = own
        if check is not None:
            check(instance)

    return initialise


def _values(instance: Any) -> tuple[Any, ...]:
    return tuple(getattr(instance, each.name) for each in fields(instance) if each.compare)


def _equal(instance: Any, other: object) -> Any:
    return _values(instance) == _values(other) if type(other) is type(instance) else NotImplemented


def _hash(instance: Any) -> int:
    return hash(_values(instance))


def _describe(instance: Any) -> str:
    shown = (
        f"{each.name}={getattr(instance, each.name)!r}" for each in fields(instance) if each.repr
    )
    return f"{type(instance).__name__}({', '.join(shown)})"
