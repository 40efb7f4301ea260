"""ruamel.yaml's pure parser, corrected to YAML 1.2 where it refuses valid white space.

Its C parser is no way out: that reads YAML 1.1, which refuses `{url: http://host}`.
"""

import re
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.reader import Reader
from ruamel.yaml.scanner import Scanner

# After a backslash, a tab may be an escape.
_TABS_AFTER_TEXT = re.compile(r"(?<=[^ \t\n\\]) *\t[ \t]*")
_LINE_BREAKS_OF_1_1 = re.compile("[\x85\u2028\u2029]")
_BLANKS = re.compile(r"[ \t]*")
_BLANK_LINES = re.compile(r"[ \t\n]*")
_EMPTY_LINES = re.compile(r"[ \n]*")


class _Reader(Reader):
    """The scanner finds its way in a simpler copy of the text, and takes values from this one."""

    text: str

    def prefix(self, length: int = 1) -> str:
        return self.text[self.index : self.index + length]


class _Scanner(Scanner):
    def _ahead(self, pattern: re.Pattern[str]) -> str:
        found = pattern.match(self.reader.text, self.reader.index)
        assert found
        return found[0]

    def scan_to_next_token(self) -> None:
        """A tab may separate and fill an empty line. It may not indent."""
        super().scan_to_next_token()
        reader = self.reader
        while reader.peek() == "\t":
            width = len(self._ahead(_BLANKS))
            if reader.peek(width) not in "#\n\0":
                if reader.column <= self.indent:
                    return
                self.allow_simple_key = False
            reader.forward(width)
            super().scan_to_next_token()

    def scan_plain_spaces(self, indent: int, start_mark: Any) -> Any:
        """What white space adds to unquoted text. Nothing if the text ends there."""
        blank = self._ahead(_BLANK_LINES)
        if "\t" not in blank:
            return super().scan_plain_spaces(indent, start_mark)
        if "\n" not in blank:
            self.reader.forward(len(blank))
            return [blank]
        margin = blank.rpartition("\n")[2]
        if not self.flow_level and len(margin.partition("\t")[0]) < indent:
            return []
        self.reader.forward(len(blank))
        self.allow_simple_key = True
        if self.check_document_start() or self.check_document_end():
            return []
        return ["\n" * (blank.count("\n") - 1) or " "]

    def scan_block_scalar_indentation(self) -> Any:
        """The empty lines that open a block may have fewer spaces than its text."""
        *empty, margin = self._ahead(_EMPTY_LINES).split("\n")
        self.reader.forward(sum(len(line) + 1 for line in empty))
        end_mark = self.reader.get_mark()
        self.reader.forward(len(margin))
        return ["\n"] * len(empty), max(map(len, [*empty, margin])), end_mark


def yaml_events(text: str) -> Iterator[Any]:
    """Iterating raises ruamel.yaml's errors. Each mark's `index` is a position in `text`."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Reader, yaml.Scanner = _Reader, _Scanner
    yaml.reader.text = text
    simpler = _LINE_BREAKS_OF_1_1.sub("\ufffd", text)
    if "\t" in text:
        simpler = _TABS_AFTER_TEXT.sub(lambda found: " " * len(found[0]), simpler)
    events: Iterator[Any] = yaml.parse(simpler)
    return events
