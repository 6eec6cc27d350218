"""The routes that edges use. They are on both ports, and answer from memory."""

from collections.abc import Callable

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route
from starlette.types import Receive, Scope, Send

from banditd.web.growthbook import features
from banditd.web.latest import Latest, allocations_digest
from banditd.web.ofrep import Ofrep
from banditd.web.responses import encoded_response, error_response
from banditd.web.stream import FeatureStream
from banditd.web.view import View
from banditd_schemas.config import Config


def edge_routes(config: Config, view: Callable[[], View]) -> list[BaseRoute]:
    id_attribute = config.http.id_attribute
    allocations = Latest(view, _by_name)
    growthbook = Latest(
        view,
        lambda each: features(each.allocations.values(), id_attribute, each.revision),
        version=lambda each: (allocations_digest(each), each.revision),
    )
    ofrep = Ofrep(view, id_attribute)

    async def all_allocations(request: Request) -> Response:
        return (await allocations.payload()).response(request)

    async def all_features(request: Request) -> Response:
        return (await growthbook.payload()).response(request, {"x-sse-support": "enabled"})

    # Routes are tried in order, so the busiest come first.
    return [
        Route("/v1/allocations/{name:path}", _OneAllocation(view), methods=["GET"]),
        Route("/ofrep/v1/evaluate/flags/{name:path}", ofrep.evaluate_one, methods=["POST"]),
        Route("/ofrep/v1/evaluate/flags", ofrep.evaluate_all, methods=["POST"]),
        Route("/v1/allocations", all_allocations),
        Route(f"/api/features/{config.namespace}", all_features),
        Route(f"/sub/{config.namespace}", FeatureStream(growthbook).subscribe),
    ]


class _OneAllocation:
    """Thousands of edges poll this, so it makes no `Request` and keeps its responses."""

    def __init__(self, view: Callable[[], View]) -> None:
        self._view = view
        self._seen: View | None = None
        self._responses: dict[tuple[str, bool], Response] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        known = dict(scope["headers"]).get(b"if-none-match", b"")
        await self._response(scope["path_params"]["name"], known)(scope, receive, send)

    def _response(self, name: str, known_etags: bytes) -> Response:
        if (view := self._view()) is not self._seen:
            self._seen, self._responses = view, {}
        if name not in view.documents:
            return error_response(404, "there is no such experiment")
        etag = b'"%d"' % view.allocations[name].version
        unchanged = etag in known_etags
        if (name, unchanged) not in self._responses:
            body, status = (b"", 304) if unchanged else (view.documents[name], 200)
            self._responses[name, unchanged] = encoded_response(
                body, status, {"etag": etag.decode()}
            )
        return self._responses[name, unchanged]


def _by_name(view: View) -> dict[str, msgspec.Raw]:
    return {name: msgspec.Raw(each) for name, each in view.documents.items()}
