"""Runs for the trace page to show, on scripted replies. Each gives its trace's path."""

import base64
import json
import zlib

from support.driver import wait_for
from support.standin import Error, Reply, call, prompt, results, say, text, turn, use

TOOLS = '''
import time

def read_diff(service: str) -> str:
    """The changes to a service since its last release."""
    time.sleep(0.12 * PACE)
    return f"--- a/{service}/pool.py\\n+++ b/{service}/pool.py\\n-POOL_SIZE = 40\\n+POOL_SIZE = 8"

def run_tests(service: str) -> dict:
    """Run a service's tests."""
    time.sleep(0.1 * PACE * (len(service) - 2))
    return {"service": service, "passed": 41 * len(service), "failed": 0}

def query_metrics(service: str, window: str) -> dict:
    """A service's error rate and latency."""
    time.sleep(0.15 * PACE)
    if service == "billing":
        raise PermissionError("403: the token lacks the scope metrics:billing")
    return {"error_rate": 0.002, "p95_ms": 31 * len(service)}

def search_logs(query: str) -> str:
    """Log lines that match."""
    return "\\n".join(f"12:{n % 60:02}:07 INFO {query} request {n} took 41 ms" for n in range(1500))

def publish(notes: str) -> str:
    """Publish the release notes."""
    return "published"
'''

REVIEW = """
name: release-review
inputs:
  release: {type: string, default: v2.14.0}
tools:
  read_diff: {python: ops.py:read_diff, idempotent: true}
  run_tests: {python: ops.py:run_tests}
  query_metrics: {python: ops.py:query_metrics}
  publish: {python: ops.py:publish, approval: required}
stop: {token_budget: 60000, cost_budget: 0.75}
steps:
  plan:
    prompt: "Which services does {{ inputs.release }} change?"
    max_tokens: 500
    output:
      type: object
      properties: {services: {type: array, items: {type: string}}}
      required: [services]
  check:
    for_each: "{{ steps.plan.output.services }}"
    system: You review releases. Read the diff, run the tests and look at the metrics.
    prompt: "Is {{ item }} safe to ship in {{ inputs.release }}?"
    tools: [read_diff, run_tests, query_metrics]
    max_tokens: 500
    stop: {max_turns: 5}
  licences:
    workflow: licences.yaml
    with: {services: "{{ steps.plan.output.services }}"}
  notes:
    repeat: {until: "{{ steps.judge.output == 'Good.' }}", max: 3}
    result: "{{ steps.draft.output }}"
    steps:
      draft:
        prompt: "Draft {{ round }}: {{ steps.check.output }} {{ steps.licences.output }}"
        max_tokens: 500
      judge:
        prompt: "Judge: {{ steps.draft.output }}"
        max_tokens: 500
  announce:
    call: publish
    with: {notes: "{{ steps.notes.output }}"}
"""

LICENCES = """
inputs:
  services: {type: array}
steps:
  scan: {prompt: "List new dependencies of {{ inputs.services }}", max_tokens: 500}
  verdict: {set: "Licences: {{ steps.scan.output }}"}
"""


def _reviewer(services, pace):
    overloaded = [Error(529, "overloaded_error", "Overloaded", {"retry-after": "0"})]

    def script(request):
        asked, number = prompt(request), turn(request)
        timing = {"delay": pace * (0.35 + (len(asked) + 3 * number) % 5 / 12), "output_tokens": 140}
        if asked.startswith("Which"):
            return say(json.dumps({"services": services}), **timing)
        if asked.startswith("List"):
            return overloaded.pop() if overloaded else say("two new, both MIT", **timing)
        if asked.startswith("Draft"):
            return say(f"{asked[:7]}: smaller connection pools in every service.", **timing)
        if asked.startswith("Judge"):
            return say("Good." if "Draft 2" in asked else "Name the services.", **timing)
        service = asked.split()[1]
        if number == 0:
            uses = use("read_diff", service=service), use("run_tests", service=service)
            return call(text("I'll read the diff while the tests run."), *uses, **timing)
        if number == 1 or results(request)[0].get("is_error"):
            why = "The pool shrinks from 40 to 8, so I need the latency under load."
            remark = why if number == 1 else "That was refused. I'll try once more."
            return call(text(remark), use("query_metrics", service=service, window="24h"), **timing)
        return say(f"{service} is safe to ship: tests pass and p95 has room.", **timing)

    return script


def _run(flow, workflow, *arguments, exit):
    return flow.run(workflow, *arguments, exit=exit)["trace"]


def review(flow, services=("gateway", "billing", "search"), pace=0, exit=3):
    """Stops on `max_turns`, as one tool keeps failing. Without `billing`, waits for approval."""
    flow.write(f"PACE = {pace}\n{TOOLS}", "ops.py")
    flow.write(LICENCES, "licences.yaml")
    flow.write(REVIEW, "review.yaml")
    flow.api.script = _reviewer(list(services), pace)
    return flow.json("run", "review.yaml", exit=exit)["trace"]


