"""Prompt caching: what is shared is written once, and nothing is written that cannot be read."""

import json
import threading

import pytest
from support.batches import COMMAND, prepare
from support.caching import CachingStandIn
from support.standin import Error, call, prompt, say, text, turn, use

LONG, OTHER = "Mind it. " * 1500, "It says. " * 1500  # 3,400 tokens each
TOOL = "tools: {mark: {python: 'kit.py:mark'}}\n"
BIG_TOOL = f"tools: {{mark: {{python: 'kit.py:mark', description: {LONG}}}}}\n"
slow = pytest.mark.slow


@pytest.fixture
def api():
    with CachingStandIn(lambda request: say("ok")) as server:
        yield server


def fan_out(keys, concurrency=4):
    return f"steps:\n  each: {{for_each: [1, 2, 3, 4], concurrency: {concurrency}, {keys}}}\n"


def turns(count, calls=1):
    def answer(request):
        if request.get("tool_choice") or turn(request) + 1 >= count:
            return say("ok")
        uses = [use("mark", word=f"{turn(request)}.{number}") for number in range(calls)]
        return call(*(block for each in uses for block in (text("Next."), each)))

    return answer


QUESTION = "prompt: 'Question {{ item }}'"
OWN_SYSTEM = f"system: '{{{{ item }}}} {OTHER}'"
AT_THE_FLOOR = {
    "system": fan_out(f"system: {LONG}, prompt: '{{{{ item }}}} {OTHER}'"),
    "attachment": fan_out(f"attach: [long.txt, 'own{{{{ item }}}}.txt'], {QUESTION}"),
    "tools": BIG_TOOL + fan_out(f"tools: [mark], stop: {{max_turns: 1}}, {OWN_SYSTEM}, prompt: go"),
    "prompt": fan_out(f"prompt: {LONG}"),
    "nothing": fan_out(f"{OWN_SYSTEM}, prompt: {LONG}"),
    "one-shot": f"attach: long.txt\nprompt: {LONG}",
    "two steps": "steps:\n  a: {attach: long.txt, prompt: a}\n  b: {attach: long.txt, prompt: b}",
    "an input": f"inputs: {{rules: {{default: {LONG}}}}}\n"
    + fan_out(f"system: '{{{{ inputs.rules }}}}', {QUESTION}"),
    "a sub-workflow": fan_out("workflow: inner.yaml, with: {n: '{{ item }}', file: long.txt}"),
}


@pytest.mark.parametrize(
    "shared",
    [name if name == "system" else pytest.param(name, marks=slow) for name in AT_THE_FLOOR],
)
def test_agents_that_start_together_pay_the_floor(flow, api, shared):
    api.answer = lambda request: say("ok", delay=0.1)
    flow.write(LONG, "long.txt")
    for item in range(1, 5):
        flow.write(f"{item} {OTHER}", f"own{item}.txt")
    inputs = "inputs: {n: {type: integer}, file: {type: string}}\n"
    flow.write(
        f"{inputs}attach: '{{{{ inputs.file }}}}'\nprompt: '{{{{ inputs.n }}}}{OTHER}'",
        "inner.yaml",
    )
    run = flow.run(AT_THE_FLOOR[shared])
    assert api.paid == pytest.approx(api.floor, rel=0.005), api.bills
    assert run["cache_saved_usd"] == pytest.approx((api.uncached - api.paid) * 3e-6, abs=1e-9)


@slow
def test_rows_share_what_the_file_fixes_and_what_they_happen_to_have_in_common(flow, api):
    api.answer = lambda request: say("ok", delay=0.1)
    inputs = "inputs: {word: {type: string}, rules: {default: x}}\n"
    flow.write(LONG, "long.txt")
    prepare(flow, "abcdef", f"{inputs}attach: long.txt\nprompt: '{{{{ inputs.word }}}}{OTHER}'")
    said = flow(*COMMAND).stderr
    assert api.paid == pytest.approx(api.floor)
    assert f"(caching saved ${(api.uncached - api.paid) * 3e-6:.4f})" in said
    flow.write(f"{inputs}system: '{{{{ inputs.rules }}}}'\nprompt: '{{{{ inputs.word }}}}'")
    api.bills.clear()
    flow(*COMMAND, "--if-changed", "rerun", "-i", f"rules={OTHER}")
    assert sorted((b.read > 0, b.written > 0) for b in api.bills) == [
        (False, False),
        (False, True),
        *[(True, False)] * 4,
    ]


