"""What a hosted session cannot do, refused before any request."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from flowengine.compiler.plan import Agent, Plan
from flowengine.compiler.workflows import compile_plan, root_name
from flowengine.errors import Invalid
from flowengine.runtime.gate.approvals import added_approvals
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.source import Files
from flowengine.trace.state import RunState

_OVERSHOOT = (
    "with --managed, each of `max_turns`, `token_budget`, `cost_budget`, `timeout` and `quotas` "
    "can be exceeded by one request"
)
_LACKING = {
    "handoffs": "a session keeps one agent",
    "max_tokens": "a session takes no limit for one reply",
    "context": "a session manages its own context",
    "betas": "a session takes no betas",
}


def compile_managed(path: str, model: str | None, overrides: Sequence[str]) -> Plan:
    """Raises Invalid."""
    files = Files(Path.cwd())
    files.is_managed = True
    return checked(compile_plan(files, root_name(files, path), model, overrides))


def checked(plan: Plan) -> Plan:
    """The plan with the context left to the session, and one more warning. Raises Invalid."""
    root, problems = plan.root, Diagnostics()
    if (agent := root.single_agent) is None:
        hint = "leave --managed out, or move one agent into a file of its own"
        problems.error((root.node / "steps").key, "--managed runs one agent, and no `steps`", hint)
    else:
        _check_agent(plan, agent, problems)
        _check_tools(plan, agent, problems)
    problems.raise_errors()
    assert agent
    stop = root.node / "stop"
    problems.warn(stop.key if stop.exists else agent.model.place, _OVERSHOOT, "leave room for one")
    step = replace(root.graph.steps[0], action=replace(agent, context=None))
    root = replace(root, graph=root.graph._replace(steps=[step]))
    return replace(plan, root=root, warnings=[*plan.warnings, *problems.sorted()])


def checked_for_resume(plan: Plan, before: RunState, is_scripted: bool) -> Plan:
    """As `checked`. A session keeps the model with which it began."""
    if is_scripted:
        raise Invalid("This run was started with --managed, so it cannot go on with a `script`.")
    plan, asked = checked(plan), before["main/turn1"].asked
    if not plan.files.offline:
        _check_approvals(plan)
    if asked and (agent := plan.root.single_agent):
        settings = {"model": agent.model.name, "max_tokens": agent.max_tokens, **agent.params}
        recorded = before.parts[asked.parts["settings"]]
        if settings != {name: value for name, value in recorded.items() if name != "output"}:
            raise Invalid(
                "This run was started with --managed, and its session keeps its `model` and "
                "`params`. Leave that --set out, or start a new run."
            )
    return plan


def _check_approvals(plan: Plan) -> None:
    """A session asks about a hosted tool's calls only if it was created to."""
    for tool, conditions in added_approvals(plan).items():
        if tool.is_hosted and any(conditions) and not tool.approval:
            raise Invalid(
                f"{plan.root.file} now needs approval for `{tool.name}`, or cannot be read, but "
                "this run's hosted session calls that tool without asking. Start a new run, or "
                "put the file back as it was."
            )


def _check_agent(plan: Plan, agent: Agent, problems: Diagnostics) -> None:
    nodes, model, remove = agent.nodes, agent.model, "remove it, or leave --managed out"
    if (model.provider.api if model.provider else model.route.provider) != "anthropic":
        message = f"--managed needs a model of Anthropic's own API, and `{model.name}` is not one"
        problems.error(model.place, message, "name a `claude-…` model")
    if len(agent.models) > 1:
        message = "--managed cannot fall back to another model: a session keeps one"
        problems.error(agent.models[1].place, message, "name one model")
    for key in _LACKING.keys() & nodes.keys():
        problems.error(nodes[key].key, f"--managed cannot hold `{key}`: {_LACKING[key]}", remove)
    if not agent.cache:
        problems.error(nodes["cache"].key, "--managed cannot turn `cache` off", remove)
    for name, value in agent.params.items():
        is_effort = name == "output_config" and list(value) == ["effort"]
        if not (is_effort or name in ("speed", "inference_geo")):
            hint = "a session takes only `speed`, `inference_geo` and `output_config.effort`"
            problems.error((nodes["params"] / name).key, f"--managed cannot send `{name}`", hint)
    for guard in agent.guards_of("output"):
        message = "--managed cannot hold output `guards`: a session would keep a blocked answer"
        problems.error(guard.node.place, message, remove)
    on_limit = {**plan.root.limits, **plan.root.graph.steps[0].limits}.get("on_limit")
    if on_limit and on_limit.place and on_limit.value == "wrap_up":
        message = "--managed cannot `wrap_up`: a session has no turn without tools"
        problems.error(on_limit.place, message, remove)


def _check_tools(plan: Plan, agent: Agent, problems: Diagnostics) -> None:
    own = list(dict.fromkeys(use.tool for use in agent.tools))
    for tool in own:
        if tool.kind == "server":
            message = f"--managed cannot offer the `server` tool `{tool.name}`"
            problems.error(tool.node.key, message, "bind a tool that runs here, such as `fetch`")
    others = [guard.use.tool for guard in agent.guards if guard.use]
    others += [use.tool for other in plan.agents if other not in agent.team for use in other.tools]
    if plan.root.on_wait:
        others.append(plan.root.on_wait.call.use.tool)
    hosted = [tool for tool in plan.used_tools if tool.is_hosted]
    for tool in hosted:
        if tool is not hosted[0] or tool not in own or tool in others:
            message = "a session has one hosted workspace, which only its own agent can use"
            problems.error(tool.node.key, message, f"give `{tool.name}` a `path`")