def awaiting_approval(flow, pace=0):
    return review(flow, ("gateway", "search"), pace, exit=4)


def approved(flow, pace=0):
    trace = awaiting_approval(flow, pace)
    flow("resume", "last", "--approve")
    return trace


def flooded(flow):
    """One long result is sent again on every turn, until the budget is spent."""
    flow.write(TOOLS, "ops.py")

    def script(request):
        if turn(request) == 2:
            return call(use("search_logs", query="checkout"))
        return call(use("mark", word=str(turn(request))))

    flow.api.script = script
    workflow = """
        prompt: Why is checkout slow?
        max_tokens: 1000
        tools:
          search_logs: {python: ops.py:search_logs}
          mark: {python: kit.py:mark}
        stop: {token_budget: 80000}
        """
    return _run(flow, workflow, exit=3)


def cut_short(flow):
    """A reply that `max_tokens` cut is allowed through, and a later step fails on it."""
    flow.api.play(say('{"rows": [{"sku": "A-1"}, {"sk', output_tokens=900))
    workflow = """
        steps:
          extract:
            prompt: List the invoice's rows as JSON.
            max_tokens: 64
            stop: {allowed_stop_reasons: [end_turn, max_tokens]}
          rows: {set: "{{ steps.extract.output | from_json }}"}
          store: {set: "{{ steps.rows.output }}"}
        """
    return _run(flow, workflow, exit=1)


def crashed(flow):
    """Killed while a tool runs, so the trace has no end."""
    flow.api.play(call(use("block", word="refund")), say("Refunded."))
    flow.write("prompt: Refund order 7.\ntools: {block: {python: kit.py:block}}")
    child = flow.start("run", "w.yaml")
    wait_for(lambda: "refund" in flow.effects())
    child.kill()
    child.wait()
    traces = flow.folder.glob(".flow/runs/*/trace.jsonl")
    return str(max(traces, key=lambda path: path.stat().st_mtime_ns).relative_to(flow.folder))


def png(width=96, height=48):
    def chunk(body):
        return (len(body) - 4).to_bytes(4) + body + zlib.crc32(body).to_bytes(4)

    rows = (b"\0" + bytes(2 * x + y & 255 for x in range(width)) for y in range(height))
    head = b"IHDR" + width.to_bytes(4) + height.to_bytes(4) + b"\x08\0\0\0\0"
    parts = head, b"IDAT" + zlib.compress(b"".join(rows)), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, parts))


def mixed(flow):
    """An image, thinking, a workflow as a tool, a step tried again and one skipped."""
    (flow.folder / "chart.png").write_bytes(png())
    flow.write("description: Looks deeper.\nprompt: Dig.", "helper.yaml")
    thought = {"type": "thinking", "thinking": ""}

    def script(request):
        if prompt(request) == "Dig.":
            return say("Found the root.")
        return say("It rises.") if turn(request) else call(thought, use("helper"))

    flow.api.script = script
    workflow = """
        tools:
          helper: {workflow: helper.yaml}
          flaky: {python: kit.py:flaky}
        steps:
          look: {prompt: Describe the chart., attach: [chart.png], tools: [helper]}
          ring: {call: flaky, with: {word: ring}, retry: 2}
          never: {when: "{{ steps.look.output == '' }}", set: 1}
        result: "{{ steps.look.output }}"
        """
    return _run(flow, workflow, exit=0)


MARKUP = (
    '</script><script>document.title="ran"</script><img src=x onerror="document.title=\'ran\'">'
    "<!--<script> &amp; \x1b[31mred \u202edesrever {{data}} $script"
)


def marked_up(flow):
    """Markup wherever a text can stand."""
    image = base64.b64encode(b"<svg xmlns='http://www.w3.org/2000/svg'/>").decode()
    odd = {"type": "image", "source": {"type": "base64", "media_type": "text/html", "data": image}}
    uses = use("ship", town=MARKUP), use("<b>tool</b>", __proto__=MARKUP)
    flow.api.play(call(text(MARKUP), *uses), Reply([text(MARKUP), odd]))
    workflow = """
        name: "</title><i>x</i>"
        inputs: {note: {type: string}}
        prompt: "{{ inputs.note }}"  # </script><h1>
        tools: {ship: {python: kit.py:ship}}
        """
    return _run(flow, workflow, "-i", f"note={MARKUP}", exit=0)


def wide(flow, items, turns=5):
    """About 4 * items * turns events."""
    flow.api.keep_requests = False
    flow.api.script = lambda request: (
        call(use("pad", size=200, tag=f"{prompt(request)}-{turn(request)}-"))
        if turn(request) < turns - 1
        else say(f"{prompt(request)} is done")
    )
    workflow = f"""
        tools: {{pad: {{python: kit.py:pad, idempotent: true}}}}
        steps:
          each:
            for_each: {list(range(items))}
            prompt: "row{{{{ item }}}}"
            tools: [pad]
        """
    return _run(flow, workflow, "-q", exit=0)
