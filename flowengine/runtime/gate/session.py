"""What the parts of the gate share: one process's hold on one run."""

from typing import TYPE_CHECKING, Any, TypeVar

from flowengine.compiler.plan import Plan
from flowengine.records import record
from flowengine.runtime.budget.limit_scope import LimitScope
from flowengine.runtime.gate.environment import Connections, Environment
from flowengine.runtime.gate.modes import Mode
from flowengine.runtime.halts import Halt, failure, waiting
from flowengine.spec.source import Place
from flowengine.trace import events as e
from flowengine.trace.journal import Journal
from flowengine.trace.state import Entry, RunState
from flowengine.values import Json

if TYPE_CHECKING:
    from flowengine.runtime.replay.recorded_run import RecordedRun

E = TypeVar("E", bound=e.Event)


@record()
class Session:
    started: e.RunStarted
    plan: Plan
    mode: Mode
    journal: Journal
    state: RunState
    environment: Environment
    connections: Connections

    def __post_init__(self) -> None:
        self._stored = set(self.state.parts)
        self.now = self.started.now or f"{self.started.time[:19]}Z"  # Format 1 has only the time.
        #: Calls of workflows that only another run had approval for: they may reuse, and no more.
        self.unapproved: set[str] = set()
        #: The step that a person can talk to. It never closes, since more may be said.
        self.chat = "main" if self.plan.root.single_agent else None

    def record(self, event: E) -> E:
        self.state.add(self.journal.add(event))
        if isinstance(event, e.StepFinished) and event.settled and event.at != self.chat:
            self.state.drop_inside(event.at)
        return event

    def variables(self, inputs: Json) -> Json:
        """What a workflow's templates read."""
        return {"inputs": inputs, "env": self.environment.env, "now": self.now}

    def store_part(self, key: str, value: Any) -> None:
        if key not in self._stored:
            self._stored.add(key)
            self.record(e.PartStored(key=key, value=value))

    def check(self, scope: LimitScope) -> None:
        """Raises if nothing new may start. A replay reads that from the recording instead."""
        if self.mode.live_tools:
            scope.check()

    def check_approved(self, at: str) -> None:
        if any(e.is_within(at, call) for call in self.unapproved):
            raise waiting([])

    @property
    def source(self) -> "RecordedRun":
        assert self.mode.source, "only a run with a source is ever refused a call"
        return self.mode.source

    def would_send(self, turn: str) -> bool:
        """Whether a turn at this address has no recording to stand on."""
        is_made = self.state[turn].turn or turn in self.state.submitted
        return self.mode.live_models and not (is_made or self.source_entry(turn).turn)

    def source_entry(self, at: str) -> Entry:
        return self.mode.source[at] if self.mode.source else Entry()


def changed_request(scope: LimitScope, at: str, place: Place) -> Halt:
    message = f"`{at}` is recorded with another request, and only a fork can go on with a change"
    return failure(message, scope.at, place)
