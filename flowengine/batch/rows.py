"""ROWS, as JSON Lines or a table, read into checked inputs."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from flowengine.batch.cells import Ambiguous, cell_reader, is_true
from flowengine.batch.headings import folded, resembled
from flowengine.batch.table import Record, Table, read_table
from flowengine.batch.totals import Cells, find_totals
from flowengine.compiler.given_inputs import MAX_INPUT_BYTES
from flowengine.compiler.inputs import input_errors
from flowengine.compiler.shapes import shape_of
from flowengine.errors import Invalid
from flowengine.spec.source import Unreadable, read_text
from flowengine.text import counted, listed, one_line
from flowengine.values import Json, decode, int_if_whole

MAX_ROWS = 1_000_000
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_MAX_ERRORS_SHOWN = 50
_NOT_A_TOTAL = "not_a_total"  # the column in which a user vouches for a row


class Row(NamedTuple):
    number: int  # as a spreadsheet or an editor shows it
    own: Json  # the inputs that it gives itself
    written: Json  # every column, as the file has it
    shared: Json  # the inputs of `-i`

    @property
    def inputs(self) -> Json:
        """Without defaults."""
        return self.shared | self.own


class Rows(NamedTuple):
    rows: list[Row]
    notes: list[str]  # what was passed over


def read_rows(file: str, declared: Mapping[str, Json], shared: Json) -> Rows:
    """Raises Invalid with the errors of all rows. `shared` fills in what a row leaves out."""
    if errors := [text for name, text in input_errors(declared, shared) if name in shared]:
        raise Invalid(f"-i or --inputs: {'; '.join(errors)}")
    suffix = Path(file).suffix.lower()
    if suffix in WORKBOOKS:
        raise Invalid(f"Cannot read {file}: it is a workbook. Save the sheet as CSV UTF-8.")
    try:
        text = read_text(Path(file), MAX_INPUT_BYTES)
    except Unreadable as cause:
        raise Invalid(f"Cannot read {file}: {cause}.") from None
    if text.count("\n") > 2 * MAX_ROWS + 1:
        raise Invalid(f"{file} has over {2 * MAX_ROWS:,} lines. Split it into several batches.")
    if text.lstrip().startswith("```"):
        raise Invalid(f"{file} begins with a Markdown fence. Delete the lines with ```.")
    if re.match(r"\s*\[\s*\{", text):
        hint = f"`jq -c '.[]' {file}` writes that"
        raise Invalid(f"{file} is one JSON list, and a batch takes one object a line; {hint}.")
    reader = _Reader(file, declared, shared)
    if suffix in (".jsonl", ".ndjson", ".json") or text.lstrip().startswith("{"):
        reader.json_lines(text)
    elif table := read_table(file, text, declared):
        reader.table(table)
    return reader.finish()


class _Reader:
    def __init__(self, file: str, declared: Mapping[str, Json], shared: Json) -> None:
        self.file, self.declared, self.shared = file, declared, shared
        self.by_fold = {folded(name): name for name in declared}
        self.rows: list[Row] = []
        self.notes: list[str] = []
        self.errors: list[tuple[int, str]] = []  # with their lines
        self.error_count = 0

    def error(self, line: int, row: int, column: str | None, message: str) -> None:
        self.error_count += 1
        if len(self.errors) < _MAX_ERRORS_SHOWN:
            where = f"row {row}" + (f", column `{one_line(column)}`" if column else "")
            self.errors.append((line, f"{self.file}:{line}: {where}: {message}"))

    def finish(self) -> Rows:
        if self.errors:
            rest = self.error_count - len(self.errors)
            shown = f", of which the first {len(self.errors)} are shown" if rest else ""
            total = f"{counted(self.error_count, 'error')} in {self.file}{shown}. Nothing ran."
            raise Invalid("\n".join([*(text for _, text in sorted(self.errors)), total]))
        if not self.rows:
            raise Invalid(f"{self.file} has no rows. Give each run's inputs a row of their own.")
        return Rows(self.rows, self.notes)

    def add(self, number: int, own: Json, written: Json) -> None:
        if len(self.rows) == MAX_ROWS:
            raise Invalid(f"{self.file} has over {MAX_ROWS:,} rows. Split it into several.")
        self.rows.append(Row(number, own, written, self.shared))

    def schema_errors(self, own: Json) -> list[tuple[str, str]]:
        """Shared inputs may be large, and were checked once."""
        names = [name for name in self.declared if name in own or name not in self.shared]
        return input_errors({name: self.declared[name] for name in names}, own)

    def input_of(self, heading: str) -> str | None:
        return heading if heading in self.declared else self.by_fold.get(folded(heading))

    def note_unused(self, columns: Collection[str]) -> None:
        if columns:
            names = listed(one_line(column) for column in columns)
            self.notes.append(f"{self.file}: not an input, so not passed to the runs: {names}")

    def refuse_totals(
        self,
        places: Sequence[tuple[int, int]],
        rows: Sequence[Cells],
        vouched: int | None,
        hint: str,
    ) -> Collection[int]:
        """The indexes of those refused. A place is a line and a row; `vouched` is a column."""
        refused = set()
        for at, reason in sorted(find_totals(rows).items()):
            if vouched is None or not is_true(rows[at].get(vouched, "")):
                fix = f"if it is a total, delete it; if it is data, {hint}"
                message = f"this looks like a total: {reason}; {fix}"
                self.error(*places[at], None, message)
                refused.add(at)
        return refused

    def json_lines(self, text: str) -> None:
        objects = {
            number: written
            for number, line in enumerate(text.split("\n"), 1)
            if line.strip() and (written := self._object(number, line)) is not None
        }
        keys = {key: None for written in objects.values() for key in written}
        names = {key: name for key in keys if (name := self.input_of(key))}
        unused = [key for key in keys if key not in names and key != _NOT_A_TOTAL]
        mistaken = self._refuse_keys(objects, names, unused)
        columns = {key: at for at, key in enumerate(keys)}
        totals = self.refuse_totals(
            [(number, number) for number in objects],
            [_as_cells(written, columns) for written in objects.values()],
            columns.get(_NOT_A_TOTAL),
            f'add `"{_NOT_A_TOTAL}": true` to it',
        )
        for at, (number, written) in enumerate(objects.items()):
            if at in totals or not mistaken.isdisjoint(written):
                continue
            own: Json = {}
            for key, value in written.items():
                name = names.get(key)
                if name is None or (name != key and name in written):
                    continue
                if name in own:
                    self.error(number, number, key, f"two keys are both `{name}`; keep one")
                own[name] = self._whole(name, value)
            for name, message in self.schema_errors(own):
                self.error(number, number, name, message)
            self.add(number, own, written)
        if unused and not (self.errors or names):
            raise Invalid(f"{self.file}: {self._no_inputs(unused)}")
        self.note_unused(unused)

    def _refuse_keys(
        self, objects: Mapping[int, Json], names: Mapping[str, str], unused: list[str]
    ) -> set[str]:
        """Keys that may be an input's. One that stands beside that input on any line is not."""
        suspects = {key: like for key in unused if (like := resembled(key, self.declared))}
        first_lines: dict[str, int] = {}
        for number, written in objects.items():
            given = {names.get(key) for key in written}
            for key in written:
                if key in suspects:
                    suspects[key] = [name for name in suspects[key] if name not in given]
                    first_lines.setdefault(key, number)
        for key, like in suspects.items():
            if like:
                message = _may_be(like[0], f"give `{like[0]}` beside it on one line")
                self.error(first_lines[key], first_lines[key], key, message)
        return {key for key, like in suspects.items() if like}

    def _whole(self, name: str, value: Any) -> Any:
        """Exports write a column of integers that has gaps as `2.0`."""
        if not isinstance(value, float):
            return value
        is_wanted = shape_of(self.declared[name]).kinds - {"null"} == {"integer"}
        return int_if_whole(value) if is_wanted else value

    def _object(self, number: int, line: str) -> Json | None:
        try:
            if isinstance(decode(line), dict):
                found: Json = json.loads(line, object_pairs_hook=_without_twins)
                return found
            cause = "it is no object"
        except json.JSONDecodeError as error:
            cause = f"it is not JSON at character {error.colno}: {error.msg.removesuffix(' at')}"
        except ValueError as error:
            cause = str(error)
        example = json.dumps(dict.fromkeys(list(self.declared)[:2], "…"), ensure_ascii=False)
        self.error(number, number, None, f"{cause}; write one object a line, such as {example}")
        return None

    def _no_inputs(self, columns: Collection[str]) -> str:
        has = f"the inputs are {listed(self.declared)}" if self.declared else "it has no `inputs`"
        found = listed(one_line(column) for column in columns if column)
        return f"no column is named after an input of the workflow: found {found}, and {has}"

    def table(self, table: Table) -> None:
        header, width = table.header, len(table.header.cells)
        positions = self._positions(header)
        if self.errors:
            return
        if table.titles:
            above = counted(len(table.titles), "row")
            self.notes.append(
                f"{self.file}: the header is row {header.row}; {above} above left out"
            )
        records = [r for r in table.records if r.cells != header.cells or width == 1]
        if repeats := len(table.records) - len(records):
            self.notes.append(f"{self.file}: {counted(repeats, 'repeat')} of the header left out")
        totals = self.refuse_totals(
            [(record.line, record.row) for record in records],
            [{at: cell for at, cell in enumerate(record.cells) if cell} for record in records],
            next((at for at, heading in enumerate(header.cells) if _is_vouching(heading)), None),
            f"add a column `{_NOT_A_TOTAL}` with `yes` in this row",
        )
        records = [record for at, record in enumerate(records) if at not in totals]
        extent = header.extent
        if noted := next((r for r in records if any(r.cells[extent:width])), None):
            self.notes.append(f"{self.file}: row {noted.row}: cells under no heading are left out")
        for record in records:
            record.cells.extend([""] * (width - len(record.cells)))
        readers = {
            name: cell_reader(self.declared[name], [r.cells[at] for r in records], table.separator)
            for name, at in positions.items()
        }
        empty = {name: None for name in positions if self._is_null_if_empty(name)}
        headings = _distinct(header.cells)
        for row, line, cells in records:
            # A spreadsheet saves the header as wide as its widest row.
            if len(cells) > width and (stray := next(filter(None, cells[extent:]), None)):
                hint = (
                    f"name its column, or put quotes around a cell that holds `{table.separator}`"
                )
                self.error(line, row, None, f"`{one_line(stray, 40)}` is beyond the header; {hint}")
                continue
            own: Json = dict(empty)
            errors: dict[str, str] = {}
            for name, at in positions.items():
                try:
                    if cells[at]:
                        own[name] = readers[name](cells[at])
                except Ambiguous as error:
                    errors[name] = str(error)
            for name, message in self.schema_errors(own):
                missing = "the cell is empty; fill it, or give the input a `default`"
                errors.setdefault(name, message if name in own else missing)
            for name, message in errors.items():
                self.error(line, row, header.cells[positions[name]], message)
            self.add(row, own, {heading: cells[at] for heading, at in headings.items()})

    def _is_null_if_empty(self, name: str) -> bool:
        schema = self.declared[name]
        return "null" in shape_of(schema).kinds and not ("default" in schema or name in self.shared)

    def _positions(self, header: Record) -> dict[str, int]:
        """The column of each input that has one."""
        positions: dict[str, int] = {}
        unknown = []
        for at, heading in enumerate(header.cells):
            name = self.input_of(heading)
            if name is None:
                if heading and not _is_vouching(heading):
                    unknown.append(heading)
            elif positions.setdefault(name, at) != at:
                message = f"columns {positions[name] + 1} and {at + 1} are both `{name}`; keep one"
                self.error(header.line, header.row, heading, message)
        absent = [name for name in self.declared if name not in positions]
        for heading in unknown:
            if like := resembled(heading, absent):
                message = _may_be(like[0], f"add a column `{like[0]}`")
                self.error(header.line, header.row, heading, message)
        if not (positions or self.errors):
            self.error(header.line, header.row, None, self._no_inputs(header.cells))
        if not self.errors:
            for name in absent:
                if not (name in self.shared or "default" in self.declared[name]):
                    hint = f"add it, or pass `-i {name}=VALUE` for all rows"
                    message = f"the header lacks this column; {hint}"
                    self.error(header.line, header.row, name, message)
        self.note_unused(unknown)
        return positions


def _may_be(name: str, otherwise: str) -> str:
    return (
        f"this may be the input `{name}`, or something else; if it is the input, name it "
        f"`{name}`; if not, give it a quite different name, or {otherwise}"
    )


def _is_vouching(heading: str) -> bool:
    return folded(heading) == folded(_NOT_A_TOTAL)


def _as_cells(written: Json, columns: Mapping[str, int]) -> Cells:
    return {
        columns[key]: value if isinstance(value, str) else json.dumps(value)
        for key, value in written.items()
        if value not in (None, "")
    }


def _distinct(headings: list[str]) -> dict[str, int]:
    """The position of each named column. A name that recurs gets its column's number."""
    found: dict[str, int] = {}
    for at, heading in enumerate(headings):
        if heading:
            found[f"{heading} ({at + 1})" if heading in found else heading] = at
    return found


def _without_twins(pairs: list[tuple[str, Any]]) -> Json:
    found: Json = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key `{one_line(key)}` is there twice")
        found[key] = value
    return found
