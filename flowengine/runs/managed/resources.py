"""A run's session, with its agent and environment: each is found again, or else created."""

from datetime import datetime, timedelta

from flowengine.bindings.workspace.hosted import hosted_names
from flowengine.compiler.plan import Plan
from flowengine.providers.base import Request
from flowengine.providers.checks import required
from flowengine.providers.rest import Rest
from flowengine.runs.opening import recorded_sources
from flowengine.spec.local_tools import WorkspaceTool
from flowengine.trace.events import RunStarted
from flowengine.values import Json, digest, encode

_WORKFLOW, _SOURCE, _RUN = "flowengine_workflow", "flowengine_source", "flowengine_run"
_CLOCK_SKEW = timedelta(days=1)


async def list_all(rest: Rest, path: str, filters: Json | None = None) -> list[Json]:
    found: list[Json] = []
    query = {"limit": 100, **(filters or {})}
    while True:
        page = await rest.json("GET", path, query=query)
        found += page.get("data") or []
        if not page.get("next_page"):
            return found
        query["page"] = page["next_page"]


def _metadata(resource: Json) -> Json:
    return resource.get("metadata") or {}


def _policy(approval: object) -> Json:
    """A condition is decided here, so the session asks about every call."""
    return {"type": "always_ask" if approval else "always_allow"}


def _tools(plan: Plan, request: Request) -> list[Json]:
    workspace = next((tool for tool in plan.used_tools if tool.is_hosted), None)
    hosted = hosted_names(workspace.definitions or ()) if workspace else {}
    tools = [
        {"type": "custom", **tool, "description": tool["description"] or tool["name"]}
        for tool in request.tools
        if tool["name"] not in hosted.values()
    ]
    if workspace:
        offered = {tool["name"] for tool in request.tools}
        configs = [
            {"name": name, "enabled": True, "permission_policy": _policy(workspace.approval)}
            for name in hosted
            if hosted[name] in offered
        ]
        toolset = {"default_config": {"enabled": False}, "configs": configs}
        tools.append({"type": "agent_toolset_20260401", **toolset})
    return tools


def _definition(plan: Plan, request: Request) -> Json:
    settings = {**request.params, **request.params.get("output_config", {})}
    settings.pop("output_config", None)
    model = {"id": request.model, **settings} if settings else request.model
    return {"model": model, "system": request.system, "tools": _tools(plan, request)}


def _digests(definition: Json) -> dict[str, str]:
    return {f"flowengine_{name}": digest(encode(part)) for name, part in definition.items()}


async def _agent(rest: Rest, plan: Plan, request: Request, found: Json | None) -> Json:
    """The `agent` of a new session. What inputs or flags have changed is an override."""
    agent, needed = plan.root.single_agent, _definition(plan, request)
    assert agent
    written = needed | {"system": agent.system.source if agent.system else None}
    source = digest(encode(sorted(recorded_sources(plan).values())))
    metadata = {_WORKFLOW: plan.root.name[:512], _SOURCE: source, **_digests(written)}
    # A tool's description may come from its code, which is no part of the source.
    may_vary = plan.model or plan.overrides or any(use.tool.is_a_server for use in agent.tools)
    compared = [_SOURCE] if may_vary else metadata
    body = {"name": plan.root.name[:256], **written, "metadata": metadata}
    if found is None:
        found = await rest.json("POST", "/agents", {k: v for k, v in body.items() if v})
    elif any(_metadata(found).get(key) != metadata[key] for key in compared):
        found = await rest.json("POST", f"/agents/{found['id']}", body)
    else:
        metadata = _metadata(found)
    overrides = {
        name: part
        for name, part in needed.items()
        if not _digests({name: part}).items() <= metadata.items()
    }
    kind = "agent_with_overrides" if overrides else "agent"
    return {"type": kind, "id": found["id"], "version": found["version"], **overrides}


async def _environment(rest: Rest, plan: Plan) -> Json:
    specs = (tool.spec for tool in plan.used_tools if tool.is_hosted)
    is_open = any(isinstance(spec, WorkspaceTool) and spec.workspace.network for spec in specs)
    name = "flowengine-network" if is_open else "flowengine-no-network"
    networking: Json = {"type": "unrestricted" if is_open else "limited"}
    for found in await list_all(rest, "/environments"):
        actual = (found.get("config") or {}).get("networking") or {}
        # Somebody may have opened it since.
        if found.get("name") == name and {k: v for k, v in actual.items() if v} == networking:
            return found
    if not is_open:
        networking["allowed_hosts"] = []
    config = {"type": "cloud", "networking": networking}
    return await rest.json("POST", "/environments", {"name": name, "config": config})


async def session_for(
    rest: Rest, plan: Plan, started: RunStarted, request: Request, budget: Json | None, is_new: bool
) -> str:
    """Its id. It is created with no message, so it costs nothing until the trace names it."""
    agents = await list_all(rest, "/agents")
    agents = [agent for agent in agents if _metadata(agent).get(_WORKFLOW) == plan.root.name[:512]]
    agents.sort(key=lambda agent: agent.get("created_at", ""))
    if not is_new:
        since = f"{datetime.fromisoformat(started.time) - _CLOCK_SKEW:%Y-%m-%dT%H:%M:%SZ}"
        for agent in agents:
            filters = {"agent_id": agent["id"], "created_at[gte]": since}
            for session in await list_all(rest, "/sessions", filters):
                if _metadata(session).get(_RUN) == started.run:
                    return str(session["id"])
    body = {
        "agent": await _agent(rest, plan, request, agents[0] if agents else None),
        "environment_id": (await _environment(rest, plan))["id"],
        "metadata": {_RUN: started.run},
    }
    session = await rest.json("POST", "/sessions", body | ({"budget": budget} if budget else {}))
    return str(required(session.get("id"), str, "id"))
