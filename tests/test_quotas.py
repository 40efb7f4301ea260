"""Quotas in one process: what is checked, what counts, and how a run ends without room."""

import asyncio
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from jsonschema import Draft202012Validator
from support import batches
from support.driver import KEY
from support.fleet import postgres  # noqa: F401
from support.quotas import EACH, anywhere, set_clock, spent  # noqa: F401
from support.served import Served
from support.standin import Error, call, prompt, say, turn, use

import flowengine
from flowengine.compiler.budgets import worst_case
from flowengine.compiler.workflows import compile_file
from flowengine.runs.budgets import quota_usage
from flowengine.spec.editor_schema import editor_schema
from flowengine.trace.locate import default_store

# ruff: noqa: F811
slow = pytest.mark.slow
PAD = "tools: {pad: {python: 'kit.py:pad', idempotent: true}}\n"


@pytest.fixture(autouse=True)
def long_replies(api):
    api.play(say("ok", output_tokens=400))


def use_up(file="w.yaml", **inputs):
    """Gives the first run that is stopped."""
    results = [flowengine.run(file, inputs) for _ in range(4)]
    assert [result.reason for result in results] == [None, None, None, "quota"]
    return results[-1]


def errors_of(flow, workflow, **options):
    flow.write(workflow)
    with pytest.raises(ValueError) as raised:
        flowengine.load("w.yaml", **options)
    return str(raised.value)


@pytest.mark.parametrize(
    ("quota", "message"),
    [
        ("{per: week, token_budget: 9}", "`per` must be `hour`, `day` or `month`"),
        ("{token_budget: 9}", "`per` is missing"),
        ("{per: day}", "the quota `q` limits nothing"),
        ("{per: day, cost_budget: 0}", "`cost_budget` must be greater than 0"),
        ("{per: day, cost_buget: 2}", "did you mean `cost_budget`?"),
        ("{per: day, token_budget: 9, by: who}", "`by` must be a template"),
        ("{per: day, token_budget: 9, by: }", "`by` must be a template"),
        ("{per: day, token_budget: 9, by: '{{ inputs.woh }}'}", "did you mean `who`?"),
        ("{per: day, token_budget: 9, by: '{{ [inputs.who] }}'}", "must give text or a number"),
        ("{per: day, token_budget: 9, by: '{{ now }}'}", "`now`"),
        ("5", "`q` must be a mapping"),
    ],
)
def test_a_mistake_is_one_error_at_its_line(here, quota, message):
    head = "inputs: {who: {type: string}}\nprompt: '{{ inputs.who }}'\n"
    errors = errors_of(here, f"{head}quotas:\n  q: {quota}\n")
    assert message in errors and "w.yaml:5:" in errors and errors.count(": error:") == 1


def test_a_cost_quota_needs_prices_and_a_sub_workflow_has_no_quota(here):
    unpriced = errors_of(here, EACH.replace("token_budget", "cost_budget"), model="openai/mystery")
    assert "the price of `openai/mystery` is unknown" in unpriced
    here.write(EACH, "sub.yaml")
    for user in ("steps: {a: {workflow: sub.yaml}}", "prompt: a\ntools: {a: {workflow: sub.yaml}}"):
        assert "the quota `each` is in a sub-workflow" in errors_of(here, user)


@pytest.mark.parametrize(
    "setting",
    [
        {"quotas": {}},
        {"quotas.each": {"per": "month", "token_budget": 1500}},
        {"quotas.each.per": "hour"},
        {"quotas.each.by": "{{ inputs.who }}2"},
        {"quotas.each.token_budget": None, "quotas.each.cost_budget": 9},
    ],
)
def test_set_cannot_leave_the_count_behind(here, setting):
    assert "--set cannot remove the quota `each`" in errors_of(here, EACH, set=setting)


def test_set_of_an_amount_or_a_price_is_warned_of(here):
    here.write(EACH)
    [warning] = flowengine.load("w.yaml", set={"quotas.each.token_budget": 9000}).warnings
    assert "`token_budget: 9000` in the quota `each`, and not 1500" in warning
    free = {"prices": {"claude-sonnet-4-6": {"input": 0, "output": 0}}}
    [warning] = flowengine.load("w.yaml", set={"quotas.each.cost_budget": 1, **free}).warnings
    assert "changes the prices" in warning


