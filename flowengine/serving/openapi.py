"""The OpenAPI document of a server, from its workflows' inputs and results."""

from collections.abc import Iterable
from importlib.metadata import version
from typing import Any

from flowengine.compiler.inputs import inputs_schema
from flowengine.compiler.plan import Plan
from flowengine.serving import requests
from flowengine.serving.catalog import Catalog, needs_message, result_schema
from flowengine.serving.errors import STATUS_OF
from flowengine.serving.status import STATUSES, status_schema
from flowengine.values import Json

_TEXT = {"type": "string"}
_DECISIONS = {
    "approve": "Let a call that waits for approval run",
    "deny": "Refuse a call that waits for approval",
    "answer": "Answer a question",
    "rerun": "Run a call that is in doubt again",
    "skip": "Go on without a call that is in doubt",
}


def _ref(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}


def _object(**properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _content(description: str, schema: Json, media: str = "application/json") -> Json:
    return {"description": description, "content": {media: {"schema": schema}}}


def _parameter(name: str, where: str, description: str, schema: Json) -> Json:
    is_required = where == "path"
    about = {"description": description, "schema": schema}
    return {"name": name, "in": where, "required": is_required, **about}


def _operation(
    name: str, summary: str, parameters: list[Json], responses: Json, body: Json | None = None
) -> Json:
    rejection = _content("The request was not carried out", _ref("Error"))
    operation = {"operationId": name, "summary": summary, "parameters": [*parameters, _USER]}
    sent = {"required": bool(body and body["required"]), **_content("", body or {})}
    return {
        **operation,
        **({"requestBody": sent} if body else {}),
        "responses": {**responses, "default": rejection},
    }


_RUN = _parameter("run", "path", "The run's id", _TEXT)
_WAIT = _parameter(
    "wait",
    "query",
    "Hold the answer for up to this many seconds, until the run ends or needs a person",
    {"type": "number", "minimum": 0, "maximum": requests.MAX_WAIT_SECONDS},
)
_USER = _parameter(
    "user",
    "query",
    "Reach only this person's runs. On a decision: the person who decides",
    requests.USER,
)
_KEY = _parameter(
    "Idempotency-Key",
    "header",
    "A request that repeats this key starts no second run, and sends no second message",
    {"type": "string", "minLength": 1, "maxLength": requests.MAX_KEY_CHARACTERS},
)


def _moved(part: Any, base: str) -> Any:
    """A schema whose own references still hold once it stands at `base`."""
    if isinstance(part, list):
        return [_moved(child, base) for child in part]
    if not isinstance(part, dict):
        return part
    moved = {key: _moved(child, base) for key, child in part.items()}
    if isinstance(target := part.get("$ref"), str) and target.startswith("#"):
        moved["$ref"] = base + target[1:]
    return moved


def _workflow_schemas(name: str, plan: Plan) -> Json:
    output = {
        "description": "The result once `completed`; the last text if `stopped`; else null.",
        "anyOf": [_ref(f"{name}.Result"), {"type": ["string", "null"]}],
    }
    return {
        f"{name}.Inputs": _moved(inputs_schema(plan.root.inputs), _ref(f"{name}.Inputs")["$ref"]),
        f"{name}.Result": result_schema(plan),
        f"{name}.Run": status_schema(output),
    }


def _start(name: str, plan: Plan) -> Json:
    properties = requests.START_BODY["properties"] | {"inputs": _ref(f"{name}.Inputs")}
    required = ["inputs"] if inputs_schema(plan.root.inputs)["required"] else []
    if needs_message(plan):
        required.append("message")
    else:
        del properties["message"]
    body = requests.START_BODY | {"properties": properties, "required": required}
    responses = {
        "202": _content("The run is recorded, and will not be lost", _ref(f"{name}.Run")),
        "200": _content("The run that this key started before", _ref(f"{name}.Run")),
    }
    summary = f"Start a run of {name}"
    operation = _operation(f"start_{name}", summary, [_KEY, _WAIT], responses, body)
    return {"post": {**operation, "description": plan.root.description or ""}}


def _listing(catalog: Catalog) -> Json:
    def several(name: str, choices: Iterable[str]) -> Json:
        schema = {"type": "array", "items": {"enum": list(choices)}}
        return _parameter(name, "query", "Only runs with one of these", schema) | {"explode": False}

    count = {"minimum": 1, "maximum": requests.MAX_LISTED, "default": requests.DEFAULT_LISTED}
    parameters = [
        several("status", STATUSES),
        several("workflow", catalog),
        _parameter("limit", "query", "The most runs to list", {"type": "integer", **count}),
        _parameter("before", "query", "The last run of the page before", _TEXT),
    ]
    found = _content(
        "The last started first", _object(runs={"type": "array", "items": _ref("Run")})
    )
    return {"get": _operation("list_runs", "List runs", parameters, {"200": found})}


def _run_paths() -> Json:
    status = {"200": _content("The run as it stands", _ref("Run"))}
    after = "The `seq` of the last event that the caller has", {"type": "integer", "minimum": 0}
    positions = [_parameter("seq", "query", *after), _parameter("Last-Event-ID", "header", *after)]
    deltas = _parameter(
        "deltas", "query", "Also send `text_delta` and `text_reset`", {"type": "boolean"}
    )
    reply = {"200": _content("The message is recorded. `output` is its answer", _ref("Run"))}
    say = _operation(
        "send_message",
        "Say more to a single agent",
        [_RUN, _KEY, _WAIT],
        reply,
        requests.MESSAGE_BODY,
    )
    events = {
        "200": _content("Trace events, until the run ends or waits", _TEXT, "text/event-stream"),
        "204": {"description": "The run is over, and the caller has all of its events"},
    }
    page = {"200": _content("A page that loads nothing else", _TEXT, "text/html")}
    paths = {
        "": {"get": _operation("get_run", "Get a run's status", [_RUN, _WAIT], status)},
        "/events": {
            "get": _operation("follow_run", "Follow a run", [_RUN, *positions, deltas], events)
        },
        "/messages": {"post": say},
        "/trace": {"get": _operation("view_run", "Open a run's trace page", [_RUN], page)},
        "/cancel": {
            "post": _operation("cancel", "Cancel a run", [_RUN], status, requests.CANCEL_BODY)
        },
    }
    for verdict, body in requests.DECISION_BODIES.items():
        operation = _operation(verdict, _DECISIONS[verdict], [_RUN, _WAIT], status, body)
        paths[f"/{verdict}"] = {"post": operation}
    return {f"/runs/{{run}}{rest}": methods for rest, methods in paths.items()}


def document(catalog: Catalog, needs_token: bool) -> Json:
    problems = {"type": "array", "items": _object(field=_TEXT, message=_TEXT)}
    error = _object(code={"enum": list(STATUS_OF)}, message=_TEXT, faults=problems)
    results = [_ref(f"{name}.Result") for name in catalog]
    schemas = {
        "Error": _object(error=error),
        "Run": status_schema({"anyOf": [*results, {"type": ["string", "null"]}]}),
    }
    for name, plan in catalog.items():
        schemas |= _workflow_schemas(name, plan)
    starts = {f"/workflows/{name}/runs": _start(name, plan) for name, plan in catalog.items()}
    return {
        "openapi": "3.1.0",
        "info": {"title": f"flow serve: {', '.join(catalog)}", "version": version("flowengine")},
        "paths": {**starts, "/runs": _listing(catalog), **_run_paths()},
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"token": []}] if needs_token else [],
    }
