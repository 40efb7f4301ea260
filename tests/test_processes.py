"""No child or grandchild outlives a run, however that ends."""

import signal
import subprocess
import sys

import psutil
import pytest
from support.driver import FLOW, wait_for
from support.standin import call, say, use
from support.tooling import PYTHON, agent, is_alive, one_turn

import flowengine

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="runs POSIX programs")

FAMILY = """
    import os, subprocess, sys, time

    def start(wait: bool = False) -> str:
        '''Start a child, one with no environment, and an orphan in a session of its own.'''
        pids = [subprocess.Popen(["sleep", "600"]).pid]
        if __name__ == "__main__":
            pids += [os.getpid(), subprocess.Popen(["/bin/sleep", "600"], env={}).pid]
        orphan = ["sh", "-c", "sleep 600 >/dev/null 2>&1 & echo $!"]
        pids.append(int(subprocess.check_output(orphan, start_new_session=True)))
        with open("pids.new", "w") as file:
            print(*pids, file=file)
        os.rename("pids.new", "pids")
        time.sleep(600 * wait)
        return "started"

    if __name__ == "__main__":
        print(start(sys.argv[1] == "true"))
"""
COMMAND = f"""
    t:
      description: Start a family of processes.
      input_schema: {{properties: {{wait: {{default: false}}}}}}
      command: [{PYTHON}, -S, family.py, "{{{{ args.wait }}}}"]
"""
FUNCTION = "t: {python: family.py:start}"
both_kinds = pytest.mark.parametrize("tools", [COMMAND, FUNCTION], ids=["command", "python"])


@pytest.fixture(autouse=True)
def family(flow):
    flow.write(FAMILY, "family.py")


def all_end(flow):
    pids = [int(pid) for pid in (flow.folder / "pids").read_text().split()]
    assert len(pids) >= 2
    return wait_for(lambda: not any(map(is_alive, pids)), 10)


@both_kinds
def test_after_a_finished_run(flow, tools):
    (result,) = one_turn(flow, agent(tools), use("t"))
    assert result.text.strip() == "started"
    assert all_end(flow)


def test_the_python_api_leaves_its_caller_no_child(here):
    before = psutil.Process().children()
    here.api.play(call(use("t")), say("no", stop_reason="refusal"))
    assert flowengine.run(here.write(agent(COMMAND))).status == "stopped"
    assert all_end(here) and psutil.Process().children() == before


@pytest.mark.slow
def test_after_a_tools_timeout(flow):
    (result,) = one_turn(flow, agent(COMMAND + "      timeout: 3"), use("t", wait=True))
    assert result.failed and "timed out" in result.text
    assert all_end(flow)


@pytest.mark.slow
@both_kinds
def test_after_the_runs_timeout(flow, tools):
    flow.api.play(call(use("t", wait=True)))
    assert flow.run(agent(tools, "stop: {timeout: 4}"), exit=3)["reason"] == "timeout"
    assert all_end(flow)


@pytest.mark.slow
@both_kinds
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_after_a_signal(flow, tools, name):
    flow.api.play(call(use("t", wait=True)), say("ok"))
    flow.write(agent(tools))
    child = flow.start("run", "w.yaml")
    wait_for((flow.folder / "pids").exists)
    ours = psutil.Process(child.pid).children()
    child.send_signal(getattr(signal, name))
    child.communicate(timeout=30)
    assert all_end(flow)
    wait_for(lambda: not any(is_alive(process.pid) for process in ours))
    assert flow.json("resume", "last", exit=4)["reason"] == "in_doubt"


@pytest.mark.slow
def test_a_process_that_the_shell_left_to_flow_is_spared(flow):
    flow.api.play(call(use("t")), say("ok"))
    flow.write(agent(FUNCTION))
    script = 'sleep 600 >/dev/null 2>&1 & echo $! >elder; exec "$@" run w.yaml'
    subprocess.run(["sh", "-c", script, "sh", *FLOW], cwd=flow.folder, env=flow.env, check=True)
    elder = int((flow.folder / "elder").read_text())
    assert all_end(flow) and is_alive(elder)
    psutil.Process(elder).kill()
