"""Google's Application Default Credentials, from google-auth."""

from typing import Any

import google.auth
import requests
from google.auth.transport.requests import Request

from flowengine.errors import Invalid
from flowengine.providers.base import ProviderError
from flowengine.providers.credentials import Credential, CredentialSource, cause_of, has_cause

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_HINT = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS"


class GoogleCredentials(CredentialSource):
    cloud, variables = "Google", ("GOOGLE_", "GCLOUD_", "CLOUDSDK_", "GCE_")
    _found: Any

    def __init__(self) -> None:
        super().__init__()
        try:
            self._found, self.project = google.auth.default(_SCOPES)
        except Exception as error:
            raise Invalid(f"{self._failure(error)}.") from None

    def _is_fresh(self) -> bool:
        return bool(self._found.valid)

    def _fetch(self, reload: bool) -> Credential:
        if reload:
            self._found, _ = google.auth.default(_SCOPES)
        with requests.Session() as session:
            self._found.refresh(Request(session))
        return {"GOOGLE_ACCESS_TOKEN": self._found.token}

    def _failure(self, error: Exception) -> ProviderError:
        is_lost = has_cause(error, (requests.ConnectionError, requests.Timeout))
        retryable = is_lost or bool(getattr(error, "retryable", False))
        message = f"cannot get Google credentials: {cause_of(error)}"
        return ProviderError(message if retryable else f"{message}. {_HINT}", retryable=retryable)
