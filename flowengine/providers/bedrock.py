"""Anthropic's models on Amazon Bedrock, through InvokeModelWithResponseStream."""

import re
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from flowengine.providers.aws_credentials import AwsCredentials, profile_region, signed_headers
from flowengine.providers.base import Endpoint, ProviderError, Reply, Request, StreamState
from flowengine.providers.bedrock_errors import MODEL_FAULTS, bedrock_error
from flowengine.providers.bedrock_stream import AwsEventStream
from flowengine.providers.cloud import CloudMessages, checked_region, has_own_token
from flowengine.providers.credentials import Credential, shared
from flowengine.providers.transport import Post, Transport
from flowengine.values import Json, encode

_EXPIRED = re.compile("ExpiredToken|UnrecognizedClient|security token .* (expired|invalid)")
_PROFILE_PREFIX = re.compile(r"^[a-z-]+\.(?=anthropic\.)")


class Bedrock(CloudMessages):
    sampling_version = "bedrock-2023-05-31"

    def __init__(self, endpoint: Endpoint) -> None:
        region = checked_region(endpoint.region or profile_region(), "AWS_REGION", "us-east-1")
        url = endpoint.base_url or f"https://bedrock-runtime.{region}.amazonaws.com"
        if not has_own_token(endpoint):
            self.credentials = shared(AwsCredentials)
            endpoint = replace(endpoint, key_source="the AWS credentials and their permissions")
        headers = {name.lower(): value for name, value in endpoint.headers.items()}
        self._betas = headers.pop("anthropic-beta", "").replace(",", " ").split()
        super().__init__(replace(endpoint, base_url=url, region=region, headers=headers))

    async def send(self, transport: Transport, request: Request, stream: StreamState) -> Reply:
        try:
            return await super().send(transport, request, stream)
        except ProviderError as error:
            stream.billable |= error.status in MODEL_FAULTS
            raise

    def _stream_post(self, fields: Json, request: Request) -> Post:
        path = _path(request.model, "invoke-with-response-stream")
        return Post(self.endpoint, path, {}, self._body(fields, request), self._new_stream)

    def _new_stream(self) -> AwsEventStream:
        return AwsEventStream(lambda body: self._read_error(body, self.endpoint, 0, {}))

    def _count_posts(self, fields: Json, request: Request) -> list[Post]:
        thinking = fields.get("thinking")
        budget = thinking.get("budget_tokens") if isinstance(thinking, dict) else None
        invocation = self._body({"max_tokens": max(1024, (budget or 0) + 1), **fields}, request)
        body = encode({"input": {"invokeModel": {"body": b64encode(invocation).decode()}}})
        # If an inference profile cannot be counted, the model behind it may be.
        models = dict.fromkeys([request.model, _PROFILE_PREFIX.sub("", request.model)])
        return [Post(self.endpoint, _path(model, "count-tokens"), {}, body) for model in models]

    def _body(self, fields: Json, request: Request) -> bytes:
        fields = {name: value for name, value in fields.items() if name != "model"}
        if betas := list(dict.fromkeys([*self._betas, *request.betas])):
            fields.setdefault("anthropic_beta", betas)
        return super()._body(fields, request)

    def _authorization(self, post: Post, credential: Credential) -> Mapping[str, str]:
        headers = {"content-type": "application/json", **self.endpoint.headers}
        return signed_headers(credential, self.endpoint.region, str(post.url), headers, post.body)

    def _is_expired(self, error: ProviderError) -> bool:
        return error.status in (400, 401, 403) and bool(_EXPIRED.search(str(error)))

    def _read_error(
        self, body: Any, endpoint: Endpoint, status: int, headers: Mapping[str, str]
    ) -> ProviderError:
        return bedrock_error(self._without_secrets(body), endpoint, status, headers)


def _path(model: str, action: str) -> str:
    return f"/model/{quote(model, safe=':;')}/{action}"
