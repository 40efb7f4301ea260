"""Which edits `flow diff` says widen. Each table is one edit, made forwards and then backwards."""

import importlib
import pkgutil

import pytest
from support.repository import changes, commit

from flowengine import spec
from flowengine.diff.decisions import DECISIONS, decision
from flowengine.spec.fields import Model
from flowengine.spec.parse import keys_of

#: Whether the edit widens, and whether taking it back does.
WIDER, BOTH, NEITHER = (True, False), (True, True), (False, False)


def test_every_key_of_the_format_has_a_decision():
    modules = [found.name for found in pkgutil.iter_modules(spec.__path__, "flowengine.spec.")]
    values = [value for name in modules for value in vars(importlib.import_module(name)).values()]
    models = {value for value in values if isinstance(value, type) and issubclass(value, Model)}
    keys = [(model, key) for model in models for key in keys_of(model)]
    undecided = [f"{model.__name__}.{key}" for model, key in keys if decision(model, key) is None]
    assert undecided == [], "decide in flowengine/diff/decisions.py which edits of these widen"
    assert [
        key for model in DECISIONS for key in DECISIONS[model] if (model, key) not in keys
    ] == []


def check(flow, table, write, name_of):
    """`write` is given each row's text, and `name_of` gives a change's row."""
    for direction in (0, 1):
        write([row[direction] for row in table])
        commit(flow)
        write([row[1 - direction] for row in table])
        found = {}
        for change in changes(flow):
            row = table[name_of(change)][:2]
            found[row] = found.get(row, False) or change["widens"]
        assert found == {row[:2]: row[2][direction] for row in table}


def by_line(flow, table, head, line):
    def write(rows):
        flow.write(head + "".join(line(n, row) + "\n" for n, row in enumerate(rows)))

    check(flow, table, write, lambda change: change["line"] - head.count("\n") - 2)


def edits(form, *rows):
    return [(form.replace("@", old), form.replace("@", new), how) for old, new, how in rows]


def schemas(*rows):
    return edits("command: [echo], input_schema: {type: object, properties: {a: {@}}}", *rows)


TOOLS = [
    *edits(
        "python: 'kit.py:mark', @",
        ("approval: required", "", WIDER),
        ("approval: required", "approval: {when: \"{{ args.word == 'a' }}\"}", WIDER),
        ("approval: {when: '{{ args.word > \"a\" }}'}", "approval: {when: '{{ 1 > 2 }}'}", BOTH),
        ("approval: required", "approval: {when: false}", WIDER),
        ("with: {word: a}", "", WIDER),
        ("with: {word: null}", "", WIDER),
        ("with: {word: a}", "with: {word: b}", BOTH),
        ("", "with: {word: '{{ secrets.TOKEN }}'}", BOTH),
        ("", "idempotent: true", WIDER),
        ("", "concurrent: true", WIDER),
        ("", "timeout: 3m", WIDER),
        ("timeout: 1m", "", WIDER),
        ("max_result: 10", "", WIDER),
        ("description: One thing.", "description: Another.", NEITHER),
    ),
    ("python: 'kit.py:mark'", "python: 'kit.py:note'", BOTH),
    ("python: 'kit.py:mark'", "function: true", BOTH),
    ("command: [echo, a]", "command: [echo, b]", BOTH),
    *edits(
        "command: [echo], @",
        ("", "env: {A: '{{ secrets.TOKEN }}'}", WIDER),
        ("env: {DRY_RUN: '1'}", "", BOTH),
        ("", "stdin: text", BOTH),
        ("", "cwd: ..", BOTH),
        ("ok_exit_codes: [1]", "ok_exit_codes: [2, 1]", WIDER),
    ),
    *schemas(
        ("enum: [a]", "enum: [a, b]", WIDER),
        ("const: a", "enum: [a, b]", WIDER),
        ("enum: [a]", "type: string", WIDER),
        ("type: integer", "type: number", WIDER),
        ("type: string", "type: string, nullable: true", WIDER),
        ("maximum: 5", "maximum: 6", WIDER),
        ("minimum: 5", "", WIDER),
        ("pattern: a", "pattern: b", BOTH),
        ("items: {maxLength: 3}", "items: {maxLength: 4}", WIDER),
        ("required: [b]", "", WIDER),
        ("additionalProperties: false", "additionalProperties: false, properties: {b: {}}", WIDER),
        ("anyOf: [{const: 1}]", "anyOf: [{const: 1}, {const: 2}]", WIDER),
        ("not: {maximum: 5}", "not: {maximum: 4}", BOTH),
        ("default: 1", "default: 2", BOTH),
        ("description: One.", "description: Two.", NEITHER),
    ),
    ("http: {url: 'https://a.example'}", "http: {url: 'https://b.example'}", BOTH),
    *edits(
        "http: {url: 'https://a.example', @}",
        ("", "method: DELETE", BOTH),
        ("query: {dry: true}", "", BOTH),
        ("method: PUT, json: {a: 1}", "method: PUT, json: {a: true}", BOTH),
        ("", "headers: {Authorization: '{{ secrets.TOKEN }}'}", WIDER),
    ),
    ("mcp: {command: [echo, a]}", "mcp: {command: [echo, b]}", BOTH),
    ("mcp: {command: [echo]}, only: [a]", "mcp: {command: [echo], only: [a, b]}", WIDER),
    ("mcp: {command: [echo], only: a}", "mcp: {command: [echo]}", WIDER),
    *edits(
        "mcp: {url: 'https://a.example', @}",
        ("", "oauth: true", WIDER),
        ("", "oauth: {client_id: a, scopes: [read]}", WIDER),
        ("oauth: {scopes: [read]}", "oauth: {scopes: [read, write]}", WIDER),
        ("oauth: {scopes: [read]}", "oauth: true", BOTH),
        ("oauth: {client_id: a}", "oauth: true", BOTH),
    ),
    *edits(
        "workspace: {path: ., @}",
        ("", "write: true", WIDER),
        ("", "shell: true", WIDER),
        ("shell: true", "shell: true, network: true", WIDER),
        ("shell: true", "shell: true, sandbox: none", WIDER),
        ("shell: true", "shell: true, sandbox: [env]", WIDER),
        ("shell: true", "shell: true, mounts: [..]", WIDER),
        ("shell: true, write: true", "shell: true, write: true, mounts: [lib]", BOTH),
        ("only: [read]", "", WIDER),
    ),
    ("workspace: {path: .}", "workspace: {path: ..}", BOTH),
    *edits(
        "fetch: {hosts: [@]}",
        ("a.example", "a.example, b.example", WIDER),
        ("docs.a.example", "'*.a.example'", WIDER),
        ("a.example", "'a.example:81'", BOTH),
        ("'*'", "localhost", BOTH),
    ),
    *edits(
        "server: {type: web_search_20260318, @}",
        ("max_uses: 1", "max_uses: 2", WIDER),
        ("allowed_domains: [a.example]", "", WIDER),
        ("blocked_domains: [a.example]", "", WIDER),
        ("", "unheard_of: 1", BOTH),
    ),
]


