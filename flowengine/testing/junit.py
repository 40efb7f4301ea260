"""JUnit XML, with a suite for each file."""

import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from flowengine.errors import Invalid
from flowengine.text import printable

_COUNTED = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


class Junit:
    def __init__(self, name: str) -> None:
        self._root, self._suites = Element("testsuites", name=name), dict[str, Element]()

    def add_case(self, file: str, name: str, seconds: float = 0.0, line: int = 1) -> Element:
        if file not in self._suites:
            self._suites[file] = SubElement(self._root, "testsuite", name=file)
        where = {"classname": file, "file": file, "line": str(line)}
        return SubElement(self._suites[file], "testcase", where, name=name, time=f"{seconds:.3f}")

    def add_invalid(self, file: str, error: Invalid) -> None:
        problem = SubElement(self.add_case(file, "the file is valid"), "error", type="invalid")
        problem.set("message", str(error).partition("\n")[0])
        problem.text = str(error)

    def as_bytes(self) -> bytes:
        for group in (self._root, *self._suites.values()):
            for name, tag in _COUNTED.items():
                group.set(name, str(len(list(group.iter(tag)))))
            seconds = sum(float(element.attrib["time"]) for element in group.iter("testcase"))
            group.set("time", f"{seconds:.3f}")
        indent(self._root)
        text = printable(tostring(self._root, "unicode"))
        text = re.sub("[\ufffe\uffff]", "?", text)  # XML has neither.
        return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n'.encode()