def test_the_worst_case_is_that_of_one_period_and_the_default_budget_stays(here):
    found = worst_case(compile_file(here.write(EACH)).root)
    assert (found.as_json()["tokens"], found.as_json()["per"]) == (1500, "month")
    assert str(found).endswith("in one month, under `quotas`")
    wide = compile_file(here.write("prompt: a\nquotas: {all: {per: day, cost_budget: 900}}"))
    assert worst_case(wide.root).as_json() == {"model_calls": 20, "tokens": None, "cost_usd": 25}


@slow
def test_an_editor_knows_the_keys():
    is_valid = Draft202012Validator(editor_schema()).is_valid
    assert is_valid({"quotas": {"a": {"per": "day", "by": "{{ inputs.a }}", "cost_budget": 2}}})
    assert not is_valid({"quotas": {"a": {"per": "week", "cost_budget": 2}}})


@pytest.mark.parametrize(
    ("who", "message"),
    [(" ", "came out empty"), (None, "came out empty"), ([1], "came out as"), (..., "failed")],
)
def test_a_run_with_nobody_to_charge_does_not_begin(here, api, who, message):
    here.write(EACH.replace("type: string, default: ann", "").replace("who }}", "who.id }}"))
    result = flowengine.run("w.yaml", {"who": {} if who is ... else {"id": who}})
    assert result.status == "invalid" and "w.yaml:5:" in result.error and message in result.error
    assert api.calls == 0


def test_by_may_read_the_environment(here, monkeypatch):
    here.write(EACH.replace("inputs.who", "env.TEAM"))
    monkeypatch.setenv("TEAM", "")
    assert flowengine.run("w.yaml").status == "invalid"
    monkeypatch.setenv("TEAM", "sales")
    assert flowengine.run("w.yaml").output == "ok" and spent() == {"sales": 417}


def test_a_full_quota_stops_a_run_until_the_next_period(here, api, set_clock):
    set_clock("2031-12-31T23:00:00")
    here.write(EACH)
    stopped = use_up()
    assert stopped.status == "stopped" and spent() == {"ann": api.billed} and api.billed <= 1500
    assert "the quota `each` for `ann` has no room" in stopped.error
    advice = f"When it has room, go on with: flow resume {stopped.run}"
    assert stopped.error.endswith(f"It has room again at 2032-01-01T00:00:00Z\n{advice}")
    calls = api.calls
    assert flowengine.resume(stopped).reason == "quota" and api.calls == calls
    set_clock("2032-01-01T00:00:01")
    assert flowengine.resume(stopped).output == "ok" and spent() == {"ann": 417}


def test_a_changed_amount_reaches_an_older_conversation(here, api):
    here.write(EACH)
    first = flowengine.run("w.yaml")
    here.write(EACH.replace("1500", "600"))
    stopped = flowengine.resume(first, say="More")
    assert stopped.reason == "quota" and "of 600 tokens" in stopped.error and api.billed <= 600
    assert here.json("replay", first.run, exit=3)["reason"] == "quota"
    here("trace", "view", first.run, "-o", "page.html")
    here.write(EACH.replace("1500", "1400"))
    assert flowengine.resume(first).output == "ok" and spent() == {"ann": api.billed}
    here.write(EACH.replace("1500", "600"))
    assert flowengine.resume(first, say="More", set={"quotas.each.token_budget": 5000}).output


@pytest.mark.parametrize("by", ["inputs.who", "inputs.newer", "inputs.who |"])
def test_a_new_quota_reaches_an_older_conversation(here, api, by):
    here.write(EACH.partition("quotas")[0])
    first = flowengine.run("w.yaml")
    here.write(f"quotas: {{each: {{per: day, by: '{{{{ {by} }}}}', token_budget: 600}}}}")
    results = [flowengine.resume(first, say=text) for text in ("One", "Two")]
    assert [result.reason for result in results] == [None, "quota"]
    assert list(spent()) == ["ann" if by == "inputs.who" else f"run {first.run}"]