@pytest.mark.slow
def test_the_keys_of_a_binding(flow):
    head = "secrets: [TOKEN]\nsteps: {a: {set: 1}}\ntools:\n"
    by_line(flow, TOOLS, head, lambda n, row: f"  t{n}: {{{row}}}")


ASK = "q: {ask: Pay?, choices: [y, n]}"
IF_YES = "when: \"{{ steps.q.output == 'y' }}\""
STEPS = [
    *edits(
        "a: {prompt: go, @}",
        ("system: Be brief.", "system: Be kind.", NEITHER),
        ("", "model: claude-haiku-4-5", NEITHER),
        ("model: local", "", WIDER),
        ("", "model: [claude-sonnet-4-6, openai/gpt-5.2]", WIDER),
        ("", "tools: [pay]", WIDER),
        ("tools: [repo__read]", "tools: [repo]", WIDER),
        ("", "tools: [helper]", WIDER),
        ("", "handoffs: [payer]", WIDER),
        ("", "max_tokens: 9000", WIDER),
        ("", "attach: kit.py", WIDER),
        ("", "betas: [a]", WIDER),
        ("", "cache: false", NEITHER),
        ("", "params: {temperature: 0}", NEITHER),
        ("", "params: {mcp_servers: [{url: 'https://a.example'}]}", WIDER),
        ("", "params: {unheard_of: 1}", BOTH),
        ("context: {limit: 9000}", "", WIDER),
        ("context: {when_full: stop}", "", WIDER),
        ("", "output: {type: object}", NEITHER),
        ("guards: {input: [{block_when: '{{ text == \"a\" }}', reply: no}]}", "", WIDER),
        ("guards: {output: [{call: pay, block_when: true, reply: no}]}", "", WIDER),
        ("", "stop: {max_turns: 21}", WIDER),
        ("stop: {max_turns: 19}", "", WIDER),
        ("", "stop: {max_repeats: null}", WIDER),
        ("", "stop: {on_limit: wrap_up}", WIDER),
        ("", "stop: {allowed_stop_reasons: [end_turn, stop_sequence, refusal]}", WIDER),
        ("stop: {timeout: 1m}", "", WIDER),
        ("", "stop: {cost_budget: null}", WIDER),
        ("", "stop: {cost_budget: 26}", WIDER),
        ("stop: {cost_budget: 24}", "", WIDER),
        ("stop: {token_budget: 1000}", "", WIDER),
        ("", "retry: 1", WIDER),
        ("", "on_error: continue", WIDER),
        ("", "for_each: [1, 2]", WIDER),
        ("for_each: [1, 2]", "for_each: [1, 2], concurrency: 9", WIDER),
        ("when: '{{ inputs.late }}'", "", NEITHER),
        ("when: '{{ inputs.late }}', tools: [pay]", "tools: [pay]", WIDER),
    ),
    *edits(
        "a: {prompt: go, guards: {input: [{block_when: @}]}}",
        ("'{{ text == \"a\" }}', reply: no", "'{{ text == \"b\" }}', reply: no", BOTH),
        ("true, reply: no", "true, reply: never", NEITHER),
    ),
    ("a: {agent: idle, prompt: go}", "a: {agent: payer, prompt: go}", WIDER),
    ("a: {set: 1}", "a: {set: 2}", NEITHER),
    ("a: {set: 1}", "b: {set: 1}", NEITHER),
    ("a: {call: pay}", "b: {call: pay}", NEITHER),
    ("a: {prompt: go}", "b: {prompt: go, stop: {max_turns: 99}}", WIDER),
    ("a: {set: 1}", "b: {prompt: go, stop: {cost_budget: null}}, a: {set: 1}", WIDER),
    ("a: {set: 1}", "a: {call: pay}", WIDER),
    ("a: {set: 1}", "b: {prompt: go}, a: {set: 1}", NEITHER),
    ("a: {set: 1}", "b: {call: pay}, a: {set: 1}", WIDER),
    ("a: {call: pay, with: {word: a}}", "a: {call: pay, with: {word: b}}", BOTH),
    *edits(
        "a: {call: pay, @}",
        ("when: '{{ inputs.late }}'", "", WIDER),
        ("when: '{{ inputs.late }}'", "when: '{{ not inputs.late }}'", BOTH),
        ("when: '{{ inputs.late and 1 > 0 }}'", "when: '{{ inputs.late }}'", WIDER),
    ),
    (f"{ASK}, a: {{call: pay, needs: q}}", f"{ASK}, a: {{call: pay}}", WIDER),
    (f"{ASK}, a: {{call: pay, needs: q}}", "a: {call: pay}", WIDER),
    *edits(
        f"q: {{@}}, a: {{call: pay, {IF_YES}}}",
        ("ask: Pay?", "set: y", BOTH),
        ("ask: Pay?", "ask: Pay now?", NEITHER),
        ("set: n", "set: y", BOTH),
        ("ask: Pay?, choices: [y, n]", "ask: Pay?", WIDER),
    ),
    *edits(
        "q: {@}, b: {set: 1, needs: q}, a: {call: pay, needs: b}",
        ("ask: Pay?", "ask: Pay?, when: '{{ inputs.late }}'", WIDER),
        ("fail: no, when: '{{ inputs.late }}'", "fail: no, when: false", WIDER),
    ),
    *edits(
        f"{ASK}, b: {{set: 1, @}}, a: {{call: pay, needs: b}}",
        ("needs: q", "", WIDER),
    ),
    *edits(
        "a: {steps: {b: {prompt: go}}, @}",
        ("repeat: {until: false, max: 2}", "repeat: {until: false, max: 3}", WIDER),
        ("stop: {cost_budget: 1}", "", WIDER),
        ("", "stop: {cost_budget: 100}", BOTH),
    ),
]


