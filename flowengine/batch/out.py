"""OUT: claimed by one batch at a time, and replaced whole."""

import csv
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, repeat
from pathlib import Path
from typing import Any, TextIO

from filelock import FileLock, Timeout

from flowengine.batch.results import Results
from flowengine.batch.rows import WORKBOOKS, Row
from flowengine.errors import Invalid
from flowengine.runs.results import Result
from flowengine.trace.tally import Tally
from flowengine.values import Json, as_text

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_MAX_OUTPUT_COLUMNS = 200
_MAX_HEADER_CHARACTERS, _MAX_CELL_CHARACTERS = 1_000_000, 2**31 - 1
_PLAIN_NUMBER = re.compile(r"-\d+([.,]\d+)?")
_FORMULA = re.compile(r"[\t\r]|[\s\x00-\x1f\ufeff\u200b]*[-=+@\uff0d\uff1d\uff0b\uff20]")
#: A spreadsheet that expects another separator starts new cells inside ours.
_INNER_FORMULA = re.compile(r'(?<=[;\t\r\n])(?="*(=[^=]|[-+@][^\s(|]{0,40}[(|]))')
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


class Out:
    def __init__(self, name: str, sources: Iterable[str | Path]) -> None:
        """`sources` are the files that the batch reads. Raises Invalid."""
        self.name, self.path = name, Path(os.path.realpath(name))
        self._suffix = Path(name).suffix.lower()
        if _is_no_file(name):
            raise Invalid(f"-o {name}: OUT must be a file, such as results.jsonl or results.csv.")
        if self._suffix in WORKBOOKS:
            raise Invalid(
                f"-o {name}: OUT is JSON Lines or CSV. For a spreadsheet, end it in .csv."
            )
        if not os.path.isdir(self.path.parent):
            raise Invalid(f"-o {name}: there is no folder {Path(name).parent}. Create it first.")
        self.spare(sources)

    def spare(self, sources: Iterable[str | Path]) -> None:
        """Raises Invalid if OUT is one of these."""
        found = filter(os.path.exists, sources)
        if os.path.exists(self.name) and any(map(self.path.samefile, found)):
            raise Invalid(f"-o {self.name} would overwrite a file that the batch reads. Rename it.")

    def _beside(self, suffix: str) -> Path:
        return self.path.with_name(f".{self.path.name}.{suffix}")

    @property
    def marker(self) -> Path:
        """Names the batch from its start until OUT is written, for a start in another store."""
        return self._beside("batch")

    def unfinished_batch(self) -> str | None:
        with suppress(FileNotFoundError):
            return self.marker.read_text("utf-8", "replace").strip()
        return None

    def results(self) -> Results:
        """Those that OUT holds, of rows that began. Whatever else it holds is passed over."""
        found = Results(0, self.path.parent)
        if self.path.exists():
            with self.path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
                for fields in _read_table(file) if self._suffix in _SEPARATORS else file:
                    with suppress(ValueError, TypeError, LookupError, RecursionError):
                        if isinstance(fields, dict):
                            result = _from_cells(fields)
                        else:
                            result = Result(**json.loads(fields))
                        if isinstance(result.run, str) and re.fullmatch("[0-9a-f]{24}", result.run):
                            found.append(result)
        return found

    @contextmanager
    def claimed(self, other: str | None = None) -> Iterator[None]:
        """`other` says who else may hold it."""
        lock = FileLock(self._beside("lock"))
        try:
            lock.acquire(timeout=0)
        except Timeout:
            other = other or f"Another `flow batch` is still running for {self.name}"
            raise Invalid(f"{other}. Wait for it, or end it.") from None
        except OSError as error:
            raise Invalid(f"Cannot write {self.name}: {error.strerror}.") from None
        try:
            yield
        finally:
            with suppress(OSError):
                self._beside("lock").unlink()
            lock.release()

    def write(self, rows: Sequence[Row], results: Results, leads: Iterable[Json] = ()) -> None:
        """`leads` begin the objects of JSON Lines. Raises OSError, and then OUT is as it was."""
        separator, partial = _SEPARATORS.get(self._suffix), self._beside("part")
        encoding = "utf-8-sig" if separator else "utf-8"  # Excel needs the mark to read UTF-8.
        try:
            with partial.open("w", encoding=encoding, errors="replace", newline="") as file:
                with suppress(OSError):
                    shutil.copymode(self.path, partial)
                if separator:
                    _write_table(file, separator, rows, results)
                else:
                    pairs = zip(chain(leads, repeat({})), results, strict=False)
                    lines = (as_text(a | vars(b)).translate(_LINE_BREAKS) for a, b in pairs)
                    file.writelines(f"{line}\n" for line in lines)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self.path)
            self.marker.unlink(missing_ok=True)
        finally:
            partial.unlink(missing_ok=True)


