"""Lines of styled text for a terminal. Nothing here reads markup, so text stays text."""

from collections.abc import Iterable, Iterator, Sequence

from flowengine.text import printable

#: A text and its style: words such as `bold`, `dim` and a colour. Texts hold no line break.
Span = tuple[str, str]
Line = list[Span]

_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "blue": 34, "cyan": 36}
_MIN_COLUMN = 8


def plain(*texts: str) -> list[Span]:
    return [(text, "") for text in texts]


def _safe(text: str) -> str:
    return text if text.isprintable() else printable(text).replace("\n", " ").expandtabs(4)


def cells(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def width_of(line: Line) -> int:
    return sum(cells(_safe(text)) for text, _ in line)


def _head(text: str, width: int) -> str:
    text = text[:width]
    while (excess := cells(text) - width) > 0:
        text = text[: -max(1, excess // 2)]
    return text


def fitted(line: Line, width: int, *, pad: bool = False) -> Line:
    """Cut to a width, with `…` where something is left out."""
    line = [(_safe(text[: width * 4 + 1]), style) for text, style in line]
    if width_of(line) > width:
        kept, room = [], max(0, width - 1)
        for text, style in line:
            kept.append((head := _head(text, room), style))
            room -= cells(head)
            if head != text:
                break
        line = [*kept, ("…", "dim")]
    return [*line, (" " * (width - width_of(line)), "")] if pad else line


def wrapped(text: str, width: int | None) -> Iterator[str]:
    """The lines of a text, broken at spaces where they can be. A width of None wraps nothing."""
    for line in printable(text).expandtabs(4).split("\n"):
        start = 0
        while width and (head := _head(line[start : start + width], max(2, width))):
            if start + len(head) == len(line):
                break
            space = line.rfind(" ", start + len(head) // 2, start + len(head) + 1)
            yield line[start:space] if space > start else head
            start = space + 1 if space > start else start + len(head)
        yield line[start:]


def block(text: str, width: int | None, indent: str = "  ", style: str = "") -> Iterator[Line]:
    for line in wrapped(text, width and max(_MIN_COLUMN, width - len(indent))):
        yield [(indent, "dim"), (line, style)]


def table(head: Sequence[str], rows: Iterable[Sequence[Span]], width: int | None) -> list[Line]:
    """A heading that begins with `>` is right-aligned. If the table is too wide, columns whose
    headings end with `~` shrink, and those that end with `?` are dropped, the last first."""
    grid = [[(name.strip(">~?"), "dim") for name in head], *rows]
    sizes = {n: max(width_of([row[n]]) for row in grid) for n in range(len(head))}

    def excess() -> int:
        return sum(sizes.values()) + 2 * (len(sizes) - 1) - width if width else 0

    def squeeze(minimum: int) -> None:
        for n in sizes:
            if head[n].endswith("~") and excess() > 0:
                sizes[n] = max(min(minimum, sizes[n]), sizes[n] - excess())

    squeeze(3 * _MIN_COLUMN)
    for n in reversed(range(len(head))):
        if head[n].endswith("?") and excess() > 0:
            del sizes[n]
    squeeze(_MIN_COLUMN)
    lines = []
    for row in grid:
        line: Line = []
        for n, size in sizes.items():
            cell = fitted([row[n]], size)
            gap = (" " * (size - width_of(cell)), "")
            line += [gap, *cell] if head[n].startswith(">") else [*cell, gap]
            line.append(("  ", ""))
        lines.append(line[:-1])
    return lines


def rendered(line: Line, colour: bool) -> str:
    """Every printed line passes through here, so this is where control codes are escaped."""
    pieces = []
    for text, style in line:
        codes = ";".join(str(_CODES[word]) for word in style.split()) if colour else ""
        pieces.append(f"\x1b[{codes}m{_safe(text)}\x1b[0m" if codes and text else _safe(text))
    return "".join(pieces).rstrip(" ")
