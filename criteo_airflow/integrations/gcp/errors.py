"""Errors of Google Cloud's APIs, sorted into those that may pass and those that will not."""

from collections.abc import Iterator
from contextlib import contextmanager

from google.api_core import exceptions
from google.auth.exceptions import DefaultCredentialsError, GoogleAuthError
from requests import RequestException

from criteo_airflow.errors import CriteoError, TransientError

_REFUSALS = (
    exceptions.BadRequest,
    exceptions.Unauthorized,
    exceptions.Forbidden,
    exceptions.NotFound,
)


@contextmanager
def explained(service: str, where: str) -> Iterator[None]:
    try:
        yield
    except _REFUSALS as error:
        raise CriteoError(
            f"{service} refused a request in {where}: {error.message.rstrip('.')}. Check the "
            "settings, and the roles in docs/permissions.md."
        ) from None
    except DefaultCredentialsError:
        raise CriteoError(
            f"There are no credentials for {service}. Sign in, or give --gcp-conn-id."
        ) from None
    except (exceptions.GoogleAPIError, GoogleAuthError, RequestException) as error:
        raise TransientError(f"A request to {service} failed: {error}") from None
