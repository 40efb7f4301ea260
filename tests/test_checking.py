"""What is found in a file before anything costs."""

import json
import os
import textwrap

import jsonschema_rs
import pytest
from support.driver import ROOT
from support.standin import prompt

import flowengine

GRAPH = """\
inputs: {topic: {type: string, default: x}}
tools: {mark: {python: kit.py:mark}, pad: {python: kit.py:pad}}
steps:
  sort:
    prompt: sort
    output:
      type: object
      properties:
        urgent: {type: boolean}
        level: {enum: [low, high]}
        rows: {type: array, items: {$ref: "#/$defs/row"}}
      $defs: {row: {type: object, properties: {title: {type: string}}}}
  maybe: {prompt: x, on_error: continue}
"""


def faults(here, workflow):
    here.write(workflow)
    with pytest.raises(ValueError, match="Nothing ran") as raised:
        flowengine.load("w.yaml")
    return str(raised.value)


def marked(message):
    """The text over the first row of carets."""
    _, line, carets, *_ = message.splitlines()
    return line[carets.index("^") : len(carets)]


def test_all_errors_are_printed_at_once_as_a_compiler_does(flow):
    message = flow.refuses("""
        prompt: Hello {{ inputs.nmae }}
        sytem: Be brief.
        inputs: {name: {type: string}}
        stop:
          max_turns: -1
    """)
    assert message == textwrap.dedent("""\
        w.yaml:2:25: error: unknown input `nmae`
          2 | prompt: Hello {{ inputs.nmae }}
            |                         ^^^^
          hint: did you mean `name`? The inputs are `name`

        w.yaml:3:1: error: unknown key `sytem`
          3 | sytem: Be brief.
            | ^^^^^
          hint: did you mean `system`?

        w.yaml:6:14: error: `max_turns` must be greater than or equal to 1, but is `-1`
          6 |   max_turns: -1
            |              ^^

        3 errors. Nothing ran.
    """)


