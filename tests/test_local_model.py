"""The real embedded model. Its answers are greedy, so they are the same from run to run."""

import json
import os

import pytest
from filelock import FileLock
from support.driver import ROOT, wait_for
from support.served import Served, events_of, texts_of
from support.standin import Error, call, use

import flowengine
from flowengine.providers.local_files import fetch
from flowengine.providers.local_server import serving

pytestmark = pytest.mark.model
PACKING = ROOT / "workflows" / "packing.yaml"
WEATHER = f"{ROOT / 'tools' / 'weather.py'}:get_weather"
LOCAL = "model: local\nmax_tokens: 200\n"
PATIENCE = 900


@pytest.fixture(autouse=True)
def llama(tmp_path_factory):
    """The server of this process. Two tests at once would fight for the cores."""
    with FileLock(tmp_path_factory.getbasetemp().parent / "model.lock"):
        yield serving(None)


@pytest.fixture
def cli(flow):
    """`flow`, with the user's own cache folder."""
    names = ("HF_", "XDG_CACHE_HOME", "HOME", "USERPROFILE")
    flow.env |= {name: value for name, value in os.environ.items() if name.startswith(names)}
    del flow.env["ANTHROPIC_API_KEY"]
    return flow


def called(flow, result):
    return sorted(event["tool"] for event in flow.events(result, "tool_started"))


def assert_packed(flow, result):
    assert result["status"] == "completed", result["error"]
    assert called(flow, result) == ["get_forecast", "get_weather"]
    assert "sunny" in result["output"] and "snow" in result["output"]


def test_packing_needs_no_key_and_llama_cpp_is_silent(cli):
    process = cli.start("run", PACKING, "--model", "local", "--json", "--quiet")
    out, err = process.communicate(timeout=PATIENCE)
    assert (process.returncode, err) == (0, "")
    assert_packed(cli, result := json.loads(out))
    assert result["cost_usd"] == 0


@pytest.mark.parametrize("protocol", ["anthropic", "openai-chat", "openai-responses"])
def test_packing_runs_on_llama_cpp_through_each_protocol(here, llama, monkeypatch, protocol):
    monkeypatch.setenv("LLAMA_KEY", llama.api_key)
    entry = {"api": protocol, "base_url": llama.base_url, "api_key": "{{ secrets.LLAMA_KEY }}"}
    settings = {"secrets": ["LLAMA_KEY"], "providers": {"llama": entry}}
    result = vars(flowengine.run(PACKING, model="llama/smollm2", set=settings))
    assert_packed(here, result)
    assert not here.events(result, "model_failed")


def test_the_server_refuses_a_caller_without_the_key(here, llama):
    head = f"model: l/m\nproviders: {{l: {{api: openai-chat, base_url: '{llama.base_url}'}}}}\n"
    assert "401" in flowengine.run(here.write("prompt: Hi.", head=head)).error


def test_structured_output_with_a_tool(here):
    workflow = f"""
        prompt: What is the weather in Lisbon today?
        tools: {{get_weather: {{python: '{WEATHER}'}}}}
        output:
          type: object
          properties: {{sky: {{enum: [sunny, cloudy, snow]}}, high_c: {{type: integer}}}}
          required: [sky, high_c]
    """
    result = flowengine.run(here.write(workflow, head=LOCAL))
    assert result.output == {"sky": "cloudy", "high_c": 17}, result.error
    assert called(here, vars(result)) == ["get_weather"]


def test_parallel_steps_queue_without_timing_out(here, monkeypatch):
    monkeypatch.setenv("FLOW_IDLE_TIMEOUT", "0.01")
    workflow = """
        steps:
          countries:
            prompt: Name countries in Europe.
            output: {type: array, items: {type: string}, minItems: 3, maxItems: 3}
          capitals:
            for_each: "{{ steps.countries.output }}"
            prompt: What is the capital of {{ item }}?
            output: {type: object, properties: {capital: {type: string}}, required: [capital]}
    """
    result = flowengine.run(here.write(workflow, head="model: local\n"))
    assert (result.status, result.turns, len(result.output)) == ("completed", 4, 3), result.error
    assert not here.events(vars(result), "model_failed")


def test_a_small_budget_is_usable_and_held(here):
    workflow = f"prompt: {'Please, ' * 40} tell a long story.\nstop: {{token_budget: 150}}"
    result = flowengine.run(here.write(workflow, head=LOCAL))
    assert result.reason == "token_budget" and result.output
    assert 120 < result.usage["total_tokens"] <= 150


