"""A run's progress, in a pipe and on a pseudo-terminal."""

import os
import re
import select
import signal
import sys
from contextlib import suppress

import pytest
from support import desk
from support.standin import call, say, text, use

on_a_terminal = pytest.mark.skipif(sys.platform == "win32", reason="it has no pseudo-terminals")
AGENT = """
    prompt: go
    tools:
      ship: {python: kit.py:ship}
      mark: {python: kit.py:mark, approval: required}
      block: {python: kit.py:block}
    stop: {max_turns: 7, token_budget: 50000}
"""


class Terminal:
    """Knows the few escapes with which a frame is redrawn, and refuses any other."""

    def __init__(self, flow, *arguments):
        self.end, other = os.openpty()
        env = flow.env | {"TERM": "xterm"}
        self.child = flow.start(*arguments, stdin=other, stdout=other, stderr=other, env=env)
        os.close(other)
        self.raw = b""

    def screen(self):
        rows, row = [""], 0
        whole = re.sub(r"\x1b[\[\d;?]*$", "", self.raw.decode(errors="ignore"))
        for piece in re.findall(r"\x1b\[[\d;?]*\w|\n|[^\r\n\x1b]+|\x1b", whole):
            if piece in ("\n", "\x1b[1A"):
                row += 1 if piece == "\n" else -1
                rows += [""] * (row + 1 - len(rows))
            elif piece == "\x1b[2K":
                rows[row] = ""
            elif piece.startswith("\x1b"):
                assert re.fullmatch(r"\x1b\[([\d;]*m|\?25[hl])", piece), repr(piece)
            else:
                rows[row] += piece
        return "\n".join(rows).strip()

    def until(self, wanted):
        while wanted not in self.screen():
            assert select.select([self.end], [], [], 60)[0], self.screen()
            data = b""
            with suppress(OSError):
                data = os.read(self.end, 65_536)
            assert data, self.screen()
            self.raw += data
        return self.screen()

    def type(self, keys):
        os.write(self.end, keys.encode())


def test_a_pipe_gets_plain_lines(flow, api):
    api.play(call(use("ship", town="\x9b2J")), say("ok"))
    flow.write(AGENT)
    done = flow("run", "w.yaml")
    assert done.stdout == "ok\n" and 'main/turn1/call1: ship {"town": "\\x9b2J"}\n' in done.stderr
    assert "\x1b" not in done.stderr


@on_a_terminal
def test_prints_and_an_approval_leave_a_clean_screen(flow, api):
    first = call(text("[red]First\x1b[2J"), use("ship", town="Oslo"))
    api.play(first, call(use("mark", word="a")), call(use("block", word="b")), say("the answer"))
    flow.write(AGENT)
    terminal = Terminal(flow, "run", "w.yaml")
    assert "tokens" not in terminal.until("Approve?")
    terminal.type("yes\n")
    terminal.until('block(word="b")')
    terminal.until("turn 3 of 7")
    terminal.until("of 50,000 tokens")
    (flow.folder / "go").touch()
    screen = terminal.until("completed:")
    assert terminal.child.wait() == 0 and "of 50,000" not in screen
    for line in ("[red]First\\x1b[2J", "chatter from a tool", "the answer"):
        assert screen.split("\n").count(line) == 1
    assert '✓ ship(town="Oslo") → Oslo/SLOW/any' in screen


@on_a_terminal
@pytest.mark.slow
def test_a_chat_shows_each_answer_once(flow, api):
    api.play(say("first answer", fault="trickle"), say("second answer", fault="trickle"))
    flow.write("system: Chat.\n")
    terminal = Terminal(flow, "chat", "w.yaml")
    for before, line in (("run ", "hi"), ("first answer", "more"), ("second answer", "/exit")):
        terminal.until(before + "\n>" if "answer" in before else "\n>")
        terminal.type(f"{line}\n")
    lines = terminal.until("completed:").split("\n")
    assert lines[2:7] == ["> hi", "first answer", "> more", "second answer", "> /exit"]


@on_a_terminal
@pytest.mark.slow
def test_a_fan_out_has_a_bar_and_survives_an_interrupt(flow):
    flow.write("""
        tools: {block: {python: kit.py:block}}
        steps:
          each: {for_each: [a, b, c], call: block, with: {word: "{{ item }}"}}
          last: {needs: [each], set: 1}
    """)
    terminal = Terminal(flow, "run", "w.yaml")
    terminal.until("─ 0/3")
    terminal.until("○ last")
    terminal.child.send_signal(signal.SIGINT)
    terminal.until("interrupted:")
    assert terminal.child.wait() == 130
    assert terminal.raw.rfind(b"\x1b[?25h") > terminal.raw.rfind(b"\x1b[?25l")


@on_a_terminal
@pytest.mark.slow
def test_a_guarded_chat_never_draws_what_is_withheld(flow, api):
    handing = call(text("A SECRET plan"), use("transfer_to_billing"))
    api.play(handing, say("The SECRET is out. " * 20, fault="trickle"))
    desk.write_desk(flow)
    terminal = Terminal(flow, "chat", "w.yaml")
    terminal.until("\n>")
    terminal.type("/exit\n")
    assert terminal.until("completed (guard)").split("\n")[1:4] == [
        "⇢ triage hands off to billing",
        "⊘ The guard at w.yaml:16 blocked the answer.",
        "One moment.",
    ]
    assert b"SECRET" not in terminal.raw
