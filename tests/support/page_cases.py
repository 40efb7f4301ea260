"""Runs that a page can easily get wrong. Each gives its trace's path, or those of two runs."""

import zlib

from support.driver import wait_for
from support.standin import call, prompt, say, turn, use

TOOLS = '''
import subprocess, sys

def check(row: int) -> str:
    """Check a row."""
    if row == 40:
        raise ValueError("the postcode is missing")
    if row == 217:
        raise PermissionError("the account is locked")
    return "fine"

def order() -> dict:
    """An order."""
    lines = [{"status": "backordered", "note": 'say "hello"', "path": "C:\\\\temp\\\\new"}]
    return {"lines": lines, "carrier": "Pigeon", **{f"field{n}": f"value{n}" for n in range(90)}}

def deep() -> str:
    """Fails with a long traceback."""
    frames = "".join(f'  File "job.py", line {n}, in level{n}\\n    down()\\n' for n in range(30))
    raise RuntimeError(f"Stack (most recent call last):\\n{frames}KeyError: 'the real cause'")
'''
HEBREW = "ההזמנה ABC-12 לא נמצאה."


def _last_trace(flow):
    traces = flow.folder.glob(".flow/runs/*/trace.jsonl")
    return str(max(traces, key=lambda path: path.stat().st_mtime_ns).relative_to(flow.folder))


def _killed_when(flow, condition):
    child = flow.start("run", "w.yaml")
    wait_for(condition)
    child.kill()
    child.wait()
    return _last_trace(flow)


def two_of_many_fail(flow):
    flow.write(TOOLS, "cases.py")
    workflow = f"""
        tools: {{check: {{python: cases.py:check, idempotent: true}}}}
        steps:
          rows:
            for_each: {list(range(300))}
            on_error: continue
            steps:
              verify: {{call: check, with: {{row: "{{{{ item }}}}"}}}}
        """
    return flow.run(workflow, "-q")["trace"]


def killed_in_a_request(flow):
    """The resume finds the budget spent, mostly by the try that was lost."""
    calls = flow.api.calls
    flow.api.play(call(use("mark", word="a")), say("Never heard.", delay=5))
    flow.write("""
        prompt: Go.
        max_tokens: 10000
        tools: {mark: {python: kit.py:mark}}
        stop: {token_budget: 12000}
        """)
    trace = _killed_when(flow, lambda: flow.api.calls == calls + 2)
    flow("resume", "last", exit=3)
    return trace


def killed_in_a_tool(flow):
    flow.api.play(call(use("block", word="refund")), say("Refunded."))
    flow.write("prompt: Refund order 7.\ntools: {block: {python: kit.py:block, idempotent: true}}")
    trace = _killed_when(flow, flow.effects)
    flow.write("", "go")
    flow("resume", "last")
    return trace


def dearer_fork(flow):
    """The fork reuses two of three turns, and its third costs more than the first run's."""
    workflow = """
        steps:
          a: {prompt: First.}
          b: {prompt: "Second {{ steps.a.output }}"}
          c: {prompt: "Third, HOW: {{ steps.b.output }}"}
        """
    flow.api.script = lambda request: say(
        "Done.", output_tokens=2000 if "at length" in prompt(request) else 1000
    )
    first = flow.run(workflow.replace("HOW", "in brief"))["trace"]
    flow.write(workflow.replace("HOW", "at length"))
    return first, flow.json("fork", "last", "--workflow", "w.yaml")["trace"]


def needing_approval(flow):
    flow.api.play(call(use("mark", word="refund")), say("Very well."))
    workflow = "prompt: Refund.\ntools: {mark: {python: kit.py:mark, approval: required}}"
    return flow.run(workflow, exit=4)["trace"]


def cost_stop(flow):
    """Turn 2 writes much, so it is the dearest. Later turns have more tokens, read from a cache."""
    flow.api.script = lambda request: call(
        use("pad", size=4000, tag=str(turn(request))),
        output_tokens=1900 if turn(request) == 1 else 20,
    )
    workflow = """
        prompt: Go.
        max_tokens: 2000
        tools: {pad: {python: kit.py:pad}}
        stop: {cost_budget: 0.09, token_budget: 900000}
        """
    return flow.run(workflow, exit=3)["trace"]


def endless(flow, *arguments):
    flow.api.script = lambda request: call(use("pad", size=turn(request)))
    return flow.run("prompt: Go.\ntools: {pad: {python: kit.py:pad}}", *arguments, exit=3)["trace"]


def transparent_png(width, height):
    """Black stripes on nothing."""

    def chunk(body):
        return (len(body) - 4).to_bytes(4) + body + zlib.crc32(body).to_bytes(4)

    rows = (b"\0" + bytes([0, 255 * (y % 80 < 8)]) * width for y in range(height))
    head = b"IHDR" + width.to_bytes(4) + height.to_bytes(4) + b"\x08\x04\0\0\0"
    parts = head, b"IDAT" + zlib.compress(b"".join(rows)), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, parts))


def two_images(flow):
    for name, height in (("a.png", 1500), ("b.png", 1400)):
        (flow.folder / name).write_bytes(transparent_png(1600, height))
    flow.api.play(call(use("mark", word="seen")), say("Stripes."))
    workflow = "prompt: Compare.\nattach: [a.png, b.png]\ntools: {mark: {python: kit.py:mark}}"
    return flow.run(workflow)["trace"]


def an_order(flow):
    flow.write(TOOLS, "cases.py")
    flow.api.play(call(use("order")), say("It is late."))
    return flow.run("prompt: Look.\ntools: {order: {python: cases.py:order}}")["trace"]


def long_traceback(flow, more=""):
    flow.write(TOOLS, "cases.py")
    workflow = f"tools: {{deep: {{python: cases.py:deep}}}}\nsteps: {{job: {{call: deep{more}}}}}"
    return flow.run(workflow, exit=0 if more else 1)["trace"]


def hebrew_answer(flow):
    flow.api.play(say(HEBREW))
    return flow.run("prompt: Where is it?")["trace"]


def hebrew_error(flow):
    flow.write(f'def find() -> str:\n    "Find."\n    raise ValueError("{HEBREW}")', "finder.py")
    workflow = "tools: {find: {python: finder.py:find}}\nsteps: {look: {call: find}}"
    return flow.run(workflow, exit=1)["trace"]


def two_answers(flow, one, other):
    flow.api.play(say(one), say(other))
    return tuple(flow.run("prompt: Write.")["trace"] for _ in range(2))


def shifted_list(flow):
    flow.api.script = lambda request: say(f"{prompt(request).split()[1]} is fine.")
    workflow = """
        inputs: {towns: {type: array}}
        steps:
          visit: {for_each: "{{ inputs.towns }}", prompt: "Is {{ item }} worth a visit?"}
        """
    lists = "[Oslo, Bergen, Turku]", "[Oslo, Malmo, Bergen, Turku]"
    return tuple(flow.run(workflow, "-i", f"towns={towns}")["trace"] for towns in lists)
