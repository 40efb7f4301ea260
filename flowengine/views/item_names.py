"""Names for the items of a `for_each`."""

from flowengine.text import common_length, one_line
from flowengine.values import as_text
from flowengine.views import wording
from flowengine.views.node import Node
from flowengine.views.tree import Tree

_WIDTH = 60


def item_names(tree: Tree) -> dict[str, str]:
    """By address. A short item is its own name, and a long one is named by what sets it apart.

    Where the trace holds too little of the items for that, their first prompts or calls stand in.
    """
    names: dict[str, str] = {}
    for step in tree.nodes.values():
        items = [child for child in step.children if child.kind == "item"]
        values = {item.at: item.item for item in items if item.item}
        if values and all(len(value) <= _WIDTH for value in values.values()):
            names |= values
        elif items:
            names |= _differences(values) or _differences({i.at: _first_text(i) for i in items})
    return names


def _differences(whole: dict[str, str]) -> dict[str, str]:
    """The words in which each text differs from the others; nothing if all are the same."""
    texts = {at: words for at, text in whole.items() if (words := text.split())}
    head = tail = 0
    if len(texts) > 1:
        head = common_length(list(texts.values()))
        if all(len(words) == head for words in texts.values()):
            return {}
        tail = common_length([words[head:][::-1] for words in texts.values()])
    own = {at: words[head : len(words) - tail] or words for at, words in texts.items()}
    return {at: one_line(" ".join(w[:_WIDTH]).rstrip(".,:;?!"), _WIDTH) for at, w in own.items()}


def _first_text(item: Node) -> str:
    for node in item.walk():
        if node.prompts:
            return as_text(node.prompts[0]["text"])
        if node.arguments:
            return wording.pairs(node.arguments)
        if node.waiting and node.waiting.question:
            return node.waiting.question
    return "" if item.output is None else as_text(item.output)
