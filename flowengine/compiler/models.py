"""`model`, `models`, `providers` and `prices`."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import field, replace
from functools import cache, partial

from flowengine.compiler.model_flags import ModelFlags
from flowengine.compiler.names import Names, Reads
from flowengine.compiler.plan import DeclaredProvider, Model
from flowengine.compiler.values import Values
from flowengine.providers.prices import Price, Rates
from flowengine.providers.routes import BUILT_IN, route
from flowengine.records import record
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.nodes import YamlNode
from flowengine.spec.overrides import typed_value
from flowengine.spec.parse import parse
from flowengine.spec.source import Files, Place, Source
from flowengine.text import nearest, suggest

MAX_FALLBACKS = 16
_FLAG = "--model"
_FAMILIES = ("opus", "sonnet", "haiku", "fable", "mythos")


def _misspelt(model: str) -> str | None:
    """Corrects only a near miss, since new model families appear."""
    family = "".join(model.split("-")[1:2])
    close = family not in _FAMILIES and nearest(family, _FAMILIES, cutoff=0.8)
    return model.replace(family, close, 1) if close else None


def _flag_node(text: str) -> YamlNode:
    place = Place(Source(_FLAG, text), 0, len(text))
    return YamlNode(typed_value(text, place), place)


@record()
class Models:
    """A file's models. A sub-workflow starts from those of the file that first uses it."""

    files: Files
    problems: Diagnostics
    flags: ModelFlags
    default: YamlNode | None = None
    named: dict[str, YamlNode] = field(default_factory=dict)
    #: An imported one is compiled once a model needs it, so that the others need no variable.
    providers: dict[str, Callable[[], DeclaredProvider | None]] = field(default_factory=dict)
    prices: dict[str, Price] = field(default_factory=dict)
    #: Of all files.
    used_providers: set[str] = field(default_factory=set)
    known_names: set[str] = field(default_factory=set)

    def within(
        self,
        root: YamlNode,
        values: Values,
        names: Names,
        key_reads: Reads,
        imported_providers: Collection[str],
    ) -> "Models":
        """A copy that includes what the file at `root` declares."""
        providers, prices = dict(self.providers), dict(self.prices)
        for name, node in (root / "providers").entries():
            key_names = replace(names, reads=key_reads)
            from flowengine.compiler.providers import compile_provider

            providers[name] = cache(partial(compile_provider, node, values, names, key_names))
            if name not in imported_providers:
                providers[name]()
        for name, node in (root / "prices").entries():
            from flowengine.spec.providers import PriceSpec

            if price := parse(PriceSpec, node, self.problems):
                prices[name] = Price(((0, Rates.of(**price.model_dump())),))
        own = dict((root / "models").entries())
        self.known_names.update(own)
        default = root / "model" if (root / "model").value is not None else self.default
        found = replace(
            self, default=default, named=self.named | own, providers=providers, prices=prices
        )
        for name, node in own.items():
            if name not in self.flags.named and node.key.source is root.key.source:
                for leaf in found._leaves(node, (name,)):
                    found._is_served(leaf)
        return found

    def check_flags(self) -> None:
        for name, model in self.flags.named.items():
            if name not in self.known_names:
                hint = suggest(name, sorted(self.known_names), "entries of `models`")
                self.problems.error(
                    _flag_node(f"{name}={model}").place, f"`models` has no `{name}`", hint
                )

    def resolve(self, own: YamlNode | None, agent: YamlNode) -> list[Model]:
        """In the order of fallback. Empty if that is reported as wrong."""
        for_all = self.flags.for_all
        node = own or self.default if for_all is None else _flag_node(for_all)
        if node is None:
            hint = "add `model: claude-sonnet-4-6` at the top, or pass `--model`"
            self.problems.error(agent.key, "no model is named for this agent", hint)
            return []
        errors, found = self.problems.errors, dict[str, Model]()
        for count, leaf in enumerate(self._leaves(node, ()), 1):
            if count > MAX_FALLBACKS:
                message = f"this names more than the limit of {MAX_FALLBACKS} models"
                self.problems.error(node.place, message, "shorten the list")
                break
            if model := self._model(leaf):
                found.setdefault(model.name, model)
        return list(found.values()) if self.problems.errors == errors else []

    def _leaves(self, node: YamlNode, path: tuple[str, ...]) -> Iterator[YamlNode]:
        """The real models that a name, a list or a list of names stands for."""
        if node.value in (None, []) or isinstance(node.value, dict):
            hint = "write a model's name, or a list of them in the order of fallback"
            self.problems.error(node.key, "this names no model", hint)
        elif isinstance(node.value, list):
            for child in node.children():
                yield from self._leaves(child, path)
        elif (name := str(node.value).strip()) not in self.named:
            yield node
        elif name in path:
            if route(name, self.providers):  # as in `local: [local, claude-…]`
                yield node
            else:
                message = f"models name each other in a cycle: {' -> '.join([*path, name])}"
                self.problems.error(node.place, message, "name a real model")
        else:
            given = self.flags.named.get(name)
            entry = self.named[name] if given is None else _flag_node(given)
            yield from self._leaves(entry, (*path, name))

    def _is_served(self, node: YamlNode) -> bool:
        name = str(node.value).strip()
        if route(name, self.providers) is None or "{{" in name:
            message = f"no provider serves the model `{name}`"
            self.problems.error(node.place, message, self._hint(name))
            return False
        return True

    def _model(self, node: YamlNode) -> Model | None:
        name = str(node.value).strip()
        if not (self._is_served(node) and (found := route(name, self.providers))):
            return None
        provider = None
        if found.provider in self.providers:
            self.used_providers.add(found.provider)
            if (provider := self.providers[found.provider]()) is None:
                return None
        if provider is None and found.provider == "local" and found.model:
            file = self.files.written_in(node.place, "")
            path = self.files.path(self.files.beside(file, found.model))
            if not self.files.offline and path.is_file():
                found = found._replace(model=str(path))
        price = self.prices.get(name) or self.prices.get(found.model)
        is_claude = found.provider in ("anthropic", "bedrock", "vertex") and not provider
        if is_claude and (close := _misspelt(name)):
            self.problems.warn(node.place, f"unknown model `{name}`", f"did you mean `{close}`?")
        return Model(name, found, provider, price, node.place)

    def _hint(self, name: str) -> str:
        prefix, slash, rest = name.partition("/")
        if "{{" in name:
            return "`model` takes no template; pass `--model` to choose one for a run"
        if close := nearest(name, self.named):
            return f"did you mean `{close}`?"
        if name.lower().startswith("claude"):
            return "Anthropic's models are written like `claude-sonnet-4-6`"
        if slash and (close := nearest(prefix, [*self.providers, *BUILT_IN])):
            return f"did you mean `{close}/{rest}`?"
        if re.match(r"gpt|o\d", name):
            return f"did you mean `openai/{name}`?"
        return "write `claude-…`, `local`, `openai/…`, `ollama/…`, or `NAME/…` with `providers`"
