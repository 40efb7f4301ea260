"""Which paths a workspace's tools may see, and which they may change."""

import os
import re
import shutil
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from flowengine import settings
from flowengine.bindings.base import ToolError
from flowengine.text import one_line

#: With the other spellings that Windows takes for the same name.
_GIT = re.compile(r"(\.git|git~1)[. ]*(:.*)?", re.IGNORECASE)
_ENV_FILE = re.compile(r"(\.env|env~1)[. ]*(:.*)?", re.IGNORECASE)
#: Where the engine's files have been found. A command may redirect a link that led to one.
_private: dict[Path, None] = {}


def real(path: Path | str) -> Path:
    return Path(os.path.realpath(path))


def is_git(name: str) -> bool:
    return bool(_GIT.fullmatch(name))


def is_env_file(path: Path | os.DirEntry[str]) -> bool:
    """A folder of that name is a virtualenv."""
    return bool(_ENV_FILE.fullmatch(path.name)) and not os.path.isdir(path)


def is_within(path: Path, folders: Iterable[Path]) -> bool:
    """In any letter case, since the file system may ignore it."""
    folded = Path(str(path).casefold())
    return any(folded.is_relative_to(str(folder).casefold()) for folder in folders)


def private_paths() -> list[Path]:
    _private.update(dict.fromkeys(map(real, [settings.flow_home(), *settings.env_files])))
    return list(_private)


def host_program(name: str, root: Path | None) -> str | None:
    """A program on PATH, but none from the workspace, where a command could have put it."""
    for entry in filter(os.path.isabs, os.get_exec_path()):
        found = shutil.which(os.path.join(entry, name))
        if found and not (root and any(is_within(real(p), [root]) for p in (entry, found))):
            return found
    return None


def git_directory(entry: Path) -> Path:
    """Where a `.git` leads, as a folder, a link or a file."""
    with suppress(OSError, ValueError):
        if entry.is_file():
            with entry.open("rb") as file:
                if found := re.match(rb"gitdir: ([^\r\n]+)", file.read(4096)):
                    return real(entry.parent / os.fsdecode(found[1]))
    return real(entry)


class Folder:
    def __init__(self, path: Path, mounts: list[Path], private: list[Path]) -> None:
        self.path, self.root, self.mounts = path, real(path), mounts
        if is_within(self.root, private):
            raise ToolError(f"The workspace {path} lies in FLOW_HOME, which no tool may see.")
        env_file = self.root / ".env"  # Those in subfolders are known by their names.
        self.hidden = [*private, real(env_file)] if is_env_file(env_file) else private
        # The engine runs its own environment outside the sandbox.
        kept = [git_directory(self.root / ".git"), real(sys.prefix), *map(real, mounts)]
        self.read_only = [path for path in kept if self.root in path.parents]

    def check_exists(self) -> None:
        if not os.path.isdir(self.root):
            raise ToolError(f"There is no directory {self.root} for the workspace.")

    def resolve(self, given: str) -> Path:
        """The path with no link left in it. Raises ToolError unless a tool may see it."""
        try:
            path = real(self.root / given)
        except (OSError, ValueError):
            raise ToolError(f"{quoted(given)} is not a valid path.") from None
        if not path.is_relative_to(self.root):
            raise ToolError(f"{quoted(given)} leads outside the workspace. Give a path inside it.")
        if is_within(path, self.hidden) or any(map(is_env_file, (path, self.root / given))):
            raise ToolError(f"{quoted(given)} is private, and no tool may use it.")
        return path

    def resolve_to_change(self, given: str) -> Path:
        path = self.resolve(given)
        written = Path(os.path.normpath(self.root / given))
        for spelling in (path, written):
            inside = spelling.is_relative_to(self.root)
            if inside and any(map(is_git, spelling.relative_to(self.root).parts)):
                raise ToolError(f"{quoted(given)} cannot be changed: `.git` is read-only.")
        if is_within(path, self.read_only):
            raise ToolError(f"{quoted(given)} cannot be changed: it is in a read-only folder.")
        return path


def quoted(path: str) -> str:
    return f"`{one_line(path.encode(errors='replace').decode(), 200)}`"
