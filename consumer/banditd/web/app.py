"""The HTTP routes, as a plain ASGI application."""

import asyncio
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from xxhash import xxh3_64_hexdigest

from banditd.clock import now_ms
from banditd.web.metrics import Scrape
from banditd.web.view import View
from banditd.web.vitals import Vitals

_ONE_ALLOCATION = "/v1/allocations/"


class Response(NamedTuple):
    status: int
    body: bytes
    content_type: str = "application/json"
    etag: str | None = None


class App:
    def __init__(self, view: View, vitals: Vitals, ends: Callable[[], dict[str, int]]) -> None:
        self.view = view
        self._vitals = vitals
        self._ends = ends
        self._scraping = asyncio.Lock()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["method"] in ("GET", "HEAD"):
            response = await self._route(scope["path"])
        else:
            response = _error(405, "only GET and HEAD are allowed")
        headers = [
            (b"content-type", response.content_type.encode()),
            (b"cache-control", b"no-cache"),
            (b"x-content-type-options", b"nosniff"),
        ]
        status, body = response.status, response.body
        if response.etag:
            etag = f'"{response.etag}"'.encode()
            headers.append((b"etag", etag))
            if etag in dict(scope["headers"]).get(b"if-none-match", b""):
                status, body = 304, b""
        if status != 304:
            headers.append((b"content-length", b"%d" % len(body)))
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    async def _route(self, path: str) -> Response:
        view = self.view
        if path.startswith(_ONE_ALLOCATION):
            name = path.removeprefix(_ONE_ALLOCATION)
            if name not in view.documents:
                return _error(404, "there is no such experiment")
            return Response(200, view.documents[name], etag=str(view.allocations[name].version))
        match path:
            case "/v1/allocations":
                return _all_allocations(view)
            case "/v1/status":
                return _status(view)
            case "/healthz":
                return Response(200, b'{"alive":true}')
            case "/readyz":
                return self._readiness(view)
            case "/metrics":
                # In a thread, and one at a time, so that edges are not kept waiting.
                async with self._scraping:
                    scrape = Scrape(view, self._vitals, self._ends(), now_ms())
                    text = await asyncio.to_thread(scrape.render)
                return Response(200, text, CONTENT_TYPE_PLAIN_0_0_4)
        return _error(404, "there is no such path")

    def _readiness(self, view: View) -> Response:
        """Ready means able to give edges weights, which an outage of Redis or Kafka leaves so."""
        ready = view.status.experiments.keys() <= view.documents.keys()
        body = {"ready": ready, "counting": self._vitals.counting}
        return Response(200 if ready else 503, msgspec.json.encode(body))


@lru_cache(1)
def _all_allocations(view: View) -> Response:
    body = msgspec.json.encode({name: msgspec.Raw(each) for name, each in view.documents.items()})
    return Response(200, body, etag=xxh3_64_hexdigest(body))


@lru_cache(1)
def _status(view: View) -> Response:
    return Response(200, msgspec.json.encode(view.status))


def _error(status: int, message: str) -> Response:
    return Response(status, msgspec.json.encode({"error": message}))
