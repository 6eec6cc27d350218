"""Limits on an HTTP connection, which uvicorn's fast parser leaves to the application."""

import asyncio
import resource

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from banditd_schemas.limits import MAX_REQUEST_BYTES, MAX_REQUEST_SECONDS

# The other half of the process's files is kept for Kafka and Redis.
_MAX_CONNECTIONS = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2


class LimitedConnection(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._unanswered_bytes = 0
        self._answered_s = self.loop.time()
        self._watch()
        if len(self.connections) > _MAX_CONNECTIONS:
            transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._unanswered_bytes += len(data)
        if self._unanswered_bytes > MAX_REQUEST_BYTES:
            self.send_400_response(f"The request is over {MAX_REQUEST_BYTES} bytes.")
        else:
            super().data_received(data)

    def on_response_complete(self) -> None:
        self._unanswered_bytes, self._answered_s = 0, self.loop.time()
        super().on_response_complete()

    def _watch(self) -> None:
        left_s = self._answered_s + MAX_REQUEST_SECONDS - self.loop.time()
        if left_s > 0:
            self._timer = self.loop.call_later(left_s, self._watch)
        else:
            self.transport.abort()