@slow
def test_an_older_conversation_with_no_price_does_not_escape_a_new_cost_quota(here, api):
    provider = f"{{api: anthropic, base_url: '{api.url}', api_key: {KEY}}}"
    own = f"model: own/m\nproviders: {{own: {provider}}}\nprompt: Hi\n"
    here.write(own, head="")
    first, prices = flowengine.run("w.yaml"), {"own/m": {"input": 0, "output": 1}}
    here.write(own + f"prices: {prices}\nquotas: {{all: {{per: day, cost_budget: 1}}}}", head="")
    refused = flowengine.resume(first, say="More")
    assert refused.status == "failed" and "no price for `own/m`" in refused.error
    assert api.calls == 1 and here.json("replay", first.run, exit=1)["status"] == "failed"
    assert flowengine.resume(first, set={"prices": prices}).output == "ok"
    (usage,) = quota_usage(default_store(), [compile_file("w.yaml")])
    assert usage["spent"] == pytest.approx(400 / 1e6)


@pytest.mark.parametrize("text", ["prompt: Hi", "quotas: [", "quotas: {each: {per: day}}", "- a"])
def test_a_quota_that_the_file_has_lost_still_holds(here, text):
    here.write(EACH)
    stopped = use_up()
    here.write(text)
    assert flowengine.resume(stopped).reason == "quota"


@pytest.mark.parametrize(
    ("per", "ends"),
    [("hour", "2032-02-29T14"), ("day", "2032-03-01T00"), ("month", "2032-03-01T00")],
)
def test_a_period_ends_by_the_calendar(here, set_clock, per, ends):
    set_clock("2032-02-29T13:59:00")
    plan = compile_file(here.write(f"prompt: a\nquotas: {{all: {{per: {per}, cost_budget: 2}}}}"))
    about = {"workflow": "w", "quota": "all", "by": None, "per": per, "key": "cost_budget"}
    amounts = {"limit": 2, "spent": 0, "resets_at": f"{ends}:00:00Z"}
    assert quota_usage(default_store(), [plan]) == [about | amounts]
    assert not (here.folder / ".flow").exists()


def test_a_call_counts_in_the_period_in_which_it_was_made(anywhere, api, set_clock):
    def script(request):
        set_clock("2032-01-01T00:00:01")  # while the first call is in flight
        return say("ok", output_tokens=400 if prompt(request) == "early" else 100)

    api.script = script
    anywhere.write("""
        steps:
          a: {prompt: early, max_tokens: 400}
          b: {prompt: late, max_tokens: 400, needs: [a]}
        quotas: {all: {per: day, token_budget: 500}}
    """)
    set_clock("2031-12-31T23:59:00")
    assert flowengine.run("w.yaml").status == "completed" and spent() == {None: 117}
    set_clock("2031-12-31T23:59:00")
    rows = quota_usage(default_store(), [])
    assert (rows[0]["spent"], rows[0]["resets_at"]) == (418, "2032-01-01T00:00:00Z")


@slow
def test_any_text_is_a_customer_and_the_fullest_is_listed_first(anywhere, api):
    plan = compile_file(anywhere.write(EACH))
    names = ["'; DROP TABLE pools; --", "../../x", "a\x00b", "名前", "x" * 300, "x" * 301]
    for who in [*names, " Ann ", "Ann"]:
        assert flowengine.run("w.yaml", {"who": who}).status == "completed"
    rows = quota_usage(default_store(), [plan])
    assert rows == quota_usage(default_store(), []) and len(rows) == 7
    assert (rows[0]["by"], rows[0]["spent"], rows[0]["limit"]) == ("Ann", 834, 1500)
    assert {row["by"] for row in rows[1:]} == {name[:200] for name in names}
    assert quota_usage(default_store(), [plan], limit=1) == rows[:1]
    assert quota_usage(default_store(), [compile_file(anywhere.write("prompt: a"))]) == []


@slow
def test_the_count_outlives_the_traces_and_the_files_name(here, api):
    here.write(EACH)
    trace = shutil.copy(use_up().trace, here.folder / "copy.jsonl")
    shutil.rmtree(here.folder / ".flow" / "runs")
    here.write(EACH + "name: other\n", "renamed.yaml")
    assert flowengine.run("renamed.yaml").reason == flowengine.resume(trace).reason == "quota"
    assert api.billed <= 1500
    assert flowengine.resume("last", set={"quotas.each.token_budget": 2000}).output == "ok"
    assert spent() == {"ann": api.billed}


