"""An agent's answer, held to its `output` schema."""

import json
import re
from typing import Any

from flowengine.runtime.conversation import Segment
from flowengine.schemas import schema_errors
from flowengine.trace.requests import reply_text
from flowengine.values import Json, decode

_FENCED = re.compile(r"\s*```\w*\n(.*)```\s*", re.DOTALL)


def with_schema(prompt: str, segment: Segment) -> str:
    """A schema that the server cannot enforce goes into the prompt. The answer is still checked."""
    if (schema := segment.agent.output) is None or segment.format is not None:
        return prompt
    return f"{prompt}\n\nAnswer with JSON alone, which fits this JSON Schema: {json.dumps(schema)}"


def read_answer(content: list[Json], schema: Json | None) -> Any:
    """Raises ValueError, which says how it misses the schema."""
    if schema is None:
        return reply_text(content)
    ran_at = [at for at, block in enumerate(content) if "tool_use_id" in block]
    text = reply_text(content[max(ran_at, default=0) :])  # after any server tool
    try:
        value = decode(fenced[1] if (fenced := _FENCED.fullmatch(text)) else text)
    except ValueError as error:
        raise ValueError(f"it is not JSON: {error}") from None
    if errors := schema_errors(value, schema):
        raise ValueError("; ".join(map(str, errors)))
    return value