@pytest.mark.parametrize(
    ("workflow", "said"),
    [
        ("prompt: a\nprompt: b", "duplicate key `prompt`, first given on line 2"),
        ("prompt: {{ inputs.x }}", "in quotes"),
        ("prompt: {{ inputs.x }} more", "in quotes"),
        ("prompt: Note: this", "quote text"),
        ("prompt: a\nstop:\n\tmax_turns: 1", "spaces"),
        ("prompt:\xa0a\nsystem: b", "no-break space"),
        ("```yaml\nprompt: a", "code fence"),
        ("prompt: a\n---\nprompt: b", "second YAML document"),
        ("prompt: !!python/object/apply:os.getcwd x", "has no meaning"),
        ("prompt: a\x00", "control character"),
        ("prompt: a\nx-loop: &a [*a]", "no finished anchor"),
        ("prompt: a\nx-deep: " + "[" * 100 + "]" * 100, "limit of 64"),
        (
            "prompt: a\nx-0: &a0 [1]\n"
            + "".join(f"x-{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)),
            "limit of 1,000,000",
        ),
        ("version: 2\nnovel: key", "format version 2"),
        ("prompt: a\nmax_turns: 3", "put it under `stop`"),
        ("prompt: a\nmax_turn: 3", "put `max_turns` under `stop`"),
        ("steps: {a: {set: 1, if: true}}", "did you mean `when`"),
        ("prompt: a\noutput: {answer: {type: string}}", "belong under `properties`"),
        ("prompt: a\noutput: {type: object, answer: string}", "belong under `properties`"),
        ("prompt: a\ncache: no", "`true` or `false`"),
        ("prompt: a\nstop: {timeout: soon}", "`90s`"),
        ("prompt: a\nstop: {on_limit: wrapup}", "did you mean `wrap_up`"),
        ("prompt: a\nstop: {allowed_stop_reasons: [endturn]}", "did you mean `end_turn`"),
        ("prompt: a\nparams: {max_tokens: 1}", "beside `params`"),
        ("prompt: a\nparams: {tool_choice: {type: any}}", "forced"),
        ("prompt: {file: nope.md}", "cannot read `nope.md`"),
        ("prompt: a\nattach: [kit.pi]", "did you mean `kit.py`"),
        ("prompt: '{{ a'", "malformed"),
        ("prompt: '{% include \"kit.py\" %}'", "not available"),
        ("prompt: '{{ env.ANTHROPIC_API_KEY }}'", "is a secret"),
        ("secrets: [S]\nprompt: '{{ secrets.S }}'", "inside `tools`"),
        ("prompt: a\ninputs: {a-b: {type: string}}", "use `a_b`"),
        ("prompt: a\ninputs: {a: string}", "{type: string}"),
        ("prompt: a\ninputs: {a: {type: str}}", "did you mean `string`"),
        ("prompt: a\ninputs: {a: {type: integer, default: x}}", "default does not fit"),
        ("prompt: a\noutput: {type: object, requierd: [a]}", "did you mean `required`"),
        ("prompt: a\noutput: {$ref: 'other.json'}", "inside this schema"),
        ("prompt: a\ntools: {t: {python: kit.py:mrak}}", "did you mean `mark`"),
        ("prompt: a\ntools: {t: {pyhton: kit.py:mark}}", "did you mean `python`"),
        ("prompt: a\ntools: {t: {python: broken.py:f}}", "broken.py:1: ModuleNotFoundError"),
        ("prompt: a\ntools: {a.b: {python: kit.py:mark}}", "`a_b`"),
        ("prompt: a\nsteps: {b: {set: 1}}", "belongs to a single agent"),
        ("steps: {a: {workflow: w.yaml}}", "cycle: w.yaml -> w.yaml"),
        ("steps: {a: {prompt: x, model: gpt-6}}", "`openai/gpt-6`"),
    ],
)
def test_an_error_names_its_cause_or_its_fix(here, workflow, said):
    here.write("import not_installed", "broken.py")
    message = faults(here, workflow)
    assert said in message and "1 error." in message


@pytest.mark.parametrize(
    ("step", "caret", "said"),
    [
        ("set: '{{ steps.sort.output.urgnet }}'", "urgnet", "`urgent`, `level`, `rows`"),
        ("set: '{{ steps.srot.output }}'", "srot", "did you mean `sort`"),
        ("set: '{{ steps.sort.outptu }}'", "outptu", "did you mean `output`"),
        ("set: 'topic {{ topic }}'", "topic", "`inputs.topic`"),
        ("set: '{{ steps.sort.output.rows[0].titel }}'", "titel", "`title`"),
        ("set: '{{ steps.sort.output.rows | map(attribute=\"titel\") }}'", "titel", "`title`"),
        ("set: '{% for r in steps.sort.output.rows %}{{ r.x }}{% endfor %}'", "x", "`title`"),
        ("for_each: '{{ steps.sort.output.rows }}', set: '{{ item.x }}'", "x", "`title`"),
        ("set: '{{ inputs.topic.upper() }}'", "upper", "`| upper`"),
        ("set: '{{ inputs.topic | lenght }}'", "lenght", "`length`"),
        ("set: '{{ inputs.topic > 3 }}'", ">", "compares text"),
        ("set: '{{ steps.sort.output.level == \"hihg\" }}'", "hihg", "`high`"),
        ("set: '{{ steps.maybe.output }}'", "maybe", "default"),
        (
            "when: '{{ steps.maybe.status == \"failed\" }}', set: '{{ steps.maybe.output }}'",
            "maybe",
            "may fail",
        ),
        (
            "when: '{{ steps.maybe.status != \"skipped\" }}', set: '{{ steps.maybe.output }}'",
            "maybe",
            "may fail",
        ),
        (
            "repeat: {until: true, max: 2}, "
            "steps: {c: {set: '{{ previous.c.output if round == 1 }}'}}",
            "previous",
            "first round",
        ),
        ("set: '{{ steps.sort.output.rows | map(\"uper\") }}'", "uper", "`upper`"),
        ("set: '{{ previous.b.output }}'", "previous", "`repeat`"),
        ("set: '{{ steps.b.output }}'", "b", "cycle: b -> b"),
        ("set: 1, when: '{{ inputs.topic }}'", "'{{ inputs.topic }}'", "boolean"),
        ("set: 1, when: inputs.ok", "inputs.ok", '"{{ inputs.ok }}"'),
        ("set: 1, for_each: '{{ inputs.topic }}'", "'{{ inputs.topic }}'", "list"),
        ("set: 1, needs: [srot]", "srot", "`sort`"),
        ("set: 1, call: mark", "call", "both"),
        ("promt: x", "promt", "`prompt`"),
        ("agent: nobody", "nobody", "unknown agent"),
        ("prompt: x, tools: [mrak]", "mrak", "`mark`"),
        ("call: mark, with: {wrod: x}", "wrod", "`word`"),
        ("call: mark", "b", "needs `word`"),
        ("call: pad, with: {size: '{{ inputs.topic }}'}", "'{{ inputs.topic }}'", "whole number"),
        ("steps: {sort: {set: 1}}", "sort", "hide"),
    ],
)
def test_a_graphs_error_is_marked_in_its_line(here, step, caret, said):
    message = faults(here, f"{GRAPH}  b: {{{step}}}")
    assert message.startswith("w.yaml:15:") and "1 error." in message
    assert marked(message) == caret and said in message


def test_an_error_inside_a_long_prompt_is_found_on_its_line(here):
    here.write("topic one\r\n\r\n  topic {{ inputs.topic }}\r\n", "p.md")
    message = faults(here, "system: {file: p.md}\nprompt: >\n  one\n  two\n  {{ inputs.x }}\n")
    assert "p.md:3:19:" in message and "w.yaml:6:13:" in message


def test_a_cycle_is_printed_as_its_path(here):
    steps = "steps:\n  a: {set: 1, needs: [b]}\n  b: {set: 1, needs: [c]}\n  c: {set: 1, needs: a}"
    assert "cycle: a -> b -> c -> a" in faults(here, steps)


NULLS = """\
steps:
  each:
    for_each: [1, 2]
    on_error: continue
    set: {title: "{{ 1 // (item - 1) }}"}
  group:
    steps: {last: {when: false, set: {title: x}}}
  b: {set: "%s"}
"""


@pytest.mark.parametrize(
    ("template", "said"),
    [
        ("{{ steps.group.output.title }}", "if `last` is skipped"),
        ("{{ steps.each.output[0].title }}", "if an item of `each` fails"),
        ("{% for row in steps.each.output %}{{ row.title }}{% endfor %}", "`each` fails"),
        ("{{ steps.each.output | map(attribute='title') }}", "`| select`"),
    ],
)
def test_a_field_of_what_may_be_null_is_warned_of(here, template, said):
    here.write(NULLS % template)
    (warning,) = flowengine.load("w.yaml").warnings
    assert marked(warning) == "title" and said in warning
    assert flowengine.run("w.yaml").status == "failed"


@pytest.mark.parametrize(
    "template",
    [
        "{{ steps.group.output.title | default(1) }}",
        "{{ steps.each.output[0].title if steps.each.errors | length == 0 else 1 }}",
        "{{ steps.group.output.title if steps.group.output else 1 }}",
        "{% for row in steps.each.output if row %}{{ row.title }}{% endfor %}",
        "{% for r in steps.each.output %}{{ r.title if r is not none }}{% endfor %}",
        "{% for r in steps.each.output %}{% if r != none %}{{ r.title }}{% endif %}{% endfor %}",
        "{% for r in steps.each.output %}{{ r.title if r.title is defined }}{% endfor %}",
        "{{ steps.each.output | select | map(attribute='title') | sum }}",
    ],
)
def test_a_null_that_is_provided_for_gives_no_warning(here, template):
    here.write(NULLS % template)
    assert not flowengine.load("w.yaml").warnings
    assert flowengine.run("w.yaml").output in (1, "1")


@pytest.mark.parametrize("future", ["", "from __future__ import annotations"])
def test_a_typed_dict_gives_its_fields(here, future):
    tool = f"""
        {future}
        from typing import NotRequired, Required, TypedDict

        class Line(TypedDict, total=False):
            sku: Required[str]
            count: int

        class Order(TypedDict):
            lines: list[Line]
            gift: NotRequired[Line | None]

        def echo(order: Order) -> Order | None:
            "Give an order back as it came."
            return order
    """
    here.write(tool, "orders.py")
    workflow = """
        tools: {echo: {python: orders.py:echo}}
        steps: {a: {call: echo, with: {order: {lines: [{sku: x}]}}}}
        result: "{{ steps.a.output.lines[0].sku }}"
    """
    assert here.run(workflow)["output"] == "x"
    assert "no field `skus`" in faults(here, workflow.replace("sku }", "skus }"))
    assert "needs `sku`" in faults(here, workflow.replace("sku: x", "count: 1"))


def test_a_reference_with_an_escape_is_followed(here):
    workflow = """
        inputs:
          a: {$ref: "#/$defs/x~1y%20z", $defs: {x/y z: {properties: {title: {type: string}}}}}
        prompt: "{{ inputs.a.titel }}"
    """
    assert "did you mean `title`?" in faults(here, workflow)


def test_warnings(here):
    here.write("def f(): pass", "bare.py")
    here.write("""
        inputs: {spare: {type: string}}
        tools:
          f: {python: bare.py:f}
          search: {server: {type: web_search_20260318}}
        stop: {token_budget: 200_000, allowed_stop_reasons: [end_turn, brand_new]}
        steps: {a: {prompt: ask.md, model: claude-sonet-4-6, tools: [search]}}
    """)
    warnings = "\n".join(flowengine.load("w.yaml").warnings)
    assert "{file: ask.md}" in warnings and "`claude-sonnet-4-6`?" in warnings
    for said in ("`spare` is unused", "`f` is unused", "no description", "bounded", "`brand_new`"):
        assert said in warnings


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_is_read_as_json_values_however_it_was_saved(here, encoding):
    text = (
        "x-base: &base {a: no, b: 2027-01-02}\r\ntools:\r\n"
        'steps:\r\n  s: {set: {<<: *base, on: 010, c: 1e3, d: é, e: "\\ud83d\\ude42"}}\r\n'
    )
    (here.folder / "w.yaml").write_bytes(text.encode(encoding))
    expected = {"a": "no", "b": "2027-01-02", "on": 10, "c": 1000.0, "d": "é", "e": "🙂"}
    assert flowengine.run("w.yaml").output == expected


INPUTS = """
inputs:
  text: {type: string}
  days: {type: integer, default: 1}
  flag: {type: boolean, default: false}
  tags: {type: array, items: {type: string}, default: []}
steps: {a: {set: "{{ inputs }}"}}
"""


def test_inputs_are_typed_by_their_schemas(flow):
    run = flow.run(
        INPUTS, "-i", "text=007", "-i", "days=3", "-i", "flag=Yes", "-i", "tags=[a, 1.10]"
    )
    assert run["output"] == {"text": "007", "days": 3, "flag": True, "tags": ["a", "1.10"]}
    flow.write("text: 01234\ndays: 2\n", "in.yml")
    run = flow.run(INPUTS, "--inputs", "in.yml", "-i", "tags=@-", stdin='["x"]')
    assert run["output"] == {"text": "01234", "days": 2, "flag": False, "tags": ["x"]}
    message = flow.refuses(INPUTS, "-i", "dyas=1", "-i", "flag=maybe")
    assert all(said in message for said in ("`text` is missing", "`days`?", "`flag` does not fit"))


def test_an_inputs_file_as_exports_write_it(flow):
    flow.write('{"text": "x", "days": 2.0, "flag": "true"}', "in.json")
    output = flow.run(INPUTS, "--inputs", "in.json")["output"]
    assert json.dumps(output) == '{"text": "x", "days": 2, "flag": true, "tags": []}'
    flow.write('{"text": "x",\n "days": "n/a"}', "in.json")
    assert "in.json:2:2: error: the input `days`" in flow.refuses(INPUTS, "--inputs", "in.json")
    flow.write("", "in.json")
    assert "is empty" in flow.refuses(INPUTS, "--inputs", "in.json")


def test_set_and_env_file(flow, api):
    flow.write("\ufeffTOWN='Oslo ${HOME}'\r\n", "my.env")
    flow.run("prompt: x", "--set", "prompt=To: {{ env.TOWN }}", "--env-file", "my.env")
    assert prompt(api.requests[0]) == "To: Oslo ${HOME}"
    assert "did you mean `max_turns`" in flow.refuses("prompt: x", "--set", "stop.max_trns=1")
    assert "`TOWN` is not set" in flow.refuses("prompt: '{{ env.TOWN }}'")


def test_what_is_missing_around_the_file(flow):
    assert "mean `kit.py`" in flow("run", "kit.pyy", exit=2).stderr
    flow.env["FLOW_HOME"] = "kit.py/home"
    assert "FLOW_HOME" in flow.refuses("prompt: x")
    del flow.env["ANTHROPIC_API_KEY"]
    run = flow.json("run", "w.yaml", exit=2)
    assert (run["status"], run["run"]) == ("invalid", None)
    assert "ANTHROPIC_API_KEY" in run["error"] and "--model local" in run["error"]


def test_validate_ends_with_the_worst_case(flow):
    del flow.env["ANTHROPIC_API_KEY"]
    workflow = """
        inputs: {rows: {type: array, maxItems: 10}}
        steps:
          each: {for_each: "{{ inputs.rows }}", prompt: x, stop: {max_turns: 2, token_budget: 1000}}
          loop:
            repeat: {until: true, max: 3}
            stop: {max_turns: 4, token_budget: 90000}
            steps: {a: {prompt: x}}
    """
    flow.write(workflow)
    assert "32 model calls, 100,000 tokens, $1.50." in flow("validate", "w.yaml").stdout
    flow.write(workflow.replace(", maxItems: 10", ""), "open.yaml")
    said = flow("validate", "open.yaml").stdout
    assert all(limit in said for limit in ("maxItems", "token_budget", "cost_budget"))
    flow.write("promt: x", "bad.yaml")
    good, bad = flow.json("validate", "w.yaml", "bad.yaml", exit=2)["files"]
    assert good["worst_case"] == {
        "model_calls": 32,
        "tokens": 100000,
        "cost_usd": pytest.approx(1.5),
    }
    assert [(d["file"], d["line"], d["column"]) for d in bad["diagnostics"]] == [("bad.yaml", 2, 1)]


def test_the_editor_schema_describes_every_key_and_accepts_the_examples(flow):
    from ruamel.yaml import YAML

    schema = json.loads(flow("schema").stdout)
    for model in (schema, *schema["$defs"].values()):
        assert all(key["description"] for key in model["properties"].values())
    validator = jsonschema_rs.validator_for(schema)
    for path in (ROOT / "workflows").glob("*.yaml"):
        if not path.name.endswith((".test.yaml", ".eval.yaml")):
            validator.validate(YAML(typ="safe", pure=True).load(path))
    assert not validator.is_valid({"steps": {"a": {"promt": "x"}}})


def test_graph(flow):
    flow.write("""
        steps:
          end: {set: 1}
          loop:
            when: '{{ steps.end.output < 2 }}'
            steps: {inner: {prompt: x}}
    """)
    assert flow("graph", "w.yaml").stdout == textwrap.dedent("""\
        flowchart TD
          s0["end<br>set"]
          subgraph s1["loop, group, when steps.end.output #60; 2"]
            s2["inner<br>agent: claude-sonnet-4-6"]
          end
          s0 -.-> s1
    """)
    assert "s0 -> s2 [lhead=cluster_s1" in flow("graph", "w.yaml", "--format", "dot").stdout


def test_init_writes_a_starter_that_runs_and_overwrites_nothing(flow):
    flow("init")
    done = flow("run", "workflow.yaml")
    assert done.stdout == "done\n" and "warning" not in done.stderr
    assert flow.json("test")["counts"]["passed"] == 1
    assert "exists" in flow("init", exit=2).stderr


def test_a_usage_error_is_a_result_too(flow):
    run = flow.json("run", "w.yaml", "--modle", "x", exit=2)
    assert run["status"] == "invalid" and "--modle" in run["error"]


@pytest.mark.parametrize(
    ("workflow", "said"),
    [
        ("inputs: {a: {default: Denver, Colorado}}\nprompt: x", "holds a comma in quotes"),
        ("steps: {a: {set: {n: 1,000, m: 2}}}", "`000` is a key with no value"),
        ("steps: {a: {prompt: x, attach: [r.docx]}}", "no PDF, and no text"),
        ("steps: {a: {prompt: x, attach: [r.csv]}}", "save the file as UTF-8"),
        ("steps: {a: {prompt: x, model: anthropic/claude-opus-5-6, params: {top_k: 1}}}", "top_k"),
    ],
)
def test_what_would_be_misread_or_fail_late_is_refused(here, workflow, said):
    (here.folder / "r.docx").write_bytes(b"PK\x03\x04\x14\xff")
    (here.folder / "r.csv").write_bytes("Zürich".encode("cp1252"))
    message = faults(here, workflow)
    assert said in message and "1 error." in message


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ("params: {metadata: {user_id: '{{ inputs.a }}'}}", "`params` takes no template"),
        ("output: {type: string, description: 'About {{ inputs.a }}'}", "`output` takes no"),
        ("tools: {t: {python: kit.py:pad, description: 'Pads {{ inputs.a }}'}}", "`description`"),
        ("prices: {claude-sonet-4-6: {input: 1, output: 1}}", "mean `claude-sonnet-4-6`?"),
    ],
)
def test_what_would_be_ignored_is_warned_of(here, keys, said):
    here.write("prompt: go\nprices: {claude-sonnet-4-5: {input: 1, output: 1}}")
    assert not flowengine.load("w.yaml").warnings
    here.write(f"prompt: go\n{keys}")
    (warning,) = flowengine.load("w.yaml").warnings
    assert said in warning


