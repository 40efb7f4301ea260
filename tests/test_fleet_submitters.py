"""`flow batch` and `flow serve` on workers, and the chaos run in small."""

import json
import signal
import subprocess
import sys

import httpx
import pytest
from support.driver import KEY, ROOT, wait_for
from support.fleet import database, fleet, postgres, temporal  # noqa: F401
from support.servers import free_port
from support.standin import Error, say

# ruff: noqa: F811
pytestmark = pytest.mark.servers

ASK = "inputs: {word: {type: string}}\nprompt: '{{ inputs.word }}'\nmax_tokens: 500\n"
HOLD = """
    inputs: {word: {type: string}}
    tools:
      block: {python: 'kit.py:block', approval: {when: "{{ args.word == 'risky' }}"}}
    steps:
      hold: {call: block, with: {word: "{{ inputs.word }}"}}
"""
BATCH = ("batch", "w.yaml", "rows.jsonl", "-o", "out.jsonl")


def prepare(flow, workflow, rows):
    flow.write(workflow)
    flow.write("".join(f'{{"word": "w{row}"}}\n' for row in range(rows)), "rows.jsonl")


def results(flow):
    return [json.loads(line) for line in (flow.folder / "out.jsonl").read_text().splitlines()]


def statuses(flow):
    return [result["status"] for result in results(flow)]


@pytest.mark.parametrize("flag", ["--token-budget", "--cost-budget"])
def test_a_batchs_budget_holds_across_workers_and_is_used_up(fleet, flow, api, flag):
    workers = [fleet.worker("--concurrency", "4") for _ in range(2)]
    api.play(say("done", output_tokens=300, delay=0.2))
    dollar_a_token = "prices: {claude-sonnet-4-6: {input: 1000000, output: 1000000}}\n"
    prepare(flow, ASK + "cache: false\n" + dollar_a_token, 24)
    flow(*BATCH, *fleet.flag, flag, 4000, exit=1)
    assert 3400 < api.billed <= 4000
    assert set(statuses(flow)) == {"completed", "stopped"}
    assert all("taken" in fleet.log(worker) for worker in workers) and api.most_in_flight > 1
    flow(*BATCH, *fleet.flag, flag, 9000)
    assert api.billed <= 9000 and statuses(flow) == ["completed"] * 24


def test_a_batchs_budget_counts_the_same_runs_as_on_one_machine(fleet, flow, api):
    fleet.worker()
    api.play(say("done", output_tokens=300))
    prepare(flow, ASK, 12)
    flow.env["ANTHROPIC_API_KEY"] = KEY
    flow(*BATCH, "--token-budget", 1500, exit=1)
    flow(*BATCH, *fleet.flag, "--token-budget", 3000, exit=1)
    assert 2400 < api.billed <= 3000
    flow.write(ASK + "system: Changed.\n")
    for budget in (3000, 6000):  # What the rows spent before the edit still counts.
        flow(*BATCH, *fleet.flag, "--token-budget", budget, "--if-changed", "rerun", exit=1)
        assert budget - 600 < api.billed <= budget


def test_a_budget_holds_when_submitter_and_worker_die_with_calls_in_flight(fleet, flow, api):
    fleet.take_over_soon()
    first = fleet.worker()
    api.play(say("done", output_tokens=500, delay=2))
    prepare(flow, ASK, 12)
    command = (*BATCH, *fleet.flag, "--token-budget", 4000, "--concurrency", 4)
    submitter = flow.start(*command)
    wait_for(lambda: api.calls >= 4)
    submitter.kill()
    first.kill()
    api.play(say("done", output_tokens=500, delay=0.1))
    fleet.worker()
    flow(*command, exit=1)
    wait_for(lambda: not api.in_flight)
    assert api.billed <= 4000 and "completed" in statuses(flow)


def test_a_batchs_rows_wait_out_a_rate_limit(fleet, flow, api):
    fleet.worker()
    api.play(*[Error(429, "rate_limit_error", headers={"retry-after": "0.01"})] * 7, say("done"))
    prepare(flow, ASK, 1)
    flow(*BATCH, *fleet.flag)
    assert api.calls == 8


def test_ctrl_c_interrupts_a_batchs_rows_and_the_same_command_goes_on(fleet, flow, database):
    fleet.worker()
    prepare(flow, HOLD.replace("kit.py:block'", "kit.py:block', idempotent: true"), 3)
    submitter = flow.start(*BATCH, *fleet.flag, "--concurrency", 2)
    wait_for(lambda: len(flow.effects()) == 2)
    submitter.send_signal(signal.SIGINT)
    assert submitter.wait(60) == 130
    endings = [(event["status"], event.get("reason")) for event in database.events("run_finished")]
    assert endings == [("interrupted", None)] * 2
    (flow.folder / "go").touch()
    flow(*BATCH, *fleet.flag)
    assert [result["output"] for result in results(flow)] == [f"marked w{n}" for n in range(3)]


class Server:
    def __init__(self, fleet):
        port = free_port()
        self._url = f"http://127.0.0.1:{port}"
        self.process = fleet.flow.start("serve", "w.yaml", "--port", port, *fleet.flag)
        wait_for(lambda: "Serving" in self.process.stderr.readline())

    def __call__(self, method, path, **body):
        url = self._url + path
        response = httpx.request(method, url, json=body or None, timeout=90, trust_env=False)
        return response.raise_for_status()

    def start(self, word, wait=0):
        return self("POST", f"/workflows/w/runs?wait={wait}", inputs={"word": word}).json()


def test_a_server_submits_approves_streams_and_cancels(fleet, flow):
    flow.write(HOLD)
    fleet.worker()
    server = Server(fleet)
    cancelled = server.start("slow")["run"]
    wait_for(flow.effects)
    assert server("POST", f"/runs/{cancelled}/cancel").json()["reason"] == "cancelled"
    (flow.folder / "go").touch()
    waiting = server.start("risky", wait=60)
    assert waiting["reason"] == "approval"
    approved = server("POST", f"/runs/{waiting['run']}/approve?wait=60", at="hold/call1").json()
    assert approved["output"] == "marked risky"
    assert "event: tool_finished" in server("GET", f"/runs/{waiting['run']}/events").text
    assert flow.effects() == ["slow", "risky"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_servers_restart_disturbs_no_run_on_a_worker(fleet, flow, database, number):
    flow.write(HOLD)
    fleet.worker("--concurrency", "1")
    server = Server(fleet)
    running = server.start("first")["run"]
    wait_for(flow.effects)
    queued = server.start("second")["run"]
    wait_for(lambda: len(database.sql("SELECT id FROM flow_handovers")) == 2)
    server.process.send_signal(number)
    server.process.wait(60)
    server = Server(fleet)
    (flow.folder / "go").touch()
    for run in (running, queued):
        assert server("GET", f"/runs/{run}?wait=60").json()["status"] == "completed"
    assert flow.effects() == ["first", "second"]


def test_the_chaos_run_in_small():
    command = [sys.executable, ROOT / "tests/benchmarks/fleet.py", "--runs", "48"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "48 traces, 0 lost" in done.stdout
