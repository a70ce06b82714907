"""What the server and the client agree on."""

from typing import NamedTuple

CSV, TSV, JSON = "text/csv", "text/tab-separated-values", "application/json"
# A request that accepts only this type gets the model's schema instead of scores.
SCHEMA = "application/vnd.criteo.schema+json"
PING, INVOCATIONS = "/ping", "/invocations"
MODEL_HEADER = "X-Criteo-Model"  # in a reply, the key of the model that answered
# The most that SageMaker's InvokeEndpoint lets through.
MAX_BODY_BYTES = 6 * 1024 * 1024


class Payload(NamedTuple):
    body: bytes
    content_type: str
