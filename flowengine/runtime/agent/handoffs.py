"""What each agent of a conversation is given, with its tools that hand the conversation on."""

from typing import NamedTuple

from flowengine.compiler.plan import TRANSFER, Agent
from flowengine.runtime.gate.gate import Gate
from flowengine.runtime.tool_call import Caller, Offered
from flowengine.templates import Variables
from flowengine.values import Json


class Briefing(NamedTuple):
    system: str | None
    definitions: list[Json]  # as the model sees them
    tools: dict[str, Offered]
    transfers: dict[str, str]  # by a tool's name, the agent that takes over


def _transfer(name: str, agent: Agent) -> Json:
    about = f"Hand the conversation over to `{name}`, who answers the user from then on."
    return {
        "name": TRANSFER + name,
        "description": f"{about} {agent.description or ''}".strip(),
        "input_schema": {"type": "object", "properties": {}, "additionalProperties": False},
    }


async def brief(gate: Gate, caller: Caller, agent: Agent, variables: Variables) -> Briefing:
    tools = await gate.offered(caller, agent.tools)
    tools = {name: offered for name, offered in tools.items() if name not in agent.not_offered}
    system = agent.system.text(variables) if agent.system else ""
    definitions = [offered.as_seen() for offered in tools.values()]
    definitions += [_transfer(name, target) for name, target in agent.handoffs.items()]
    transfers = {TRANSFER + name: name for name in agent.handoffs}
    return Briefing(system if system.strip() else None, definitions, tools, transfers)
