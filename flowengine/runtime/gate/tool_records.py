"""A tool call as the trace has it, and what this run or its source has recorded of it."""

from dataclasses import replace
from pathlib import Path

from flowengine.bindings.coercion import as_meant
from flowengine.compiler.identity import call_digest, identity_before_move, identity_of
from flowengine.runtime.gate.bindings import Bindings
from flowengine.runtime.gate.scrub import placeholder
from flowengine.runtime.gate.session import Session, changed_request
from flowengine.runtime.replay.difference import Difference, diff
from flowengine.runtime.tool_call import Caller, ToolCall
from flowengine.spec.credentials import redacted_value
from flowengine.templates import render_tree
from flowengine.trace.events import ToolFinished, ToolStarted, is_within
from flowengine.trace.state import Entry
from flowengine.values import Json, digest


class CallRecord:
    def __init__(
        self, session: Session, bindings: Bindings, caller: Caller, call: ToolCall
    ) -> None:
        self._session, self._bindings, self.caller, self.call = session, bindings, caller, call
        offered = call.offered
        self.tool = tool = offered.tool if offered else None
        self._shown_pins: Json = {}  # The trace and a person see no secret.
        if tool and tool.pinned:
            pins = redacted_value(tool.pinned, (*tool.node.path, "with"))
            seen = {"inputs": caller.inputs, "env": session.environment.env}
            self._shown_pins = self._pinned(pins, seen | self._placeholders())
        shown = call.arguments | self._shown_pins
        request = call_digest(call.name, shown, tool.identity if tool else b"", caller.inputs)
        self.started = ToolStarted(
            at=call.at,
            tool=call.name,
            arguments=shown,
            digest=request,
            key=digest(session.started.run.encode(), call.at.encode(), request.encode()),
            idempotent=offered is not None
            and (offered.is_idempotent or bool(offered.tool.workflow)),
        )

    def change(self, changes: Json | None) -> None:
        """Apply a person's arguments. The digest stays that of the call as it was asked for."""
        if changes and (offered := self.call.offered):
            meant = as_meant(offered.definition, self.call.arguments)
            self.call = self.call._replace(arguments=meant | changes)
            self.started.arguments = self.call.arguments | self._shown_pins
            self.started.changed = (self.started.changed or {}) | changes

    def _placeholders(self) -> Json:
        return {"secrets": {name: placeholder(name) for name in self._session.plan.secrets}}

    def _pinned(self, pins: Json, replaced: Json) -> Json:
        """The values of those `pins` that the tool takes. `replaced` hides some variables."""
        if not (pins and self.call.offered):
            return {}
        tool, definition = self.call.offered
        takes = pins if definition.name == tool.name else definition.input_schema.get("properties")
        variables = {**self._bindings.context(tool, self.caller.inputs).variables, **replaced}
        taken = {name: pin for name, pin in pins.items() if name in (takes or ())}
        return dict(render_tree(taken, variables))

    def real_arguments(self) -> Json:
        return self.call.arguments | self._pinned(self.tool.pinned if self.tool else {}, {})

    def is_same(
        self, recorded: str, folder: Path | None = None, arguments: Json | None = None
    ) -> bool:
        """Whether a digest is this call's, or would be if it had these `arguments`.

        `folder` is where the workflow was. One that has moved still means the same tools.
        """
        if (arguments is None and recorded == self.started.digest) or not self.call.offered:
            return recorded == self.started.digest
        (tool, definition), name, inputs = self.call.offered, self.call.name, self.caller.inputs
        arguments = self.started.arguments if arguments is None else arguments
        identities = [tool.identity]
        if folder:
            identities.append(identity_before_move(tool, self._session.plan, folder))
        if any(recorded == call_digest(name, arguments, found, inputs) for found in identities):
            return True
        # In format 1, the digest covers the credentials that no `secrets` lists, and no deep pin.
        arguments = arguments | self._pinned(tool.pinned, self._placeholders())
        for deep in definition.details.get("pins", {}).get("added", ()):
            arguments.pop(deep, None)
        inputs = self._bindings.context(tool, inputs).variables["inputs"]
        identity = identity_of(tool.kind, tool.node.value)
        return recorded == call_digest(name, arguments, identity, inputs)

    def result(self) -> ToolFinished | None:
        """The recorded result; None if the call may be run."""
        session, mode, call, scope = self._session, self._session.mode, self.call, self.caller.scope
        if result := session.state[call.at].tool_finished:
            if not self.is_same(result.digest):
                raise changed_request(scope, call.at, call.place)
            return result
        if (source := mode.source) is None:
            return None
        entry = source[call.at]
        has_failed = entry.tool_finished and entry.tool_finished.outcome != "ok"
        if has_failed and mode.live_models and session.state[call.at].is_tried_again:
            return None
        earlier = entry.tool_finished or entry.tool_started or entry.waiting
        matches = earlier and self.is_same(earlier.digest, source.holder_of(call.at).folder)
        if source.keeps_effects and (entry.had_effect or not matches):
            found = self._unclaimed_effect(entry if matches else None)
            entry, matches = found or entry, found is not None
        if matches and mode.reuse_tools:
            as_ours: Json = {"at": call.at, "digest": self.started.digest}
            as_ours["reused"] = mode.live_models
            if entry.tool_started and not session.state[call.at].tool_started:
                arguments = self.started.arguments | (entry.tool_started.changed or {})
                session.record(replace(entry.tool_started, arguments=arguments, **as_ours))
            was_denied = entry.tool_finished and entry.tool_finished.outcome == "denied"
            if self.tool and self.tool.workflow and entry.tool_started and not was_denied:
                return None  # Its own calls are looked up one by one.
            if entry.tool_finished:
                source.pass_over(call.at)
                result = replace(entry.tool_finished, **as_ours)
                if call.offered and source.edited:
                    result.excerpt = call.offered.excerpt(result.output)
                return session.record(result)
        elif earlier and not mode.live_tools:
            before, now = entry.tool_started or earlier, self.started
            changes = diff(*({"tool": c.tool, "arguments": c.arguments} for c in (before, now)))
            rebound = f"`{call.name}` is bound to something else, or reads other inputs"
            what = "the tool call differs" if changes else rebound
            raise source.differs(Difference(call.at, earlier.seq, call.place, what, changes))
        if not mode.live_tools:
            raise source.lacks(scope, call.at, "tool call", call.place)
        return None

    def _unclaimed_effect(self, here: Entry | None) -> Entry | None:
        """An edit may move a call to another address. Each recorded effect stands for one call."""
        ours = self.started.digest
        recorded = here.tool_started.digest if here and here.tool_started else ours
        effects = self._session.source.effects.get(recorded, [])
        claimed = len(self._session.state.reused.get(ours, ()))
        return (here or effects[claimed]) if claimed < len(effects) else None

    def may_repeat_an_effect(self) -> bool:
        """Whether a batch's row has made this step's call before, and an edit has changed it."""
        source, call = self._session.mode.source, self.started
        if call.idempotent or not (source and source.keeps_effects):
            return False
        return any(
            started.tool == call.tool or started.at == call.at
            for recorded, entries in source.effects.items()
            if len(self._session.state.reused.get(recorded, ())) < len(entries)
            for entry in entries
            if (started := entry.tool_started) and is_within(started.at, self.caller.scope.at)
        )
