"""The JSON Schema of a workflow file, for editors."""

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from flowengine.spec.providers import PriceSpec, ProviderSpec
from flowengine.spec.quotas import QuotaSpec
from flowengine.spec.steps import STEP_KINDS
from flowengine.spec.tools import TOOL_KINDS
from flowengine.spec.workflow import AgentSpec, WorkflowSpec
from flowengine.values import Json


def _reference(model: type[BaseModel]) -> Json:
    return {"$ref": f"#/$defs/{model.__name__}"}


def editor_schema() -> Json:
    steps, tools = list(dict.fromkeys(STEP_KINDS.values())), list(TOOL_KINDS.values())
    models: list[type[BaseModel]] = [WorkflowSpec, AgentSpec, ProviderSpec, PriceSpec, QuotaSpec]
    _, schema = models_json_schema([(model, "validation") for model in [*models, *steps, *tools]])
    definitions = schema["$defs"]
    for definition in definitions.values():
        definition["patternProperties"] = {"^x-": {}}
        for described in definition["properties"].values():
            described.pop("title", None)
    root = definitions.pop("WorkflowSpec")
    any_step = {"anyOf": [_reference(model) for model in steps]}
    entries = {
        "inputs": {"type": "object"},
        "tools": {"anyOf": [_reference(model) for model in tools]},
        "agents": _reference(AgentSpec),
        "providers": _reference(ProviderSpec),
        "prices": _reference(PriceSpec),
        "quotas": _reference(QuotaSpec),
        "steps": any_step,
    }
    for name, entry in entries.items():
        described = {"description": root["properties"][name]["description"]}
        root["properties"][name] = {**described, "type": "object", "additionalProperties": entry}
    definitions["GroupStep"]["properties"]["steps"]["additionalProperties"] = any_step
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **root,
        "title": "flowengine workflow",
        "description": "An agent, or a graph of steps, for `flow run`.",
        "$defs": definitions,
    }
