"""Lists and searches, by asking the finder and wording its answer."""

import asyncio
import json
import os
import re
import sys
from pathlib import Path
from typing import Any

from flowengine.bindings.base import ToolContext, ToolError
from flowengine.bindings.processes import Launch, running, watchdog_of
from flowengine.bindings.workspace.folder import Folder, host_program, is_within, quoted

_MAX_FILES = 1000
_MAX_MATCHES = 200
_SHOWN_OF_A_LINE = 300


def _scope(folder: Folder, given: str) -> tuple[str, str | None]:
    """The file or folder to start from, and the glob that paths must match."""
    path = folder.resolve(given)
    relative = "/".join(path.relative_to(folder.root).parts)
    if os.path.lexists(path):
        return relative, None
    if re.search(r"[*?\[{]", given) or "/" not in given:
        if "/" not in given or given == "**/*":
            return "", None if given in ("*", "**", "**/*") else relative
        # Folders that exist are no pattern, even with a name such as `[id]`.
        start = next(parent for parent in path.parents if os.path.isdir(parent))
        named, rest = start.relative_to(folder.root).parts, path.relative_to(start).parts
        escaped = (re.sub(r"([\\*?\[])", r"\\\1", name) for name in named)
        return "/".join(named), "/" + "/".join([*escaped, *rest])
    raise ToolError(f"There is no file or folder {quoted(given)} in the workspace.")


async def _find(
    folder: Folder, scope: str, pattern: str | None, limit: int, context: ToolContext
) -> tuple[list[Any], str]:
    """What was found, and a note if that is not all."""
    start, glob = _scope(folder, scope)
    if pattern is not None and glob and not re.search(r"[*?\[{]", scope):
        raise ToolError(f"There is no file or folder {quoted(scope)} in the workspace.")
    depth = len(folder.root.parts)
    hidden = [path.parts[depth:] for path in folder.hidden if is_within(path, [folder.root])]
    # Libraries are never taken from where a tool could have written them.
    paths = [Path(os.path.realpath(path)) for path in sys.path]
    trusted = [
        p for p in paths if is_within(p, folder.read_only) or folder.root not in (p, *p.parents)
    ]
    request = {
        "root": str(folder.root),
        "start": start,
        "glob": glob,
        "pattern": pattern,
        "limit": limit + 1,
        "hidden": ["/".join(parts).casefold() for parts in hidden],
        "git": host_program("git", folder.root),
        "import_path": list(map(str, trusted)),
    }
    script, output = Path(__file__).with_name("finder.py"), bytearray()
    launch = Launch([sys.executable, "-I", "-S", str(script)], {}, script.parent)
    async with running(launch, watchdog_of(context.resources), output.extend) as child:
        child.stdin.write(json.dumps(request).encode())
        child.stdin.close()
        await asyncio.wait([child.exited])
    if child.transport.get_returncode() != 0:
        cause = child.stderr.text(context.scrub).rpartition("\n")[2]
        raise ToolError(f"The search {child.exit_description}. {cause}")
    answer = json.loads(output)
    if "refused" in answer and not answer["found"]:
        raise ToolError(answer["refused"])
    return answer[
        "found"
    ], f"\n[The search ended early. {answer['refused']}]" if "refused" in answer else ""


def _listing(lines: list[str], limit: int, what: str) -> str:
    if len(lines) > limit:
        lines = [*lines[:limit], f"[These are the first {limit:,} {what}. Narrow it to see more.]"]
    # A file's name may not be valid Unicode.
    return "\n".join(lines).encode(errors="replace").decode()


def _excerpt(line: str, match: str) -> str:
    if len(line) <= _SHOWN_OF_A_LINE:
        return line
    at = line.find(match if match in line else "[secret ")
    start = max(at - _SHOWN_OF_A_LINE // 3, 0)
    end = start + _SHOWN_OF_A_LINE
    return "…" * (start > 0) + line[start:end] + "…" * (end < len(line))


async def list_files(folder: Folder, pattern: str, context: ToolContext) -> str:
    found, note = await _find(folder, pattern, None, _MAX_FILES, context)
    return _listing(found, _MAX_FILES, "files") + note or "No files match."


async def search(folder: Folder, pattern: str, path: str, context: ToolContext) -> str:
    found, note = await _find(folder, path, pattern, _MAX_MATCHES, context)
    lines = [
        f"{name}:{number}:{_excerpt(context.scrub(line), match)}"
        for name, number, line, match in found
    ]
    return _listing(lines, _MAX_MATCHES, "matches") + note or "No matches."
