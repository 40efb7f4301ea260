"""What fills a credential is a secret, however it was written."""

import base64
import json
import sys

import pytest
from support.served import Served
from support.standin import call, say, use
from support.tooling import Site

TOKEN = "made-up-0123456789abcdef"
BASIC = base64.b64encode(f"ann:{TOKEN}".encode()).decode()
WORKFLOW = """
    inputs: {token: {type: string, default: none}}
    prompt: go
    tools:
      shop:
        description: Ask the shop.
        approval: required
        input_schema: {type: object, properties: {key: {type: string}}}
        %s
"""
HEADER = "http: {url: 'http://HOST/', headers: {Authorization: %s}}"
BEARER = f"Bearer {TOKEN}"
WAYS = {
    "literal": (HEADER % BEARER, BEARER),
    "escaped": (HEADER % f'"Bearer \\x6d{TOKEN[1:]}"', BEARER),
    "env": (HEADER % "'Bearer {{ env.SHOP_TOKEN }}'", BEARER),
    "default": (HEADER % f"\"Bearer {{{{ env.UNSET | default('{TOKEN}') }}}}\"", BEARER),
    "input": (HEADER % "'Bearer {{ inputs.token }}'", BEARER),
    "pin": (
        HEADER % "'Bearer {{ args.key }}'" + "\n        with: {key: '{{ env.SHOP_TOKEN }}'}",
        BEARER,
    ),
    "password": (f"http: {{url: 'http://ann:{TOKEN}@HOST/'}}", f"Basic {BASIC}"),
    "env password": ("http: {url: 'http://ann:{{ env.SHOP_TOKEN }}@HOST/'}", f"Basic {BASIC}"),
    "env URL": ("http: {url: '{{ env.SHOP_URL }}/'}", f"Basic {BASIC}"),
}


@pytest.fixture
def site(flow, api):
    """It answers with the credential that it got."""
    api.play(call(use("shop")), say("ok"))
    with Site() as site:
        site.answer = lambda request: (200, {}, request.headers["authorization"].encode())
        flow.env |= {"SHOP_TOKEN": TOKEN, "SHOP_URL": site.url.replace("//", f"//ann:{TOKEN}@")}
        yield site


def write(flow, site, way):
    return flow.write(
        WORKFLOW % WAYS[way][0].replace("http://HOST", site.url).replace("HOST", site.url[7:])
    )


def assert_no_leak(flow, api):
    seen = flow.stored().decode() + json.dumps(api.requests)
    assert TOKEN[1:] not in seen and BASIC not in seen


@pytest.mark.parametrize("way", WAYS)
def test_a_credential_reaches_its_server_after_a_resume_and_no_trace(flow, api, site, way):
    path = write(flow, site, way)
    flow("run", "w.yaml", *(["-i", f"token={TOKEN}"] if way == "input" else []), exit=4)
    if way == "input":
        assert "FLOW_INPUT_TOKEN" in flow("resume", "last", "--approve", exit=2).stderr
        flow.env["FLOW_INPUT_TOKEN"] = TOKEN
    path.write_text(path.read_text() + "# An edit elsewhere.\n")
    flow("resume", "last", "--approve")
    flow("replay", "last", "--workflow", "w.yaml")
    assert [request.headers["authorization"] for request in site.seen] == [WAYS[way][1]]
    assert_no_leak(flow, api)
    path.unlink()
    del flow.env["SHOP_TOKEN"], flow.env["SHOP_URL"]
    flow("replay", "last")


SHOP = """
tools:
  shop:
    description: Ask the shop.
    approval: required
    input_schema: {type: object, properties: {key: {type: string}}}
    http: {url: 'URL', headers: {Authorization: 'Bearer {{ %s }}'}}
"""
KEY_INPUT = "inputs: {key: {type: string}}\n"
CALLS = "steps: {a: {call: shop, with: {key: '{{ %s }}'}}}"
USES = "steps: {a: {workflow: %s, with: {key: '{{ %s }}'}}}"
PINS = "tools: {t: {workflow: passes.yaml, with: {key: '{{ %s }}'}}}\nsteps: {a: {call: t}}"