def test_a_quota_below_one_call_is_not_waited_for(here, api):
    here.write(EACH.replace("1500", "20"))
    error = flowengine.run("w.yaml").error
    assert "needs more than the whole quota" in error and "room again" not in error
    assert "--set quotas.each.token_budget=" in error and api.calls == 0


@slow
def test_of_two_full_quotas_the_later_is_named(here, set_clock):
    set_clock("2031-12-01T10:00:00")
    here.write(EACH.replace("quotas: {", "quotas: {now: {per: hour, token_budget: 1500}, "))
    assert "room again at 2032-01-01T00:00:00Z" in use_up().error


def test_a_step_that_may_fail_does_not_hide_a_quota(here, api):
    here.write("prompt: go\nmax_tokens: 400\n", "sub.yaml")
    here.write("""
        steps:
          a: {for_each: [1, 2, 3, 4, 5], workflow: sub.yaml, on_error: continue}
        quotas: {all: {per: month, token_budget: 1500}}
    """)
    result = flowengine.run("w.yaml")
    assert (result.status, result.reason) == ("stopped", "quota") and api.billed <= 1500


def test_a_ledger_that_cannot_be_read_lets_no_call_out(here, api):
    here.write(EACH)
    ledger = here.write("This is no database.", ".flow/ledger/ledger.sqlite3")
    result = flowengine.run("w.yaml")
    assert result.status == "failed" and "Restore it from a copy" in result.error and not api.calls
    ledger.unlink()
    assert flowengine.resume(result).output == "ok"


@slow
def test_a_ledger_that_is_busy_holds_up_no_event_loop(here, api):
    here.write(EACH)
    here.write("prompt: free", "free.yaml")
    flowengine.run("w.yaml")

    async def main():
        with closing(sqlite3.connect(here.folder / ".flow/ledger/ledger.sqlite3")) as other:
            other.execute("BEGIN IMMEDIATE")
            waiting = asyncio.ensure_future(flowengine.arun("w.yaml"))
            assert (await flowengine.arun("free.yaml")).output == "ok" and not waiting.done()
        return await waiting

    assert asyncio.run(main()).output == "ok"


@slow
def test_the_ledger_keeps_nothing_of_a_run_and_forgets_old_periods(here, set_clock):
    here.write(EACH)
    set_clock("2031-11-30T10:00:00")
    flowengine.run("w.yaml", {"who": "old"})
    set_clock("2031-12-02T10:00:00")
    use_up()
    [file] = (here.folder / ".flow/ledger").iterdir()
    with closing(sqlite3.connect(file)) as db:
        counts = "SELECT (SELECT count(*) FROM pools), (SELECT count(*) FROM shares)"
        assert db.execute(counts).fetchall() == [(1, 0)]


@slow
def test_a_call_that_may_have_been_billed_counts_in_full(here, api):
    here.write(EACH.replace("1500", "9000"))
    api.play(Error(504, "timeout_error", headers={"retry-after-ms": "1"}), say("ok"))
    lost = here.events(vars(flowengine.run("w.yaml")), "model_requested")[0]
    assert spent() == {"ann": api.billed + lost["reserved_tokens"]}


@slow
def test_a_replay_and_what_a_fork_reuses_are_free(here, api):
    here.write(EACH)
    whole = flowengine.run("w.yaml")
    here("fork", whole.run)
    assert spent() == {"ann": 417}
    here("fork", whole.run, "--at", "main/turn1")
    assert spent() == {"ann": 834}
    stopped = [flowengine.run("w.yaml") for _ in range(3)][1:]  # One is cut, and one never asks.
    assert here.json("fork", whole.run)["output"] == "ok"
    assert here.json("fork", stopped[0].run, exit=3)["reason"] == "quota"
    shutil.rmtree(ledger := here.folder / ".flow" / "ledger")
    for result in stopped:
        for edit in ((), ("--workflow", "w.yaml")):
            assert here.json("replay", result.run, *edit, exit=3)["reason"] == "quota"
    assert not ledger.exists() and api.billed <= 1500


