"""Arguments as models send them mean the same to every binding, a condition and a person."""

import json

from support.standin import call, say, use
from support.tooling import Site, agent, last_results, one_turn

ABOUT = "description: Does what the test needs."
FIELDS = {
    "tags": {"type": "array", "items": {"type": "integer"}},
    "to": {"type": "object", "properties": {"n": {"type": "number"}, "on": {"type": "boolean"}}},
    "note": {"type": "string"},
    "limit": {"type": "integer", "default": 10},
    "until": {"type": ["integer", "null"], "default": 5},
}
SCHEMA = {"type": "object", "properties": FIELDS}
SENT = {"tags": '[1, "2"]', "to": {"n": "1.5", "on": "true"}, "note": "[3]"}
SENT |= {"limit": None, "until": None}
MEANT = {"tags": [1, 2], "to": {"n": 1.5, "on": True}, "note": "[3]", "until": None}


def echo(name, schema, more=""):
    command = 'command: [cat], stdin: "{{ args | tojson }}"'
    return f"{name}: {{{ABOUT}, {command}, input_schema: {json.dumps(schema)}, {more}}}"


def test_text_and_null_are_read_alike_by_each_binding(flow):
    source = """
        def f(tags: list[int], to: dict[str, float | bool], note: str, limit: int = 10,
              until: int | None = 5):
            return locals()
    """
    flow.write(source, "t.py")
    flow.write(f"inputs: {json.dumps(FIELDS)}\nsteps: {{s: {{set: '{{{{ inputs }}}}'}}}}", "s.yaml")
    body = {"content": {"application/json": {"schema": SCHEMA}}}
    paths = {"/": {"post": {"operationId": "make", "requestBody": body}}}
    flow.write(json.dumps({"openapi": "3.1.0", "paths": paths}), "api.json")
    with Site() as site:
        site.answer = lambda request: (200, {}, request.body)
        request = f"{{method: POST, url: '{site.url}', json: '{{{{ args }}}}'}}"
        tools = f"""
            {echo("command", SCHEMA)}
            python: {{{ABOUT}, python: 't.py:f'}}
            workflow: {{{ABOUT}, workflow: s.yaml}}
            http: {{{ABOUT}, http: {request}, input_schema: {json.dumps(SCHEMA)}}}
            api: {{openapi: {{spec: api.json, base_url: '{site.url}'}}}}
        """
        names = ("command", "python", "workflow", "http", "api__make")
        found = one_turn(flow, agent(tools), *(use(name, **SENT) for name in names))
    command, *others, api = (json.loads(result.text) for result in found)
    assert others == [MEANT | {"limit": 10}] * 3 and api == MEANT
    assert command | {"until": None} == others[0]  # A program is never given null.


def test_only_what_the_schema_rules_out_is_reread(flow):
    def variant(kind, of):
        return {"properties": {"kind": {"const": kind}, "id": {"type": of}}, "type": "object"}

    properties = {
        "either": {"anyOf": [{"type": "string"}, {"type": "array"}]},
        "pay": {"oneOf": [{"$ref": "#/$defs/card"}, variant("cash", "string")]},
        "counts": {"type": "object", "additionalProperties": {"type": "integer"}},
        "n": {"type": "integer"},
    }
    schema = {"properties": properties, "required": ["n"]}
    schema["$defs"] = {"card": variant("card", "integer")}
    bad = [{"n": None}, {"n": "1.5"}, {"n": "NaN"}, {"n": "[1]"}, {"n": 1, "counts": {"a": None}}]
    card, cash, *refused = one_turn(
        flow,
        agent(echo("t", schema)),
        use("t", n="1", either="[1]", pay='{"kind": "card", "id": "7"}'),
        use("t", n="1", pay={"kind": "cash", "id": "7"}),
        *(use("t", **arguments) for arguments in bad),
    )
    assert json.loads(card.text) == {"n": 1, "either": "[1]", "pay": {"kind": "card", "id": 7}}
    assert json.loads(cash.text)["pay"]["id"] == "7"
    assert all(result.failed for result in refused)


def test_a_condition_a_person_and_the_tool_see_one_meaning(flow):
    flow.api.play(call(use("t", tags="[1]"), use("t", tags="[1, 2]", limit=None)), say("ok"))
    approval = "approval: {when: '{{ args.tags | length == 2 and args.limit == 10 }}'}"
    run = flow.run(agent(echo("t", SCHEMA, approval)), exit=None)
    assert [asked["arguments"] for asked in flow.events(run, "waiting")] == [{"tags": [1, 2]}]
    flow("resume", run["run"], "--approve")
    assert json.loads(last_results(flow.api)[1].text) == {"tags": [1, 2], "limit": 10, "until": 5}
    flow("replay", run["run"])


def test_a_pin_that_is_null_is_not_dropped(flow):
    tool = echo("t", SCHEMA, "with: {note: '{{ inputs.note }}'}")
    (result,) = one_turn(flow, agent(tool, "inputs: {note: {default: null}}"), use("t", limit="1"))
    assert result.failed and "note: null" in result.text


def test_a_name_that_an_api_refuses_is_changed_for_the_model_alone(flow):
    flow.write("def f(größe: int, straße: str):\n    return [größe, straße]", "t.py")
    keys = "with: {straße: ours}, approval: {when: '{{ args.größe > 5 }}'}"
    workflow = agent(f"t: {{{ABOUT}, python: 't.py:f', {keys}}}")
    (result,) = one_turn(flow, workflow, use("t", gr__e="3", stra_e="theirs"))
    assert result.text == '[3, "ours"]'
    shown = flow.api.requests[0]["tools"][0]["input_schema"]
    assert shown["properties"] == {"gr__e": {"type": "integer", "description": "größe"}}
    assert shown["required"] == ["gr__e"]
