"""A program as a tool. There is no shell: each element of `command` is one argument."""

import asyncio
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from flowengine.bindings import base, scripts
from flowengine.bindings.adapt import mapping, written_definition
from flowengine.bindings.arguments import (
    check_stays_below,
    from_args,
    if_given,
    optional_arguments,
    texts_given,
    without_nulls,
)
from flowengine.bindings.base import BindContext, Definition, ToolContext, ToolError, ToolResult
from flowengine.bindings.outcomes import lost, once_sent, was_killed
from flowengine.bindings.output import LimitedOutput, Scrub, too_large
from flowengine.bindings.processes import Launch, find_program, locate, running, watchdog_of
from flowengine.bindings.scripts import Word
from flowengine.children import Watchdog
from flowengine.spec.local_tools import CommandTool
from flowengine.spec.source import Place
from flowengine.templates import Template, Variables
from flowengine.templates.pieces import (
    Piece,
    bare_arguments,
    joined,
    listed_words,
    reads,
    render_pieces,
    sketch,
)
from flowengine.values import Json, as_text

_ARGS = frozenset(["args"])
#: How long output is still read after the program has exited, from what it left running.
_LINGER_SECONDS = 0.25


def _words(template: Template, variables: Variables) -> list[list[Piece]]:
    """One word, or one for each item of a list; none for a condition that wrote nothing."""
    pieces = render_pieces(template, variables)
    text = joined(pieces)
    if text.lstrip().startswith("[") and isinstance(items := template.value(variables), list):
        written, origins = listed_words(template), _ARGS if from_args(pieces) else frozenset()
        texts = map(as_text, items)
        return [[Piece(text) if text in written else Piece(text, origins)] for text in texts]
    is_unwritten = not (text or template.is_literal or any(piece.origins for piece in pieces))
    return [] if is_unwritten else [pieces]


def _permitted_dashes(schema: Json, arguments: Json, pinned: Json) -> Iterator[str]:
    """The values that may begin with `-`: numbers, and those that the author listed or pinned."""
    for name, value in arguments.items():
        about = mapping(schema["properties"].get(name))
        for part in (about, about.get("items")):
            if isinstance(part, dict):
                yield from map(as_text, [*part.get("enum", ()), part.get("const")])
        yield as_text(about.get("default"))
        items = value if isinstance(value, list) else [value]
        yield from (as_text(item) for item in items if isinstance(item, int | float))
        written = pinned.get(name)  # A template may give any text, and so equals none.
        yield from map(as_text, written if isinstance(written, list) else [written])


def _check_path(pieces: list[Piece]) -> None:
    """Refuse a path that climbs out of the segment in which an argument begins."""
    first = next(at for at, piece in enumerate(pieces) if "args" in piece.origins)
    rest = re.split(r"[/\\]", joined(pieces[:first]))[-1] + joined(pieces[first:])
    if ".." in rest:
        check_stays_below(f"{rest}/file")


def _begins_with_argument(pieces: list[Piece]) -> bool:
    return from_args([piece for piece in pieces if piece.text][:1])


def _is_path(pieces: list[Piece]) -> bool:
    return any(re.search(r"[/\\]", p.text) for p in pieces if "args" not in p.origins)


async def _run(
    launch: Launch, stdin: str, ok_exit_codes: list[int], watchdog: Watchdog, scrub: Scrub
) -> ToolResult:
    output = LimitedOutput()
    async with running(launch, watchdog, output.add) as child:
        if stdin:
            child.stdin.write(stdin.encode(errors="replace"))
        child.stdin.close()
        await asyncio.wait([child.exited, output.overflow], return_when=asyncio.FIRST_COMPLETED)
        if not output.overflow.done():
            await asyncio.wait([child.drained], timeout=_LINGER_SECONDS)
    if output.overflow.done():
        raise too_large(output.data, scrub)
    if (code := child.transport.get_returncode()) in (0, *ok_exit_codes):
        return ToolResult(output.data.decode(errors="replace"))
    outputs = {"stderr": child.stderr.text(scrub), "stdout": output.data.decode(errors="replace")}
    streams = "".join(f"\n{name}:\n{text}" for name, text in outputs.items() if text.strip())
    problem = f"`{Path(launch.argv[0]).name}` {child.exit_description}.{streams}"
    if code is None or was_killed(code):
        raise lost(problem)
    raise ToolError(problem)


