"""Limits on how long a request may take to arrive, and on the bodies that are in memory."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from starlette.exceptions import HTTPException
from starlette.requests import Request
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from criteo_airflow.serving.protocol import MAX_BODY_BYTES

READ_SECONDS = 20
LINGER_SECONDS = 5  # for which a refused request's body is still read, and dropped
MAX_HELD_BYTES = 16 * MAX_BODY_BYTES


@dataclass(eq=False)
class _Upload:
    timer: asyncio.Timeout
    size: int = 0
    is_dropped: bool = False


class Bodies:
    """When they take too much memory, the upload that has been silent longest is dropped.

    Refusing the newest request instead would let a few stalled uploads keep all others out.
    """

    def __init__(self) -> None:
        self._held = 0
        self._arriving: dict[_Upload, None] = {}  # the one that was last heard from is last

    @asynccontextmanager
    async def read(self, request: Request) -> AsyncIterator[bytes]:
        """The body counts until the block ends."""
        upload = _Upload(asyncio.timeout(READ_SECONDS))
        try:
            yield await self._receive(request, upload)
        finally:
            self._release(upload)

    async def _receive(self, request: Request, upload: _Upload) -> bytes:
        _require_size(int(request.headers.get("content-length", 0)))
        body = bytearray()
        try:
            async with upload.timer:
                async for chunk in request.stream():
                    self._make_room(upload, len(chunk))
                    if upload.is_dropped:
                        raise TimeoutError
                    body += chunk
                    _require_size(len(body))
            self._arriving.pop(upload)
            return bytes(body)
        except TimeoutError:
            if upload.is_dropped:
                reason = "The server holds too many requests' bodies. Try again."
                raise HTTPException(503, reason, {"Retry-After": "1"}) from None
            reason = f"The body did not arrive within {READ_SECONDS} seconds. Send it faster."
            raise HTTPException(408, reason, {"Connection": "close"}) from None
        finally:
            body.clear()  # which an error's traceback would keep

    def _make_room(self, upload: _Upload, size: int) -> None:
        self._arriving.pop(upload, None)
        self._arriving[upload] = None
        upload.size += size
        self._held += size
        while self._held > MAX_HELD_BYTES:
            self._release(dropped := next(iter(self._arriving)))
            dropped.is_dropped = True
            if not dropped.timer.expired():
                dropped.timer.reschedule(0)

    def _release(self, upload: _Upload) -> None:
        self._arriving.pop(upload, None)
        self._held -= upload.size
        upload.size = 0


def _require_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        reason = f"The body is over the limit of {MAX_BODY_BYTES:,} bytes. Split it."
        raise HTTPException(413, reason)


class TimedConnection(HttpToolsProtocol):
    """Closes when a request is unfinished for too long. Uvicorn would wait for headers for ever."""

    _deadline: asyncio.TimerHandle

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_timer()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._deadline.cancel()
        self._start_timer()

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._deadline.cancel()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._deadline.cancel()

    def _start_timer(self) -> None:
        self._deadline = self.loop.call_later(READ_SECONDS + LINGER_SECONDS, self.transport.close)