def test_a_step_of_the_round_before_may_have_been_skipped(here):
    workflow = """
        steps:
          loop:
            repeat: {until: "{{ round == 3 }}", max: 3}
            steps:
              a: {set: 7, when: "{{ round > 1 }}"}
              b: {set: "{{ previous.a.output if round > 1 GUARD }}"}
    """
    here.write(workflow.replace("GUARD", ""))
    assert "`a` may be skipped" in flowengine.load("w.yaml").warnings[0]
    assert here.run(workflow.replace("GUARD", "and previous.a.status != 'skipped'"))["output"] == 7
    assert not flowengine.load("w.yaml").warnings


def test_an_input_loses_no_character_to_a_guess(flow):
    cases = [
        ({}, "01234", "01234"),
        ({}, "1.10", "1.10"),
        ({}, "", ""),
        ({}, "12", 12),
        ({}, "[WIP]", "[WIP]"),
        ({}, '["a",1]', ["a", 1]),
        ({"default": "Denver"}, "12", "12"),
        ({"default": 1}, "2.5", 2.5),
        ({"type": "integer"}, "3.0", 3),
    ]
    inputs = {f"i{at}": schema for at, (schema, _, _) in enumerate(cases)}
    pairs = [f"-ii{at}={text}" for at, (_, text, _) in enumerate(cases)]
    workflow = f"inputs: {json.dumps(inputs)}\nsteps: {{a: {{set: '{{{{ inputs }}}}'}}}}"
    found = flow.run(workflow, *pairs)["output"]
    assert json.dumps(list(found.values())) == json.dumps([value for _, _, value in cases])


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("set:\tone\ttwo\t# note\n\t\n\t# note", "one\ttwo"),
        (
            "set:\n      -\t{url: http://host,\tsize:\t!!str\t1}",
            [{"url": "http://host", "size": "1"}],
        ),
        ("set:\n     \tone\n     \ttwo\n\t\n     three", "one two\nthree"),
        ("set: C:\\\tD:\\\t# note", "C:\\\tD:\\"),
        ('set: "a\\\tb\tc"\t', "a\tb\tc"),
        ("set: |\t# note\n  \n      a\tb\n      \tc", "\na\tb\n\tc\n"),
        ("set: |-\n      a\u2028b\x85c", "a\u2028b\x85c"),
    ],
)
def test_white_space_is_read_as_yaml_1_2_has_it(here, written, value):
    (here.folder / "w.yaml").write_text(f"steps:\n  one:\n    {written}\n", encoding="utf-8")
    assert flowengine.run("w.yaml").output == value


