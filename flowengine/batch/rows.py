"""ROWS, as JSON Lines or a table, read into checked inputs."""

import json
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from flowengine.batch.cells import TRUTHS, Ambiguous, cell_reader
from flowengine.batch.table import Record, folded, read_table, resembles
from flowengine.batch.totals import Cells, find_totals
from flowengine.compiler.given_inputs import MAX_INPUT_BYTES
from flowengine.compiler.inputs import input_errors
from flowengine.compiler.shapes import shape_of
from flowengine.errors import Invalid
from flowengine.spec.source import Unreadable, read_text
from flowengine.text import counted, listed, one_line
from flowengine.values import Json, as_text, decode, int_if_whole

MAX_ROWS = 1_000_000
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_MAX_ERRORS_SHOWN = 50
_NOT_A_TOTAL = "notatotal"  # folded: the column in which a user vouches for a row


class Row(NamedTuple):
    number: int  # as a spreadsheet or an editor shows it
    own: Json  # the inputs that the row gives itself
    written: Json  # every column, as the file has it
    shared: Json  # the inputs of `-i`

    @property
    def inputs(self) -> Json:
        return self.shared | self.own


class Rows(NamedTuple):
    rows: list[Row]
    notes: list[str]  # what was passed over


def read_rows(
    file: str, declared: Mapping[str, Json], shared: Json, has_other_columns: bool = False
) -> Rows:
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
        raise Invalid(f"{file} is one JSON list. Write one object a line, as `jq -c '.[]'` does.")
    reader = _Reader(file, declared, shared, has_other_columns)
    if suffix in (".jsonl", ".ndjson", ".json") or text.lstrip().startswith("{"):
        reader.json_lines(text)
    else:
        reader.table(*read_table(file, text, declared))
    reader.raise_errors()
    if not reader.rows:
        raise Invalid(f"{file} has no rows. Give each run's inputs a row of their own.")
    if len(reader.rows) > MAX_ROWS:
        raise Invalid(f"{file} has over {MAX_ROWS:,} rows. Split it into several batches.")
    return Rows(reader.rows, [f"{file}: {note}" for note in reader.notes])


