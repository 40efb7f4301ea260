"""The person at the terminal."""

import asyncio
import json
import signal
import sys
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from typing import Any

from flowengine.runs import Human
from flowengine.text import listed, printable
from flowengine.threads import in_thread
from flowengine.trace.events import PROVIDER, Decided, Waiting
from flowengine.values import Json, as_text
from flowengine.views.progress import Progress
from flowengine.views.wording import PROVIDER_WAIT


def describe_wait(item: Json) -> str:
    if item["kind"] == PROVIDER:
        return f"{item['at']} {PROVIDER_WAIT}"
    if item["kind"] == "question":
        choices = f" [{' / '.join(item['choices'])}]" if item["choices"] else ""
        return f"{item['at']} asks: {item['question']}{choices}"
    arguments = json.dumps(item["arguments"], ensure_ascii=False, indent=2)
    if item["kind"] == "approval":
        return f"{item['at']} needs approval to call {item['tool']} with {arguments}"
    doubt = "was started and left no result, so its effect may have happened"
    return f"{item['at']} is in doubt: {item['tool']} {doubt}. It was called with {arguments}"


def _next_line() -> str | None:
    # Unbuffered: a daemon thread that holds stdin's lock would hang the exit.
    with open(0, "rb", buffering=0, closefd=False) as stdin:
        line = stdin.readline()
    return line.decode(errors="replace").rstrip("\r\n") if line else None


def _edited_line(prompt: str) -> str | None:
    """With line editing, which needs the main thread. Nothing else runs while a chat waits."""
    with suppress(ImportError):
        import readline  # noqa: F401
    numbers = signal.SIGINT, signal.SIGTERM
    handlers = [signal.signal(number, signal.default_int_handler) for number in numbers]
    try:
        with redirect_stdout(sys.__stdout__):  # `input` edits only on that one; it leads to stderr.
            return input(prompt)
    except (EOFError, KeyboardInterrupt):
        print(file=sys.stderr)
        return None
    finally:
        for number, handler in zip(numbers, handlers, strict=True):
            signal.signal(number, handler)


class TerminalHuman(Human):
    def __init__(self, progress: Progress, chat: bool, show: Callable[[str], None] | None) -> None:
        """`show` prints an answer in a chat."""
        self._progress, self._chat, self._show = progress, chat, show
        self._present = bool(sys.stdin) and sys.stdin.isatty() and sys.stderr.isatty()
        self.is_there = self._present or chat
        self._greeted = False
        self._one_at_a_time = asyncio.Lock()

    async def _read(self, prompt: str) -> str | None:
        if self._present:
            print(prompt, end="", file=sys.stderr, flush=True)
        line = await in_thread(_next_line)
        if line is None and self._present:
            self._present = False
            print(file=sys.stderr)
        return line

    async def decide(self, waiting: Waiting) -> Decided | None:
        from flowengine.runs.decisions import login

        async with self._one_at_a_time:
            if not self._present:
                return None
            with self._progress.suspended():
                print(printable(describe_wait(waiting.pending())), file=sys.stderr)
                is_approval = waiting.kind == "approval"
                decided = await (self._approve() if is_approval else self._answer(waiting))
                return decided and replace(decided, by=login())

    async def _approve(self) -> Decided | None:
        while (line := await self._read("Approve? [yes / no / later] ")) is not None:
            word = line.strip().lower()
            if word in ("y", "yes"):
                return Decided(verdict="approve")
            if word in ("n", "no"):
                why = await self._read("Why not? ")
                return Decided(verdict="deny", text=why or None)
            if word in ("l", "later"):
                break
        return None

    async def _answer(self, waiting: Waiting) -> Decided | None:
        from flowengine.runs.decisions import chosen_answer

        while (line := await self._read("Answer (Ctrl-D for later): ")) is not None:
            if (answer := chosen_answer(line, waiting.choices)) is not None:
                return Decided(verdict="answer", text=answer)
            print(printable(f"The choices are {listed(waiting.choices or ())}."), file=sys.stderr)
        return None

    async def _message(self) -> str | None:
        if not self._present:
            return await self._read("")
        if not self._greeted:
            self._greeted = True
            print("End with Ctrl-D or /exit.", file=sys.stderr)
        return _edited_line("> ")

    async def next_message(self, answer: Any) -> str | None:
        if not self._chat:
            return None
        with self._progress.suspended():
            if answer is not None and self._show:
                self._show(as_text(answer))
            while (line := await self._message()) is not None and not line.strip():
                pass
        return None if line is None or line.strip() in ("/exit", "/quit") else line