def write_passing(flow, site, text):
    def put(text, name):
        return flow.write(text.replace("URL", site.url), name)

    put(KEY_INPUT + SHOP % "inputs.key" + "steps: {a: {call: shop}}", "reads.yaml")
    put(KEY_INPUT + SHOP % "args.key" + CALLS % "inputs.key", "passes.yaml")
    return put(text, "w.yaml")


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        SHOP % "args.key" + CALLS % "env.SHOP_TOKEN",
        USES % ("reads.yaml", "env.SHOP_TOKEN"),
        KEY_INPUT + USES % ("passes.yaml", "inputs.key"),
        PINS % "env.SHOP_TOKEN",
    ],
    ids=["argument", "input", "both", "pin"],
)
def test_a_credential_that_is_passed_on_is_in_no_trace(flow, api, site, text):
    write_passing(flow, site, text)
    flow("run", "w.yaml", *(["-i", f"key={TOKEN}"] if KEY_INPUT in text else []), exit=4)
    flow.env["FLOW_INPUT_KEY"] = TOKEN
    assert flow.json("resume", "last", "--approve")["output"].startswith("Bearer [secret ")
    assert [request.headers["authorization"] for request in site.seen] == [BEARER]
    assert_no_leak(flow, api)
    del flow.env["SHOP_TOKEN"], flow.env["FLOW_INPUT_KEY"]
    flow("replay", "last")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("w.yaml", "SHOP_TOKEN", "SHOP_TOKEN | upper"),
        ("reads.yaml", "type: string}}\n", "type: string, minLength: 20}}\n"),
        ("reads.yaml", "steps: {", "steps: {b: {set: '{{ inputs.key }}'}, "),
    ],
)
def test_no_placeholder_is_taken_for_the_credential(flow, site, file, old, new):
    write_passing(flow, site, USES % ("reads.yaml", "env.SHOP_TOKEN"))
    (flow.folder / file).write_text((flow.folder / file).read_text().replace(old, new))
    assert "`env.SHOP_TOKEN` holds a credential" in flow("run", "w.yaml", exit=2).stderr


ACCOUNT = "inputs: {account: {type: object}}\n"
NAMES = "steps: {b: {set: '{{ inputs.account.name }}'}, "


def account(**fields):
    return ["-i", f"account={json.dumps({'name': 'Northwind Ltd', **fields})}"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "fields", "variable"),
    [
        (SHOP % "inputs.account.key" + "steps: {a: {call: shop}}", {"key": TOKEN}, "KEY"),
        (SHOP % 'inputs["account"]["a"][0]' + "steps: {a: {call: shop}}", {"a": [TOKEN]}, "A_0"),
        (SHOP % "inputs.account.key | trim" + "steps: {a: {call: shop}}", {"key": TOKEN}, "KEY"),
        (
            SHOP % "inputs.account.by[args.key]" + CALLS % '"e-u"',
            {"by": {"e-u": TOKEN}},
            "BY_E_U",
        ),
        (SHOP % "args.key" + CALLS % "inputs.account.key", {"key": TOKEN}, "KEY"),
        (USES % ("passes.yaml", "inputs.account.key"), {"key": TOKEN}, "KEY"),
        (PINS % "inputs.account.key", {"key": TOKEN}, "KEY"),
    ],
    ids=["field", "item", "filter", "chosen", "argument", "input", "pin"],
)
def test_a_credential_inside_an_object_is_in_no_trace(flow, api, site, text, fields, variable):
    result = "\nresult: {a: '{{ steps.a.output }}', b: '{{ steps.b.output }}'}"
    write_passing(flow, site, ACCOUNT + text.replace("steps: {", NAMES) + result)
    flow("run", "w.yaml", *account(**fields), exit=4)
    variable = f"FLOW_INPUT_ACCOUNT_{variable}"
    assert variable in flow("resume", "last", "--approve", exit=2).stderr
    flow.env[variable] = TOKEN
    output = flow.json("resume", "last", "--approve")["output"]
    assert output["b"] == "Northwind Ltd" and output["a"].startswith("Bearer [secret account.")
    assert [request.headers["authorization"] for request in site.seen] == [BEARER]
    assert_no_leak(flow, api)
    del flow.env[variable]
    flow("replay", "last")


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        SHOP % "inputs.account.key" + "steps: {a: {call: shop}, b: {set: '{{ inputs.account }}'}}",
        "steps: {a: {workflow: whole.yaml, with: {account: '{{ inputs.account }}'}}}",
        "steps: {a: {workflow: whole.yaml, with: {account: {key: '{{ inputs.account.key }}'}}}}",
        USES % ("reads.yaml", "inputs.account.key | trim"),
    ],
    ids=["read whole", "passed whole", "passed in an object", "changed"],
)
def test_an_object_that_holds_a_credential_is_not_passed_on(flow, site, text):
    write_passing(flow, site, ACCOUNT + text)
    whole = ACCOUNT + SHOP % "inputs.account.key" + "steps: {a: {call: shop}}"
    flow.write(whole.replace("URL", site.url), "whole.yaml")
    message = flow("run", "w.yaml", *account(key=TOKEN), exit=2).stderr
    assert "`inputs.account.key` holds a credential" in message and not site.seen