@dataclass(kw_only=True)
class CommandBinding(base.Binding):
    argv: list[Template]
    stdin: Template | None
    env: dict[str, Template]
    cwd: Template | None
    folder: Path  # of the workflow file
    pinned: Json  # as written
    ok_exit_codes: list[int]

    def pipes(self, root: str) -> bool:
        return self.stdin is not None and reads(self.stdin, root)

    def _command_line(self, tool: Definition, variables: Variables) -> list[Word]:
        line: list[Word] = []
        dashes = set(_permitted_dashes(tool.input_schema, variables["args"], self.pinned))
        for template in self.argv:
            for words in if_given(template, lambda template: _words(template, variables)):
                for pieces in words:
                    word = Word(joined(pieces), from_args(pieces))
                    if word.from_args and _is_path(pieces):
                        _check_path(pieces)
                    is_option = word.text not in dashes and scripts.may_be_option(word.text, line)
                    if is_option and _begins_with_argument(pieces):
                        raise ToolError(
                            "An argument cannot begin with `-` here: the program would take it "
                            "for an option. Nothing was run. Call it again without the dash."
                        )
                    line.append(word)
        return line

    def _directory(self, variables: Variables, default: Path) -> Path:
        if not (self.cwd and (given := if_given(self.cwd, lambda t: render_pieces(t, variables)))):
            return default
        if from_args(pieces := given[0]):
            _check_path(pieces)
            if Path(joined(pieces)).anchor and _begins_with_argument(pieces):
                raise ToolError("The directory must be a relative path. Nothing was run.")
        return self.folder / joined(pieces)

    def _launch(self, tool: Definition, variables: Variables, directory: Path) -> Launch:
        if not (line := self._command_line(tool, variables)):
            raise ToolError("The command came out empty.")
        env, cwd = texts_given(self.env, variables), self._directory(variables, directory)
        launch = locate([word.text for word in line], env, self.folder, cwd)
        # Check again: the program may come from a template, and `npm` may resolve to `npm.cmd`.
        for program in {launch.argv[0], os.path.realpath(launch.argv[0])}:
            is_alias = program != launch.argv[0]
            if is_alias and scripts.program_name(Word(program)) == "busybox":
                continue
            found = scripts.misuse([line[0]._replace(text=program), *line[1:]], self.pipes("args"))
            if found:
                raise ToolError(f"This tool is bound wrongly, and was not run: {found.message}.")
        return launch

    async def call(self, tool: Definition, arguments: Json, context: ToolContext) -> ToolResult:
        variables, scrub = without_nulls(context.variables), context.scrub
        launch = self._launch(tool, variables, context.directory)
        stdin = if_given(self.stdin, lambda text: text.text(variables)) if self.stdin else []
        watchdog = watchdog_of(context.resources)
        with once_sent():
            return await _run(
                launch, stdin[0] if stdin else "", self.ok_exit_codes, watchdog, scrub
            )


def _static_misuse(binding: CommandBinding, root: str) -> scripts.Misuse | None:
    words = [Word(joined(sketch(word)), reads(word, root)) for word in binding.argv]
    return scripts.misuse(words, binding.pipes(root))


def _check_code(binding: CommandBinding, context: BindContext) -> None:
    def place_of(found: scripts.Misuse) -> Place:
        return (context.node / "stdin").place if found.at is None else binding.argv[found.at].place

    if found := _static_misuse(binding, "args"):
        context.problems.error(place_of(found), found.message, found.hint)
    elif (found := _static_misuse(binding, "inputs")) and found.at != 0:
        message, hint = (text.replace("args", "inputs") for text in found[1:])
        context.problems.warn(place_of(found), message, hint)
    for name, value in binding.env.items():
        if scripts.chooses_code(name) and reads(value, "args"):
            message = f"`args` cannot fill `{name}`, which chooses the code that runs"
            context.problems.error(value.place, message, "pass it in a variable of another name")


def _check_optional(argv: list[Template], schema: Json, context: BindContext) -> None:
    """An option whose value is left out would take the next word in its place."""
    for option, value in pairwise(argv[1:]):
        if re.fullmatch(r"--?\w[\w-]*", option.source) and option.source != "--end-of-options":
            for name in sorted(bare_arguments(value) & optional_arguments(schema, context)):
                flag = option.source
                message = f"`{name}` is optional, and without it `{flag}` stands alone"
                both = f"{flag}={value.source}" if flag.startswith("--") else flag + value.source
                hint = f'write "{both}", or put `--` between them, or make `{name}` required'
                context.problems.warn(value.place, message, hint)


def _check_program(binding: CommandBinding, context: BindContext) -> None:
    program, cwd = binding.argv[0], binding.cwd
    if not program.is_literal or "PATH" in binding.env or (cwd and not cwd.is_literal):
        return
    directory = binding.folder / cwd.source if cwd else context.files.directory
    if find_program(program.source, (binding.folder, directory), {}):
        return
    message = f"there is no program `{program.source}` on this machine"
    if " " in program.source.strip() and not os.path.dirname(program.source.split()[0]):
        hint = f"there is no shell, so list each word: `[{', '.join(program.source.split())}]`"
        context.problems.error(program.place, message, hint)
    else:
        context.problems.warn(program.place, message, "install it, or give its path")


def bind(spec: CommandTool, context: BindContext) -> CommandBinding:
    definition = written_definition(spec.input_schema, context, {"type": "string"})
    schema = definition.input_schema

    def template(text: str, *path: str | int) -> Template:
        return context.template(text, context.node.down(path), schema)

    binding = CommandBinding(
        cwd=None if spec.cwd is None else template(spec.cwd, "cwd"),
        argv=[template(word, "command", at) for at, word in enumerate(spec.command)],
        stdin=None if spec.stdin is None else template(spec.stdin, "stdin"),
        env={name: template(value, "env", name) for name, value in spec.env.items()},
        folder=context.files.path(context.file).parent,
        pinned=spec.with_,
        ok_exit_codes=spec.ok_exit_codes,
    )
    binding.definitions = [definition]
    _check_code(binding, context)
    _check_optional(binding.argv, schema, context)
    _check_program(binding, context)
    return binding
