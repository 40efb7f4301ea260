"""What makes two batches, two versions of a workflow, or two rows the same."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from flowengine.compiler.plan import Plan
from flowengine.runs.opening import recorded_env
from flowengine.spec.credentials import redacted_override, redacted_source
from flowengine.spec.overrides import parse_override
from flowengine.spec.source import seen_from
from flowengine.spec.workflow import Stop
from flowengine.trace.batches import RowRun, Version
from flowengine.values import Json, digest, int_if_whole

#: A digest of each input, by its name.
Digests = dict[str, str]


def id_of(*values: Any) -> str:
    return digest(json.dumps(values, sort_keys=True).encode())


def _whole_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _whole_numbers(child) for key, child in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(child) for child in value]
    return int_if_whole(value)


def digests_of(inputs: Mapping[str, Any]) -> Digests:
    """`10.0` is `10`, and so is the text that it was before its input got another type."""
    found = {}
    for name, value in inputs.items():
        is_text = isinstance(value, str)
        text = value if is_text else json.dumps(_whole_numbers(value), sort_keys=True)
        found[name] = hashlib.sha256(text.encode(errors="replace")).hexdigest()
    return found


def limit_overrides(overrides: Iterable[str]) -> list[str]:
    """Each `--set` of a `stop` key or a quota. They let a run go on, and change no workflow."""
    limits = [["stop", key] for key in Stop.model_fields]
    paths = ((text, parse_override(text).path) for text in overrides)
    return [text for text, path in paths if path[-2:] in limits or path[0] == "quotas"]


def version_of(
    files: Mapping[str, str],
    model: str | None,
    overrides: Sequence[str],
    env: Mapping[str, str | None],
    fallbacks: Json,
) -> Version:
    """`files` are texts, by their paths as seen from OUT. A credential is no part of a version."""
    edits = [redacted_override(text) for text in overrides if not limit_overrides([text])]
    given: Json = {name: redacted_source(text) for name, text in files.items()}
    given |= {"--model": model, "--set": edits} | {f"env.{name}": env[name] for name in env}
    parts = {name: id_of(value) for name, value in given.items() if value is not None}
    digests = digests_of(fallbacks)
    return Version(id_of(parts, digests), parts, digests)


def todays_version(plan: Plan, out: Path, shared: Json) -> Version:
    files = {
        seen_from(out.parent, plan.files.path(name)): source.text
        for name, source in plan.files.sources.items()
    }
    declared = plan.root.inputs.items()
    defaults = {name: schema["default"] for name, schema in declared if "default" in schema}
    return version_of(files, plan.model, plan.overrides, recorded_env(plan), defaults | shared)


class RowMatcher:
    """Finds each row of ROWS among those that the record knows, which are each found once."""

    def __init__(self, rows: Sequence[Digests], today: Version, shared: Iterable[str]) -> None:
        """`rows` hold what each row itself gives, and `shared` names the inputs of `-i`."""
        self._rows, self._today, self._shared = rows, today, set(shared)
        self._own = {name for row in rows for name in row}
        self._found: dict[int, str] = {}
        self._taken: set[str] = set()

    def match(self, runs: Iterable[RowRun], versions: Mapping[str, Version]) -> dict[int, str]:
        """The id of each known row, by its index."""
        by_version: dict[str, list[RowRun]] = defaultdict(list)
        for run in runs:
            by_version[run.version].append(run)
        nearest_first = sorted(by_version, key=lambda version: version == self._today.id)[::-1]
        for version in nearest_first:
            self._match_across_change(by_version[version], versions[version])
        for version in nearest_first:  # A cell may spell out what was the default.
            self._pair(by_version[version], versions[version], _all_inputs)
        return self._found

    def _match_across_change(self, runs: Sequence[RowRun], then: Version) -> None:
        """By what the row itself gives, of the inputs that both versions have."""
        now, own_then = self._today, {name for run in runs for name in run.inputs}
        names_then, names_now = own_then | set(then.fallbacks), self._own | set(now.fallbacks)
        common = names_then & names_now
        changed = {name for name in common if then.fallbacks.get(name) != now.fallbacks.get(name)}
        # A column has taken the place of a value for all rows, or `-i` that of a column.
        compared = sorted(common - (changed - own_then) - (changed & self._shared - self._own))

        def by_common(own: Digests, fallbacks: Digests) -> tuple[Hashable, ...]:
            return tuple(own.get(n, None if n in changed else fallbacks.get(n)) for n in compared)

        def by_values(own: Digests, fallbacks: Digests) -> Hashable:
            return by_common(own, fallbacks), *sorted(own[n] for n in own if n not in common)

        may_be_renamed = bool(own_then - common and self._own - common)
        if may_be_renamed and self._pair(runs, then, by_values):
            return
        if not may_be_renamed or self._own.intersection(compared):
            self._pair(runs, then, by_common)

    def _pair(
        self, runs: Sequence[RowRun], then: Version, key: Callable[[Digests, Digests], Hashable]
    ) -> bool:
        """Equal rows are paired in their order. Gives whether any row was found."""
        waiting: dict[Hashable, list[str]] = defaultdict(list)
        for run in reversed(runs):
            waiting[key(run.inputs, then.fallbacks)].append(run.row)
        before = len(self._found)
        for index, own in enumerate(self._rows):
            equal = [] if index in self._found else waiting.get(key(own, self._today.fallbacks), [])
            while equal and equal[-1] in self._taken:
                equal.pop()
            if equal:
                self._found[index] = equal.pop()
                self._taken.add(self._found[index])
        return len(self._found) > before


def _all_inputs(own: Digests, fallbacks: Digests) -> Hashable:
    return frozenset((fallbacks | own).items())
