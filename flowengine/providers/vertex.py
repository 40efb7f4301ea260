"""Anthropic's models on Google's Vertex AI, through streamRawPredict."""

from collections.abc import Mapping
from dataclasses import replace
from urllib.parse import quote

from flowengine.errors import Invalid
from flowengine.extras import require_extra
from flowengine.providers.base import Endpoint, ProviderError, Reply, Request, StreamState
from flowengine.providers.cloud import CloudMessages, checked_region, has_own_token
from flowengine.providers.credentials import Credential, shared
from flowengine.providers.transport import Post, Transport
from flowengine.values import Json

_HOSTS = {
    "global": "aiplatform.googleapis.com",
    "us": "aiplatform.us.rep.googleapis.com",
    "eu": "aiplatform.eu.rep.googleapis.com",
}


class Vertex(CloudMessages):
    sampling_version = "vertex-2023-10-16"

    def __init__(self, endpoint: Endpoint) -> None:
        region, project = checked_region(endpoint.region, "CLOUD_ML_REGION", "global"), ""
        if not has_own_token(endpoint):
            for module in ("google.auth", "requests"):
                require_extra("google", module, "Vertex AI")
            from flowengine.providers.google_credentials import GoogleCredentials

            self.credentials = found = shared(GoogleCredentials)
            project = found.project or ""
            endpoint = replace(endpoint, key_source="the Google credentials and their permissions")
        if not (project := endpoint.project or project):
            hint = "Set ANTHROPIC_VERTEX_PROJECT_ID, or `project` in an entry of `providers`."
            raise Invalid(f"no project is set. {hint}")
        host = _HOSTS.get(region, f"{region}-aiplatform.googleapis.com")
        url = endpoint.base_url or f"https://{host}/v1"
        super().__init__(replace(endpoint, base_url=url, project=project))

    async def send(self, transport: Transport, request: Request, stream: StreamState) -> Reply:
        try:
            return await super().send(transport, request, stream)
        finally:
            if stream.usage:  # The price depends on it.
                stream.usage["region"] = self.endpoint.region

    def _stream_post(self, fields: Json, request: Request) -> Post:
        fields = {name: value for name, value in fields.items() if name != "model"}
        action = f"{quote(request.model, safe='@')}:streamRawPredict"
        return self._post(action, {**fields, "stream": True}, request)

    def _count_posts(self, fields: Json, request: Request) -> list[Post]:
        return [self._post("count-tokens:rawPredict", fields, request)]

    def _post(self, path: str, fields: Json, request: Request) -> Post:
        project, region = quote(self.endpoint.project, safe=":"), self.endpoint.region
        path = f"/projects/{project}/locations/{region}/publishers/anthropic/models/{path}"
        headers = {"anthropic-beta": ",".join(request.betas)} if request.betas else {}
        return Post(self.endpoint, path, headers, self._body(fields, request))

    def _authorization(self, post: Post, credential: Credential) -> Mapping[str, str]:
        (token,) = credential.values()
        return {"authorization": f"Bearer {token}"}

    def _is_expired(self, error: ProviderError) -> bool:
        return error.status == 401
