"""Files sent with a prompt, as content blocks."""

import base64
import json
import os
from functools import partial
from pathlib import Path

from flowengine.compiler.plan import Agent
from flowengine.runtime.endings import failure
from flowengine.runtime.frame import Frame
from flowengine.runtime.gate import Gate
from flowengine.spec.attachment import read_attachment
from flowengine.spec.source import Unreadable
from flowengine.templates import Scope, Template
from flowengine.values import Json, as_text, texts_in


def attachments(agent: Agent, gate: Gate, frame: Frame, scope: Scope) -> list[tuple[str, Json]]:
    """Each file's block, with the key under which the trace stores it."""
    found = []
    for template in agent.attach:
        value = template.value(scope)
        for path in map(as_text, filter(None, value if isinstance(value, list) else [value])):
            read = partial(_read, path, template, agent, gate, frame)
            found.append(gate.attachment(frame, path, template.place, read))
    return found


def _locate(path: str, template: Template, agent: Agent, gate: Gate) -> Path:
    files = gate.plan.files
    beside, here = files.path(files.beside(agent.file, path)), files.path(path)
    if template.is_literal:
        return beside
    if path in texts_in(gate.inputs):  # The caller typed it, from the caller's directory.
        return here if os.path.exists(here) else beside
    if path in texts_in(agent.spots[""].node.value):  # such as an item of its own `for_each`
        return beside
    # A model or a tool may have chosen it, so it must stay within the project.
    chosen = beside if os.path.exists(beside) else here
    roots = (files.directory, files.path(agent.file).parent)
    real = Path(os.path.realpath(chosen))
    if not any(real.is_relative_to(root.resolve()) for root in roots):
        raise Unreadable("a computed path must lie in the caller's directory or the workflow's")
    return chosen


def _read(path: str, template: Template, agent: Agent, gate: Gate, frame: Frame) -> Json:
    try:
        content = read_attachment(_locate(path, template, agent, gate))
    except ValueError as cause:
        raise failure(f"cannot attach `{path}`: {cause}", frame.at, template.place) from None
    if not isinstance(content, str):
        media, data = content
        source = {"type": "base64", "media_type": media, "data": base64.b64encode(data).decode()}
        return {"type": "image" if media.startswith("image") else "document", "source": source}
    text = gate.environment.scrub.text(content)
    return {"type": "text", "text": f"<file name={json.dumps(Path(path).name)}>\n{text}\n</file>"}
