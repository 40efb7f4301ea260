"""A terminal with a redrawn frame at the bottom, and lines that scroll above it."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from rich.console import Console
from rich.live import Live
from rich.segment import Segment, Segments
from rich.style import Style

from flowengine.text import printable
from flowengine.views.styled import Line, fitted

_MAX_WIDTH = 120
_MAX_HELD = 10_000  # pieces, after which printing goes on even during a question
_MAX_LINE_LENGTH = 65_536
_END = b"\0flowengine: end of prints\0\n"


def _segments(lines: Iterable[Line]) -> Iterator[Segment]:
    for line in lines:
        yield from (Segment(text, Style.parse(style) if style else None) for text, style in line)
        yield Segment.line()


class Screen:
    """Thread-safe. Errors from a closed terminal are ignored."""

    def __init__(self, descriptor: int, captures_prints: bool = False) -> None:
        """`captures_prints`: what tools and their children write goes above the frame too."""
        self._descriptor = os.dup(descriptor)
        file = open(self._descriptor, "w", encoding="utf-8", errors="replace")  # noqa: SIM115
        self._console = Console(file=file, force_terminal=True, markup=False, highlight=False)
        self._captures_prints = captures_prints
        self._lock = threading.RLock()
        self._live: Live | None = None
        self._held: list[Segment] = []
        self._partial_line = b""  # a print's last line so far, such as a download's progress bar
        self._pipe: int | None = None
        self._outputs: dict[int, int] = {}
        self._drained = threading.Event()

    @property
    def size(self) -> tuple[int, int]:
        """The columns and rows that a frame may take."""
        columns = rows = 0
        with suppress(OSError):
            columns, rows = os.get_terminal_size(self._descriptor)
        self._console.size = columns, rows = columns or 80, rows or 24
        return min(columns - 1, _MAX_WIDTH), max(1, rows - 3)

    def log(self, lines: Iterable[Line]) -> None:
        """They appear with the next frame."""
        width = self.size[0]
        self._hold(_segments(fitted(line, width) for line in lines))

    def draw(self, frame: list[Line]) -> None:
        with self._lock, suppress(OSError):
            if self._live:
                width, partial = self.size[0], _as_shown(self._partial_line)
                lines = [[(partial, "dim")], *frame] if partial else frame
                segments = list(_segments(fitted(line, width) for line in lines))
                self._live.update(Segments(segments[:-1]))
                if self._held:
                    self._flush()
                else:
                    self._live.refresh()

    def open(self) -> None:
        with self._lock, suppress(OSError):
            # Windows' console streams cannot be pointed at a pipe, so there rich wraps them.
            wraps = self._captures_prints and os.name == "nt"
            self._live = Live(
                Segments([]),
                console=self._console,
                auto_refresh=False,
                transient=True,
                redirect_stdout=wraps,
                redirect_stderr=wraps,
            )
            self._live.start()
            self._console.show_cursor()  # A killed process could not bring it back.
            self._point_outputs(at_pipe=True)

    def close(self) -> None:
        """Take the frame away. Until `open`, logged lines and children's prints are held."""
        self._point_outputs(at_pipe=False)
        self._drain()
        with self._lock, suppress(OSError):
            live, self._live = self._live, None
            if live:
                live.stop()
            if self._partial_line:
                self._held += [Segment(_as_shown(self._partial_line)), Segment.line()]
                self._partial_line = b""
            self._flush()

    def _hold(self, segments: Iterable[Segment]) -> None:
        with self._lock, suppress(OSError):
            self._held += segments
            if len(self._held) > _MAX_HELD:
                self._flush()

    def _flush(self) -> None:
        held, self._held = self._held, []
        if held:
            self._console.print(Segments(held), end="", crop=False)

    @contextmanager
    def capturing(self) -> Iterator[None]:
        if self._captures_prints and os.name != "nt":
            source, self._pipe = os.pipe()
            self._outputs = {number: os.dup(number) for number in (1, 2)}
            threading.Thread(target=self._capture, args=(source,), daemon=True).start()
        try:
            yield
        finally:
            for number in (*self._outputs.values(), *filter(None, [self._pipe])):
                os.close(number)
            self._pipe, self._outputs = None, {}

    def _point_outputs(self, *, at_pipe: bool) -> None:
        for number, original in self._outputs.items():
            os.dup2(self._pipe if at_pipe and self._pipe else original, number)

    def _drain(self) -> None:
        """Wait until all that was printed so far has been read."""
        if self._pipe:
            self._drained.clear()
            os.write(self._pipe, _END)
            self._drained.wait(2)

    def _capture(self, source: int) -> None:
        with open(source, "rb", buffering=0) as pipe:
            while data := pipe.read(_MAX_LINE_LENGTH):
                with self._lock:
                    data = self._partial_line + data
                    *lines, self._partial_line = data.replace(_END, b"").split(b"\n")
                    if len(self._partial_line) > _MAX_LINE_LENGTH:
                        lines, self._partial_line = [*lines, self._partial_line], b""
                    for line in lines:
                        self._hold([Segment(_as_shown(line)), Segment.line()])
                    if self._pipe is None:  # A child that outlives the run still prints.
                        with suppress(OSError):
                            self._flush()
                if _END in data:
                    self._drained.set()


def _as_shown(line: bytes) -> str:
    """What a carriage return has overwritten is left out."""
    return printable(line.rstrip(b"\r").rpartition(b"\r")[2].decode(errors="replace"))