@slow
def test_when_the_first_call_fails_the_next_writes_the_cache(flow, api):
    refusal = Error(400, "invalid_request_error")
    api.answer = lambda request: refusal if prompt(request)[-1] == "1" else say("ok", delay=0.1)
    run = flow.run(fan_out(f"system: {LONG}, {QUESTION}, on_error: continue"))
    assert run["output"] == [None, "ok", "ok", "ok"]
    assert [bill.written > 0 for bill in api.bills] == [True, False, False]


@slow
@pytest.mark.parametrize("keys", ["system: Be brief.", f"cache: false, system: {LONG}"], ids=len)
def test_calls_with_nothing_to_share_wait_for_no_other(flow, api, keys):
    together = threading.Barrier(4)
    api.answer = lambda request: say(str(together.wait(10)))
    assert sorted(flow.run(fan_out(f"{keys}, {QUESTION}"))["output"]) == list("0123")


@slow
def test_a_reply_of_many_blocks_keeps_the_cache(flow, api):
    api.answer = turns(3, calls=15)
    flow.write(LONG, "long.txt")
    flow.run(BIG_TOOL + fan_out(f"tools: [mark], system: {OTHER}, attach: long.txt, {QUESTION}", 1))
    first, second, third = api.bills[:3]
    assert (second.read, third.read) == (sum(first), sum(second))


@slow
@pytest.mark.parametrize("on_limit", ["wrap_up", "stop"])
def test_the_last_turn_reads_what_it_can_and_writes_nothing(flow, api, on_limit):
    api.answer = turns(4)
    stop = f"stop: {{max_turns: 4, on_limit: {on_limit}}}"
    flow.run(f"system: {LONG}\nprompt: {OTHER}\n{TOOL}{stop}")
    assert api.paid == pytest.approx(api.floor) and api.bills[-1].written == 0, api.bills


@slow
def test_neither_a_hand_off_nor_a_correction_writes_the_prompt(flow, api):
    api.answer = lambda request: say("ok") if turn(request) else call(use("transfer_to_other"))
    flow.run(f"prompt: {OTHER}\nhandoffs: [other]\nagents: {{other: {{description: Goes on.}}}}")
    api.answer = lambda request: say("{}" if turn(request) else "no")
    schema = "{type: object, properties: {n: {type: integer}}}"
    flow.run(f"system: {LONG * 2}\nprompt: {OTHER}\noutput: {schema}")
    assert [bill.written > 0 for bill in api.bills] == [False, False, True, False]


@slow
def test_a_server_tools_own_marker_counts_among_the_four(flow, api):
    api.answer = turns(3, calls=15)
    flow.write(LONG, "long.txt")
    web = "web: {server: {type: web_search_20260318, cache_control: {type: ephemeral}}}"
    each = fan_out(f"tools: [mark, web], system: {OTHER}, attach: long.txt, {QUESTION}", 1)
    flow.run(f"tools: {{mark: {{python: 'kit.py:mark'}}, {web}}}\n{each}")
    assert api.bills[2].read == sum(api.bills[1])


@slow
def test_a_summary_reads_the_conversation_and_the_next_segment_the_system_prompt(flow, api):
    refusals = [Error(400, "invalid_request_error", "prompt is too long")]

    def answer(request):
        if "summary" in json.dumps(request["messages"][-1]):
            return say("So far, so good.")
        return refusals.pop() if turn(request) == 2 else turns(9)(request)

    api.answer = answer
    flow.run(f"system: {LONG}\nprompt: {OTHER}\n{TOOL}")
    _, second, summary, after = api.bills
    assert (summary.read, summary.written) == (sum(second), 0) and after.read > 3000


@slow
def test_a_conversation_is_cached_from_its_first_message_and_the_saving_is_shown(flow, api):
    flow.write(f"system: {LONG}")
    flow("chat", "w.yaml", stdin=f"{OTHER}\nAnd then?\n")
    assert api.bills[1].read == sum(api.bills[0])
    saved = f"caching saved ${(api.uncached - api.paid) * 3e-6:.4f}"
    assert saved in flow("trace", "show", "last").stdout
    flow("trace", "view", "last", "-o", "page.html")
    assert saved in (flow.folder / "page.html").read_text("utf-8")
    assert b"cache_control" not in flow.stored()
