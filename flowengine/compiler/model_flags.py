"""`--model`, which names a model for every agent, or replaces entries of `models`."""

import re
from collections.abc import Iterable
from typing import NamedTuple

_NAMED = re.compile(r"([\w.-]+)=(.*)", re.DOTALL)


class ModelFlags(NamedTuple):
    """A plan and a trace hold all of them as one text, with a line for each."""

    for_all: str | None
    named: dict[str, str]

    @classmethod
    def of(cls, text: str | None) -> "ModelFlags":
        for_all, named = None, {}
        for line in [] if text is None else text.split("\n"):
            if found := _NAMED.fullmatch(line):
                named[found[1]] = found[2]
            else:
                for_all = line
        return cls(for_all, named)

    @property
    def values(self) -> list[str]:
        named = [f"{name}={model}" for name, model in self.named.items()]
        return named if self.for_all is None else [self.for_all, *named]

    @property
    def text(self) -> str | None:
        return joined(self.values)


def joined(values: Iterable[str]) -> str | None:
    return "\n".join(found) if (found := list(values)) else None
