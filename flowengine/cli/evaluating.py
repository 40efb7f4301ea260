"""`flow eval` at the terminal."""

import os
import signal
from collections.abc import Awaitable
from typing import NoReturn, TextIO

from flowengine.batch.work import Batch
from flowengine.cli import running
from flowengine.cli.options import load_env_files
from flowengine.cli.running import say
from flowengine.errors import Invalid
from flowengine.evals.outcome import Outcome
from flowengine.evals.reports import terminal_lines
from flowengine.evals.start import Options, Terminal, evaluate
from flowengine.evals.work import Work
from flowengine.runs.executor import GRACE_SECONDS, Executor
from flowengine.runs.results import EXIT_CODES
from flowengine.testing.reports import diagnostics_json
from flowengine.values import Json, as_text
from flowengine.views.styled import rendered

_EXITS = EXIT_CODES | {"passed": 0, "incomplete": EXIT_CODES["failed"]}


def run_evaluation(options: Options, as_json: bool) -> NoReturn:
    stdout, outcome = running.reserve_stdout(), None
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    summary: Json = {"status": "invalid", "reasons": [], "notes": [], "repeat": options.repeat}
    summary |= {"variants": {}, "diagnostics": []}

    def workers(batch: Batch) -> Awaitable[Executor]:
        return running.open_executor(batch.store, options.temporal)

    try:
        load_env_files(options.env_files)
        outcome = evaluate(options, Terminal(say, _drive, workers))
        summary |= outcome.as_json()
    except Invalid as error:
        summary |= {"reasons": [str(error)], "diagnostics": diagnostics_json(options.file, error)}
    except KeyboardInterrupt:
        summary |= {"status": "interrupted", "reasons": ["Interrupted. The same command goes on."]}
    except OSError as cause:
        hint = "Fix that, and run the same command; it repeats nothing."
        reason = f"Cannot write {cause.filename or 'the results'}: {cause.strerror}. {hint}"
        summary |= {"status": "incomplete", "reasons": [reason]}
    if outcome and not as_json:
        _show(outcome, stdout)
    elif summary["status"] != "passed":
        say("\n".join(summary["reasons"]))
    if as_json:
        running.write_result(stdout, as_text(summary))
    running.exit_with(_EXITS[summary["status"]])


def _drive(work: Work, running_parts: Awaitable[None]) -> None:
    def wind_down() -> None:
        if work.wind_down():
            say(f"Waiting up to {GRACE_SECONDS:g} s for the calls in flight")

    async def run() -> None:
        with running.interrupting(work.interrupt, wind_down):
            await running_parts

    running.run_to_end(run())


def _show(outcome: Outcome, out: TextIO) -> None:
    width = os.get_terminal_size(out.fileno()).columns or None if out.isatty() else None
    colour = out.isatty() and not os.environ.get("NO_COLOR")
    text = "".join(f"{rendered(line, colour)}\n" for line in terminal_lines(outcome, width))
    if colour:  # `write_result` would spell the codes out.
        print(text, end="", file=out, flush=True)
    else:
        running.write_result(out, text)
