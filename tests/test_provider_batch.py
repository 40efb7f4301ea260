"""`--provider-batch`: half the price, and nothing paid twice."""

import json
import signal
import sys

import pytest
from support.batches import COMMAND, ECHO, echo, out, prepare
from support.batches_standin import CANCELED, EXPIRED, BatchesStandIn
from support.standin import Error, call, prompt, results, say, thinking, turn, use, words
from test_otel import collector, values  # noqa: F401
from test_progress import Terminal

from flowengine.runs import stored
from flowengine.trace.files import FileStore

BATCH = (*COMMAND, "--provider-batch")
WORDS = ["a", "b", "c", "d"]
AGENT = ECHO + "    tools: {note: {python: 'kit.py:mark'}}\n"
slow = pytest.mark.slow


@pytest.fixture
def api():
    with BatchesStandIn(echo) as server:
        yield server


@pytest.fixture(autouse=True)
def quick_polls(flow):
    flow.env["FLOW_BATCH_POLL_SECONDS"] = "0.01"


def two_turns(request):
    return echo(request) if turn(request) else call(thinking(), use("note", word=prompt(request)))


def agents(flow):
    flow.api.script = two_turns
    prepare(flow, WORDS, AGENT)


def assert_done_once(flow):
    assert out(flow, "output") == ["A", "B", "C", "D"]
    assert (sorted(flow.effects()), len(flow.api.batched), flow.api.calls) == (WORDS, 8, 0)


def interrupted_while_waiting(flow, *command):
    flow.api.is_holding = True
    child = flow.start(*(command or BATCH))
    said = next(line for line in child.stderr if line.startswith("Waiting for"))
    child.send_signal(signal.SIGINT)
    rest = child.communicate()[1]
    flow.api.is_holding = False
    assert child.returncode == 130, rest
    return said + rest


@slow
def test_the_official_sdk_takes_the_stand_in_for_the_api(api):
    import anthropic

    replies = {"ok": say("fine"), "bad": Error(400, "invalid_request_error"), "old": EXPIRED}
    api.script = lambda request: (replies | {"off": CANCELED})[prompt(request)]
    client = anthropic.Anthropic(base_url=api.url, api_key="k", _strict_response_validation=True)

    def create(*texts):
        params = {"model": "claude-sonnet-4-6", "max_tokens": 50}
        said = {word: {"messages": [{"role": "user", "content": word}]} for word in texts}
        entries = [{"custom_id": word, "params": params | said[word]} for word in texts]
        return client.messages.batches.create(requests=entries)

    first, second = create("ok", "bad", "old", "off"), create("ok")
    assert (first.processing_status, first.request_counts.processing) == ("in_progress", 4)
    assert [batch.id for batch in client.messages.batches.list(limit=1)] == [second.id, first.id]
    assert client.messages.batches.retrieve(first.id).processing_status == "ended"
    results = {line.custom_id: line.result for line in client.messages.batches.results(first.id)}
    kinds = {"ok": "succeeded", "bad": "errored", "old": "expired", "off": "canceled"}
    assert {word: result.type for word, result in results.items()} == kinds
    assert results["ok"].message.content[0].text == "fine"
    assert results["bad"].error.error.type == "invalid_request_error"


def test_whole_agents_run_in_one_batch_a_turn_at_half_price(flow, api):
    agents(flow)
    done = flow(*BATCH, "--json")
    assert_done_once(flow)
    assert len(api.batches) == 2
    assert all(f"Waiting for {id}: 4 calls, sent at 20" in done.stderr for id in api.batches)
    first = out(flow)[0]
    live = flow.json("run", "w.yaml", "-i", "word=a")
    assert first["cost_usd"] == pytest.approx(live["cost_usd"] / 2, rel=0.03)
    reserved = [flow.events(run, "model_requested")[0]["reserved_usd"] for run in (first, live)]
    assert reserved[0] < reserved[1]
    assert flow.json("replay", first["run"])["output"] == "A"
    shown = flow.json("trace", "show", first["run"])
    assert (shown["status"], shown["turns"], shown["findings"]) == ("completed", 2, [])


@slow
@pytest.mark.parametrize("moment", ["list", "create", "created", "retrieve", "results"])
@pytest.mark.parametrize("round", [0, 1])
def test_a_kill_at_any_moment_pays_for_nothing_twice(flow, api, moment, round):
    agents(flow)
    child = flow.start(*BATCH)
    skipped = [None] * round * (2 if moment == "retrieve" else 1)
    api.troubles[moment] = [*skipped, lambda: (child.kill(), child.wait(), "hang up")[-1]]
    assert child.wait(30) == -signal.SIGKILL
    summary = flow.json(*BATCH)
    assert_done_once(flow)
    assert summary["usage"]["total_tokens"] == api.billed


