"""One agent: the request, the loop and its tools."""

import pytest
from support.driver import KEY
from support.standin import Reply, call, prompt, results, say, text, thinking, use, words

MAY_HAVE_HAPPENED = "Its effect may have happened, so check before you call it again."
MARK = "prompt: go\ntools:\n  mark: {python: kit.py:mark}\n"


def answers(api, turn=1):
    return [words(result["content"]) for result in results(api.requests[turn])]


def test_the_whole_request_and_result(flow, api):
    api.play(say("Hello"))
    run = flow.run(
        "system: Be brief.\nprompt: hi\nbetas: [one, two]\nparams: {stop_sequences: [X]}"
    )
    marker = {"type": "ephemeral"}
    assert api.requests == [
        {
            "model": "claude-sonnet-4-6",
            "max_tokens": 8192,
            "stream": True,
            "stop_sequences": ["X"],
            "system": [{**text("Be brief."), "cache_control": marker}],
            "messages": [{"role": "user", "content": [text("hi")]}],
        }
    ]
    sent = [api.headers[0][name] for name in ("x-api-key", "anthropic-version", "anthropic-beta")]
    assert sent == [KEY, "2023-06-01", "one,two"]
    fresh = api.billed - 20
    assert run == {
        "run": run["run"],
        "status": "completed",
        "reason": None,
        "output": "Hello",
        "error": None,
        "pending": [],
        "citations": [],
        "models": {"claude-sonnet-4-6": 1},
        "turns": 1,
        "usage": {
            "input_tokens": fresh,
            "cache_creation_input_tokens": 0,
            "cache_read_input_tokens": 0,
            "output_tokens": 20,
            "total_tokens": api.billed,
        },
        "cost_usd": pytest.approx((fresh * 3 + 20 * 15) / 1e6),
        "cache_saved_usd": 0.0,
        "trace": run["trace"],
    }
    assert KEY.encode() not in flow.stored()


def test_a_bearer_token_and_no_caching(flow, api):
    del flow.env["ANTHROPIC_API_KEY"]
    flow.env["ANTHROPIC_AUTH_TOKEN"] = "token-0123456789"
    flow.run("system: s\nprompt: hi\ncache: false")
    assert api.headers[0]["authorization"] == "Bearer token-0123456789"
    assert "x-api-key" not in api.headers[0]
    assert "cache_control" not in str(api.requests)


def test_stdout_holds_the_result_alone(flow, api):
    api.play(call(use("ship", town="Oslo", speed="fast", on="2027-03-02")), say("ok"))
    flow.write("prompt: go\ntools: {ship: {python: kit.py:ship}}")
    done = flow("run", "w.yaml")
    assert done.stdout == "ok\n"
    assert "chatter from a tool" in done.stderr
    assert answers(api) == ["Oslo/FAST/3"]
    tool = api.requests[0]["tools"][0]
    assert tool["description"] == "Describe a delivery to a town."
    assert tool["input_schema"]["required"] == ["town"]
    assert tool["input_schema"]["properties"]["town"]["description"] == "Where it goes."


def test_arguments_and_results_of_any_type(flow, api):
    flow.write("SUFFIX = '!'", "lib/neighbour.py")
    flow.write(
        '''
        import dataclasses, datetime, decimal, sys
        from typing import Annotated
        import pydantic
        from neighbour import SUFFIX

        @dataclasses.dataclass
        class Box:
            width: int

        class Order(pydantic.BaseModel):
            boxes: list[Box]

        Positive = Annotated[int, pydantic.Field(ge=1)]

        async def total(order: Order, /, json: Positive = 1, _id: int = None):
            """Add up the widths of an order."""
            width = sum(box.width for box in order.boxes) * json
            return {"width": decimal.Decimal(width), "day": datetime.date(2027, 1, 2),
                    "box": Box(1), "set": {SUFFIX}, "nan": float("nan"), "id": _id}

        def nothing():
            """Return no value at all."""

        def odd():
            """Return text that is no Unicode."""
            return "a\\ud800b"

        def leave():
            """Try to end the process."""
            sys.exit(7)
        ''',
        "lib/email.py",
    )
    order = {"boxes": [{"width": 2}, {"width": 3}]}
    uses = [use("total", order=order, json=2), use("total", order=order, json=0)]
    api.play(call(*uses, use("nothing"), use("odd"), use("leave")), say("ok"))
    names = ("total", "nothing", "odd", "leave")
    flow.run(
        "prompt: go\ntools:\n" + "".join(f"  {n}: {{python: lib/email.py:{n}}}\n" for n in names)
    )
    first, second, *rest = answers(api)
    assert first == (
        '{"width": "10", "day": "2027-01-02", "box": {"width": 1}, "set": ["!"], '
        '"nan": null, "id": null}'
    )
    assert "`json`" in second
    assert rest == ["null", "a?b", "SystemExit: 7"]