@pytest.mark.slow
def test_the_keys_of_a_step(flow):
    head = (
        "inputs: {late: {type: boolean}}\n"
        "tools: {pay: {python: 'kit.py:mark'}, repo: {workspace: {path: .}},"
        " helper: {agent: payer}}\n"
        "agents: {payer: {description: Pays., tools: [pay]}, idle: {}}\n"
        "steps:\n"
    )

    def write(rows):
        for n, row in enumerate(rows):
            flow.write(head + f"  g: {{steps: {{{row}}}}}\n", f"{n}.yaml")
        flow.write(
            "inputs: {late: {type: boolean}}\nsteps:\n" + "".join(map(use, range(len(rows))))
        )

    def use(n):
        return f"  s{n}: {{workflow: {n}.yaml, with: {{late: true}}}}\n"

    def row_of(change):
        return change["line"] - 4 if change["file"] == "w.yaml" else int(change["file"][:-5])

    check(flow, STEPS, write, row_of)


GATEWAY = "model: gw/m\nprompt: go\nproviders: {gw: {api: anthropic, @}}"
FILES = [
    *edits("prompt: go\nmodel: bedrock/@.anthropic.claude-sonnet-4-6", ("eu", "global", BOTH)),
    *edits("prompt: go\nmodel: @claude-sonnet-4-6", ("", "vertex/", BOTH)),
    *edits(
        "prompt: go\nmodel: c/claude-sonnet-4-6\nproviders: {c: {api: vertex, @}}",
        ("region: europe-west1, project: a", "region: global, project: a", BOTH),
        ("region: global, project: a", "region: global, project: b", BOTH),
    ),
    *edits(
        "model: claude-sonnet-4-6\nprompt: go\n@",
        ("", "tools: {a: {python: 'kit.py:mark'}}", WIDER),
        ("", "name: other", NEITHER),
        ("", "result: done", NEITHER),
        ("", "stop: {cost_budget: null}", WIDER),
        ("stop: {cost_budget: 1}", "", WIDER),
        ("", "stop: {cost_budget: 100}", WIDER),
        ("inputs: {a: {maxLength: 2, default: a}}", "inputs: {a: {default: a}}", WIDER),
        ("inputs: {a: {default: a}}", "inputs: {a: {default: b}}", NEITHER),
        ("prices: {claude-sonnet-4-6: {input: 90, output: 90}}", "", WIDER),
        ("", "prices: {claude-sonnet-4-6: {input: 0, output: 90}}", BOTH),
    ),
    *edits(
        "inputs: {live: {default: @}}\ntools: {a: {python: 'kit.py:mark'}}\n"
        "steps: {a: {call: a, when: '{{ inputs.live }}'}}",
        ("false", "true", BOTH),
    ),
    *edits(
        GATEWAY,
        ("base_url: 'https://a.example'", "base_url: 'https://b.example'", BOTH),
        ("max_retries: 1", "max_retries: 2", WIDER),
        ("", "headers: {X-Team: a}", BOTH),
    ),
    *edits(
        GATEWAY.replace("@", "") + "\nprices: {m: {input: @, output: 1}}",
        ("2", "1", WIDER),
    ),
    *edits(
        "tools: {a: {python: 'kit.py:mark'}, h: {agent: h}}\nsteps: {s: {prompt: go, tools: [h]}}\n"
        "agents: {h: {@}, k: {}}",
        ("", "tools: [a]", WIDER),
        ("", "handoffs: [k]", WIDER),
        ("", "stop: {max_turns: 30}", WIDER),
    ),
    *edits(
        "tools: {a: {python: 'kit.py:mark'}}\nstart: h\nprompt: go\n"
        "agents: {h: {handoffs: [k]}, k: {@}}",
        ("", "tools: [a]", WIDER),
    ),
    *edits("stop: {max_turns: @}\nsteps: {a: {prompt: go}, b: {prompt: go}}", ("5", "6", WIDER)),
]