@slow
def test_a_lost_answer_adopts_our_batch_and_not_a_strangers(flow, api):
    agents(flow)
    theirs = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "x"}]}

    def stranger():
        api.create([{"custom_id": f"theirs-{n}", "params": theirs} for n in range(4)])
        del api.batched[-4:]
        return Error(500, "api_error")

    api.troubles = {"created": [stranger, "hang up"], "create": [stranger, Error(529, "busy")]}
    api.troubles |= {"retrieve": [Error(503, "api_error")], "results": ["hang up"]}
    flow(*BATCH)
    assert_done_once(flow)


@slow
def test_a_waiting_row_shows_its_wait_and_a_start_without_the_option_collects_it(flow, api):
    agents(flow)
    said = interrupted_while_waiting(flow)
    assert "4 rows waiting for the provider. The same command collects" in said
    row = out(flow)[0]
    assert (row["status"], row["reason"], row["pending"][0]["kind"]) == (
        "waiting",
        *["provider"] * 2,
    )
    assert "main/turn1 waits for a provider's batch" in flow("resume", row["run"], exit=4).stderr
    shown = flow("trace", "show", row["run"]).stdout
    assert "waits for a provider's batch" in shown and "Reserved" in shown and "lost" not in shown
    assert flow.json("replay", row["run"], exit=4)["reason"] == "provider"
    flow(*COMMAND)
    assert (out(flow, "output"), len(api.batched), api.calls) == (["A", "B", "C", "D"], 4, 4)


@slow
def test_an_edit_while_calls_are_out_loses_none_of_them(flow, api):
    agents(flow)
    interrupted_while_waiting(flow)
    flow.write(AGENT + "    system: Be brief.\n")
    assert "--if-changed keep" in flow(*BATCH, exit=2).stderr
    flow(*BATCH, "--if-changed", "keep")
    assert_done_once(flow)


@slow
def test_a_batch_that_the_provider_does_not_know_is_paid_again_only_on_request(flow, api):
    prepare(flow, WORDS)
    interrupted_while_waiting(flow)
    api.batches.clear()
    assert "Use the API key that sent it" in flow(*BATCH, exit=1).stderr
    assert len(api.batched) == 4
    flow(*BATCH, "--retry-failed")
    assert (out(flow, "output"), len(api.batched)) == (["A", "B", "C", "D"], 8)


def test_transient_errors_are_sent_again_and_a_refusal_fails_its_row_alone(flow, api):
    troubles = {"a": [EXPIRED], "b": [Error(529, "overloaded_error")] * 2, "d": [CANCELED]}
    troubles["c"] = [Error(400, "invalid_request_error", "not this one")]
    api.script = lambda request: (troubles[prompt(request)] or [echo(request)]).pop()
    prepare(flow, WORDS)
    flow(*BATCH, exit=1)
    assert out(flow, "status") == ["completed", "completed", "failed", "failed"]
    assert "not this one" in out(flow, "error")[2] and "cancelled" in out(flow, "error")[3]
    flow(*BATCH, "--retry-failed")
    assert (out(flow, "output"), len(api.batched)) == (["A", "B", "C", "D"], 9)


@slow
def test_a_request_that_always_expires_gives_up_or_falls_back(flow, api):
    api.script = lambda r: EXPIRED if r["model"] == "claude-sonnet-4-6" else echo(r)
    prepare(flow, ["a"])
    flow(*BATCH, exit=1)
    assert "expired in the provider's batch (6 tries)" in out(flow, "error")[0]
    api.script = lambda r: Error(529, "overloaded_error") if "sonnet" in r["model"] else echo(r)
    flow.write(ECHO, head="model: [claude-sonnet-4-6, claude-haiku-4-5]\n")
    flow(*BATCH, "--if-changed", "rerun")
    assert out(flow, "models") == [{"claude-haiku-4-5": 1}]


