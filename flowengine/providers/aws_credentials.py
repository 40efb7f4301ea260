"""AWS credentials and signatures, from botocore."""

from collections.abc import Mapping
from typing import Any

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import ReadOnlyCredentials, RefreshableCredentials
from botocore.exceptions import BotoCoreError, ClientError, HTTPClientError
from botocore.exceptions import ConnectionError as BotoConnectionError
from botocore.session import Session

from flowengine.errors import Invalid
from flowengine.providers.base import ProviderError
from flowengine.providers.credentials import Credential, CredentialSource, cause_of, has_cause

_PARTS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_HINT = (
    "Set AWS_BEARER_TOKEN_BEDROCK, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
    "or AWS_PROFILE after `aws sso login`"
)


def profile_region() -> str:
    """Raises Invalid."""
    try:
        return str(Session().get_config_variable("region") or "")
    except BotoCoreError as error:
        hint = "Check AWS_PROFILE and ~/.aws/config"
        raise Invalid(f"the AWS profile cannot be read: {cause_of(error)}. {hint}.") from None


def _find() -> Any:
    if (found := Session().get_credentials()) is None:
        raise LookupError("none were found")
    return found


class AwsCredentials(CredentialSource):
    cloud, variables = "AWS", ("AWS_",)

    def __init__(self) -> None:
        super().__init__()
        try:
            self._found = _find()
        except Exception as error:
            raise Invalid(f"{self._failure(error)}.") from None

    def _is_fresh(self) -> bool:
        found = self._found
        return not (isinstance(found, RefreshableCredentials) and found.refresh_needed())

    def _fetch(self, reload: bool) -> Credential:
        if reload:
            self._found = _find()
        frozen = self._found.get_frozen_credentials()
        parts = zip(_PARTS, (frozen.access_key, frozen.secret_key, frozen.token), strict=True)
        fetched = {name: text.strip() for name, text in parts if text}
        if not all(text.isascii() and text.isprintable() for text in fetched.values()):
            raise ValueError("a key holds a character that HTTP cannot carry")
        return fetched

    def _failure(self, error: Exception) -> ProviderError:
        retryable = has_cause(error, (BotoConnectionError, HTTPClientError))
        if isinstance(error, ClientError):
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            retryable = status == 429 or status >= 500 or "Throttling" in str(error)
        message = f"cannot get AWS credentials: {cause_of(error)}"
        return ProviderError(message if retryable else f"{message}. {_HINT}", retryable=retryable)


def signed_headers(
    credential: Credential, region: str, url: str, headers: Mapping[str, str], body: bytes
) -> dict[str, str]:
    request = AWSRequest("POST", url, headers, body)
    keys = ReadOnlyCredentials(*map(credential.get, _PARTS))
    SigV4Auth(keys, "bedrock", region).add_auth(request)
    return dict(request.headers)
