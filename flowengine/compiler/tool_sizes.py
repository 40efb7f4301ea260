"""Warns of an agent whose tools alone overflow its model's context window."""

from collections.abc import Mapping

from flowengine.bindings.base import Definition
from flowengine.compiler.plan import Agent, Tool
from flowengine.spec.diagnostics import Diagnostics
from flowengine.values import encode

_BYTES_PER_TOKEN = 4  # JSON takes more tokens than this says, so a warning is rarely wrong.
_SMALLEST_WINDOW, _LARGEST_WINDOW = 4_000, 1_000_000


def _tokens(tool: Definition) -> int:
    return len(encode([tool.name, tool.description, tool.input_schema])) // _BYTES_PER_TOKEN


def check_tool_sizes(
    agent: Agent, problems: Diagnostics, listed: Mapping[Tool, list[Definition]] = {}
) -> None:
    """`listed` holds the tools of the servers that were reached."""
    sizes: dict[Tool, dict[str, int]] = {}
    for tool, only in agent.tools:
        for found in tool.definitions or listed.get(tool) or []:
            if only in (None, found.name):
                sizes.setdefault(tool, {})[found.name] = _tokens(found)
    total = sum(size for own in sizes.values() for size in own.values())
    if total <= _SMALLEST_WINDOW:  # Loading the table of models takes time.
        return
    price = agent.model.price
    window = price.context_window if price else None
    if total <= (window or _LARGEST_WINDOW):
        return
    largest = max(sizes, key=lambda tool: sum(sizes[tool].values()))
    room = f"the {window:,} that {agent.model.name} takes" if window else "a model's context holds"
    message = f"an agent's tools take about {total:,} tokens in each request, more than {room}"
    hint = f"`{largest.name}` is the largest; list the tools that the agent needs under `only`"
    if largest.kind not in ("mcp", "openapi"):
        hint = f"shorten `{largest.name}`, the largest, or give the agent only the tools it needs"
    problems.warn(largest.node.key, message, hint)
