"""Dataclasses that are quick to define.

`dataclass` compiles up to six methods for each class, which for ours is a tenth of a short run.
A record shares its methods with all others. `replace`, `fields` and pydantic work as on any
dataclass, and only the type checker holds `frozen` and the arguments' names.
"""

from collections.abc import Callable
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T", bound=type)


def _initializer(kind: type) -> Callable[..., None]:
    specs = fields(kind)
    defaults = {spec.name: spec.default for spec in specs}
    factories = [(s.name, s.default_factory) for s in specs if s.default_factory is not MISSING]
    positional = [spec.name for spec in specs if not spec.kw_only]
    finish = getattr(kind, "__post_init__", None)

    def initialize(self: Any, /, *values: Any, **named: Any) -> None:
        if values:
            named.update(zip(positional, values, strict=False))
        self.__dict__ = own = defaults | named
        for name, factory in factories:
            if name not in named:
                own[name] = factory()
        if finish:
            finish(self)

    return initialize


def _values(self: Any) -> tuple[Any, ...]:
    return tuple(getattr(self, spec.name) for spec in fields(self) if spec.compare)


def _equals(self: Any, other: object) -> bool:
    return _values(self) == _values(other) if type(other) is type(self) else NotImplemented


def _hash(self: Any) -> int:
    return hash(_values(self))


def _shown(self: Any) -> str:
    pairs = (f"{spec.name}={getattr(self, spec.name)!r}" for spec in fields(self) if spec.repr)
    return f"{type(self).__name__}({', '.join(pairs)})"


@dataclass_transform(field_specifiers=(field,))
def record(*, frozen: bool = False, eq: bool = True, kw_only: bool = False) -> Callable[[T], T]:
    def define(kind: Any) -> Any:
        kind.__doc__ = kind.__doc__ or kind.__name__  # Else one is made from its signature.
        dataclass(kind, init=False, repr=False, eq=False, kw_only=kw_only)
        kind.__init__, kind.__repr__ = _initializer(kind), _shown
        if eq:
            kind.__eq__, kind.__hash__ = _equals, _hash if frozen else None
        return kind

    return define
