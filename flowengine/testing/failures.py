"""Why a case did not pass."""

import json
from typing import Any, NamedTuple

from flowengine.runtime.halts import Halt
from flowengine.spec.source import Place
from flowengine.text import one_line
from flowengine.values import Json

_MAX_SHOWN = 600


class Failure(NamedTuple):
    place: str  # file:line:column
    message: str
    detail: str = ""
    hint: str | None = None

    def __str__(self) -> str:
        below = [*self.detail.split("\n"), f"hint: {self.hint}" if self.hint else ""]
        return "\n".join([f"{self.place}: {self.message}", *(f"  {b}" for b in below if b)])

    def as_json(self) -> Json:
        fields = self._asdict()
        fields["mend"] = fields.pop("hint")
        return fields


class Failures(list[Failure]):
    def add(self, place: Place, message: str, detail: str = "", hint: str | None = None) -> None:
        self.append(Failure(str(place), message, detail, hint))

    def halt(self, place: Place, message: str, detail: str = "", hint: str | None = None) -> Halt:
        """Stop a run that has departed from its case. `retry` and `on_error` do not apply."""
        self.add(place, message, detail, hint)
        return Halt("diverged", f"{place}: {message}")


def shown(value: Any, width: int = _MAX_SHOWN) -> str:
    return one_line(json.dumps(value, ensure_ascii=False), width)
