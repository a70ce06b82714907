"""The HTTP endpoint, as SageMaker and Vertex AI expect it of a container."""

import asyncio
import logging
import os
import re
import socket
import time
from contextlib import nullcontext, suppress

import uvicorn
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from criteo_airflow.errors import BadInput, CriteoError
from criteo_airflow.schema import as_json
from criteo_airflow.serving.bodies import READERS, WRITERS
from criteo_airflow.serving.following import Service
from criteo_airflow.serving.limits import LINGER_SECONDS, Bodies, TimedConnection
from criteo_airflow.serving.protocol import CSV, INVOCATIONS, JSON, MODEL_HEADER, PING, SCHEMA
from criteo_airflow.settings.running import RunnerSettings

log = logging.getLogger(__name__)

# Parsed JSON takes many times its size, so only one body above this is scored on each core.
LARGE_BODY_BYTES = 1 << 20
# SageMaker kills a container 30 s after asking it to stop.
SHUTDOWN_SECONDS = 25
# Longer than the usual minute of a proxy, which would otherwise reuse a connection as it closes.
IDLE_SECONDS = 75


def make_app(service: Service) -> Starlette:
    metrics, bodies, cores = service.metrics, Bodies(), asyncio.Semaphore(RunnerSettings().threads)

    async def answer(request: Request, body: bytes) -> Response:
        model, accept = service.model, request.headers.get("accept", "")
        headers = {MODEL_HEADER: model.key}
        if accept == SCHEMA:
            return Response(as_json(model.schema), headers=headers, media_type=SCHEMA)
        sent = _request_type(request)
        wanted = _reply_type(accept, sent)
        # In a thread, so that health checks are answered meanwhile.
        scores = await asyncio.to_thread(model.score, body, sent)
        metrics.count_scores(scores)
        return Response(WRITERS[wanted](scores.probabilities), headers=headers, media_type=wanted)

    async def reply_to(request: Request) -> Response:
        try:
            async with (
                bodies.read(request) as body,
                cores if len(body) > LARGE_BODY_BYTES else nullcontext(),
            ):
                return await answer(request, body)
        except BadInput as error:
            # Its message may quote the rows.
            place = re.match(r"request (line|row) [0-9,]*[0-9]", str(error))
            reason = f"The {place[0] if place else 'body'} is bad. The reply says why."
            return await refuse(request, HTTPException(400, str(error)), reason)
        except ClientDisconnect:
            return await refuse(request, HTTPException(400, "The client left during its request."))
        except HTTPException as error:
            return await refuse(request, error)

    async def predict(request: Request) -> Response:
        began, status = time.perf_counter(), 500
        try:
            status = (reply := await reply_to(request)).status_code
            return reply
        finally:
            metrics.count_request(status, time.perf_counter() - began)

    async def refuse(request: Request, error: Exception, logged: str = "") -> Response:
        assert isinstance(error, HTTPException)
        status, client = error.status_code, request.client and request.client.host
        log.warning("Refused %s with %s: %.200s", client, status, logged or error.detail)
        headers = {MODEL_HEADER: service.model.key, **(error.headers or {})}
        reply = _EarlyReply if status in (413, 503) else JSONResponse
        return reply({"error": error.detail}, status, headers)

    async def ping(request: Request) -> Response:
        return Response()

    async def describe_model(request: Request) -> Response:
        model = service.model
        description = model.description() | {"problem": service.problem}
        return JSONResponse(description, headers={MODEL_HEADER: model.key})

    async def show_metrics(request: Request) -> Response:
        return Response(metrics.text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    health, predictions = (
        os.environ.get(f"AIP_{name.upper()}_ROUTE") or f"/{name}" for name in ("health", "predict")
    )
    return Starlette(
        routes=[
            *(Route(path, predict, methods=["POST"]) for path in (INVOCATIONS, predictions)),
            *(Route(path, ping, methods=["GET", "POST"]) for path in (PING, health)),
            Route("/model", describe_model),
            Route("/metrics", show_metrics),
        ],
        exception_handlers={HTTPException: refuse},
    )


def _request_type(request: Request) -> str:
    sent = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if sent not in READERS:
        raise HTTPException(415, f"Content-Type is {sent!r}. Send {' or '.join(READERS)}.")
    if (encoding := request.headers.get("content-encoding", "identity")) != "identity":
        raise HTTPException(415, f"Content-Encoding is {encoding!r}. Send the body uncompressed.")
    return sent


def _reply_type(accept: str, sent: str) -> str:
    """The type that `accept` likes best. Where it has no preference, like answers like."""
    weights = {}
    for entry in (accept.lower().replace(" ", "") or "*/*").split(","):
        weight = re.search(r";q=([01]?\.[0-9]+|[01])", entry)
        weights[entry.partition(";")[0]] = float(weight[1]) if weight else 1.0

    def liking(kind: str) -> tuple[float, bool]:
        ranges = (kind, kind.partition("/")[0] + "/*", "*/*")
        return next((weights[each] for each in ranges if each in weights), 0), kind in weights

    best = max((JSON, CSV) if sent == JSON else (CSV, JSON), key=liking)
    if not liking(best)[0]:
        raise HTTPException(406, f"Accept is {accept!r}. Accept {' or '.join(WRITERS)}.")
    return best


class _EarlyReply(JSONResponse):
    """Answers at once, then drops the rest of the request.

    Closing on unread bytes resets the connection, and a client that is still sending would see
    that instead of the answer.
    """

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = {"type": "http.response.start", "status": self.status_code}
        await send({**start, "headers": self.raw_headers})
        await send({"type": "http.response.body", "body": self.body, "more_body": True})
        with suppress(TimeoutError):
            async with asyncio.timeout(LINGER_SECONDS):
                while (await receive()).get("more_body"):
                    pass
        await send({"type": "http.response.body"})


def listen(host: str, port: int) -> tuple[socket.socket, str]:
    """The socket and its URL. Connections wait there until `run` is called."""
    family, name = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise CriteoError(
            f"Cannot listen on {name}:{port}: {error.strerror}. Choose another --host or --port."
        ) from None
    return listener, f"http://{name}:{listener.getsockname()[1]}"


def run(app: Starlette, listener: socket.socket) -> None:
    """Until SIGINT or SIGTERM, and then until the requests under way are answered."""
    uvicorn.Server(configured(app)).run([listener])


def configured(app: Starlette) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        http=TimedConnection,
        log_level="warning",
        access_log=False,
        lifespan="off",
        ws="none",
        timeout_keep_alive=IDLE_SECONDS,
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
    )
