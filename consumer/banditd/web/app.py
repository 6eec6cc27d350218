"""The HTTP routes, as a plain ASGI application."""

import asyncio
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Info
from starlette.applications import Starlette
from starlette.routing import BaseRoute, Mount
from xxhash import xxh3_64_hexdigest

from banditd.web.growthbook import features
from banditd.web.metrics import Scrape
from banditd.web.view import View
from banditd.web.vitals import Vitals
from banditd_schemas.config import Config

_ONE_ALLOCATION = "/v1/allocations/"
_ALWAYS = [(b"cache-control", b"no-cache"), (b"x-content-type-options", b"nosniff")]
_CORS = [
    (b"access-control-allow-origin", b"*"),
    (b"access-control-allow-headers", b"*"),
    (b"access-control-expose-headers", b"etag"),
    (b"access-control-max-age", b"86400"),
]


class Response(NamedTuple):
    status: int
    body: bytes
    content_type: str = "application/json"
    etag: str | None = None


def build_app(
    config: Config,
    view: Callable[[], View],
    vitals: Vitals,
    ends: Callable[[], dict[str, int]],
    operator_routes: list[BaseRoute],
) -> Any:
    rest = App(config, view, vitals, ends)
    operators = Starlette(routes=[*operator_routes, Mount("", rest)])

    async def app(scope: Any, receive: Any, send: Any) -> None:
        public = scope["server"][1] == config.http.edge_port
        await (rest if public else operators)(scope, receive, send)

    return app


class App:
    def __init__(
        self,
        config: Config,
        view: Callable[[], View],
        vitals: Vitals,
        ends: Callable[[], dict[str, int]],
    ) -> None:
        self.view = view
        self._edge_port = config.http.edge_port
        self._features_path = f"/api/features/{config.namespace}"
        self._vitals = vitals
        self._ends = ends
        self._scraping = asyncio.Lock()
        # Not `namespace`, which Prometheus sets to the pod's Kubernetes namespace.
        info = Info("banditd", "The namespace that this replica serves", registry=vitals.registry)
        info.info({"banditd_namespace": config.namespace})

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        public = scope["server"][1] == self._edge_port
        if scope["method"] in ("GET", "HEAD"):
            response = self._for_edges(scope["path"])
            if not (response or public):
                response = await self._for_operators(scope["path"])
            response = response or _error(404, "there is no such path")
        elif scope["method"] == "OPTIONS" and public:
            response = Response(200, b"")
        else:
            response = _error(405, "only GET and HEAD are allowed")
        headers = [(b"content-type", response.content_type.encode()), *_ALWAYS]
        if public:
            headers += _CORS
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

    def _for_edges(self, path: str) -> Response | None:
        view = self.view()
        if path.startswith(_ONE_ALLOCATION):
            name = path.removeprefix(_ONE_ALLOCATION)
            if name not in view.documents:
                return _error(404, "there is no such experiment")
            return Response(200, view.documents[name], etag=str(view.allocations[name].version))
        if path == "/v1/allocations":
            return _all_allocations(view)
        return _features(view) if path == self._features_path else None

    async def _for_operators(self, path: str) -> Response | None:
        view = self.view()
        match path:
            case "/v1/status":
                return _status(view)
            case "/healthz":
                return Response(200, b'{"alive":true}')
            case "/readyz":
                return self._readiness(view)
            case "/metrics":
                # In a thread, and one at a time, so that edges are not kept waiting.
                async with self._scraping:
                    scrape = Scrape(view, self._vitals, self._ends())
                    text = await asyncio.to_thread(scrape.render)
                return Response(200, text, CONTENT_TYPE_PLAIN_0_0_4)
        return None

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
def _features(view: View) -> Response:
    body = msgspec.json.encode(features(view.allocations.values()))
    return Response(200, body, etag=xxh3_64_hexdigest(body))


@lru_cache(1)
def _status(view: View) -> Response:
    return Response(200, msgspec.json.encode(view.status))


def _error(status: int, message: str) -> Response:
    return Response(status, msgspec.json.encode({"error": message}))
