"""Runs a command in the workspace's sandbox, and says why a sandbox does not start."""

import asyncio
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from flowengine.bindings.base import ToolContext, ToolError
from flowengine.bindings.outcomes import lost
from flowengine.bindings.output import LimitedOutput, Scrub, Tail, too_large
from flowengine.bindings.processes import Launch, find_program, running, watchdog_of
from flowengine.bindings.workspace import bubblewrap
from flowengine.bindings.workspace.folder import Folder, host_program
from flowengine.spec.local_tools import Workspace
from flowengine.threads import in_thread
from flowengine.values import Json

#: It joins the command's two streams, so that what arrives on stderr is the sandbox's own.
_SHELL = ("/bin/sh", "-c", 'exec "$(command -v bash || echo sh)" -c -- "$1" 2>&1', "sh")
#: Python would take its cached bytecode for a file that was edited within the same second.
_ENV = {"PYTHONDONTWRITEBYTECODE": "1"}
_KEPT_CHARACTERS = 1_000_000
_TRIAL_SECONDS = 30
_OTHER_WAYS = (
    "Or set `sandbox` to a command that confines the shell, such as `[docker, exec, -i, NAME]`, "
    "or to `none`, which confines nothing."
)
_APPARMOR = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")


def _bubblewrap_program(root: Path | None) -> str:
    if sys.platform != "linux":
        raise ToolError(f"Its sandbox, bubblewrap, needs Linux. Run it there. {_OTHER_WAYS}")
    if (program := host_program("bwrap", root)) is None:
        raise ToolError(
            "Its sandbox needs bubblewrap, and there is no `bwrap` on PATH. "
            f"Install it, as with `apt install bubblewrap`. {_OTHER_WAYS}"
        )
    return program


def _advice() -> str:
    with suppress(OSError):
        if _APPARMOR.read_text().strip() == "1":
            return (
                "AppArmor restricts user namespaces here, as on Ubuntu 24.04. Give `bwrap` a "
                f"profile that allows `userns`, or run `sudo sysctl kernel.{_APPARMOR.name}=0`."
            )
    return (
        "It needs user namespaces, which an unprivileged container or the kernel's settings may "
        "forbid. Allow them, as with Docker's `--security-opt seccomp=unconfined --security-opt "
        "apparmor=unconfined --security-opt systempaths=unconfined`."
    )


@contextmanager
def _in_bubblewrap(program: str, options: list[str], command: str) -> Iterator[Launch]:
    """The options go in a file with no name: they hold secrets, and a command line is public."""
    with tempfile.TemporaryFile() as file:
        file.write(b"".join(os.fsencode(word) + b"\0" for word in options))
        file.seek(0)
        argv = [program, "--args", str(file.fileno()), "--", *_SHELL, command]
        yield Launch(argv, {}, Path("/"), pass_fds=(file.fileno(),))


def _shortened(output: bytearray, scrub: Scrub) -> str:
    text, half = scrub(output.decode(errors="replace")), _KEPT_CHARACTERS // 2
    if (cut := len(text) - _KEPT_CHARACTERS) <= 0:
        return text
    return f"{text[:half]}\n[{cut:,} characters are left out.]\n{text[-half:]}"


class _NotStarted(ToolError):
    """The sandbox failed, and not the command."""


async def _run(launch: Launch, context: ToolContext, seconds: float) -> Json:
    output = LimitedOutput()
    async with running(launch, watchdog_of(context.resources), output.add) as child:
        child.stdin.close()
        ends = [child.exited, output.overflow]
        ended, _ = await asyncio.wait(ends, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    if output.overflow.done():
        raise too_large(output.data, context.scrub)
    if not ended:
        tail = Tail()
        tail.add(bytes(output.data))
        last = tail.text(context.scrub)
        problem = f"The command timed out after {context.timeout:g} s, and was ended."
        raise lost(f"{problem} Its output ended with:\n{last}" if last else problem)
    code, complaint = child.transport.get_returncode() or 0, child.stderr.text(context.scrub)
    if code and complaint and not output.data:
        raise _NotStarted(f"The sandbox did not start: {complaint}")
    text = await in_thread(_shortened, output.data, context.scrub)
    return {"exit_code": code if code >= 0 else 128 - code, "output": text}


async def _try(launch: Launch, context: ToolContext, name: str, advice: str) -> None:
    try:
        result = await _run(launch, context, _TRIAL_SECONDS)
    except _NotStarted as error:
        cause = str(error).partition(": ")[2]
    else:
        if result["exit_code"] == 0:
            return
        cause = f"it exited with status {result['exit_code']}. {result['output'][-1000:]}"
    raise ToolError(f"Its sandbox, {name}, does not start: {cause.strip(' .')}. {advice}")


@dataclass
class Shell:
    folder: Folder
    spec: Workspace
    env: dict[str, str]
    prefix: list[str]
    beside: Path  # the folder of the workflow file
    context: ToolContext

    def _without_bubblewrap(self, command: str, directory: Path) -> Launch:
        env = _ENV | self.env
        if self.prefix:
            name, *rest = self.prefix
            if os.path.dirname(name):
                program = find_program(name, [self.beside], {})
            else:
                program = host_program(name, self.folder.root)
            if program is None:
                raise ToolError(f"There is no program `{name}` for the sandbox. Install it.")
            return Launch([program, *rest, *_SHELL, command], env, directory)
        if sys.platform == "win32":  # cmd.exe does not read the quoting of an argument list.
            argv = [os.environ.get("COMSPEC", "cmd.exe"), "/d", "/c", "%FLOW_COMMAND%"]
            return Launch(argv, env | {"FLOW_COMMAND": command}, directory, joins_stderr=True)
        return Launch([*_SHELL, command], env, directory, joins_stderr=True)

    async def run(self, command: str) -> Json:
        # A moment before the runtime's own timeout, so that the model gets the output so far.
        clock = asyncio.get_running_loop().time
        deadline = clock() + self.context.timeout - min(self.context.timeout / 10, 0.25)
        if self.spec.sandbox != "bubblewrap":
            launch = self._without_bubblewrap(command, self.folder.root)
            return await _run(launch, self.context, deadline - clock())
        program = _bubblewrap_program(self.folder.root)
        rights = self.spec.write, self.spec.network
        options = await in_thread(bubblewrap.options, self.folder, *rights, _ENV | self.env)
        with (
            bubblewrap.links_kept(self.folder),
            _in_bubblewrap(program, options, command) as launch,
        ):
            return await _run(launch, self.context, deadline - clock())

    async def try_prefix(self) -> None:
        directory = self.folder.root if os.path.isdir(self.folder.root) else self.beside
        launch = self._without_bubblewrap("exit 0", directory)
        await _try(launch, self.context, f"`{self.prefix[0]}`", "Check `sandbox`.")


async def try_bubblewrap(spec: Workspace, root: Path | None, context: ToolContext) -> None:
    """Without the folder, which an earlier step may have yet to create."""
    program = _bubblewrap_program(root)
    with _in_bubblewrap(program, bubblewrap.options(None, False, spec.network, {}), ":") as launch:
        await _try(launch, context, "bubblewrap", f"{_advice()} {_OTHER_WAYS}")