@pytest.mark.slow
def test_a_server_and_a_batch_keep_a_credential_inside_an_object(flow, api, site):
    text = ACCOUNT + SHOP % "inputs.account.key" + "steps: {a: {call: shop}}"
    write_passing(flow, site, text)
    server = Served(flow, "w.yaml")
    run = server.run("w", account={"key": TOKEN})
    assert server.decide(run, "approve", at="a/call1").json()["status"] == "completed"
    write_passing(flow, site, text.replace("approval: required", ""))
    flow.write(json.dumps({"account": {"key": TOKEN}}), "rows.jsonl")
    flow("batch", "w.yaml", "rows.jsonl", "--out", "out.jsonl")
    assert [request.headers["authorization"] for request in site.seen] == [BEARER, BEARER]
    assert_no_leak(flow, api)


@pytest.mark.slow
def test_a_model_gets_no_credential_by_writing_its_placeholder(flow, api, site):
    api.play(call(use("shop", key="[secret SHOP_TOKEN]")), say("ok"))
    shop = (SHOP % "args.key").replace("approval: required", "")
    asks = "steps: {b: {needs: [a], prompt: go, tools: [shop]}, "
    write_passing(flow, site, shop + (CALLS % "env.SHOP_TOKEN").replace("steps: {", asks))
    flow("run", "w.yaml")
    sent = [request.headers["authorization"] for request in site.seen]
    assert sent == [BEARER, "Bearer [secret SHOP_TOKEN]"]


def test_a_literal_key_that_is_gone_from_the_file_is_asked_for(flow, api):
    provider = f"providers: {{own: {{api: anthropic, base_url: '{api.url}', api_key: {TOKEN}}}}}"
    flow.run(f"prompt: go\n{provider}", "--model", "own/m")
    flow.write("prompt: go")
    message = flow("resume", "last", "--say", "more", exit=2).stderr
    assert "--set providers.own.api_key=" in message
    flow("resume", "last", "--say", "more", "--set", f"providers.own.api_key={TOKEN}")
    assert [headers["x-api-key"] for headers in api.headers] == [TOKEN, TOKEN]
    assert_no_leak(flow, api)


def test_a_server_keeps_a_callers_credential_in_memory_alone(flow, api, site):
    write(flow, site, "input")
    server = Served(flow, "w.yaml")
    run = server.run("w", key="k", token=TOKEN)
    assert server.start("w", key="k", token=TOKEN).status_code == 200
    assert server.decide(run, "approve", at="main/turn1/call1").json()["output"] == "ok"
    assert site.seen[0].headers["authorization"] == BEARER
    assert_no_leak(flow, api)


def test_a_credential_cannot_be_read_by_a_prompt(flow, site):
    text = write(flow, site, "env").read_text().partition("\n")[2]
    message = flow.refuses(text.replace("prompt: go", "prompt: '{{ env.SHOP_TOKEN }}'"))
    assert "`env.SHOP_TOKEN` holds a credential" in message


def test_a_short_secret_is_scrubbed_as_a_whole_word(flow):
    flow.env["PASSWORD"] = "postgres"
    text = r"https://www.postgresql.org/ postgres password%3Dpostgres a\npostgres."
    flow.write(f"def f():\n    return {text!r}", "docs.py")
    run = flow.run("secrets: [PASSWORD]\ntools: {f: {python: docs.py:f}}\nsteps: {a: {call: f}}")
    hidden = "[secret PASSWORD]"
    assert (
        run["output"] == rf"https://www.postgresql.org/ {hidden} password%3D{hidden} a\n{hidden}."
    )


def test_a_tool_may_be_passed_a_key_of_aws_and_no_trace_holds_it(flow):
    flow.env["AWS_ACCESS_KEY_ID"] = "AKIDDUMMY0123456789"
    program = json.dumps([sys.executable, "-c", "import os; print(os.environ['ID'].lower())"])
    tool = f"{{command: {program}, env: {{ID: '{{{{ env.AWS_ACCESS_KEY_ID }}}}'}}}}"
    assert "akiddummy" in flow.run(f"tools: {{t: {tool}}}\nsteps: {{a: {{call: t}}}}")["output"]
    assert b"AKIDDUMMY" not in flow.stored()