@slow
@pytest.mark.parametrize("where", ["batch", "quota"])
def test_rows_wait_for_room_that_other_rows_have_only_reserved(flow, api, where):
    """A call reserves about 4,100 tokens, and uses under 50."""
    quota = "    quotas: {all: {per: month, token_budget: 9000}}\n" * (where == "quota")
    prepare(flow, "abcdefg", ECHO.replace("50", "4000") + quota)
    flow(*BATCH, *["--token-budget", 9000] * (where == "batch"))
    assert out(flow, "output") == list("ABCDEFG")
    assert max(len(batch["lines"]) for batch in api.batches.values()) == 2
    assert {params["max_tokens"] for params in api.batched} == {4000}


@slow
def test_a_budget_holds_across_a_restart_with_calls_out(flow, api):
    api.script = lambda request: say("ok", output_tokens=45)
    prepare(flow, "abcdefghijklmnopqrst")
    command = (*BATCH, "--token-budget", 600)
    interrupted_while_waiting(flow, *command)
    summary = flow.json(*command, exit=1)
    assert 400 < summary["usage"]["total_tokens"] == api.billed <= 600
    assert set(summary["statuses"]) == {"completed", "stopped"}


@slow
def test_items_share_a_batch_and_take_turns_under_their_runs_budget(flow, api):
    steps = """
        inputs: {word: {type: string}}
        stop: {token_budget: 9000}
        steps:
          each: {for_each: [1, 2, 3], prompt: "{{ inputs.word }}{{ item }}", max_tokens: 4000}
    """
    prepare(flow, ["a", "b"], steps)
    flow(*BATCH)
    assert out(flow, "output") == [["A1", "A2", "A3"], ["B1", "B2", "B3"]]
    assert [len(batch["lines"]) for batch in api.batches.values()] == [4, 2]


@slow
def test_a_run_that_fails_sends_nothing_more_and_counts_all_that_was_paid(flow, api):
    def script(request):
        return Error(400, "invalid_request_error") if prompt(request) == "2" else two_turns(request)

    api.script = script
    steps = """
        inputs: {word: {type: string}}
        tools: {note: {python: 'kit.py:mark'}}
        steps:
          each: {for_each: [1, 2, 3], concurrency: 1, prompt: "{{ item }}", tools: [note]}
    """
    prepare(flow, ["a"], steps)
    summary = flow.json(*BATCH, exit=1)
    assert (len(api.batches), summary["turns"]) == (1, 2)
    assert summary["usage"]["total_tokens"] == api.billed
    assert flow.json("replay", out(flow, "run")[0], exit=1)["status"] == "failed"


@slow
def test_a_row_that_cannot_go_on_fails_alone(flow, api):
    def damage():
        trace = flow.folder / flow.json("trace", "show", "last")["trace"]
        first, _, *rest = trace.read_bytes().splitlines(keepends=True)
        trace.write_bytes(b"".join([first, b"damaged\n", *rest]))

    agents(flow)
    api.troubles["results"] = [damage]
    assert flow.json(*BATCH, exit=1, timeout=20)["statuses"] == {"completed": 3, "failed": 1}


@slow
def test_a_row_that_is_cancelled_while_it_waits_does_not_go_on(flow, api):
    def cancel():
        """As the console does."""
        store = FileStore(flow.folder / ".flow")
        stored.end(store, store.find("last"), "interrupted", "cancelled", "It was cancelled.")

    agents(flow)
    api.troubles["results"] = [cancel]
    summary = flow.json(*BATCH, exit=1)
    assert summary["statuses"] == {"completed": 3, "interrupted": 1}
    assert len(flow.effects()) == 3


@slow
@pytest.mark.skipif(sys.platform == "win32", reason="it needs a terminal")
def test_a_narrow_terminal_shows_the_wait_and_its_trouble(flow, api):
    prepare(flow, WORDS)
    api.is_holding, flow.env["FLOW_BATCH_POLL_SECONDS"] = True, "30"
    api.troubles["retrieve"] = [Error(503, "api_error")]
    screen = Terminal(flow, *BATCH).until("trying again: the API answered 503")
    assert "4 calls at the provider since 20" in screen


@slow
def test_a_call_that_is_withdrawn_is_no_failure_and_a_batched_one_has_no_time(flow, api):
    steps = """
        inputs: {word: {type: string}}
        tools: {crash: {python: 'kit.py:crash'}}
        steps:
          both: {on_error: continue, steps: {ask: {prompt: Never sent}, crash: {call: crash}}}
          other: {prompt: "{{ inputs.word }}"}
    """
    prepare(flow, ["a"], steps)
    flow(*BATCH)
    shown = flow("trace", "show", "last").stdout
    assert "turn1  cancelled" in shown and "it was no longer needed" in shown
    (model,) = flow.json("trace", "stats")["models"].values()
    assert (model["calls"], model["errors"], model["seconds"]["median"]) == (1, 0, None)


