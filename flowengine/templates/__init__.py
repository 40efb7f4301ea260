"""Templates over JSON values. Only what the author wrote is ever rendered."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from flowengine.spec.source import Place
from flowengine.values import as_text, children_of, type_name

Variables = Mapping[str, Any]


def _has_markup(text: str) -> bool:
    """A shell's `${#list}` opens no comment."""
    return "{{" in text or "{%" in text or "#}" in text.replace("${#", "").partition("{#")[2]


class RenderError(Exception):
    def __init__(self, place: Place, message: str) -> None:
        super().__init__(f"{place}: {message}")
        self.place, self.message = place, message


class Absent(RenderError):
    """The template read a missing key or item."""


class Template:
    """One string of a file. Jinja is imported only for one that holds markup."""

    __slots__ = ("is_literal", "place", "source")

    def __init__(self, source: str, place: Place) -> None:
        self.source, self.place = source, place
        self.is_literal = not _has_markup(source)

    def value(self, variables: Variables) -> Any:
        """A string that is one expression keeps its type."""
        return self._render(variables, typed=True)

    def text(self, variables: Variables) -> str:
        return as_text(self._render(variables, typed=False))

    @property
    def parts(self) -> "Sequence[Template]":
        return [self]

    def condition(self, variables: Variables) -> bool:
        value = self.value(variables)
        if not isinstance(value, bool):
            message = f"a condition must be true or false, but this is {type_name(value)}"
            raise RenderError(self.place, message)
        return value

    def _render(self, variables: Variables, typed: bool) -> Any:
        if self.is_literal:
            return self.source
        from flowengine.templates.sandbox import render

        try:
            return render(self.source, variables, typed)
        except Exception as error:  # A filter may raise anything for the data that it is given.
            raise self.failure(error) from None

    def failure(self, error: Exception) -> RenderError:
        from jinja2 import UndefinedError

        kind = Absent if isinstance(error, UndefinedError) else RenderError
        return kind(self.place, f"the template failed: {error}")


class Joined(Template):
    """A prompt that is written as a list. Its parts are joined by blank lines."""

    __slots__ = ("_parts",)

    def __init__(self, parts: Sequence[Template], place: Place) -> None:
        super().__init__("\n\n".join(part.source for part in parts), place)
        self._parts = parts

    @property
    def parts(self) -> Sequence[Template]:
        return self._parts

    def _render(self, variables: Variables, typed: bool) -> str:
        texts = (part.text(variables).strip("\n") for part in self._parts)
        return "\n\n".join(text for text in texts if text.strip())


def holds(condition: Template | bool, variables: Variables) -> bool:
    return condition if isinstance(condition, bool) else condition.condition(variables)


def render_tree(tree: Any, variables: Variables) -> Any:
    """A value of the file, with each Template in it replaced by its rendered value."""
    if isinstance(tree, Template):
        return tree.value(variables)
    if isinstance(tree, dict):
        return {name: render_tree(child, variables) for name, child in tree.items()}
    if isinstance(tree, list):
        return [render_tree(child, variables) for child in tree]
    return tree


def templates_in(tree: Any) -> Iterator[Template]:
    if isinstance(tree, Template):
        yield tree
    for child in children_of(tree):
        yield from templates_in(child)
