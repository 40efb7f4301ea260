"""What Bedrock and Vertex share: Anthropic's messages, behind credentials that expire."""

import json
import re
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from flowengine.errors import Invalid
from flowengine.providers.anthropic import Messages, body_of, counted_fields, request_fields
from flowengine.providers.base import Endpoint, ProviderError, Reply, Request, StreamState
from flowengine.providers.cache_markers import with_tail_on_a_block
from flowengine.providers.credentials import Credential, CredentialSource
from flowengine.providers.errors import api_error
from flowengine.providers.transport import Post, Transport
from flowengine.values import Json

API_VERSION = "2026-10-21"
_SAMPLING = ("temperature", "top_p", "top_k")


class CloudMessages(Messages):
    #: The version before API_VERSION, which refuses every sampling parameter.
    sampling_version: str
    #: None if the endpoint has a token of its own.
    credentials: CredentialSource | None = None

    @abstractmethod
    def _stream_post(self, fields: Json, request: Request) -> Post: ...

    @abstractmethod
    def _count_posts(self, fields: Json, request: Request) -> list[Post]:
        """The ways to ask, in order."""

    @abstractmethod
    def _authorization(self, post: Post, credential: Credential) -> Mapping[str, str]: ...

    @abstractmethod
    def _is_expired(self, error: ProviderError) -> bool:
        """Whether newer credentials could help."""

    @property
    def secrets(self) -> Mapping[str, str]:
        return self.credentials.secrets if self.credentials else {}

    async def prepare(self) -> None:
        try:
            await self._credential()
        except ProviderError as error:
            if not error.retryable:  # Else the call tries again, and may fall back.
                raise Invalid(str(error)) from None

    async def send(self, transport: Transport, request: Request, stream: StreamState) -> Reply:
        # Some models refuse a marker at the top level here. All take one on a block.
        request = replace(request, marks=with_tail_on_a_block(request.marks, request.messages))
        post = self._stream_post(request_fields(request), request)
        credential = await self._credential()
        try:
            reply = await self._receive(transport, self._signed(post, credential), request, stream)
        except ProviderError as error:
            if self.credentials and self._is_expired(error):
                error.retryable = await self.credentials.renew(credential)
            raise
        if self.credentials:
            self.credentials.accepted()
        return reply

    async def count(self, transport: Transport, request: Request) -> int | None:
        try:
            credential = await self._credential()
        except ProviderError:
            return None
        for post in self._count_posts(counted_fields(request), request):
            if tokens := await transport.count(self._signed(post, credential)):
                return tokens
        return None

    async def _credential(self) -> Credential:
        return await self.credentials.get() if self.credentials else {}

    def _signed(self, post: Post, credential: Credential) -> Post:
        headers = dict(post.headers)
        if credential:
            headers |= self._authorization(post, credential)
        elif self.endpoint.api_key:
            headers["authorization"] = f"Bearer {self.endpoint.api_key}"
        return post._replace(headers=headers, read_error=self._read_error)

    def _body(self, fields: Json, request: Request) -> bytes:
        version = self.sampling_version if fields.keys() & _SAMPLING else API_VERSION
        return body_of({"anthropic_version": version, **fields}, self._messages(request))

    def _read_error(
        self, body: Any, endpoint: Endpoint, status: int, headers: Mapping[str, str]
    ) -> ProviderError:
        return api_error(self._without_secrets(body), endpoint, status, headers)

    def _without_secrets(self, body: Any) -> Any:
        """AWS quotes long tokens in errors, and one that is cut short escapes the scrubber."""
        text = json.dumps(body)
        for secret, name in {self.endpoint.api_key or "": "api_key", **self.secrets}.items():
            if len(secret) >= 16:
                text = text.replace(json.dumps(secret)[1:-1], f"[secret {name}]")
        return json.loads(text)


def has_own_token(endpoint: Endpoint) -> bool:
    has_header = any(name.lower() == "authorization" for name in endpoint.headers)
    return bool(endpoint.api_key) or has_header


def checked_region(region: str, variable: str, example: str) -> str:
    """It becomes part of a host's name. Raises Invalid."""
    if not re.fullmatch(r"[a-z0-9-]+", region):
        problem = f"`{region}` is not a region" if region else "no region is set"
        hint = (
            f"Set {variable}, or `region` in an entry of `providers`, to one such as `{example}`."
        )
        raise Invalid(f"{problem}. {hint}")
    return region
