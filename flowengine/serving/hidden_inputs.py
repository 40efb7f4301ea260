"""The inputs that hold credentials. No trace has them, so they last as long as the server."""

from flowengine.compiler.plan import Plan
from flowengine.runs.opening import recorded_inputs
from flowengine.values import Json

_MAX_ENDED = 10_000


class HiddenInputs:
    def __init__(self) -> None:
        self._inputs: dict[str, Json] = {}
        self._chats: set[str] = set()
        self._ended: dict[str, None] = {}  # chats that a message may take up again, oldest first

    def keep(self, run: str, plan: Plan, inputs: Json) -> None:
        shown = recorded_inputs(plan, inputs)
        if hidden := {name: inputs[name] for name in inputs if shown[name] != inputs[name]}:
            self._inputs[run] = hidden
            if plan.root.single_agent:
                self._chats.add(run)

    def of(self, run: str) -> Json:
        """For a run that goes on."""
        self._ended.pop(run, None)
        return self._inputs.get(run, {})

    def note_end(self, run: str) -> None:
        if run not in self._chats:
            self.forget(run)
            return
        self._ended[run] = None
        if len(self._ended) > _MAX_ENDED:
            self.forget(next(iter(self._ended)))

    def forget(self, run: str) -> None:
        self._inputs.pop(run, None)
        self._ended.pop(run, None)
        self._chats.discard(run)
