"""What real model servers send: answers among other text, sources, and calls in odd shapes."""

import json

import pytest
from support.openai_standin import call_part, chat, chat_says, delta, message, response
from support.providers import MARK, run, server  # noqa: F401
from support.standin import text, use
from support.wire import Claude, claude

# ruff: noqa: F811
SEARCH = {"type": "server_tool_use", "id": "srvtoolu_7", "name": "web_search", "input": {}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_7", "content": []}
TIDES = {"url": "https://tides.example/bergen", "title": "Tides"}
COUNT = "prompt: Count.\noutput: {type: object, properties: {n: {type: integer}}, required: [n]}"


def test_an_answer_loses_its_preamble_and_keeps_each_source_once(flow):
    notes = [{"type": "web_search_result_location", **TIDES, "cited_text": word} for word in "ab"]
    notes.append({"type": "page_location", "document_index": 0, "document_title": "Chart"})
    parts = text("Looking."), SEARCH, FOUND, text("High at "), text("noon.") | {"citations": notes}
    with Claude(flow, claude(*parts)):
        result = flow.run("prompt: When?")
    assert (result["output"], result["citations"]) == ("High at noon.", [TIDES, {"title": "Chart"}])
    for command in ("replay", "fork", "resume"):
        again = flow.json(command, result["run"])
        assert (again["output"], again["citations"]) == (result["output"], result["citations"])


def test_a_reply_of_format_1_is_read_as_it_was(flow):
    with Claude(flow, claude(text("Looking. "), SEARCH, FOUND, text("Noon."))):
        result = flow.run("prompt: When?")
    events = flow.events(result)
    for event in events:
        event.pop("format" if event["type"] == "model_reply" else "", None)
        if "output" in event:
            event["output"] = "Looking. Noon."
    flow.write("".join(json.dumps(event) + "\n" for event in events), "old.jsonl")
    assert flow.json("replay", "old.jsonl")["output"] == "Looking. Noon."


def test_commentary_is_no_output_and_sources_come_on_every_protocol(run, server):
    answer = message("Noon.", phase="final_answer", id="msg_2")
    answer["content"][0]["annotations"] = [{"type": "url_citation", **TIDES}]
    server.play(response(message("One moment.", phase="commentary"), answer))
    result = run("prompt: When?", "resp/m")
    assert (result.output, result.citations) == ("Noon.", [TIDES])
    cited = delta(content="Noon.", annotations=[{"type": "url_citation", "url_citation": TIDES}])
    listed = delta() | {"citations": [TIDES["url"], "https://moon.example"]}
    server.play(chat(delta(content="<think>Tables.</think>\n"), cited, listed))
    result = run("prompt: When?")
    assert (result.output, result.citations) == ("Noon.", [TIDES, {"url": "https://moon.example"}])


@pytest.mark.parametrize(
    ("answer", "is_read"),
    [
        ('Sure:\r\n```json\r\n{"n": 3}\r\n```\r\nAnything else?', True),
        ('<think>Is it {"n": 9}?</think>{"n": 3}', True),
        ('As [1] says, the count is: {"n": 3}.', True),
        ('{"n": 3, "why": "two\nlines"}\n\nDone.', True),
        ('```json {"n": 3}```', True),
        ('Either\n{"n": 4}\nor\n{"n": 5}', False),
        ('Like\n```json\n{"n": 0}\n```\nSo:\n{"n": 4}', False),
        ('I cannot give {"n": 4} here.', False),
        ('Here:\n{"all": oops,\n"one":\n{"n": 4}\n}', False),
    ],
)
def test_json_is_taken_from_prose_unless_that_is_a_guess(run, server, answer, is_read):
    server.play(chat_says(answer), chat_says('{"n": 3}'))
    result = run(COUNT)
    assert (result.output["n"], result.turns) == (3, 1 if is_read else 2)


def test_a_name_in_pieces_is_one_call_and_a_raw_line_break_is_read(run, server, here):
    pieces = call_part("ma", "", index=0, id="c"), call_part("rk", '{"word": "a\nb"}', index=0)
    server.play(chat(*pieces, reason="tool_calls"), chat_says("ok"))
    run(MARK)
    assert here.effects() == ["a", "b"]
    assert len(server.requests[1]["messages"][1]["tool_calls"]) == 1


def test_a_call_by_the_servers_code_runs_and_costs_nothing(flow):
    called = use("mark", word="a") | {"caller": {"type": "code_execution_20260521"}}
    whole = {"content": [called], "stop_reason": "tool_use", "container": {"id": "box"}}
    whole["usage"] = {"input_tokens": 0, "output_tokens": 0}
    first = [{"type": "message_start", "message": whole}, {"type": "message_stop"}]
    with Claude(flow, first, claude(text("ok"))) as api:
        result = flow.run(f"{MARK}stop: {{token_budget: 3000}}")
    assert (flow.effects(), result["cost_usd"]) == (["a"], pytest.approx(0.000195))
    assert (api.sent[1]["container"], api.sent[1]["messages"][1]["content"]) == ("box", [called])


def test_what_a_declining_model_began_is_neither_run_nor_sent_back(flow):
    thought = {"type": "thinking", "thinking": "", "signature": "s"}
    switch, served = {"type": "fallback"}, use("mark", word="served")
    parts = thought, text("I will"), use("mark", word="declined"), SEARCH, switch, served
    with Claude(flow, claude(*parts, stop="tool_use"), claude(text("ok"))) as api:
        flow.run(MARK)
    assert flow.effects() == ["served"] and b"declined" in flow.stored()
    assert api.sent[1]["messages"][1]["content"] == [text("I will"), switch, served]


@pytest.mark.parametrize(
    "item",
    [
        {"type": "shell_call", "call_id": "c"},
        {"type": "tool_search_call", "call_id": "c", "execution": "client"},
        {"type": "mcp_approval_request", "id": "r"},
    ],
)
def test_an_item_that_waits_for_the_client_fails_the_run(run, server, item):
    server.play(response(message("Let me try."), item))
    assert (
        f"waits for an answer to `{item['type']}`" in run("prompt: Go.", "resp/m", "failed").error
    )


def test_items_keep_their_order_and_those_that_the_server_ran_wait_for_nothing(run, server, here):
    ran = [{"type": kind, "call_id": "c"} for kind in ("shell_call", "shell_call_output")]
    items = [*ran, {"type": "custom_tool_call", "call_id": "d"}, message("ok")]
    events = response(*items)
    events[1:5] = [event | {"output_index": at} for at, event in enumerate(events[1:5])][::-1]
    server.play(events)
    (reply,) = here.events(vars(run("prompt: Go.", "resp/m")), "model_reply")
    assert [block["type"] for block in reply["content"]] == [
        *(i["type"] for i in items[:3]),
        "text",
    ]


def test_thinking_inside_the_content_is_kept_and_sent_back(run, server):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Mark it."}]}
    called = call_part("mark", '{"word": "a"}', index=0, id="c")
    server.play(chat(delta(content=[thought]), called), chat_says("ok"))
    run(MARK)
    assert server.requests[1]["messages"][1]["content"] == [thought]


def test_a_rows_result_and_a_graphs_hold_the_sources(flow, api):
    cited = text("Noon.") | {"citations": [{"type": "web_search_result_location", **TIDES}]}
    flow.write("town\nBergen\n", "rows.csv")
    flow.write("inputs: {town: {}}\nsteps: {a: {prompt: When}, b: {prompt: Sum, needs: [a]}}")
    with Claude(flow, claude(cited), claude(text("Noon."))):
        flow("batch", "w.yaml", "rows.csv", "-o", "out.jsonl")
    assert json.loads((flow.folder / "out.jsonl").read_text())["citations"] == [TIDES]
