"""ROWS, as JSON Lines or a table, read into checked inputs."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from flowengine.batch.cells import Ambiguous, cell_reader, may_be_sum
from flowengine.batch.table import Record, Table, folded, read_table
from flowengine.compiler.given_inputs import MOST_INPUT_BYTES
from flowengine.compiler.inputs import input_faults
from flowengine.compiler.shapes import shape_of
from flowengine.errors import Invalid
from flowengine.spec.source import Unreadable, read_text
from flowengine.text import counted, listed, nearest, one_line
from flowengine.values import Json, decode, int_if_whole

MOST_ROWS = 1_000_000
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_MOST_FAULTS_SHOWN = 50
_TOTALS = ("total", "totals", "grandtotal", "sum", "summe", "gesamt", "totale", "totaal")
_SLIP = 0.75  # how near an unknown column's name is to an input's when it was meant for it


class Row(NamedTuple):
    number: int  # as a spreadsheet or an editor shows it
    inputs: Json  # without defaults
    written: Json  # every column, as the file has it


class Rows(NamedTuple):
    rows: list[Row]
    notes: list[str]  # what was passed over


def read_rows(file: str, declared: Mapping[str, Json], shared: Json) -> Rows:
    """Raises Invalid with the faults of all rows. `shared` fills in what a row leaves out."""
    if faults := [text for name, text in input_faults(declared, shared) if name in shared]:
        raise Invalid(f"-i or --inputs: {'; '.join(faults)}")
    suffix = Path(file).suffix.lower()
    if suffix in WORKBOOKS:
        raise Invalid(f"Cannot read {file}: it is a workbook. Save the sheet as CSV UTF-8.")
    try:
        text = read_text(Path(file), MOST_INPUT_BYTES)
    except Unreadable as cause:
        raise Invalid(f"Cannot read {file}: {cause}.") from None
    if text.count("\n") > 2 * MOST_ROWS + 1:
        raise Invalid(f"{file} has over {2 * MOST_ROWS:,} lines. Split it into several batches.")
    if text.lstrip().startswith("```"):
        raise Invalid(f"{file} begins with a Markdown fence. Delete the lines with ```.")
    if re.match(r"\s*\[\s*\{", text):
        mend = f"`jq -c '.[]' {file}` writes that"
        raise Invalid(f"{file} is one JSON list, and a batch takes one object a line; {mend}.")
    reader = _Reader(file, declared, shared)
    if suffix in (".jsonl", ".ndjson", ".json") or text.lstrip().startswith("{"):
        reader.json_lines(text)
    elif table := read_table(file, text, declared):
        reader.table(table)
    return reader.finish()


class _Reader:
    def __init__(self, file: str, declared: Mapping[str, Json], shared: Json) -> None:
        self.file, self.declared, self.shared = file, declared, shared
        self.rows: list[Row] = []
        self.notes: list[str] = []
        self.faults: list[str] = []
        self.fault_count = 0

    def fault(self, line: int, row: int, column: str | None, message: str) -> None:
        self.fault_count += 1
        if len(self.faults) < _MOST_FAULTS_SHOWN:
            where = f"row {row}" + (f", column `{one_line(column)}`" if column else "")
            self.faults.append(f"{self.file}:{line}: {where}: {message}")

    def finish(self) -> Rows:
        if self.faults:
            rest = self.fault_count - len(self.faults)
            shown = f", of which the first {len(self.faults)} are shown" if rest else ""
            total = f"{counted(self.fault_count, 'fault')} in {self.file}{shown}. Nothing ran."
            raise Invalid("\n".join([*self.faults, total]))
        if not self.rows:
            raise Invalid(f"{self.file} has no rows. Give each run's inputs a row of their own.")
        return Rows(self.rows, self.notes)

    def add(self, row: Row) -> None:
        if len(self.rows) == MOST_ROWS:
            raise Invalid(f"{self.file} has over {MOST_ROWS:,} rows. Split it into several.")
        self.rows.append(row._replace(inputs=self.shared | row.inputs))

    def misfits(self, own: Json) -> list[tuple[str, str]]:
        """Shared inputs may be large, and were checked once."""
        names = [name for name in self.declared if name in own or name not in self.shared]
        return input_faults({name: self.declared[name] for name in names}, own)

    def slips(self, unknown: Collection[str], given: Collection[str]) -> Iterator[tuple[str, str]]:
        """Columns whose input would otherwise fall back to its default unnoticed."""
        absent = [name for name in self.declared if name not in given]
        for column in unknown if absent else ():
            close = nearest(column, absent, _SLIP)
            is_needed = close and not (close in self.shared or "default" in self.declared[close])
            # `country` and `count_id` are other words than `count`.
            if close and (is_needed or len(folded(column)) <= len(folded(close)) + 1):
                yield column, f"there is no such input; did you mean `{close}`? Else rename it"

    def note_unused(self, columns: Collection[str]) -> None:
        if columns:
            names = listed(one_line(column) for column in columns)
            self.notes.append(f"{self.file}: not an input, so not passed to the runs: {names}")

    def json_lines(self, text: str) -> None:
        unused: dict[str, None] = {}
        slips: dict[tuple[str, ...], list[tuple[str, str]]] = {}
        for number, line in enumerate(text.split("\n"), 1):
            if not line.strip() or (written := self._object(number, line)) is None:
                continue
            own = {n: self._whole(n, value) for n, value in written.items() if n in self.declared}
            unknown = dict.fromkeys(name for name in written if name not in own)
            unused |= unknown
            if (keys := tuple(written)) not in slips:
                slips[keys] = list(self.slips(unknown, own))
            for column, message in slips[keys] or self.misfits(own):
                self.fault(number, number, column, message)
            self.add(Row(number, own, written))
        if unused and not self.faults and all(row.inputs == self.shared for row in self.rows):
            raise Invalid(f"{self.file}: {self._no_inputs(unused)}")
        self.note_unused(unused)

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
        self.fault(number, number, None, f"{cause}; write one object a line, such as {example}")
        return None

    def _no_inputs(self, columns: Collection[str]) -> str:
        has = f"the inputs are {listed(self.declared)}" if self.declared else "it has no `inputs`"
        found = listed(one_line(column) for column in columns if column)
        return f"no column is named after an input of the workflow: found {found}, and {has}"

    def table(self, table: Table) -> None:
        header, width = table.header, len(table.header.cells)
        positions = self._positions(header)
        if self.faults:
            return
        if table.titles:
            above = counted(len(table.titles), "row")
            self.notes.append(
                f"{self.file}: the header is row {header.row}; {above} above left out"
            )
        records = [r for r in table.records if r.cells != header.cells or width == 1]
        if len(records) > 1 and _is_total(records[-1].cells, records[:-1]):
            mend = "delete it, or, if it is data, move it up"
            self.fault(records[-1].line, records[-1].row, None, f"this looks like a total; {mend}")
            records.pop()
        last = max(at for at, heading in enumerate(header.cells) if heading)
        if noted := next((r for r in records if any(r.cells[last + 1 : width])), None):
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
            if len(cells) > width and (stray := next(filter(None, cells[last + 1 :]), None)):
                mend = (
                    f"name its column, or put quotes around a cell that holds `{table.separator}`"
                )
                self.fault(line, row, None, f"`{one_line(stray, 40)}` is beyond the header; {mend}")
                continue
            own: Json = dict(empty)
            faults: dict[str, str] = {}
            for name, at in positions.items():
                try:
                    own |= {name: readers[name](cells[at])} if cells[at] else {}
                except Ambiguous as error:
                    faults[name] = str(error)
            for name, message in self.misfits(own):
                missing = "the cell is empty; fill it, or give the input a `default`"
                faults.setdefault(name, message if name in own else missing)
            for name, message in faults.items():
                self.fault(line, row, header.cells[positions[name]], message)
            self.add(Row(row, own, {heading: cells[at] for heading, at in headings.items()}))

    def _is_null_if_empty(self, name: str) -> bool:
        schema = self.declared[name]
        return "null" in shape_of(schema).kinds and not ("default" in schema or name in self.shared)

    def _positions(self, header: Record) -> dict[str, int]:
        """The column of each input that has one."""
        by_fold = {folded(name): name for name in self.declared}
        positions: dict[str, int] = {}
        unknown = []
        for at, heading in enumerate(header.cells):
            name = heading if heading in self.declared else by_fold.get(folded(heading))
            if name is None:
                unknown += [heading] if heading else []
            elif positions.setdefault(name, at) != at:
                message = f"columns {positions[name] + 1} and {at + 1} are both `{name}`; keep one"
                self.fault(header.line, header.row, heading, message)
        for column, message in self.slips(unknown, positions):
            self.fault(header.line, header.row, column, message)
        if not (positions or self.faults):
            self.fault(header.line, header.row, None, self._no_inputs(header.cells))
        for name, schema in () if self.faults else self.declared.items():
            if not (name in positions or name in self.shared or "default" in schema):
                mend = f"add it, or pass `-i {name}=VALUE` for all rows"
                self.fault(header.line, header.row, name, f"the header lacks this column; {mend}")
        self.note_unused(unknown)
        return positions


def _is_total(cells: list[str], above: list[Record]) -> bool:
    """`sum,3` may be data too, so it must add a column up, or leave out one that is always full."""
    label, *sums = filter(None, cells)
    if not sums or folded(label) not in _TOTALS or re.search(r"[^\W\d]", "".join(sums)):
        return False
    columns = zip_longest(cells, *(record.cells for record in above), fillvalue="")
    return any(
        may_be_sum(cell, column) if cell else all(column)
        for cell, *column in columns
        if cell != label
    )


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
