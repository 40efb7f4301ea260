"""Files sent with a prompt, as content blocks."""

import base64
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from flowengine.compiler.plan import Agent, Plan
from flowengine.spec.attachment import read_attachment
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.source import Unreadable
from flowengine.templates import RenderError, Template, Variables
from flowengine.values import Json, as_text, digest, encode, texts_in


class File(NamedTuple):
    path: str
    template: Template
    agent: Agent


def files_of(agent: Agent, template: Template, variables: Variables) -> list[File]:
    value = template.value(variables)
    paths = value if isinstance(value, list) else [value]
    return [File(as_text(path), template, agent) for path in paths if path]


def _locate(file: File, plan: Plan, inputs: Json) -> Path:
    (path, template, agent), files = file, plan.files
    written_in = files.written_in(template.place, agent.file)
    beside, here = files.path(files.beside(written_in, path)), files.path(path)
    if template.is_literal:
        return beside
    if path in texts_in(inputs):  # The caller typed it, from the caller's directory.
        return here if os.path.exists(here) else beside
    if path in texts_in(agent.nodes[""].parsed.value):  # such as an item of its own `for_each`
        return beside
    # A model or a tool may have chosen it, so it must stay within the project.
    chosen = beside if os.path.exists(beside) else here
    roots = (files.directory, files.path(agent.file).parent)
    real = Path(os.path.realpath(chosen))
    if not any(real.is_relative_to(root.resolve()) for root in roots):
        raise Unreadable("a computed path must lie in the caller's directory or the workflow's")
    return chosen


def block_of(file: File, plan: Plan, inputs: Json, scrub: Callable[[str], str]) -> Json:
    """Raises ValueError."""
    content = read_attachment(_locate(file, plan, inputs), file.agent.model.name)
    if not isinstance(content, str):
        media, data = content
        source = {"type": "base64", "media_type": media, "data": base64.b64encode(data).decode()}
        return {"type": "image" if media.startswith("image") else "document", "source": source}
    name = json.dumps(Path(file.path).name)
    return {"type": "text", "text": f"<file name={name}>\n{scrub(content)}\n</file>"}


class Attachments:
    """The files that a run's inputs name, before it starts."""

    def __init__(
        self, plan: Plan, env: Mapping[str, str], scrub: Callable[[str], str] = str
    ) -> None:
        self._plan, self._env, self._scrub = plan, env, scrub
        self._keys: dict[tuple[Path, str], str] = {}

    def _named(self, inputs: Json) -> Iterator[tuple[File, bool]]:
        """Each with whether the run needs it to be there already."""
        if not any(agent.attach for agent in self._plan.agents):
            return
        from flowengine.compiler.foresight import foreseen_agents

        for agent, variables, is_needed in foreseen_agents(self._plan.root, inputs, self._env):
            for template in agent.attach:
                with suppress(RenderError):  # It reads a step.
                    yield from ((file, is_needed) for file in files_of(agent, template, variables))

    def check(self, inputs: Json, problems: Diagnostics) -> None:
        for file, is_needed in self._named(inputs):
            try:
                if is_needed and not file.template.is_literal:
                    read_attachment(_locate(file, self._plan, inputs), file.agent.model.name)
            except ValueError as cause:
                hint = self._plan.files.hint_for_missing(file.path) or "check the input"
                problems.error(file.template.place, f"cannot attach `{file.path}`: {cause}", hint)

    def edited(self, inputs: Json, attached: Mapping[str, Sequence[str]]) -> list[str]:
        """The paths whose content is not what a run attached, given as the keys of its parts."""
        changed = []
        for file, _ in self._named(inputs):
            with suppress(ValueError):  # What is gone has not changed.
                if file.path in attached and self._key(file, inputs) not in attached[file.path]:
                    changed.append(file.path)
        return changed

    def _key(self, file: File, inputs: Json) -> str:
        place = _locate(file, self._plan, inputs), file.path
        if place not in self._keys:
            self._keys[place] = digest(encode(block_of(file, self._plan, inputs, self._scrub)))
        return self._keys[place]
