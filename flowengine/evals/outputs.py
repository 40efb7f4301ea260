"""The files that an evaluation writes. Each is checked before anything is paid for."""

import os
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from flowengine.errors import Invalid
from flowengine.evals.baseline import KIND

#: What a file of each kind has near its start. Any other file is somebody's own, and is spared.
_MARKS = {"--save": KIND, "--junit": "<testsuite", "--report": "<!doctype html"}


class OutputFile:
    def __init__(self, flag: str, name: str) -> None:
        """Raises Invalid."""
        self.flag, self.name = flag, name
        self.path = Path(os.path.realpath(name))  # A tool may change the working directory.
        try:
            if not os.path.basename(name) or (self.path.exists() and not self.path.is_file()):
                raise Invalid(f"{flag} {name}: this must be a file. Give it a file's name.")
            if self.path.exists():
                with self.path.open("r+b") as file:
                    head = file.read(400).decode(errors="replace").replace("\0", "").lower()
                if head.strip() and _MARKS[flag] not in head:
                    raise Invalid(
                        f"{flag} would overwrite {name}, which is another kind of file. "
                        "Give it another name, or delete that file."
                    )
            self.path.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.path.parent).close()
        except OSError as error:
            raise Invalid(self._failure(error)) from None

    def _failure(self, error: OSError) -> str:
        return f"Cannot write {self.name} for {self.flag}: {error.strerror}. Name another file."

    def write(self, data: bytes) -> str | None:
        """In one step. Gives why it could not."""
        partial = self.path.with_name(f".{self.path.name}.{os.getpid()}.part")
        try:
            partial.touch(0o600 if self.flag == "--report" else 0o666)  # It holds conversations.
            partial.write_bytes(data)
            partial.replace(self.path)
        except OSError as error:
            with suppress(OSError):
                partial.unlink()
            return self._failure(error)
        return None


def check_distinct(names: Iterable[tuple[str, str | None]]) -> None:
    """Each is a flag and its file. Raises Invalid."""
    seen: dict[str, str] = {}
    for flag, name in names:
        if name and (other := seen.setdefault(os.path.realpath(name), flag)) != flag:
            raise Invalid(f"{other} and {flag} both name {name}. Give each a file of its own.")