def test_what_the_model_cannot_read_is_explained(here):
    result = flowengine.run(here.write(f"prompt: {'a b ' * 5000}", head=LOCAL))
    assert "context holds 8,192" in result.error
    (here.folder / "a.png").write_bytes(b"\x89PNG0000")
    result = flowengine.run(here.write("prompt: Look.\nattach: a.png", head=LOCAL))
    assert "reads only text" in result.error
    (here.folder / "m.gguf").write_text("no model")
    assert "cannot load" in flowengine.run("w.yaml", model="local/m.gguf").error


def test_a_file_by_its_path_and_a_reply_that_fills_the_context(here, monkeypatch):
    monkeypatch.setattr("flowengine.providers.local_server._CONTEXT_TOKENS", 256)
    workflow = here.write(f"prompt: {'Please, ' * 115} tell a long story.", head=LOCAL)
    result = flowengine.run(workflow, model=f"local/{fetch(None)}", set={"params.temperature": 0})
    assert result.reason == "allowed_stop_reasons" and result.output, result.error
    assert "model_context_window_exceeded" in result.error and "context is full" in result.error


def test_a_killed_run_goes_on_without_asking_again(cli):
    workflow = """
        tools: {block: {python: kit.py:block, idempotent: true}}
        steps:
          first: {prompt: "What is the capital of France? Answer in one word."}
          wait: {call: block, with: {word: once}, needs: [first]}
          second:
            needs: [wait]
            prompt: "Which river flows through this city? Be brief. {{ steps.first.output }}"
    """
    cli.write(workflow, head="model: local\n")
    process = cli.start("run", "w.yaml")
    wait_for(cli.effects, PATIENCE)
    process.kill()
    process.wait()
    (cli.folder / "go").touch()
    result = cli.json("resume", "last", timeout=PATIENCE)
    assert "Seine" in result["output"]
    asked = [event["at"] for event in cli.events(result, "model_requested")]
    assert asked == ["first/turn1", "second/turn1"]


def test_a_conversation_that_outgrows_its_context_is_summarized_and_goes_on(cli):
    """A `limit` stands in for the model's 8,192 tokens, which take minutes to fill."""
    notes = [f"Day {n}: the ferry left at {n % 12 + 1} and the sea was calm." for n in range(14)]
    settings = "params: {temperature: 0}\ncontext: {limit: 700}"
    cli.write(f"prompt: My boat is named Petrel. Say OK.\n{settings}", head=LOCAL)
    lines = [f"Log: {' '.join(notes)} Say OK."] * 3 + ["What is my boat named?"]
    result = cli.json("chat", "w.yaml", stdin="\n".join(lines), timeout=PATIENCE)
    assert {full["action"] for full in cli.events(result, "context_full")} == {"summarize"}
    assert "Petrel" in result["output"]
    assert cli.json("replay", "last")["output"] == result["output"]


def test_a_conversation_is_streamed_over_http(cli):
    cli.write("system: Answer in one short sentence.", head=LOCAL)
    server = Served(cli, "w.yaml")
    server.http.timeout = PATIENCE
    run, seen = server.chat("w", "My boat is named Petrel. Greet me.", wait=0).json(), 0
    for message in (None, "What colour is snow?", "What is my boat named?"):
        if message:
            server.say(run, message, wait=0)
        with server.stream(run, f"?deltas=true&seq={seen}") as response:
            events = list(events_of(response))
        seen, answer = events[-1]["seq"], events[-1]["output"]
        print(f"{sum(event['type'] == 'text_delta' for event in events)} deltas: {answer}")
        assert texts_of(events) == [answer]
    assert "Petrel" in answer and sum(event["type"] == "text_delta" for event in events) > 1
    server.stop()


def test_it_takes_over_from_an_overloaded_model_in_mid_conversation(here, api):
    busy = Error(529, "overloaded_error", headers={"retry-after-ms": "1"})
    api.play(call(use("get_weather", city="Denver")), busy, busy)
    workflow = {
        "model": ["claude-sonnet-4-6", "local"],
        "max_tokens": 100,
        "prompt": "What is the weather in Denver?",
        "tools": {"get_weather": {"python": WEATHER}},
    }
    result = vars(flowengine.run(workflow))
    print(result["models"], result["output"])
    assert result["models"] == {"claude-sonnet-4-6": 1, "local": 1} and "sunny" in result["output"]
    assert called(here, result) == ["get_weather"]
