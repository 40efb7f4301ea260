"""Opens and replaces a file without following a link that appeared after its path was checked."""

import codecs
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from flowengine.bindings.base import ToolError
from flowengine.bindings.workspace.folder import quoted

_SAFELY = sum(getattr(os, name, 0) for name in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"))
SNIFFED_BYTES = 8000


class Entry(NamedTuple):
    parent: int | None  # a descriptor; on Windows there is none, and `name` is the whole path
    name: str
    shown: str

    def status(self) -> os.stat_result:
        found = os.stat(self.name, dir_fd=self.parent, follow_symlinks=False)
        if stat.S_ISDIR(found.st_mode):
            raise ToolError(f"{self.shown} is a folder. List it, or name a file.")
        if not stat.S_ISREG(found.st_mode):
            raise ToolError(f"{self.shown} is not a regular file.")
        return found

    def open(self) -> BinaryIO:
        self.status()
        return open(os.open(self.name, os.O_RDONLY | _SAFELY, dir_fd=self.parent), "rb")

    def encoding(self, start: bytes) -> str:
        """A codec that keeps the byte order mark as a character."""
        if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            codec = "utf-16-le" if start.startswith(codecs.BOM_UTF16_LE) else "utf-16-be"
        else:
            codec = "utf-8"
        if "\0" in start[:SNIFFED_BYTES].decode(codec, "replace"):
            raise ToolError(f"{self.shown} is a binary file, and this tool is for text.")
        return codec

    def replace(self, data: bytes) -> None:
        """A reader, or a crash, meets the old content or the new, and nothing between."""
        old = None
        with suppress(FileNotFoundError):
            old = self.status()
        draft = os.path.join(os.path.dirname(self.name), f".flow-{os.urandom(6).hex()}.tmp")
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | _SAFELY
        descriptor = os.open(draft, flags, 0o600 if old else 0o666, dir_fd=self.parent)
        try:
            with open(descriptor, "wb") as file:
                file.write(data)
                file.flush()
                if old and sys.platform != "win32":
                    with suppress(OSError):  # Only root may give a file away.
                        os.fchown(descriptor, old.st_uid, old.st_gid)
                    os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
                os.fsync(descriptor)
            os.replace(draft, self.name, src_dir_fd=self.parent, dst_dir_fd=self.parent)
        except BaseException:
            os.unlink(draft, dir_fd=self.parent)
            raise


@contextmanager
def _descend(root: Path, path: Path, create: bool) -> Iterator[tuple[int | None, str]]:
    if sys.platform == "win32":
        if create:
            path.parent.mkdir(parents=True, exist_ok=True)
        yield None, str(path)
        return
    *folders, name = path.relative_to(root).parts or (".",)
    parent = os.open(root, os.O_DIRECTORY)
    try:
        for folder in folders:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(folder, dir_fd=parent)
            outer, parent = parent, os.open(folder, os.O_DIRECTORY | _SAFELY, dir_fd=parent)
            os.close(outer)
        yield parent, name
    finally:
        os.close(parent)


@contextmanager
def entry_at(root: Path, path: Path, given: str, *, create: bool = False) -> Iterator[Entry]:
    """`path` is resolved, and `create` makes its folders. An OSError becomes a ToolError."""
    try:
        with _descend(root, path, create) as (parent, name):
            yield Entry(parent, name, quoted(given))
    except FileNotFoundError:
        raise ToolError(f"There is no file {quoted(given)} in the workspace.") from None
    except OSError as error:
        raise ToolError(f"{quoted(given)} cannot be used: {error.strerror}.") from None
