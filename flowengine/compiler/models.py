"""`model`, `providers` and `prices`."""

import re
from dataclasses import dataclass, field, replace

from flowengine.compiler.names import Names, Reads
from flowengine.compiler.plan import DeclaredProvider, Model
from flowengine.compiler.providers import compile_provider
from flowengine.compiler.values import Values
from flowengine.providers.prices import Price, Rates
from flowengine.providers.routes import BUILT_IN, route
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.nodes import YamlNode
from flowengine.spec.parse import parse
from flowengine.spec.providers import PriceSpec
from flowengine.spec.source import Files
from flowengine.text import nearest

_FAMILIES = ("opus", "sonnet", "haiku", "fable", "mythos")


def _misspelt(model: str) -> str | None:
    """Corrects only a near miss, since new model families appear."""
    family = "".join(model.split("-")[1:2])
    close = family not in _FAMILIES and nearest(family, _FAMILIES, cutoff=0.8)
    return model.replace(family, close, 1) if close else None


@dataclass
class Models:
    """A file's models. A sub-workflow starts from those of the file that first uses it."""

    files: Files
    problems: Diagnostics
    forced: YamlNode | None  # --model
    default: YamlNode | None = None
    providers: dict[str, DeclaredProvider | None] = field(default_factory=dict)
    prices: dict[str, Price] = field(default_factory=dict)

    def within(self, root: YamlNode, values: Values, names: Names, key_reads: Reads) -> "Models":
        """A copy that includes what the file at `root` declares."""
        providers, prices = dict(self.providers), dict(self.prices)
        for name, node in (root / "providers").entries():
            providers[name] = compile_provider(node, values, names, replace(names, reads=key_reads))
        for name, node in (root / "prices").entries():
            if price := parse(PriceSpec, node, self.problems):
                prices[name] = Price(((0, Rates.of(**price.model_dump())),))
        default = root / "model" if (root / "model").value is not None else self.default
        return replace(self, default=default, providers=providers, prices=prices)

    def resolve(self, own: YamlNode | None, agent: YamlNode) -> Model | None:
        node = self.forced or own or self.default
        if node is None:
            hint = "add `model: claude-sonnet-4-6` at the top, or pass `--model`"
            self.problems.error(agent.key, "no model is named for this agent", hint)
            return None
        name = str(node.value).strip()
        found = route(name, self.providers)
        if found is None or "{{" in name:
            message = f"no provider serves the model `{name}`"
            self.problems.error(node.place, message, self._hint(name))
            return None
        provider = self.providers.get(found.provider)
        if provider is None and found.provider in self.providers:
            return None
        if provider is None and found.provider == "local" and found.model:
            file = "" if node is self.forced else node.place.source.name
            path = self.files.path(self.files.beside(file, found.model))
            if not self.files.offline and path.is_file():
                found = found._replace(model=str(path))
        price = self.prices.get(name) or self.prices.get(found.model)
        if found.provider == "anthropic" and not provider and (close := _misspelt(found.model)):
            self.problems.warn(node.place, f"unknown model `{name}`", f"did you mean `{close}`?")
        return Model(name, found, provider, price, node.place)

    def _hint(self, name: str) -> str:
        prefix, slash, rest = name.partition("/")
        if "{{" in name:
            return "`model` takes no template; pass `--model` to choose one for a run"
        if name.lower().startswith("claude"):
            return "Anthropic's models are written like `claude-sonnet-4-6`"
        if slash and (close := nearest(prefix, [*self.providers, *BUILT_IN])):
            return f"did you mean `{close}/{rest}`?"
        if re.match(r"gpt|o\d", name):
            return f"did you mean `openai/{name}`?"
        return "write `claude-…`, `local`, `openai/…`, `ollama/…`, or `NAME/…` with `providers`"
