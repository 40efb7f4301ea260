"""Schemas in older drafts, in files, and as the models' APIs take them."""

import json

import pytest
from support.standin import say, use
from support.tooling import Site, agent, one_turn

ABOUT = "description: Does what the test needs."
NUMBER = {"type": "number"}


def openapi(flow, url, properties):
    body = {"content": {"application/json": {"schema": {"properties": properties}}}}
    paths = {"/": {"post": {"operationId": "make", "requestBody": body}}}
    flow.write(json.dumps({"openapi": "3.0.3", "paths": paths}), "api.json")
    return f"api: {{openapi: {{spec: api.json, base_url: '{url}'}}}}"


def test_an_older_draft_is_sent_and_checked_as_draft_2020(flow):
    old = {
        "$schema": "http://json-schema.org/draft-04/schema#",
        "type": "object",
        "definitions": {"price": {"type": "number", "minimum": 0, "exclusiveMinimum": True}},
        "properties": {
            "pair": {"items": [NUMBER, {"$ref": "#/definitions/price"}], "additionalItems": False},
            "items": {"$ref": "#/properties/pair/items/0"},
            "definitions": {"type": "string", "nullable": True},
        },
        "dependencies": {"items": ["pair"]},
    }
    flow.write(json.dumps(old), "old.json")
    flow.write("inputs: {it: {file: old.json}}\nsteps: {s: {set: '{{ inputs.it }}'}}", "s.yaml")
    tools = f"""
        t: {{{ABOUT}, command: [echo], input_schema: {{file: old.json}}}}
        s: {{{ABOUT}, workflow: s.yaml}}
    """
    given = [{"pair": [0, 1], "definitions": None}, {"pair": [1, 0]}, {"pair": [1, 1, 1]}]
    given.append({"items": 1})
    uses = [use("t", **one) for one in given] + [use("s", it=one) for one in given]
    found = one_turn(flow, agent(tools), *uses)
    assert [result.failed for result in found] == [False, True, True, True] * 2
    own, nested = (tool["input_schema"] for tool in flow.api.requests[0]["tools"])
    assert own == {
        "type": "object",
        "$defs": {"price": {"type": "number", "exclusiveMinimum": 0}},
        "properties": {
            "pair": {"prefixItems": [NUMBER, {"$ref": "#/$defs/price"}], "items": False},
            "items": {"$ref": "#/properties/pair/prefixItems/0"},
            "definitions": {"type": ["string", "null"]},
        },
        "dependentRequired": {"items": ["pair"]},
    }
    assert "#/properties/it/$defs/price" in json.dumps(nested)


def test_an_enum_of_several_types_is_sent_as_alternatives(flow, api):
    api.play(say('{"a": null, "b": null, "c": "x"}'))
    flow.run("""
        prompt: go
        output:
          properties:
            a: {enum: [x, null]}
            b: {type: string, enum: [x], nullable: true}
            c: {type: [string, "null"], enum: [x]}
    """)
    text = {"type": "string", "enum": ["x"]}
    sent = api.requests[0]["output_config"]["format"]["schema"]["properties"]
    assert sent["c"] == text
    for name in "ab":
        assert sorted(sent[name]["anyOf"], key=len) == [{"type": "null"}, text]


def test_a_time_may_be_spelled_as_its_api_does(flow):
    properties = {"at": {"type": "string", "format": "date-time"}}
    times = ["2031-02-03 04:05:06+0100", "Mon, 03 Feb 2031 04:05:06 GMT", "tomorrow"]
    with Site() as site:
        own = f"own: {{{ABOUT}, command: [echo], input_schema: {{properties: {properties}}}}}"
        uses = [use(name, at=at) for name in ("api__make", "own") for at in times]
        found = one_turn(flow, agent(f"{openapi(flow, site.url, properties)}\n{own}"), *uses)
    assert [result.failed for result in found] == [False, False, True, False, True, True]
    assert [json.loads(seen.body)["at"] for seen in site.seen] == times[:2]


def test_an_output_schema_in_files_is_enforced_and_recorded(flow, api):
    flow.write("required: [n]\nproperties: {n: {file: n.json}}", "sub/schemas/answer.yml")
    count = {"$ref": "#/$defs/count", "$defs": {"count": {"type": "integer"}}}
    inner = flow.write(json.dumps(count), "sub/schemas/n.json")
    flow.write("prompt: go\noutput: {file: schemas/answer.yml}", "sub/s.yaml")
    api.play(say('{"n": "one"}'), say('{"n": 1}'))
    run = flow.run("steps: {s: {workflow: sub/s.yaml}}\nresult: '{{ steps.s.output.n }}'")
    assert run["output"] == 1
    inner.unlink()
    flow("replay", run["run"])


def test_a_bad_schema_file_is_reported_in_its_place(flow):
    files = {"a.json": '{"type": "strng"}', "b.json": "[1]", "c.json": '{"type": '}
    files["d.json"] = '{"items": {"file": "d.json"}}'
    for name, text in files.items():
        flow.write(text, name)
    names = [*files, "a.jsn", "[a.json]"]
    steps = "".join(f"  s{n}: {{prompt: go, output: {{file: {f}}}}}\n" for n, f in enumerate(names))
    message = flow.refuses(f"steps:\n{steps}")
    assert "a.json:1:10: error: unknown type `strng`" in message
    assert "`b.json` holds no JSON Schema" in message
    assert "c.json:1:" in message
    assert "in a cycle" in message
    assert "did you mean `a.json`?" in message
    assert "`file` must be the path" in message


def test_a_tests_schema_may_be_in_a_file(flow):
    flow.write("steps: {s: {set: text}}")
    flow.write('{"type": "integer"}', "n.json")
    flow.write("cases: {one: {expect: {output: {schema: {file: n.json}}}}}", "w.test.yaml", "")
    result = flow("test", exit=1)
    assert "does not match the schema" in result.stdout + result.stderr


@pytest.mark.slow
def test_a_tests_schema_is_found_beside_it_under_record(flow):
    flow.write("steps: {s: {set: text}}", "sub/w.yaml")
    flow.write('{"type": "integer"}', "sub/n.json")
    flow.write('{"type": "string"}', "n.json")
    case = "cases: {one: {recording: r.jsonl, expect: {output: {schema: {file: n.json}}}}}"
    result = flow("test", flow.write(case, "sub/w.test.yaml", ""), "--record", exit=1)
    assert "does not match the schema" in result.stdout + result.stderr


def test_tools_that_overflow_the_models_context_are_reported(flow):
    tool = openapi(flow, flow.api.url, {"n": {"description": "word " * 120_000}})
    flow.write(agent(tool))
    assert "warning" not in flow("validate", "w.yaml").stderr
    message = flow("validate", "w.yaml", "--model", "openai/gpt-4o").stderr
    assert "more than the 128,000" in message and "`only`" in message