class _Reader:
    def __init__(
        self, file: str, declared: Mapping[str, Json], shared: Json, has_other_columns: bool
    ) -> None:
        self.has_other_columns = has_other_columns  # which are meant, and so are not noted
        self.file, self.declared, self.shared = file, declared, shared
        self.rows: list[Row] = []
        self.notes: list[str] = []
        self.errors: list[tuple[int, str]] = []  # with their lines

    def error(self, record: Record, column: str | None, message: str) -> None:
        where = f"row {record.row}" + (f", column `{one_line(column)}`" if column else "")
        self.errors.append((record.line, f"{self.file}:{record.line}: {where}: {message}"))

    def raise_errors(self) -> None:
        if self.errors:
            shown = [text for _, text in sorted(self.errors)[:_MAX_ERRORS_SHOWN]]
            total = f"{counted(len(self.errors), 'error')} in {self.file}. Nothing ran."
            raise Invalid("\n".join([*shown, total]))

    def schema_errors(self, own: Json) -> list[tuple[str, str]]:
        """Shared inputs may be large, and were checked once."""
        names = [name for name in self.declared if name in own or name not in self.shared]
        return input_errors({name: self.declared[name] for name in names}, own)

    def inputs_named(self, headings: Collection[str]) -> dict[str, str]:
        """The input of each heading that names one. The others are noted."""
        by_fold = {folded(name): name for name in self.declared}
        names, unused = {}, []
        for heading in filter(None, headings):
            name = heading if heading in self.declared else by_fold.get(folded(heading))
            if name:
                names[heading] = name
            elif folded(heading) != _NOT_A_TOTAL:
                unused.append(one_line(heading))
        if unused and not names:
            has = f"its inputs are {listed(self.declared)}" if self.declared else "it has none"
            raise Invalid(
                f"{self.file}: no column is named after an input of the workflow: "
                f"found {listed(unused)}, and {has}"
            )
        if unused and not self.has_other_columns:
            self.notes.append(f"not an input, so not passed to the runs: {listed(unused)}")
        return names

    def refuse_lookalike(self, record: Record, heading: str, beside: Collection[str]) -> None:
        """Unless the input stands beside it, that would fall back to its default unnoticed."""
        for name in self.declared:
            if name not in beside and resembles(heading, name):
                hint = f"if it is, name it `{name}`; if not, rename it, or add `{name}` beside it"
                self.error(record, heading, f"this may be the input `{name}`, or not; {hint}")

    def refuse_totals(self, records: list[Record], headings: list[str], rows: list[Cells]) -> None:
        vouching = [at for at, heading in enumerate(headings) if folded(heading) == _NOT_A_TOTAL]
        for at in find_totals(rows):
            if not any(TRUTHS.get(rows[at].get(column, "").lower()) for column in vouching):
                hint = "if it is one, delete it; if it is data, give it `true` under `not_a_total`"
                self.error(records[at], None, f"this looks like a total; {hint}")

    def json_lines(self, text: str) -> None:
        records, objects = [], []
        for number, line in enumerate(text.split("\n"), 1):
            try:
                if line.strip():
                    objects.append(_object(line))
                    records.append(Record(number, number, []))
            except ValueError as error:
                self.error(Record(number, number, []), None, f"{error}; write one object a line")
        keys = list({key: None for written in objects for key in written})
        names, columns = self.inputs_named(keys), {key: at for at, key in enumerate(keys)}
        unused: dict[str, tuple[Record, set[str]]] = {}  # its first row, and the inputs beside it
        for record, written in zip(records, objects, strict=True):
            own: Json = {}
            for key, value in written.items():
                name = names.get(key)
                if name and (name == key or name not in written):
                    if name in own:
                        self.error(record, key, f"two keys are both `{name}`; keep one")
                    own[name] = _whole(value, self.declared[name])
            for key in written.keys() - names.keys():
                unused.setdefault(key, (record, set()))[1].update(own)
            for name, message in self.schema_errors(own):
                self.error(record, name, message)
            self.rows.append(Row(record.row, own, written, self.shared))
        for key, (record, beside) in unused.items():
            self.refuse_lookalike(record, key, beside)
        cells = [
            {columns[key]: as_text(value) for key, value in row.items() if value not in (None, "")}
            for row in objects
        ]
        self.refuse_totals(records, keys, cells)

    def table(self, separator: str, records: list[Record]) -> None:
        if not records:
            return
        header, *body = records
        positions, width = self._positions(header), len(header.cells)
        if header.row > 1:
            self.notes.append(f"the header is row {header.row}; what is above is left out")
        records = [record for record in body if record.cells != header.cells or width == 1]
        if len(records) < len(body):
            self.notes.append("a repeat of the header is left out")
        if wider := next((record for record in records if record.width > header.width), None):
            self.notes.append(f"row {wider.row}: cells under no heading are left out")
        filled = [{at: cell for at, cell in enumerate(r.cells) if cell} for r in records]
        self.refuse_totals(records, header.cells, filled)
        readers = {
            name: cell_reader(self.declared[name], [row.get(at, "") for row in filled], separator)
            for name, at in positions.items()
        }
        empty = {name: None for name in positions if self._is_null_if_empty(name)}
        headings: dict[str, int] = {}
        for at, heading in enumerate(header.cells):
            headings[f"{heading} ({at + 1})" if heading and heading in headings else heading] = at
        for record, cells in zip(records, filled, strict=True):
            # A spreadsheet saves the header as wide as its widest row.
            if len(record.cells) > width and record.width > header.width:
                stray = one_line(cells[record.width - 1], 40)
                hint = f"name its column, or put quotes around a cell that holds `{separator}`"
                self.error(record, None, f"`{stray}` is beyond the header; {hint}")
                continue
            own: Json = dict(empty)
            errors: dict[str, str] = {}
            for name, at in positions.items():
                try:
                    if at in cells:
                        own[name] = readers[name](cells[at])
                except Ambiguous as error:
                    errors[name] = str(error)
            for name, message in self.schema_errors(own):
                missing = "the cell is empty; fill it, or give the input a `default`"
                errors.setdefault(name, message if name in own else missing)
            for name, message in errors.items():
                self.error(record, header.cells[positions[name]], message)
            written = {heading: cells.get(at, "") for heading, at in headings.items() if heading}
            self.rows.append(Row(record.row, own, written, self.shared))

    def _is_null_if_empty(self, name: str) -> bool:
        schema = self.declared[name]
        return "null" in shape_of(schema).kinds and not ("default" in schema or name in self.shared)

    def _positions(self, header: Record) -> dict[str, int]:
        """The column of each input that has one. Raises Invalid."""
        names = self.inputs_named(header.cells)
        positions: dict[str, int] = {}
        for at, heading in enumerate(header.cells):
            if (name := names.get(heading)) is None:
                self.refuse_lookalike(header, heading, names.values())
            elif positions.setdefault(name, at) != at:
                message = f"columns {positions[name] + 1} and {at + 1} are both `{name}`; keep one"
                self.error(header, heading, message)
        for name, schema in self.declared.items():
            if not (name in positions or name in self.shared or "default" in schema):
                hint = f"add it, or pass `-i {name}=VALUE` for all rows"
                self.error(header, name, f"the header lacks this column; {hint}")
        self.raise_errors()
        return positions


def _whole(value: Any, schema: Json) -> Any:
    """Exports write a column of integers that has gaps as `2.0`."""
    is_wanted = isinstance(value, float) and shape_of(schema).kinds - {"null"} == {"integer"}
    return int_if_whole(value) if is_wanted else value


def _object(line: str) -> Json:
    """Raises ValueError."""
    try:
        if not isinstance(decode(line), dict):
            raise ValueError("it is no object")
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not JSON at character {error.colno}") from None
    found: Json = json.loads(line, object_pairs_hook=_without_twins)
    return found


def _without_twins(pairs: list[tuple[str, Any]]) -> Json:
    found: Json = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key `{one_line(key)}` is there twice")
        found[key] = value
    return found