def _is_no_file(name: str) -> bool:
    is_stream = name == "-" or name.startswith(("/dev/std", "/dev/fd/"))
    is_other = os.path.exists(name) and not os.path.isfile(name)
    return is_stream or is_other or not os.path.basename(name)


def _write_table(file: TextIO, separator: str, rows: Sequence[Row], results: Results) -> None:
    fields: dict[str, None] = {}
    for result in results:
        if isinstance(result.output, dict) and len(fields) <= _MAX_OUTPUT_COLUMNS:
            fields |= dict.fromkeys(result.output)
    keys = list(fields) if len(fields) <= _MAX_OUTPUT_COLUMNS else []
    own = list(_columns(Result(status="completed"), keys))
    given = list({column: None for row in rows for column in row.written})
    writer = csv.writer(file, delimiter=separator, quoting=csv.QUOTE_ALL)
    headings = [f"row.{column}" if column.lower() in own else column for column in given]
    writer.writerow(map(_cell, [*headings, *own]))
    for row, result in zip(rows, results, strict=True):
        values = [*map(row.written.get, given), *_columns(result, keys).values()]
        writer.writerow(map(_cell, values))


def _columns(result: Result, keys: Sequence[str]) -> Json:
    output = result.output if isinstance(result.output, dict) else {}
    return {
        "status": result.status,
        "output": result.output,
        **{f"output.{key}": output.get(key) for key in keys},
        "reason": result.reason,
        "error": result.error,
        "pending": result.pending or None,
        "turns": result.turns,
        **{f"usage.{counter}": tokens for counter, tokens in result.usage.items()},
        "cost_usd": result.cost_usd,
        "run": result.run,
        "trace": result.trace,
    }


def _read_table(file: TextIO) -> Iterator[dict[str, str]]:
    """A spreadsheet may have saved it again, with another separator."""
    csv.field_size_limit(_MAX_CELL_CHARACTERS)
    if found := re.search(r'cost_usd"?(.)"?run', file.read(_MAX_HEADER_CHARACTERS)):
        file.seek(0)
        yield from csv.DictReader(file, delimiter=found[1])


def _from_cells(cells: dict[str, str]) -> Result:
    """The result that `_columns` would write as these cells."""
    texts = ("run", "status", "reason", "error", "trace")
    fields: Json = {key: cells[key] or None for key in texts}
    fields["output"] = cells["output"] or None
    if any(text for key, text in cells.items() if key and key.startswith("output.")):
        fields["output"] = json.loads(cells["output"])
    return Result(
        **fields,
        pending=json.loads(cells["pending"] or "[]"),
        turns=int(cells["turns"]),
        usage={counter: int(cells[f"usage.{counter}"]) for counter in Tally().usage},
        cost_usd=float(cells["cost_usd"].replace(",", ".")) if cells["cost_usd"] else None,
    )


def _cell(value: Any) -> str:
    """An apostrophe makes a spreadsheet take what follows as text."""
    text = "" if value is None else as_text(value).replace("\0", "\ufffd")
    if isinstance(value, int | float) or _PLAIN_NUMBER.fullmatch(text):
        return text
    return ("'" if _FORMULA.match(text) else "") + _INNER_FORMULA.sub("'", text)
