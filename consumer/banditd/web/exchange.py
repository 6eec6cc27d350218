"""Limits on one request, and the news of its progress that its connection needs."""

import asyncio

from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from banditd.web.connection import Connection, Pool
from banditd_schemas.limits import MAX_REQUEST_BYTES, MAX_REQUEST_SECONDS


def with_limits(app: ASGIApp, pools_by_port: dict[int, Pool]) -> ASGIApp:
    async def limited(scope: Scope, receive: Receive, send: Send) -> None:
        pool = pools_by_port[scope["server"][1]]
        connection = pool.of(scope)
        if connection and _headers_are_too_large(connection, scope):
            connection.refuse_headers()
        elif connection:
            exchange = Exchange(connection, pool.max_body_bytes, scope, receive, send)
            return await app(scope, exchange.receive, exchange.send)
        # The connection is closing. uvicorn logs an error if this returns before it has closed.
        async with asyncio.timeout(MAX_REQUEST_SECONDS):
            while (await receive())["type"] != "http.disconnect":
                pass

    return limited


def _headers_are_too_large(connection: Connection, scope: Scope) -> bool:
    if connection.received_bytes <= MAX_REQUEST_BYTES:
        return False
    target = len(scope["raw_path"]) + len(scope["query_string"])
    lines = sum(len(name) + len(value) + len(": \r\n") for name, value in scope["headers"])
    return target + lines > MAX_REQUEST_BYTES


class Exchange:
    def __init__(
        self,
        connection: Connection,
        max_body_bytes: int,
        scope: Scope,
        receive: Receive,
        send: Send,
    ) -> None:
        self._connection, self._max_body_bytes = connection, max_body_bytes
        self._receive, self._send = receive, send
        headers = dict(scope["headers"])
        self._declared_bytes = int(headers.get(b"content-length", 0))
        self._read_bytes = 0
        self._more_body = self._declared_bytes > 0 or b"transfer-encoding" in headers
        if self._more_body:
            connection.body_began()

    async def receive(self) -> Message:
        self._refuse_past_limit(self._declared_bytes)
        message = await self._read()
        self._refuse_past_limit(self._read_bytes)
        return message

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            await self._send(message)
        elif message.get("more_body"):
            await self._send(message)
            self._connection.streamed()
        else:
            if self._more_body:
                # The rest of an unread body would otherwise count as the next request's headers.
                await self._send({**message, "more_body": True})
                while self._more_body:
                    await self._read()
                message = {"type": "http.response.body"}
            await self._send(message)
            self._connection.answered()

    async def _read(self) -> Message:
        message = await self._receive()
        self._read_bytes += len(message.get("body", b""))
        if self._more_body and not message.get("more_body"):
            self._more_body = False
            self._connection.body_ended()
        return message

    def _refuse_past_limit(self, body_bytes: int) -> None:
        if body_bytes > self._max_body_bytes:
            raise HTTPException(413, f"the request's body is over {self._max_body_bytes} bytes")