@pytest.mark.parametrize("key", ["concurrent", "idempotent"])
def test_calls_that_may_overlap_do_and_keep_their_order(flow, api, key):
    api.play(call(use("pair", word="a"), use("pair", word="b")), say("ok"))
    flow.run(f"prompt: go\ntools: {{pair: {{python: kit.py:pair, {key}: true}}}}")
    assert answers(api) == ["a", "b"]


def test_a_tools_faults_are_told_to_the_model(flow, api):
    uses = use("crash"), use("mark", wrod="x"), use("mrak"), use("block", word="b")
    api.play(call(*uses), say("sorry"))
    more = "  crash: {python: kit.py:crash}\n  block: {python: kit.py:block, timeout: 200ms}"
    assert flow.run(MARK + more)["output"] == "sorry"
    assert [result["is_error"] for result in results(api.requests[1])] == [True] * 4
    crashed, misfit, unknown, late = answers(api)
    assert crashed == "RuntimeError: the depot is shut"
    assert "`wrod` is no parameter" in misfit and "`word` is required" in misfit
    assert "did you mean `mark`" in unknown
    assert "timed out after 0.2 s" in late and "may have happened" in late


def test_the_model_gets_an_excerpt_and_the_trace_the_whole(flow, api):
    api.play(call(use("pad", size=5000, tag="start")), say("ok"))
    run = flow.run("prompt: go\ntools: {pad: {python: kit.py:pad, max_result: 100}}")
    assert answers(api)[0].startswith("start") and "4,905 of 5,005" in answers(api)[0]
    assert len(answers(api)[0]) < 200
    assert len(flow.events(run, "tool_finished")[0]["output"]) == 5005


def test_blocks_go_back_as_they_came(flow, api):
    novel = {"type": "hologram", "depth": [1, 2]}
    search = {**use("web_search", query="q"), "type": "server_tool_use"}
    marked = {**use("mark", word="a"), "caller": {"type": "direct"}}
    api.play(call(thinking(), text(""), novel, marked), Reply([search], "pause_turn"), say("end"))
    assert flow.run(MARK)["output"] == "end"
    second, third = api.requests[1]["messages"], api.requests[2]["messages"]
    assert second[1]["content"][1:] == [novel, marked]
    assert third == [*second, {"role": "assistant", "content": [search]}]


def test_pinned_arguments_are_hidden_and_win(flow, api):
    api.play(call(use("ship", town="Paris")), say("ok"))
    flow.run(
        "inputs: {town: {type: string}}\nprompt: go\n"
        "tools: {ship: {python: kit.py:ship, with: {town: '{{ inputs.town }}'}}}",
        *("-i", "town=Oslo"),
    )
    assert "town" not in str(api.requests[0]["tools"][0]["input_schema"])
    assert answers(api) == ["Oslo/SLOW/any"]


def test_secrets_and_keys_are_scrubbed(flow, api):
    flow.env["SHOP"] = 'to"ken/0123 456'
    uses = use("getenv", name="SHOP"), use("getenv", name="ANTHROPIC_API_KEY"), use("mark")
    api.play(call(*uses), say("ok"))
    flow.run("""
        prompt: go
        secrets: [SHOP]
        tools:
          getenv: {python: kit.py:getenv}
          mark: {python: kit.py:mark, with: {word: "{{ secrets.SHOP | urlencode }}"}}
    """)
    assert answers(api) == [
        "it is [secret SHOP]",
        "it is [secret ANTHROPIC_API_KEY]",
        "marked [secret SHOP]",
    ]
    assert flow.effects() == ["to%22ken/0123%20456"]
    assert b"ken/" not in flow.stored()


SHAPE = """
prompt: go
output:
  type: object
  properties: {n: {type: integer, minimum: 1}}
  required: [n]
"""


