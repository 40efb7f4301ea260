"""Names for the items of a `for_each`. A trace holds no item, but it holds what each was asked."""

from os.path import commonprefix

from flowengine.text import one_line
from flowengine.values import as_text
from flowengine.views import wording
from flowengine.views.tree import Node, Tree

_WIDTH = 60


def item_names(tree: Tree) -> dict[str, str]:
    """By address: the words in which an item's first prompt or call differs from the others'."""
    names: dict[str, str] = {}
    for step in tree.nodes.values():
        items = (child for child in step.children if child.kind == "item")
        texts = {item.at: words for item in items if (words := _first_text(item).split())}
        if not texts:
            continue
        head = tail = 0
        if len(texts) > 1:
            head = _shared(list(texts.values()))
            if all(len(words) == head for words in texts.values()):
                continue
            tail = _shared([words[head:][::-1] for words in texts.values()])
        for at, words in texts.items():
            own = words[head : len(words) - tail] or words
            names[at] = one_line(" ".join(own[:_WIDTH]).rstrip(".,:;?!"), _WIDTH)
    return names


def _shared(texts: list[list[str]]) -> int:
    return len(commonprefix(texts))  # noqa: RUF071 (words, not paths)


def _first_text(item: Node) -> str:
    for node in item.walk():
        if node.prompts:
            return as_text(node.prompts[0]["text"])
        if node.arguments:
            return wording.pairs(node.arguments)
        if node.waiting and node.waiting.question:
            return node.waiting.question
    return "" if item.output is None else as_text(item.output)
