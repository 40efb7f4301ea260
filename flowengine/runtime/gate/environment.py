"""What lies beyond the gate: servers, the environment, and a person."""

import os
import re
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from flowengine.bindings.base import Resources
from flowengine.compiler.plan import CREDENTIALS, Model, Plan
from flowengine.errors import Invalid
from flowengine.providers import provider_for
from flowengine.providers.base import Endpoint
from flowengine.providers.cloud_names import CLOUDS
from flowengine.providers.retries import RateLimiter
from flowengine.providers.routes import (
    DEFAULT_URLS,
    built_in_endpoint,
    check_endpoint,
    with_cloud_variables,
)
from flowengine.runtime.gate.credentials import find_credentials, is_hidden, without_credentials
from flowengine.runtime.gate.input_fields import with_texts
from flowengine.runtime.gate.scrub import Scrubber, placeholder
from flowengine.settings import idle_timeout
from flowengine.spec.credentials import REDACTED, Setting
from flowengine.spec.diagnostics import Diagnostics
from flowengine.templates import RenderError, Template
from flowengine.values import Json

if TYPE_CHECKING:
    from flowengine.providers.dispatch import Dispatcher
    from flowengine.providers.provider import Provider
    from flowengine.providers.transport import Transport


class Connections:
    """What the runs of one event loop may share. Close it with `aclose`."""

    def __init__(self, new_limiter: Callable[[], RateLimiter] = RateLimiter) -> None:
        self.resources = Resources()
        self._new_limiter = new_limiter
        self.limiters: dict[tuple[str, ...], RateLimiter] = {}  # by endpoint and model
        self._transport: Transport | None = None

    @property
    def transport(self) -> "Transport":
        if self._transport is None:
            from flowengine.providers.transport import Transport

            self._transport = Transport()
        return self._transport

    def limiter(self, provider: "Provider", model: Model) -> RateLimiter:
        at = provider.endpoint
        if (key := (at.base_url, at.region, at.project, model.route.model)) not in self.limiters:
            self.limiters[key] = self._new_limiter()
        return self.limiters[key]

    async def aclose(self) -> None:
        await self.resources.aclose()
        if self._transport:
            await self._transport.aclose()


class Environment:
    """A run's variables, secrets and providers. Raises Invalid if one that it needs is missing."""

    deps: object = None  # of a Python program, for its tools
    dispatcher: "Dispatcher | None" = None

    def __init__(
        self,
        plan: Plan,
        recorded: Mapping[str, str | None],
        inputs: Json | None = None,
        *,
        tools: bool = True,
        models: bool = True,
        unneeded: Collection[str] = (),
    ) -> None:
        """`tools` and `models`: whether the run will call them. `unneeded` may be unset."""
        idle_timeout()  # A malformed one is refused now, and not at the first call.
        problems, inputs, is_live = Diagnostics(), inputs or {}, tools or models
        # What was unset stays unset, unless an edit has made it necessary.
        kept = {
            name: recorded[name]
            for name, needed in plan.env.items()
            if name in recorded and (recorded[name] is not None or not needed)
        }
        self.to_record = {**dict.fromkeys(plan.env), **_read(plan.env), **kept}
        #: As tools and providers see it. What the trace hides is read afresh.
        self.tool_env = {name: value for name, value in self.to_record.items() if value is not None}
        for name, value in kept.items():
            if is_live and is_hidden(name, value) and name not in unneeded:
                del self.tool_env[name]
                self.tool_env |= _read([name])
        #: As tools see them.
        self.tool_inputs = dict(inputs)
        for name, value in inputs.items():
            if tools and is_hidden(name, value):
                self.tool_inputs[name] = with_texts(
                    name, value, partial(_given_again, plan, problems)
                )
        self.secrets = _read(plan.secrets)
        for name, place in plan.env.items():
            value = self.tool_env.get(name, "")
            if value.encode(errors="replace").decode() != value:
                raise Invalid(f"The environment variable {name} is not UTF-8 text. Convert it.")
            if place and name not in self.tool_env and name not in unneeded:
                hint = "set it, pass `--env-file`, or add `| default(…)`"
                problems.error(place, f"the environment variable `{name}` is not set", hint)
        for name, place in plan.secrets.items():
            if tools and not self.secrets.get(name) and name not in unneeded:
                hint = "set it in the environment, or pass `--env-file`"
                problems.error(place, f"the secret `{name}` is not set", hint)

        keys = _read(plan.key_env)
        real = {"env": self.tool_env | keys, "inputs": self.tool_inputs, "secrets": self.secrets}
        found = find_credentials(plan, real)
        # What is recorded already stands as it is, since requests were made from it.
        fresh = {name: value for name, value in self.tool_env.items() if name not in kept}
        self.to_record |= without_credentials(plan, "env", fresh)
        #: As steps see it.
        self.env = {name: value for name, value in self.to_record.items() if value is not None}
        for literal, node in found.literals:
            if is_live and literal == REDACTED:
                hint = f"put it back into the file, or pass `--set {node.dotted}=…`"
                message = "a trace holds no credential, and this one is gone"
                problems.error(node.place, message, hint)
        problems.raise_errors()

        self._providers = _providers_for(plan, real) if models else {}
        self.providers = list(dict.fromkeys(self._providers.values()))
        keys |= {p.endpoint.key_source.strip("`"): p.endpoint.api_key or "" for p in self.providers}
        for name, key in (keys | _read(CREDENTIALS)).items():
            found.add(name, key)
        for provider in self.providers:
            found.add_logins("password", provider.endpoint.base_url)
            for name, value in provider.endpoint.headers.items():
                for literal in Setting(("providers", "headers", name), value).literals():
                    found.add(name, literal)
        found.secrets.pop(REDACTED, None)
        listed = _read(plan.listed_secrets)  # A function may read one that no setting names.
        self._known = found.secrets | {text: name for name, text in listed.items()}
        self._scrub = Scrubber(self._known)
        self.secrets |= {name: placeholder(name) for name in unneeded if name in plan.secrets}

    @property
    def scrub(self) -> Scrubber:
        """It also knows the credentials that providers have fetched so far."""
        for provider in self.providers:
            if not (fetched := provider.secrets).keys() <= self._known.keys():
                self._known = {**fetched, **self._known}
                self._scrub = Scrubber(self._known)
        return self._scrub

    def provider(self, model: Model) -> "Provider":
        return self._providers[model]