@pytest.mark.parametrize(
    ("workflow", "place", "said"),
    [
        ("steps:\n\tone: {set: 1}", "3:1", "indent with spaces"),
        ("steps:\n  \tone: {set: 1}", "3:3", "indent with spaces"),
        ("prompt: one\n\ttwo", "3:1", "indent with spaces"),
        ("prompt:\tone: two", "2:12", "quote text that holds"),
        ("prompt:\té\t{{ nothing }}", "2:14", "nothing"),
    ],
)
def test_an_error_beside_a_tab_has_its_place(here, workflow, place, said):
    message = faults(here, workflow)
    assert message.startswith(f"w.yaml:{place}: ") and said in message


@pytest.mark.parametrize(
    ("binding", "hint"),
    [
        ("command: [ls, '$HOME/notes']", "{{ env.HOME }}"),
        ("command: [ls], env: {LEVEL: '${level:-3}'}", "{{ env.level }}"),
        ("command: [docker, run, -e, 'A=${GH_TOKEN}']", "{{ secrets.GH_TOKEN }}"),
        ("http: {url: 'http://h/', headers: {Authorization: Bearer $PASS}}", "{{ secrets.PASS }}"),
        ("mcp: {url: 'http://h/${{ env.PART }}'}", "write `{{ env.PART }}`"),
        ("command: [bash, -ec, 'echo ${HOME} $USER']", None),
        ("command: [awk, '{print $NF}'], stdin: '${TEXT}'", None),
        ("command: [echo, '{% raw %}${HOME}{% endraw %}']", None),
        ("http: {url: 'http://h/$metadata?$top=5', method: PUT, json: ['US$CENTS ${X}']}", None),
    ],
)
def test_a_shell_variable_is_warned_of_where_nothing_expands_it(here, binding, hint):
    path = here.write(f"prompt: ${{HOME}}\ntools: {{t: {{description: $HOME, {binding}}}}}")
    warnings = [text for text in flowengine.load(path).warnings if "`$" in text]
    assert [hint in text for text in warnings] == [True] * bool(hint)


