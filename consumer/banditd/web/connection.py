"""Limits on HTTP connections, which uvicorn's fast parser leaves to the application."""

import asyncio
from collections import OrderedDict
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from banditd_schemas.limits import MAX_IDLE_SECONDS, MAX_REQUEST_BYTES, MAX_REQUEST_SECONDS


class Pool:
    """One port's connections. When it is full the quietest goes, so a probe always gets in."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._quietest_first: OrderedDict[asyncio.Transport, None] = OrderedDict()

    def add(self, transport: asyncio.Transport) -> None:
        self._quietest_first[transport] = None
        if len(self._quietest_first) > self._size:
            quietest, _ = self._quietest_first.popitem(last=False)
            quietest.abort()

    def touch(self, transport: asyncio.Transport) -> None:
        if transport in self._quietest_first:
            self._quietest_first.move_to_end(transport)

    def discard(self, transport: asyncio.Transport) -> None:
        self._quietest_first.pop(transport, None)


class LimitedConnection(HttpToolsProtocol):
    def __init__(self, pools_by_port: dict[int, Pool], **arguments: Any) -> None:
        super().__init__(**arguments)
        self._pools_by_port = pools_by_port
        self._unanswered_bytes = 0
        self._closes_s = self.loop.time() + MAX_REQUEST_SECONDS

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._pool = self._pools_by_port[transport.get_extra_info("sockname")[1]]
        self._pool.add(transport)
        self._timer = self.loop.call_later(MAX_REQUEST_SECONDS, self._watch)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._pool.discard(self.transport)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if not self._unanswered_bytes:
            self._closes_s = self.loop.time() + MAX_REQUEST_SECONDS
            self._pool.touch(self.transport)
        self._unanswered_bytes += len(data)
        if self._unanswered_bytes > MAX_REQUEST_BYTES:
            self.send_400_response(f"The request is over {MAX_REQUEST_BYTES} bytes.")
        else:
            super().data_received(data)

    def on_response_complete(self) -> None:
        self._unanswered_bytes, self._closes_s = 0, self.loop.time() + MAX_IDLE_SECONDS
        super().on_response_complete()

    def _watch(self) -> None:
        left_s = self._closes_s - self.loop.time()
        if left_s > 0:
            # A request that begins meanwhile brings the deadline forward.
            self._timer = self.loop.call_later(min(left_s, MAX_REQUEST_SECONDS), self._watch)
        else:
            self.transport.abort()
