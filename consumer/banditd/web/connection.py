"""Limits on HTTP connections, which uvicorn leaves to the application."""

import asyncio
from collections import OrderedDict
from typing import Any, cast

from starlette.types import Scope

from banditd_schemas.limits import MAX_IDLE_SECONDS, MAX_REQUEST_BYTES, MAX_REQUEST_SECONDS

# A client sends its whole body before it reads a refusal, so this many times the limit is
# read and thrown away before the connection is cut.
_TOLERATED_BODIES = 8

_TOO_LARGE = b'{"error":"the request\'s headers are over %d bytes"}' % MAX_REQUEST_BYTES
_TOO_LARGE_RESPONSE = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\n"
    b"content-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n\r\n%s"
) % (len(_TOO_LARGE), _TOO_LARGE)

Ends = tuple[tuple[str, int], tuple[str, int]]  # the server's address and the client's


class Pool:
    """One port's connections. When it is full the quietest goes, so a probe always gets in."""

    def __init__(self, size: int, max_body_bytes: int) -> None:
        self._size = size
        self.max_body_bytes = max_body_bytes
        self._quietest_first: OrderedDict[Ends, Connection] = OrderedDict()

    def add(self, connection: "Connection") -> None:
        self._quietest_first[connection.ends] = connection
        if len(self._quietest_first) > self._size:
            _, quietest = self._quietest_first.popitem(last=False)
            quietest.abort()

    def of(self, scope: Scope) -> "Connection | None":
        return self._quietest_first.get((scope["server"], scope["client"]))

    def touch(self, connection: "Connection") -> None:
        if connection.ends in self._quietest_first:
            self._quietest_first.move_to_end(connection.ends)

    def discard(self, connection: "Connection") -> None:
        if self._quietest_first.get(connection.ends) is connection:
            del self._quietest_first[connection.ends]

    def end_streams(self) -> None:
        for connection in [each for each in self._quietest_first.values() if each.streaming]:
            connection.abort()


class Connection(asyncio.Protocol):
    """Stands between a socket and uvicorn's protocol. `Exchange` says how far a request is."""

    def __init__(self, http: asyncio.Protocol, pools_by_port: dict[int, Pool]) -> None:
        self._http, self._pools_by_port = http, pools_by_port
        self._loop = asyncio.get_running_loop()
        self._closes_s = self._loop.time() + MAX_REQUEST_SECONDS
        self._idle = False
        self._in_body = False
        self.received_bytes = 0  # of the request that is arriving
        self.streaming = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.ends: Ends = _address(transport, "sockname"), _address(transport, "peername")
        self._pool = self._pools_by_port[self.ends[0][1]]
        self._timer = self._loop.call_later(MAX_REQUEST_SECONDS, self._watch)
        self._http.connection_made(transport)
        self._pool.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._pool.discard(self)
        self._http.connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._idle:
            self._idle = False
            self._allow(MAX_REQUEST_SECONDS)
        self.received_bytes += len(data)
        if self.received_bytes > _TOLERATED_BODIES * self._pool.max_body_bytes:
            self.abort()
            return
        self._http.data_received(data)
        if self.received_bytes > MAX_REQUEST_BYTES:
            # By then the application has been called, if these bytes are a body.
            self._loop.call_soon(self._check_headers)

    def eof_received(self) -> bool | None:
        return self._http.eof_received()

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()

    def body_began(self) -> None:
        self._in_body = True

    def body_ended(self) -> None:
        self._in_body, self.received_bytes = False, 0

    def streamed(self) -> None:
        """A stream lasts for as long as its reader takes what is sent."""
        self.streaming = True
        self._allow(MAX_IDLE_SECONDS)

    def answered(self) -> None:
        self._idle, self.streaming, self.received_bytes = True, False, 0
        self._allow(MAX_IDLE_SECONDS)

    def refuse_headers(self) -> None:
        if not (self.streaming or self._transport.is_closing()):
            self._transport.write(_TOO_LARGE_RESPONSE)
        self._transport.close()

    def abort(self) -> None:
        self._transport.abort()

    def _allow(self, seconds: float) -> None:
        self._closes_s = self._loop.time() + seconds
        self._pool.touch(self)

    def _check_headers(self) -> None:
        if self.received_bytes > MAX_REQUEST_BYTES and not self._in_body:
            self.refuse_headers()

    def _watch(self) -> None:
        left_s = self._closes_s - self._loop.time()
        if left_s > 0:
            # A request that begins meanwhile brings the deadline forward.
            self._timer = self._loop.call_later(min(left_s, MAX_REQUEST_SECONDS), self._watch)
        else:
            self.abort()


def _address(transport: asyncio.BaseTransport, end: str) -> Any:
    """As in an ASGI scope. A client that has already gone has none."""
    address = transport.get_extra_info(end)
    return address and address[:2]
