"""What Bedrock and Vertex would refuse."""

from flowengine.compiler.plan import Agent, Model
from flowengine.providers.cloud_names import CLOUDS
from flowengine.spec.diagnostics import Diagnostics


def check_clouds(agent: Agent, problems: Diagnostics) -> None:
    for model in agent.models:
        api = model.provider.api if model.provider else model.route.provider
        if api not in CLOUDS:
            continue
        _check_name(model, api, problems)
        if "fallbacks" in agent.params_for(model):
            place = (agent.nodes["params"] / "fallbacks").key
            problems.error(place, f"{model.name} refuses `fallbacks`", "remove it")
        for tool, _ in agent.tools:
            if api == "bedrock" and tool.kind == "server":
                message = f"{model.name} cannot use `{tool.name}`: Bedrock has no server tools"
                problems.error(model.place, message, "use another provider, or another tool")


def _check_name(model: Model, api: str, problems: Diagnostics) -> None:
    """Only a warning, since a gateway may have names of its own."""
    name = model.route.model
    if api == "bedrock" and name.startswith("claude-"):
        hint = f"did you mean `{model.route.provider}/global.anthropic.{name}`?"
    elif api == "vertex" and "anthropic." in name:
        hint = f"did you mean `{model.route.provider}/{name.partition('anthropic.')[2]}`?"
    elif "claude-" not in name and not name.startswith("arn:"):
        hint = f"`{api}` serves only Anthropic's models"
    else:
        return
    problems.warn(model.place, f"unknown model `{model.name}`", hint)
