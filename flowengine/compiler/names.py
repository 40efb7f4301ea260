"""What a template may read at some point of a workflow."""

from collections.abc import Mapping
from dataclasses import field, replace
from typing import NamedTuple

from flowengine.compiler.shapes import ANY, INTEGER, TEXT, Shape, list_of, object_of, scalar
from flowengine.records import record
from flowengine.spec.source import Place

STATUSES = ("completed", "skipped", "failed", "stopped")
RESERVED = ("inputs", "steps", "env", "secrets", "args", "previous", "round", "index", "loop")
_MAYBE_TEXT = scalar("string", "null")
_ITEM_ERROR = object_of({"index": INTEGER, "status": TEXT, "reason": _MAYBE_TEXT, "error": TEXT})


class StepFacts(NamedTuple):
    output: Shape = ANY
    empty_statuses: tuple[str, ...] = ()  # the statuses with which it may have no output
    fans_out: bool = False

    @property
    def shape(self) -> Shape:
        fields = {"output": self.output, "status": TEXT._replace(choices=STATUSES)}
        fields |= {"reason": _MAYBE_TEXT, "error": _MAYBE_TEXT}
        return object_of(fields | ({"errors": list_of(_ITEM_ERROR)} if self.fans_out else {}))


@record()
class Reads:
    """What the templates of a file have read."""

    inputs: set[str] = field(default_factory=set)
    env: list[tuple[str, Place, bool]] = field(default_factory=list)  # name, place, has a default


@record(frozen=True)
class Names:
    reads: Reads
    variables: Mapping[str, Shape]
    steps: Mapping[str, StepFacts] | None = None
    previous: Mapping[str, StepFacts] | None = None
    secrets: tuple[str, ...] | None = None  # None where no secret may be read
    guarded: frozenset[str] = frozenset()  # what conditions have ruled out; see `guarded_by`

    def steps_of(self, space: str) -> Mapping[str, StepFacts] | None:
        return {"steps": self.steps, "previous": self.previous}.get(space)

    def with_variables(self, variables: Mapping[str, Shape]) -> "Names":
        return replace(self, variables={**self.variables, **variables})

    def guarding(self, names: frozenset[str]) -> "Names":
        return replace(self, guarded=self.guarded | names) if names else self