@slow
def test_a_calls_span_lasts_until_its_reply_and_has_its_usage(flow, api, collector):  # noqa: F811
    agents(flow)
    flow.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = collector.url
    flow(*BATCH)
    chats = [values(span) for span in collector.spans if span.name.startswith("chat")]
    assert len(chats) == 8 and not any("error.type" in values(span) for span in collector.spans)
    used = (chat[f"gen_ai.usage.{way}_tokens"] for chat in chats for way in ("input", "output"))
    assert sum(used) == api.billed


@slow
def test_a_row_that_is_resumed_alone_leaves_its_sub_agents_call_for_the_batch(flow, api):
    def script(request):
        if prompt(request) == "Look":
            return say("Seen")
        return (
            say(words(results(request)[0]["content"]))
            if turn(request)
            else call(use("scout", task="Look"))
        )

    api.script = script
    delegating = """
    stop: {on_limit: wrap_up}
    agents: {scout: {description: Looks around for you., max_tokens: 50}}
    tools: {scout: {agent: scout, approval: required}}
    """
    prepare(flow, ["a"], ECHO + delegating)
    command = (*BATCH, "--token-budget", 100_000)
    flow(*command, exit=1)
    alone = flow.json("resume", out(flow, "run")[0], "--approve", exit=3)
    assert (flow.events(alone, "tool_finished"), api.calls) == ([], 0)
    flow(*command)
    assert (out(flow, "output"), len(api.batched)) == (["Seen"], 3)


@slow
def test_calls_are_split_at_the_limits_and_by_their_betas(flow, api):
    limits = (
        "import flowengine.providers.message_batches as m\nm.MAX_REQUESTS, m.MAX_BYTES = 3, 2000\n"
    )
    flow.write(limits + "def nothing(): pass\n", "limits.py")
    api.max_requests, api.max_bytes = 3, 2000
    steps = """
        inputs: {word: {type: string}}
        tools: {nothing: {python: 'limits.py:nothing'}}
        steps:
          first: {call: nothing}
          plain: {prompt: "{{ inputs.word }}", needs: [first]}
          beta: {prompt: "{{ inputs.word * 900 }}", betas: [one], needs: [first]}
    """
    prepare(flow, WORDS, steps)
    flow(*BATCH)
    sizes = sorted((batch["betas"] or "", len(batch["lines"])) for batch in api.batches.values())
    assert sizes == [("", 1), ("", 3), *[("one", 1)] * 4]


@slow
def test_an_evaluation_sends_all_its_variants_together_and_then_its_judges(flow, api):
    verdict = say(json.dumps({"reason": "fine", "pass": True}))
    api.script = lambda request: verdict if "output_config" in request else echo(request)
    prepare(flow, WORDS)
    spec = "data: rows.jsonl\nscores: {good: {judge: It is good.}}\n"
    flow.write(spec + "variants: {a: {}, b: {set: {system: Be brief.}}}", "w.eval.yaml", head="")
    report = flow.json("eval", "w.eval.yaml", "--provider-batch")
    assert [variant["scores"]["good"]["mean"] for variant in report["variants"].values()] == [1, 1]
    assert ([len(batch["lines"]) for batch in api.batches.values()], api.calls) == ([8, 8], 0)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model", "ollama/qwen"], "needs Anthropic's own API, and ollama/qwen is not there"),
        (["--set", "params.speed=fast"], "a provider's batch refuses `speed`"),
        (["--temporal", "localhost:1"], "runs its tools here, and not on workers"),
    ],
)
def test_what_a_batch_cannot_take_is_refused_first(flow, api, flags, message):
    prepare(flow, WORDS)
    assert message in flow(*BATCH, *flags, exit=2).stderr
    assert not (api.batches or (flow.folder / ".flow").exists())


@slow
def test_a_server_without_batches_is_named_and_nothing_is_lost(flow, api):
    prepare(flow, WORDS)
    api.troubles["list"] = [Error(404, "not_found_error", "no such route")]
    assert "--provider-batch cannot send the calls" in flow(*BATCH, exit=1).stderr
    flow(*COMMAND)
    assert (out(flow, "output"), api.calls, api.batched) == (["A", "B", "C", "D"], 4, [])
    assert flow.json(*BATCH)["usage"]["total_tokens"] == api.billed