def test_output_is_reduced_for_the_api_and_checked_in_full(flow, api):
    api.play(say('{"n": 0}'), say('```json\n{"n": 2}\n```'))
    run = flow.run(SHAPE + "params: {output_config: {effort: low}}")
    assert (run["output"], run["turns"]) == ({"n": 2}, 2)
    number = {"type": "integer", "description": 'Must also satisfy: {"minimum": 1}'}
    schema = {"type": "object", "properties": {"n": number}, "required": ["n"]}
    assert api.requests[0]["output_config"] == {
        "effort": "low",
        "format": {"type": "json_schema", "schema": {**schema, "additionalProperties": False}},
    }
    assert "minimum of 1" in words(api.requests[1]["messages"][-1]["content"])


def test_output_is_corrected_twice_at_most(flow, api):
    api.play(say("no JSON"))
    assert "misses `output`" in flow.run(SHAPE, exit=1)["error"]
    assert api.calls == 3


def test_a_schema_that_no_api_enforces_goes_into_the_prompt(flow, api):
    api.play(say('{"a": 1}'))
    run = flow.run("prompt: go\noutput: {type: object, additionalProperties: {type: integer}}")
    assert run["output"] == {"a": 1}
    assert "output_config" not in api.requests[0]
    assert "additionalProperties" in prompt(api.requests[0])


