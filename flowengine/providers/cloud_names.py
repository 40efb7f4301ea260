"""How Bedrock and Vertex name Anthropic's models."""

import re

CLOUDS = ("bedrock", "vertex")
_CLAUDE = re.compile(r"(claude-[a-z0-9-]+?)(?:-v\d+(?::\w+)*)?(?:@\w+)?$")


def claude_name(model: str) -> str | None:
    """Anthropic's own name for a cloud's model. The ARN of a user's profile does not tell."""
    found = _CLAUDE.search(model)
    return found[1] if found else None


def is_global_profile(model: str) -> bool:
    return model.rpartition("/")[2].startswith("global.")
