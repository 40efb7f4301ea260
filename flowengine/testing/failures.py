"""Why a case did not pass."""

import json
from typing import Any, NamedTuple

from flowengine.runtime.halts import Ending
from flowengine.spec.source import Place
from flowengine.text import one_line
from flowengine.values import Json

_MOST_SHOWN = 600


class Failure(NamedTuple):
    place: str  # file:line:column
    message: str
    detail: str = ""
    mend: str | None = None

    def __str__(self) -> str:
        below = [*self.detail.split("\n"), f"mend: {self.mend}" if self.mend else ""]
        return "\n".join([f"{self.place}: {self.message}", *(f"  {b}" for b in below if b)])

    def as_json(self) -> Json:
        return self._asdict()


class Failures(list[Failure]):
    def add(self, place: Place, message: str, detail: str = "", mend: str | None = None) -> None:
        self.append(Failure(str(place), message, detail, mend))

    def halt(self, place: Place, message: str, detail: str = "", mend: str | None = None) -> Ending:
        """The ending for a run that has left its case. No `retry` or `on_error` covers it."""
        self.add(place, message, detail, mend)
        return Ending("diverged", f"{place}: {message}")


def shown(value: Any, width: int = _MOST_SHOWN) -> str:
    return one_line(json.dumps(value, ensure_ascii=False), width)
