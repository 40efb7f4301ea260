"""The keys of an entry of `providers`, and of `prices`."""

from typing import Annotated, Literal

from pydantic import Field

from flowengine.spec.fields import Model, Retries, key

Rate = Annotated[float, Field(ge=0)]
Api = Literal["anthropic", "openai-chat", "openai-responses", "bedrock", "vertex"]


class ProviderSpec(Model):
    api: Api = key("The wire protocol.", ...)
    base_url: str | None = key("The API's URL: with `/v1` for OpenAI, without for Anthropic.")
    api_key: str | None = key("The key, such as `{{ secrets.GATEWAY_KEY }}`.")
    headers: dict[str, str] = key("Additional request headers.", {})
    region: str | None = key("For `bedrock` and `vertex`: the cloud's region.")
    project: str | None = key("For `vertex`: the id of the Google Cloud project.")
    max_retries: Retries | None = key("Further tries of a request after a transient error.")


class PriceSpec(Model):
    input: Rate = key("US dollars per million input tokens.", ...)
    output: Rate = key("US dollars per million output tokens.", ...)
    cache_read: Rate | None = key("For cache reads; by default the same as `input`.")
    cache_write: Rate | None = key("For cache writes; by default 1.25 times `input`.")
