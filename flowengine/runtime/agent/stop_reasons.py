"""What a reply's `stop_reason` means for its agent."""

from flowengine.compiler.plan import Agent
from flowengine.runtime.budget.limit_scope import LimitScope
from flowengine.runtime.halts import failure, limit_reached
from flowengine.text import listed, one_line
from flowengine.trace.events import ModelReply
from flowengine.trace.requests import reply_text
from flowengine.values import encode


def is_pause(reply: ModelReply, agent: Agent, scope: LimitScope) -> bool:
    """A `pause_after_compaction` holds no answer, so allowing it is asking to go on."""
    if reply.stop_reason == "compaction" and not reply_text(reply.content):
        is_allowed = "compaction" in scope.limits["allowed_stop_reasons"].value
        return is_allowed and "context_management" in agent.params
    return reply.stop_reason == "pause_turn"


def has_open_server_call(reply: ModelReply) -> bool:
    """The API then takes nothing but tool results after it."""
    answered = {block.get("tool_use_id") for block in reply.content}
    calls = (block for block in reply.content if block.get("type") == "server_tool_use")
    return any(call.get("id") not in answered for call in calls)


def check_answerable(reply: ModelReply, agent: Agent, scope: LimitScope) -> None:
    if reply.stop_reason in ("end_turn", "tool_use") and reply.details.get("awaits"):
        message = (
            f"the model waits for an answer to {listed(reply.details['awaits'])}, which "
            "flowengine cannot give. Bind a tool of your own in place of that `server` tool, "
            "or give an MCP one `require_approval: never`"
        )
        place = agent.nodes.get("tools", agent.nodes[""]).key
        raise failure(message, scope.at, place, reply.at)


def check_allowed(reply: ModelReply, agent: Agent, scope: LimitScope, root_file: str) -> None:
    key, reason = "allowed_stop_reasons", reply.stop_reason
    allowed = scope.limits[key]
    if reason in allowed.value and reason != "tool_use":
        return
    message = f"`{reply.at}` ended with `{reason}`, and `{key}` has {listed(allowed.value)}"
    if reason == "tool_use":
        message = f"`{reply.at}` ended with `tool_use` but called no tool, so `{key}` stops it"
    details = reply.details.get("stop_details")
    if isinstance(details, dict) and (why := details.get("explanation") or details.get("category")):
        message += f". The API says: {one_line(str(why), 300)}"
    halt = limit_reached(key, allowed, message, reply.at, scope.at)
    if reason == "max_tokens" and halt.cause:
        path = (agent.nodes.get("max_tokens") or agent.nodes[""] / "max_tokens").dotted
        file = "" if agent.file == root_file else f"{agent.file}:"
        halt.cause.setting = f"{file}{path}={agent.max_tokens * 2}"
    elif reason and reason != "tool_use" and halt.cause:
        halt.cause.setting = f"{allowed.setting}={encode([*allowed.value, reason]).decode()}"
    raise halt