def test_a_folder_stands_for_its_workflows_and_test_files(flow):
    others = {
        "api.yml": "openapi: 3.1.0\ninfo: {title: T}\npaths: {}",
        "compose.yml": "version: '3'\nname: shop\nservices: {db: {image: postgres}}",
        "schema.yml": "{type: object, description: D, properties: {prompt: {type: string}}}",
        "pipeline.yml": "trigger: [main]\npool: linux\nsteps:\n- script: make",
        "env/pyvenv.cfg": "",
        **dict.fromkeys(["env/w.yml", ".git/w.yml", "node_modules/a/w.yml"], "prompt: ["),
    }
    for name, text in others.items():
        flow.write(text, f"all/{name}")
    assert "no workflow or test file in all" in flow("validate", "all", exit=2).stderr
    flow.write("steps: {one: {set: 1}}", "all/deep/good.yml")
    flow.write("cases: {runs: {}}", "all/deep/good.test.yml")
    flow.write("promt: Hello.", "all/misspelt.yml")
    flow.write("prompt: [", "all/unclosed.yml")
    files = flow.json("validate", "all", exit=2)["files"]
    assert [(os.path.basename(file["file"]), file["valid"]) for file in files] == [
        ("good.test.yml", True),
        ("good.yml", True),
        ("misspelt.yml", False),
        ("unclosed.yml", False),
    ]


def test_a_sub_workflow_in_a_folder_may_inherit_its_model(flow):
    flow.write("steps: {inner: {workflow: part.yml}}")
    flow.write("prompt: Hello.", "part.yml")
    assert "part.yml is valid as a part of w.yaml" in flow("validate", ".").stdout
    assert "no model is named" in flow("validate", "part.yml", exit=2).stderr