def test_attachments(flow, api):
    (flow.folder / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n1234")
    (flow.folder / "b.pdf").write_bytes(b"%PDF-1.7")
    (flow.folder / "c.txt").write_bytes("\ufeffone\r\n{{ two }}".encode())
    workflow = "inputs: {f: {type: string}}\nprompt: look\nattach: [a.png, b.pdf, '{{ inputs.f }}']"
    run = flow.run(workflow, "-i", "f=c.txt")
    image, pdf, note, asked = api.requests[0]["messages"][0]["content"]
    assert (image["type"], image["source"]["media_type"]) == ("image", "image/png")
    assert (pdf["type"], pdf["source"]["data"]) == ("document", "JVBERi0xLjc=")
    assert (note, asked) == (text('<file name="c.txt">\none\n{{ two }}\n</file>'), text("look"))
    (flow.folder / "a.png").unlink()
    assert flow.json("replay", run["run"])["output"] == "done"


def test_a_model_cannot_attach_a_file_from_outside_the_project(flow, api, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside") / "private.txt"
    outside.write_text("private")
    api.play(say(str(outside)))
    steps = "steps:\n  a: {prompt: which}\n  b: {prompt: look, attach: '{{ steps.a.output }}'}"
    assert "must lie in" in flow.run(steps, exit=1)["error"]
    assert api.calls == 1


def test_a_condition_compares_decimal_arguments_as_numbers(flow, api):
    code = """
        from dataclasses import dataclass
        from decimal import Decimal

        @dataclass
        class Line:
            price: Decimal

        def refund(amount: Decimal, lines: list[Line]) -> str:
            "Pay an amount back to the customer."
            return repr(amount)
    """
    flow.write(code, "pay.py")
    api.play(call(*(use("refund", amount=n, lines=[{"price": 1}]) for n in ("5.10", 50.01))))
    when = "{{ args.amount + args.lines[0].price > 51 }}"
    tools = f"tools: {{refund: {{python: pay.py:refund, approval: {{when: '{when}'}}}}}}"
    result = flow.run(f"prompt: go\n{tools}", exit=4)
    assert [item["arguments"]["amount"] for item in result["pending"]] == [50.01]
    assert flow.events(result, "tool_finished")[0]["output"] == "Decimal('5.10')"


@pytest.mark.parametrize("top", ["", "import helper; helper.SEEN = True"])
def test_each_folder_imports_its_own_neighbour_even_inside_a_function(flow, top):
    for folder in "ab":
        flow.write(f"NAME, SEEN = '{folder}', False", f"{folder}/helper.py")
        code = f"{top}\ndef who():\n    from helper import NAME, SEEN\n    return [NAME, SEEN]"
        flow.write(code, f"{folder}/tools.py")
    result = flow.run("""
        tools: {a: {python: a/tools.py:who}, b: {python: b/tools.py:who}}
        steps: {a: {call: a}, b: {call: b}}
        result: "{{ steps.a.output + steps.b.output }}"
    """)
    assert result["output"] == ["a", bool(top), "b", bool(top)]


def test_a_secret_cannot_be_pinned_on_a_workflow(flow):
    flow.write("inputs: {token: {type: string}}\nprompt: '{{ inputs.token }}'", "sub.yaml")
    tools = "tools: {sub: {workflow: sub.yaml, with: {token: '{{ secrets.TOKEN }}'}}}"
    assert "lists its own `secrets`" in flow.refuses(f"secrets: [TOKEN]\nprompt: go\n{tools}")


def python_tool(flow, api, code, **arguments):
    flow.write(code, "t.py")
    api.play(call(use("f", **arguments)), say("ok"))
    flow.run("prompt: go\ntools: {f: {python: t.py:f}}")
    return answers(api)[0]


@pytest.mark.parametrize(
    ("value", "told"),
    [
        ("[{'a': 1}.keys(), {'a': 1}.values(), range(2)]", '[["a"], [1], [0, 1]]'),
        ("{'name': 'a.png', 'data': b'\\xff'}", '{"name": "a.png", "data": "_w=="}'),
        ("(1 // n for n in (1, 1))", "[1, 1]"),
        ("(int(n) for n in '1x')", "ValueError: invalid literal for int() with base 10: 'x'"),
        ("{'rows': ([][n] for n in (0,))}", "IndexError: list index out of range"),
    ],
)
def test_collections_and_generators_as_results(flow, api, value, told):
    if "Error" in told:  # The function has run.
        told = f"It returned a value that cannot be read: {told}\n{MAY_HAVE_HAPPENED}"
    assert python_tool(flow, api, f"def f(): return {value}") == told


def test_a_quoted_type_and_the_prose_after_a_docstrings_sections(flow, api):
    code = '''
        from dataclasses import dataclass

        def f(items: list["Item"]):
            """Delete some items.

            Args:
                items: Which ones.

            Ask the user first.

            Returns:
                Their number.

            Warning:
                There is no undo.
            """
            return items[0].n

        @dataclass
        class Item:
            n: int
    '''
    assert python_tool(flow, api, code, items=[{"n": 7}]) == "7"
    wanted = "Delete some items.\n\nAsk the user first.\n\nWarning:\n    There is no undo."
    assert api.requests[0]["tools"][0]["description"] == wanted


def test_a_paused_reply_is_one_answer(flow, api):
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
    first = call(text("Let me see. "), use("pad", size=1))
    api.play(first, Reply([text("Searching."), search, text("One. ")], "pause_turn"), say("Two."))
    assert flow.run("prompt: go\ntools: {pad: {python: kit.py:pad}}")["output"] == "One. Two."


def test_allowing_a_pause_after_compaction_goes_on_to_the_answer(flow, api):
    api.play(Reply([{"type": "compaction", "content": "So far."}], "compaction"), say("done"))
    edits = "[{type: compact_20260112, pause_after_compaction: true}]"
    params = f"params: {{context_management: {{edits: {edits}}}}}"
    flow.run(f"prompt: go\nbetas: [compact-2026-01-12]\n{params}", exit=3)
    allowed = "stop.allowed_stop_reasons=[end_turn, compaction]"
    assert flow.json("resume", "last", "--set", allowed)["output"] == "done"


def test_a_tool_never_gets_the_package_of_another_folder(flow):
    code = "from lib.names import NAME\ndef top(): return NAME\ndef late(): import lib.names"
    for folder in "ab":
        flow.write("", f"{folder}/lib/__init__.py")
        flow.write(f"NAME = '{folder}'", f"{folder}/lib/names.py")
        flow.write(code, f"{folder}/t.py")
    a, b, late = flow.run("""
        tools: {a: {python: a/t.py:top}, b: {python: b/t.py:top}, c: {python: a/t.py:late}}
        steps: {a: {call: a}, b: {call: b}, c: {call: c, on_error: continue}}
        result: "{{ [steps.a.output, steps.b.output, steps.c.error] }}"
    """)["output"]
    assert (a, b) == ("a", "b") and "rename one of them" in late


def test_an_argument_may_hold_a_set_of_models(flow, api):
    code = """
        from pydantic import BaseModel

        class Tag(BaseModel, frozen=True):
            name: str

        class Post(BaseModel):
            tags: set[Tag]

        def f(post: Post):
            return len(post.tags)
    """
    assert python_tool(flow, api, code, post={"tags": [{"name": "a"}]}) == "1"