@slow
@pytest.mark.parametrize("through", ["pad", "scout"])
def test_an_agent_wraps_up_when_it_or_its_sub_agent_meets_a_quota(here, api, through):
    def script(request):
        if request.get("tool_choice", {}).get("type") == "none":
            return say("so far")
        if through == "scout" and prompt(request) == "go":
            return call(use("scout", task=f"look {turn(request)}"))
        return call(use("pad", size=600, tag=str(turn(request))))

    api.script = script
    here.write(f"""
        tools:
          pad: {{python: 'kit.py:pad'}}
          scout: {{agent: scout}}
        agents: {{scout: {{description: Looks., tools: [pad], stop: {{on_limit: stop}}}}}}
        steps: {{a: {{prompt: go, tools: [{through}], stop: {{on_limit: wrap_up}}}}}}
        quotas: {{all: {{per: month, token_budget: 6000}}}}
    """)
    result = flowengine.run("w.yaml")
    assert (result.status, result.reason, result.output) == ("completed", "quota", "so far")
    assert spent() == {None: api.billed} and api.billed <= 6000
    assert here.json("replay", result.run, "--workflow", "w.yaml")["reason"] == "quota"


@slow
def test_a_wrap_up_that_asks_for_tools_stops_the_run(here, api):
    api.script = lambda request: call(use("pad", size=600, tag=str(turn(request))))
    here.write(EACH.replace("1500", "4000") + PAD + "stop: {on_limit: wrap_up}")
    result = flowengine.run("w.yaml")
    assert result.reason == "quota" and "asked for tools in its wrap-up" in result.error


@slow
def test_only_live_tests_count_and_apart_from_real_runs(here, api):
    here.write(EACH)
    here.write("cases: {a: {script: [{text: hi}], expect: {output: hi}}}", "w.test.yaml", head="")
    here("test")
    assert not list(here.folder.rglob("ledger"))
    here.write("cases: {a: {expect: {output: ok}}}", "w.test.yaml", head="")
    assert "quota" in here("test", "--live", "--repeat", 5, exit=1).stdout
    assert 0 < api.billed <= 1500 and spent() == {}


@slow
def test_a_batch_goes_past_the_rows_that_a_quota_stops(here, api):
    workflow = EACH.replace("who", "word")
    batches.prepare(here, ["ann", " "], workflow)
    assert "In row 2" in here(*batches.COMMAND, exit=2).stderr
    batches.prepare(here, ["ann"] * 5 + ["bob"], workflow)
    here(*batches.COMMAND, "--concurrency", 1, "--token-budget", 100_000, exit=1)
    assert batches.out(here, "reason") == [None, None, None, "quota", "quota", None]
    shutil.rmtree(here.folder / ".flow" / "ledger")  # as a new month would
    here(*batches.COMMAND)
    assert spent() == {"ann": 834}


@slow
def test_a_higher_quota_is_no_change_of_a_batchs_workflow(here, api):
    batches.prepare(here, ["ann"] * 4, EACH.replace("who", "word"))
    here(*batches.COMMAND, exit=1)
    here(*batches.COMMAND, "--set", "quotas.each.token_budget=2000")
    assert api.calls == 5 and spent() == {"ann": api.billed}


@slow
def test_a_server_shares_a_quota_with_other_processes(here, api):
    here.write(EACH)
    server = Served(here, "w.yaml")
    assert server.start("w", who="").status_code == 422
    here("run", "w.yaml")
    started = [server.run("w", wait=0) for _ in range(5)]
    reasons = [server.status(run)["reason"] for run in started]
    assert (reasons.count(None), reasons.count("quota")) == (2, 3) and api.billed <= 1500


@slow
def test_a_run_with_no_quota_loads_no_ledger(here):
    here.write("prompt: a")
    program = "import sys, flowengine; print(flowengine.run('w.yaml').output, *sys.modules)"
    words = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert words[0] == "ok" and "flowengine.trace.ledger" not in words
    assert not (here.folder / ".flow" / "ledger").exists()