def _given_again(plan: Plan, problems: Diagnostics, name: str, recorded: str) -> str:
    if not is_hidden(name, recorded):
        return recorded
    variable = "FLOW_INPUT_" + re.sub(r"\W", "_", name).upper()
    if not os.environ.get(variable):
        message = f"the input `{name}` holds a credential, so the trace does not hold it"
        hint = f"give it again, in the environment variable {variable}"
        problems.error((plan.root.node / "inputs" / name.partition(".")[0]).key, message, hint)
    return os.environ.get(variable, "")


def _providers_for(plan: Plan, variables: Mapping[str, Any]) -> dict[Model, "Provider"]:
    problems, providers = Diagnostics(), {}
    shared: dict[object, Provider] = {}
    for model in plan.models:
        kind = model.route, id(model.provider)
        try:
            shared[kind] = shared.get(kind) or _provider(model, variables)
            providers[model] = shared[kind]
        except RenderError as error:
            problems.error(error.place, error.message, "set the variable that it reads")
    problems.raise_errors()
    return providers


def _provider(model: Model, variables: Mapping[str, Any]) -> "Provider":
    endpoint = _endpoint(model, variables)
    try:
        return provider_for(endpoint)
    except Invalid as error:
        if endpoint.api not in CLOUDS:
            raise
        raise Invalid(f"Cannot use {model.name}: {error}") from None


def _read(names: Collection[str]) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}


def _endpoint(model: Model, variables: Mapping[str, Any]) -> Endpoint:
    def text(template: Template | None) -> str:
        return template.text(variables).strip() if template else ""

    if (declared := model.provider) is None:
        endpoint = built_in_endpoint(model.route, os.environ)
    else:
        default_url = DEFAULT_URLS.get(declared.api, "")
        endpoint = Endpoint(
            declared.api,
            declared.base_url.text(variables) if declared.base_url else default_url,
            text(declared.api_key) or None,
            {name: text(value) for name, value in declared.headers.items()},
            f"`providers.{model.route.provider}.api_key`",
            region=text(declared.region),
            project=text(declared.project),
        )
        if declared.api in CLOUDS:
            endpoint = with_cloud_variables(endpoint, os.environ)
    check_endpoint(endpoint)
    return endpoint
