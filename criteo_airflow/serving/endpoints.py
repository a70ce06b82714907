"""Where the client sends a request. An endpoint holds no connection, so it can be pickled."""

import functools
import os
from dataclasses import dataclass

import urllib3

from criteo_airflow.errors import CriteoError, TransientError
from criteo_airflow.serving.protocol import INVOCATIONS, Payload

# SageMaker gives a model 60 s, and advises its callers to wait 70.
CONNECT_SECONDS, READ_SECONDS = 10, 70
CONNECTIONS = 32
BUSY_STATUSES = (408, 429, 502, 503, 504)


class EndpointError(CriteoError):
    """The endpoint refused a request, or its reply does not fit."""


@dataclass(frozen=True)
class HttpEndpoint:
    url: str  # a bare address means its /invocations

    def __post_init__(self) -> None:
        if not self.url.startswith(("http://", "https://")):
            raise CriteoError(
                f"{self.url!r} is not an http:// or https:// URL. Give the one that `criteo serve` "
                "printed, or a SageMakerEndpoint."
            )

    def __call__(self, payload: Payload, accept: str) -> bytes:
        url = urllib3.util.parse_url(self.url)
        if url.path in (None, "/"):
            url = url._replace(path=INVOCATIONS)
        headers = {"Content-Type": payload.content_type, "Accept": accept}
        try:
            reply = _pool(os.getpid()).request("POST", url.url, body=payload.body, headers=headers)
        except urllib3.exceptions.HTTPError as error:
            raise TransientError(f"{url.netloc} did not answer: {error}") from error
        if reply.status != 200:
            kind = TransientError if reply.status in BUSY_STATUSES else EndpointError
            text = reply.data[:1000].decode(errors="replace")
            raise kind(f"{url.netloc} answered {reply.status}: {text}")
        return reply.data


# Both are kept per process: a forked child on its parent's connection would get the wrong replies.
@functools.cache
def _pool(process: int) -> urllib3.PoolManager:
    timeout = urllib3.Timeout(connect=CONNECT_SECONDS, read=READ_SECONDS)
    return urllib3.PoolManager(maxsize=CONNECTIONS, retries=False, timeout=timeout)
