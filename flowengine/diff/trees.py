"""The files of the work tree and of a git revision. Nothing is checked out or written."""

import difflib
import os
import subprocess
from contextlib import suppress
from pathlib import Path

from flowengine.errors import Invalid
from flowengine.spec.source import Unreadable, read_bytes
from flowengine.text import one_line

_MAX_BYTES, _MAX_LINKS, _MAX_RENAMES = 100_000_000, 40, 200
_LINK, _SUBMODULE = "120000", "160000"
_SIMILAR = 0.5  # as git finds a rename


def _git(folder: Path, *words: str) -> "subprocess.CompletedProcess[bytes]":
    # A hook's GIT_DIR would make git take this folder for the top of the repository.
    env = {**os.environ, "GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
    if "GIT_WORK_TREE" not in env:
        env.pop("GIT_DIR", None)
    try:
        return subprocess.run(
            ["git", *words], cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True
        )
    except OSError as error:
        raise Invalid(
            f"Cannot run git, which holds the revision to compare with: {error.strerror}. "
            "Install it, and put it on PATH."
        ) from None


def _output(folder: Path, *words: str) -> bytes:
    if (done := _git(folder, *words)).returncode:
        cause = one_line(done.stderr.decode(errors="replace"), 300)
        raise Invalid(f"`git {words[0]}` failed in {folder}: {cause}. Fetch the revision again.")
    return done.stdout


class Tree:
    """The files on disk. Paths are absolute, and `top` is the folder of the repository."""

    def __init__(self, top: Path) -> None:
        self.top = top

    def read(self, path: Path) -> bytes:
        """Raises Unreadable."""
        return read_bytes(path, _MAX_BYTES)

    def is_file(self, path: Path) -> bool:
        return os.path.isfile(path)

    def names_in(self, folder: Path) -> list[str]:
        with suppress(OSError, ValueError):
            return sorted(os.listdir(folder))
        return []


class Revision(Tree):
    """A commit. A file that git could not hold is read from disk, and listed in `outside`."""

    def __init__(self, top: Path, commit: str) -> None:
        super().__init__(top)
        self.commit = commit
        self.outside: dict[Path, None] = {}
        self._entries: dict[str, tuple[str, str]] = {}  # the mode and the object, by path
        self._blobs: dict[str, bytes] = {}
        self._submodules: dict[str, Revision] = {}
        for entry in filter(None, _output(top, "ls-tree", "-r", "-z", commit).split(b"\0")):
            about, _, name = os.fsdecode(entry).partition("\t")
            mode, _, blob = about.split()
            self._entries[name] = mode, blob

    def _blob(self, name: str) -> bytes:
        if name not in self._blobs:
            self._blobs[name] = _output(self.top, "cat-file", "blob", self._entries[name][1])
        return self._blobs[name]

    def _locate(self, path: Path, links: int = 0) -> "tuple[Revision | None, Path]":
        """The revision that would hold a path, and the path with the revision's links followed."""
        path = Path(os.path.normpath(path))
        if not path.is_relative_to(self.top):
            path = Path(os.path.realpath(path))
        if not path.is_relative_to(self.top):
            return None, path
        parts = path.relative_to(self.top).parts
        for count in range(1, len(parts) + 1):
            name = "/".join(parts[:count])
            mode, blob = self._entries.get(name, ("", ""))
            if mode == _LINK and links < _MAX_LINKS:
                target = (self.top / name).parent / os.fsdecode(self._blob(name))
                return self._locate(target.joinpath(*parts[count:]), links + 1)
            if mode == _SUBMODULE and (self.top / name / ".git").exists():
                if name not in self._submodules:
                    self._submodules[name] = Revision(self.top / name, blob)
                return self._submodules[name]._locate(path, links)
        return self, path

    def _name(self, path: Path) -> str:
        return path.relative_to(self.top).as_posix()

    def holds(self, path: Path) -> bool:
        holder, path = self._locate(path)
        return holder is not None and holder._name(path) in holder._entries

    def _is_beyond_git(self, path: Path) -> bool:
        holder, path = self._locate(path)
        if holder is None:
            return True
        if not os.path.exists(path):
            return False
        return _git(holder.top, "check-ignore", "-q", "--", str(path)).returncode == 0

    def is_file(self, path: Path) -> bool:
        return self.holds(path) or (os.path.isfile(path) and self._is_beyond_git(path))

    def read(self, path: Path) -> bytes:
        holder, real = self._locate(path)
        if holder and self.holds(path):
            return holder._blob(holder._name(real))
        if not self._is_beyond_git(path):
            raise Unreadable("that revision does not hold it")
        self.outside[real] = None
        return super().read(real)

    def names_in(self, folder: Path) -> list[str]:
        holder, real = self._locate(folder)
        names: set[str] = set()
        if holder:
            start = "" if real == holder.top else f"{holder._name(real)}/"
            inside = (name[len(start) :] for name in holder._entries if name.startswith(start))
            names = {name.partition("/")[0] for name in inside}
        return sorted(names) or (super().names_in(real) if self._is_beyond_git(folder) else [])

    def renamed_to(self, path: Path) -> Path | None:
        """The file that is gone and most like this one, whether or not git was told of the move."""
        lines = read_bytes(path).splitlines()

        def likeness(name: str) -> float:
            return difflib.SequenceMatcher(None, self._blob(name).splitlines(), lines).ratio()

        alike = (name for name in self._entries if name.endswith((".yaml", ".yml", path.name)))
        gone = [name for name in alike if not os.path.lexists(self.top / name)]
        best = max(gone[:_MAX_RENAMES], key=likeness, default=None)
        return self.top / best if best and likeness(best) >= _SIMILAR else None


def open_revision(file: Path, shown: str, revision: str) -> Revision:
    """Of the repository that holds `file`. Raises Invalid."""
    found = _git(file.parent, "rev-parse", "--show-toplevel")
    if found.returncode:
        cause = one_line(found.stderr.decode(errors="replace"), 400)
        if "not a git repository" not in cause:
            raise Invalid(f"git cannot read the repository of {shown}: {cause}")
        raise Invalid(
            f"{shown} is not in a git repository, so there is no revision to compare it with. "
            "Run `git init` and commit it, or compare two runs with `flow trace diff`."
        )
    top = Path(os.fsdecode(found.stdout.rstrip(b"\r\n"))).resolve()
    if not revision.startswith("-") and (commit := _commit(top, revision)):
        return Revision(top, commit)
    problem = f"--base `{one_line(revision)}` names no commit of this repository."
    if not _commit(top, "HEAD"):
        raise Invalid(f"The repository has no commit yet to compare {shown} with. Commit it first.")
    is_shallow = _output(top, "rev-parse", "--is-shallow-repository").strip() == b"true"
    if is_shallow and not revision.startswith("-"):
        raise Invalid(
            f"{problem} It is a shallow clone: run `git fetch --unshallow`, "
            "or give actions/checkout `fetch-depth: 0`."
        )
    raise Invalid(f"{problem} Give a branch, a tag or a commit, such as `origin/main`.")


def _commit(top: Path, revision: str) -> str | None:
    found = _git(top, "rev-parse", "--verify", "--quiet", f"{revision}^{{commit}}")
    commit = found.stdout.decode(errors="replace").strip()
    return commit if found.returncode == 0 and commit.isalnum() else None
