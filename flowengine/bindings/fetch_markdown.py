"""A web page as Markdown."""

import time
from typing import Any
from urllib.parse import urljoin

from bs4 import BeautifulSoup, ParserRejectedMarkup, Tag
from markdownify import MarkdownConverter

from flowengine.bindings.base import ToolError
from flowengine.text import one_line

_MAX_DEPTH = 200  # markdownify recurses, with three frames a level.
_UNSEEN = ["script", "style", "template", "svg"]
#: HTML lets these end tags be left out, and Python's parser would nest each element in the last.
_ENDS = {
    "p": ("p",),
    "li": ("p", "li"),
    "option": ("option",),
    "tr": ("p", "td", "th", "tr"),
    **dict.fromkeys(("td", "th"), ("p", "td", "th")),
    **dict.fromkeys(("dt", "dd"), ("p", "dt", "dd")),
}


class _Page(BeautifulSoup):
    def handle_starttag(self, name: str, *arguments: Any, **options: Any) -> Tag | None:
        while (innermost := self.tagStack[-1].name) in _ENDS.get(name, ()):
            self.handle_endtag(innermost)
        if len(self.tagStack) > _MAX_DEPTH:
            raise ToolError(f"The page nests its elements deeper than the limit of {_MAX_DEPTH}.")
        return super().handle_starttag(name, *arguments, **options)


class _Converter(MarkdownConverter):
    def __init__(self, deadline: float) -> None:
        super().__init__(heading_style="atx", escape_underscores=False, escape_asterisks=False)
        self._deadline = deadline

    def process_text(self, *arguments: Any, **options: Any) -> Any:
        if time.monotonic() > self._deadline:  # A timeout cannot cancel a thread.
            raise ToolError("The page took too long to convert. Ask for a smaller one.")
        return super().process_text(*arguments, **options)  # type: ignore[misc]


def _absolute(base: str, link: str) -> str:
    """Empty for what a model cannot follow."""
    try:
        url = urljoin(base, link.strip())
    except ValueError:
        return ""
    return "" if url.lower().startswith(("data:", "javascript:")) else url.replace(" ", "%20")


def as_markdown(html: str, url: str, deadline: float) -> str:
    if html.lstrip().startswith("<?xml"):
        html = html.partition("?>")[2]
    try:
        # The tag in front keeps bs4 from warning that a short page looks like a file name.
        page = _Page(f"<html>{html}", "html.parser")
    except ParserRejectedMarkup:
        raise ToolError("The page is not HTML that can be read.") from None
    for tag in page.find_all(_UNSEEN):
        tag.clear()
    if base := page.find("base", href=True):
        url = _absolute(url, str(base["href"])) or url
    for tag in page.find_all(True):
        for name in ("href", "src", "poster"):
            if name in tag.attrs:
                tag[name] = _absolute(url, str(tag[name]))
        if tag.name == "title":
            tag.name = "p"
    try:
        return str(_Converter(deadline).convert_soup(page)).strip()
    except ValueError as error:  # such as `colspan="²"`
        raise ToolError(f"The page cannot be converted: {one_line(str(error))}") from None
