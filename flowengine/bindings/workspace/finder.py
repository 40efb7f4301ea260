"""Finds files and lines. It runs as a script, with a request on stdin and its answer on stdout.

A pattern may never finish, and only a process can be ended. To start quickly, it imports nothing
of the engine.
"""

import json
import os
import re
import signal
import stat
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

_READ = os.O_RDONLY | sum(getattr(os, n, 0) for n in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"))
_BLOCK_BYTES = 1 << 20
_AROUND_A_MATCH = 10_000
_STALL_SECONDS = 2
_TICK_SECONDS = 0.25
_GIT_SECONDS = 10
_MAX_GLOBS = 256
#: What may match differently, or far more slowly, in a whole text than in one line.
_NEEDS_LINES = re.compile(r"\[\^|\\[AZWD]|\(\?[<!s]")
Rules = list[tuple[str, Any]]  # the folder of a .gitignore, and its patterns
_progress = 0
_current_file = ""


class Refused(Exception):
    """The message is for the model."""


@contextmanager
def _watching_for_stalls() -> Iterator[None]:
    """Windows has no such timer, so there the tool's timeout ends the search."""
    seen, stalled = -1, 0.0

    def check(*_: object) -> None:
        nonlocal seen, stalled
        seen, stalled = _progress, stalled + _TICK_SECONDS if seen == _progress else 0.0
        if stalled >= _STALL_SECONDS:
            where = _current_file and f" in {_current_file}"
            hint = "Simplify it: nest no repetitions, and begin with no `.*`."
            raise Refused(f"The pattern takes too long{where}. {hint}")

    if sys.platform != "win32":
        signal.signal(signal.SIGVTALRM, check)
        signal.setitimer(signal.ITIMER_VIRTUAL, _TICK_SECONDS, _TICK_SECONDS)
    try:
        yield
    finally:
        if sys.platform != "win32":  # Python drops the handler as it exits, and a tick would kill.
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def _known_to_git(git: str | None, folder: str) -> list[str]:
    """Empty if there is no repository, or if that ignores the whole folder."""
    top = os.path.abspath(folder)
    while not os.path.lexists(os.path.join(top, ".git")):
        if top == os.path.dirname(top):
            return []
        top = os.path.dirname(top)
    if git is None:
        return []
    # A command may have written the repository's config. These two are how it could run a program.
    safely = [git, "-c", "core.fsmonitor=", f"--git-dir={top}/.git", f"--work-tree={top}"]
    env = os.environ | {"GIT_ALLOW_PROTOCOL": "none"}
    listing = [*safely, "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(
            listing, cwd=folder, env=env, capture_output=True, check=True, timeout=_GIT_SECONDS
        )
        return [name for name in os.fsdecode(done.stdout).split("\0") if name not in ("", "./")]
    return []


def _rules_of(prefix: str) -> Rules:
    text = "".join(_blocks(f"{prefix}.gitignore"))
    if not text:
        return []
    from pathspec import GitIgnoreSpec

    valid: list[Any] = []
    for line in text.splitlines():
        with suppress(ValueError, re.error):  # Git passes over a bad line too.
            valid += GitIgnoreSpec.from_lines([line]).patterns
    return [(prefix, GitIgnoreSpec(valid))]


def _is_ignored(path: str, rules: Rules) -> bool:
    verdicts = (spec.check_file(path[len(prefix) :]).include for prefix, spec in reversed(rules))
    return next((verdict for verdict in verdicts if verdict is not None), False)


def _rules_above(start: str) -> Rules:
    above = [start[:at] for at in range(len(start)) if at == 0 or start[at - 1] == "/"]
    return [rule for prefix in above for rule in _rules_of(prefix)]


def _walk(start: str) -> Iterator[str]:
    global _progress
    inherited = _rules_above(start)
    # An ignored folder is searched if it is asked for by name.
    pending = [(start, [] if _is_ignored(start, inherited) else inherited)]
    while pending:
        prefix, rules = pending.pop()
        rules = rules + _rules_of(prefix)
        with suppress(OSError), os.scandir(prefix or ".") as entries:
            for entry in entries:
                _progress += 1
                is_folder = entry.is_dir(follow_symlinks=False)
                path = prefix + entry.name + "/" * is_folder
                if entry.name.lower() == ".git" or (rules and _is_ignored(path, rules)):
                    continue
                if is_folder:
                    pending.append((path, rules))
                else:
                    yield path


def _glob(pattern: str) -> Callable[[str], object]:
    from pathspec import GitIgnoreSpec

    patterns: list[str] = []
    waiting = [pattern]
    while waiting and len(patterns) <= _MAX_GLOBS:
        if braces := re.fullmatch(r"(.*)\{([^{}]*,[^{}]*)\}(.*)", last := waiting.pop()):
            waiting += [braces[1] + choice + braces[3] for choice in braces[2].split(",")]
        else:
            patterns.append(last)
    if waiting:
        raise Refused(f"The braces give more than {_MAX_GLOBS} patterns. Use fewer.")
    try:
        return GitIgnoreSpec.from_lines(re.sub("^(?=[#!])", r"\\", p) for p in patterns).match_file
    except (ValueError, re.error):
        raise Refused("The pattern is not a valid glob. Write one such as `src/**/*.py`.") from None


def _files(request: dict[str, Any], start: str) -> Iterator[tuple[str, os.stat_result]]:
    """Each file below `start`. While one is given, its folder is the working directory."""
    global _progress
    root, hidden = request["root"], tuple(f"{path}/" for path in request["hidden"])
    matches = _glob(request["glob"]) if request["glob"] else None
    os.chdir(root)
    if start and not os.path.isdir(start):
        paths = [start]
    else:
        prefix = start and f"{start}/"
        is_named = (
            prefix and start == request["start"] and _is_ignored(prefix, _rules_above(prefix))
        )
        known = [] if is_named else _known_to_git(request["git"], start or ".")
        paths = sorted({prefix + name.rstrip("/") for name in known} or _walk(prefix))
    entered, is_inside = None, False
    for path in paths:
        _progress += 1
        if f"{path.casefold()}/".startswith(hidden):
            continue
        folder, _, name = path.rpartition("/")
        try:
            if folder != entered:
                entered, is_inside = folder, False
                os.chdir(wanted := os.path.normpath(os.path.join(root, folder)))
                # Git's index may name a folder that has since become a link.
                is_inside = os.path.realpath(".") == wanted and ".." not in folder.split("/")
            if not is_inside or name in ("", ".", ".."):
                continue
            status = os.lstat(name)
        except OSError:
            continue
        if stat.S_ISDIR(status.st_mode):  # a submodule, or another repository
            yield from _files(request, path)
            entered = None
        elif name.casefold() != ".env" and (matches is None or matches(path)):
            yield path, status


def _blocks(name: str) -> Iterator[str]:
    """A text file in pieces of whole lines; nothing of a binary one. A huge line is split."""
    try:
        descriptor = os.open(name, _READ)
    except OSError:
        return
    try:
        data = os.read(descriptor, _BLOCK_BYTES)
        if data.find(b"\0", 0, 8000) >= 0:
            return
        data = data.removeprefix(b"\xef\xbb\xbf")
        while len(data) >= _BLOCK_BYTES - 3 and (more := os.read(descriptor, _BLOCK_BYTES)):
            end = data.rfind(b"\n") + 1 or len(data)
            yield data[:end].decode(errors="replace")
            data = data[end:] + more
        yield data.decode(errors="replace")
    except OSError:
        return
    finally:
        os.close(descriptor)


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        with warnings.catch_warnings(action="error"):  # `[[:space:]]` would mean something else.
            return re.compile(pattern, re.MULTILINE)
    except (re.error, Warning, RecursionError, OverflowError) as error:
        raise Refused(
            f"The pattern is not a valid Python regular expression: {str(error)[:200]}. "
            "Put `\\` before a character such as `(` to find it as it is."
        ) from None


def _matches(request: dict[str, Any]) -> Iterator[tuple[str, int, str, str]]:
    """The path, the line's number, the line, and the start of what matched."""
    global _progress, _current_file
    search = _compiled(request["pattern"]).search
    needs_lines = bool(_NEEDS_LINES.search(request["pattern"]))
    for path, status in _files(request, request["start"]):
        if not stat.S_ISREG(status.st_mode):
            continue
        first, before, _current_file = 1, "", path
        for text in _blocks(path.rpartition("/")[2]):
            _progress += 1
            first += before.count("\n")
            before = text = text.replace("\r\n", "\n") if "\r" in text else text
            if not (text and (needs_lines or search(text))):
                continue
            for number, line in enumerate(text.removesuffix("\n").split("\n"), first):
                if found := search(line):
                    left = max(found.start() - _AROUND_A_MATCH, 0)
                    yield path, number, line[left : found.start() + _AROUND_A_MATCH], found[0][:80]


def _names(request: dict[str, Any]) -> Iterator[str]:
    """A link is listed if it leads to something that may be read."""
    root = request["root"]
    hidden = tuple(f"{path}/" for path in request["hidden"])
    for path, status in _files(request, request["start"]):
        if stat.S_ISLNK(status.st_mode):
            target = os.path.realpath(os.path.join(root, path))
            inside = target.removeprefix(os.path.join(root, "")).replace(os.sep, "/")
            folded = inside.casefold()
            is_hidden = f"{folded}/".startswith(hidden) or folded.endswith("/.env")
            if not (os.path.isabs(inside) or is_hidden):
                yield path
        elif stat.S_ISREG(status.st_mode):
            yield path


def _answer(request: dict[str, Any]) -> dict[str, Any]:
    sys.path += request["import_path"]
    found = _names(request) if request["pattern"] is None else _matches(request)
    answer: dict[str, Any] = {"found": []}
    try:
        with _watching_for_stalls():
            for one in islice(found, request["limit"]):
                answer["found"].append(one)
    except Refused as error:
        answer["refused"] = str(error)
    return answer


if __name__ == "__main__":
    json.dump(_answer(json.load(sys.stdin)), sys.stdout)