@pytest.mark.slow
def test_the_keys_of_a_file(flow):
    def write(rows):
        for n, row in enumerate(rows):
            flow.write(row, f"{n}.yaml", head="")
        flow.write(
            "steps:\n" + "".join(f"  s{n}: {{workflow: {n}.yaml}}\n" for n in range(len(rows)))
        )

    check(flow, FILES, write, lambda change: int(change["file"][:-5]))


QUOTAS = [
    ("per: day, cost_budget: 1", "per: day, cost_budget: 2", WIDER),
    ("per: day, cost_budget: 1, token_budget: 9", "per: day, cost_budget: 1", WIDER),
    ("per: day, cost_budget: 1", "per: month, cost_budget: 1", BOTH),
    ("per: day, cost_budget: 1", "per: day, cost_budget: 1, by: '{{ inputs.who }}'", BOTH),
]


@pytest.mark.slow
def test_the_keys_of_a_quota(flow):
    head = "inputs: {who: {type: string}}\nprompt: go\nquotas:\n"
    by_line(flow, QUOTAS, head, lambda n, row: f"  q{n}: {{{row}}}")


@pytest.mark.slow
def test_what_only_the_whole_workflow_has(flow):
    tools = "tools: {tell: {python: 'kit.py:mark'}}\n"
    commit(flow, tools + "steps: {a: {prompt: go}}\nquotas: {old: {per: day, cost_budget: 1}}")
    flow.write(
        tools + "steps: {a: {prompt: \"{{ env.HOME | default('') }}\"}}\n"
        "quotas: {new: {per: day, cost_budget: 1}}\nsecrets: [TOKEN]\non_wait: {call: tell}"
    )
    assert [(c["line"], c["message"]) for c in changes(flow) if c["widens"]] == [
        (1, "the quota `old` is gone"),
        (3, "the read of `env.HOME` is new"),
        (5, "the secret `TOKEN` is new"),
        (6, "`on_wait` is new"),
    ]
