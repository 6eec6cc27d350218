"""GrowthBook's streaming: server-sent events that each carry the whole payload."""

import asyncio
import gzip
import re
import time
import zlib
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Self

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from banditd.web.latest import Latest
from banditd.web.responses import ALWAYS, GZIPPED, VARIES, accepts_gzip

KEEP_ALIVE_SECONDS = 15  # proxies commonly drop a connection after 30 or 60 quiet seconds
_CHECK_SECONDS = 0.1
_LINE_BYTES = 32 << 10  # the Python SDK's stream dies at a line of a few hundred kB
_WRITE_BYTES = 32 << 10  # each write is copied, and a slow reader keeps its copy
_WRITERS_AT_ONCE = 32  # in one turn of the event loop, so that requests are answered in between

_HEADERS = ALWAYS | VARIES | {"x-accel-buffering": "no"}  # or nginx holds events back
_GZIP_HEADER = gzip.compress(b"", mtime=0)[:10]
# No letter follows a closing quote, so this comma is outside any string.
_BETWEEN_TOKENS = re.compile(rb',(?="[a-z])')


class _Message(NamedTuple):
    plain: bytes
    deflated: bytes  # refers to nothing before it, so it can continue any reader's gzip stream

    @classmethod
    def of(cls, plain: bytes) -> Self:
        deflate = zlib.compressobj(wbits=-zlib.MAX_WBITS)
        return cls(plain, deflate.compress(plain) + deflate.flush(zlib.Z_SYNC_FLUSH))


_KEEP_ALIVE = _Message.of(b": keep-alive\n\n")


class FeatureStream:
    """Nothing is queued for a reader: one that falls behind goes on to the newest event."""

    def __init__(self, features: Latest) -> None:
        self._features = features
        self._thread = ThreadPoolExecutor(1, "stream")
        self._event: _Message | None = None
        self._readers = 0
        self._watcher: asyncio.Task[None] | None = None
        self._wake = asyncio.Event()
        self._turn = asyncio.Semaphore(_WRITERS_AT_ONCE)

    async def subscribe(self, request: Request) -> Response:
        gzipped = accepts_gzip(request)
        body = () if request.method == "HEAD" else self._read(gzipped)
        headers = _HEADERS | GZIPPED if gzipped else _HEADERS
        return StreamingResponse(body, headers=headers, media_type="text/event-stream")

    async def _read(self, gzipped: bool) -> AsyncIterator[bytes]:
        """Starts with the current event, as a reader may have missed a change while away."""
        if gzipped:
            yield _GZIP_HEADER
        self._readers += 1
        try:
            if self._watcher is None or self._watcher.done():
                self._watcher = asyncio.create_task(self._watch())
            sent = None
            while True:
                if self._event is sent:
                    await self._wake.wait()
                async with self._turn:
                    await asyncio.sleep(0)
                message = self._event if self._event and self._event is not sent else _KEEP_ALIVE
                sent = self._event
                data = message.deflated if gzipped else message.plain
                for start in range(0, len(data), _WRITE_BYTES):
                    yield data[start : start + _WRITE_BYTES]
        finally:
            self._readers -= 1

    async def _watch(self) -> None:
        """Wakes the readers when there is a new event, or a keep-alive is due."""
        etag, keep_alive_s = None, 0.0
        while self._readers:
            payload = await self._features.payload()
            if changed := payload.etag != etag:
                etag = payload.etag
                self._event = await asyncio.wrap_future(self._thread.submit(_event, payload.plain))
            if changed or time.monotonic() >= keep_alive_s:
                keep_alive_s = time.monotonic() + KEEP_ALIVE_SECONDS
                self._wake.set()
                self._wake.clear()
            await asyncio.sleep(_CHECK_SECONDS)
        self._event = None


def _event(document: bytes) -> _Message:
    """A client joins the lines with newlines, which JSON allows between its tokens."""
    lines, start = [], 0
    while comma := _BETWEEN_TOKENS.search(document, start + _LINE_BYTES):
        lines.append(document[start : comma.end()])
        start = comma.end()
    lines.append(document[start:])
    return _Message.of(b"event: features\ndata: %s\n\n" % b"\ndata: ".join(lines))
