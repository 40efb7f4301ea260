"""What lies beyond the gate: servers, the environment, and a person."""

import os
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any

from flowengine.bindings.base import Resources
from flowengine.compiler.plan import CREDENTIALS, Model, Plan
from flowengine.providers import provider_for
from flowengine.providers.base import Endpoint, Provider
from flowengine.providers.retries import Pacer
from flowengine.providers.routes import (
    DEFAULT_URLS,
    built_in_endpoint,
    check_endpoint,
)
from flowengine.runtime.scrub import Scrubber, placeholder
from flowengine.spec.diagnostics import Diagnostics
from flowengine.templates import RenderError
from flowengine.trace.events import Decided, Waiting

if TYPE_CHECKING:
    from flowengine.providers.transport import Transport

#: A shorter key is a stand-in such as `test`, and scrubbing it would spoil ordinary text.
_SHORTEST_REAL_KEY = 8


class Person:
    """Nobody: whatever needs a person waits for a resume."""

    is_there = False
    unsaid: str | None = None  # a message that waits for the agent to finish its answer

    async def decide(self, waiting: Waiting) -> Decided | None:
        return None

    async def next_message(self, answer: Any) -> str | None:
        """What follows a single agent's answer, which is None before the first message."""
        return None


class Connections:
    """What the runs of one event loop may share. Close it with `aclose`."""

    def __init__(self, new_pacer: Callable[[], Pacer] = Pacer) -> None:
        self.resources = Resources()
        self._new_pacer = new_pacer
        self._pacers: dict[str, Pacer] = {}
        self._transport: Transport | None = None

    @property
    def transport(self) -> "Transport":
        if self._transport is None:
            from flowengine.providers.transport import Transport

            self._transport = Transport()
        return self._transport

    def pacer(self, endpoint: Endpoint) -> Pacer:
        if endpoint.base_url not in self._pacers:
            self._pacers[endpoint.base_url] = self._new_pacer()
        return self._pacers[endpoint.base_url]

    async def aclose(self) -> None:
        await self.resources.aclose()
        if self._transport:
            await self._transport.aclose()


class Environment:
    """A run's variables, secrets and providers. Raises Invalid if one that it needs is missing."""

    def __init__(
        self,
        plan: Plan,
        recorded: Mapping[str, str | None],
        *,
        tools: bool = True,
        models: bool = True,
        unneeded: Collection[str] = (),
    ) -> None:
        """`tools` and `models`: whether the run will call them. `unneeded` may be unset."""
        # What was unset stays unset, unless an edit has made it necessary.
        kept = {
            name: recorded[name]
            for name, needed in plan.env.items()
            if name in recorded and (recorded[name] is not None or not needed)
        }
        self.to_record = {**dict.fromkeys(plan.env), **_read(plan.env), **kept}
        self.env = {name: value for name, value in self.to_record.items() if value is not None}
        self.secrets = _read(plan.secrets)
        keys = _read(plan.key_env)
        faults = Diagnostics()
        for name, place in plan.env.items():
            if place and name not in self.env and name not in unneeded:
                mend = "set it, pass `--env-file`, or add `| default(…)`"
                faults.error(place, f"the environment variable `{name}` is not set", mend)
        for name, place in plan.secrets.items():
            if tools and not self.secrets.get(name) and name not in unneeded:
                mend = "set it in the environment, or pass `--env-file`"
                faults.error(place, f"the secret `{name}` is not set", mend)
        faults.raise_errors()
        self._providers: dict[Model, Provider] = {}
        scope = {"env": {**self.env, **keys}, "secrets": self.secrets}
        shared: dict[object, Provider] = {}
        for model in (agent.model for agent in plan.agents if models):
            kind = model.route, id(model.provider)
            try:
                shared[kind] = shared.get(kind) or provider_for(_endpoint(model, scope))
                self._providers[model] = shared[kind]
            except RenderError as error:
                faults.error(error.place, error.message, "set the variable that it reads")
        faults.raise_errors()
        self.providers = list(shared.values())
        keys |= {p.endpoint.key_source.strip("`"): p.endpoint.api_key or "" for p in self.providers}
        keys |= _read(dict.fromkeys(CREDENTIALS))
        real_keys = {name: key for name, key in keys.items() if len(key) >= _SHORTEST_REAL_KEY}
        self.scrub = Scrubber(real_keys | self.secrets)
        self.secrets |= {name: placeholder(name) for name in unneeded if name in plan.secrets}

    def provider(self, model: Model) -> Provider:
        return self._providers[model]


def _read(names: Mapping[str, object]) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}


def _endpoint(model: Model, scope: Mapping[str, Any]) -> Endpoint:
    if (declared := model.provider) is None:
        endpoint = built_in_endpoint(model.route, os.environ)
    else:
        endpoint = Endpoint(
            declared.api,
            declared.base_url.text(scope) if declared.base_url else DEFAULT_URLS[declared.api],
            declared.api_key.text(scope).strip() if declared.api_key else None,
            {name: value.text(scope).strip() for name, value in declared.headers.items()},
            f"`providers.{model.route.provider}.api_key`",
        )
    check_endpoint(endpoint)
    return endpoint
