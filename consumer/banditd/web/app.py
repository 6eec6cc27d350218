"""One Starlette application for each port. The edges' has no route of the operators'."""

from collections.abc import Callable
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from banditd.web.edge_routes import edge_routes
from banditd.web.monitoring_routes import monitoring_routes
from banditd.web.responses import error_response
from banditd.web.view import View
from banditd.web.vitals import Vitals
from banditd_schemas.config import Config

_CORS = [
    (b"access-control-allow-origin", b"*"),
    (b"access-control-allow-headers", b"*"),
    (b"access-control-expose-headers", b"etag, x-sse-support"),
    (b"access-control-max-age", b"86400"),
]


def build_app(
    config: Config,
    view: Callable[[], View],
    vitals: Vitals,
    ends: Callable[[], dict[str, int]],
    operator_routes: list[BaseRoute],
) -> ASGIApp:
    shared = edge_routes(config, view)
    monitoring = monitoring_routes(config.namespace, view, vitals, ends)
    for_operators = _application([*shared, *monitoring, *operator_routes])
    if not config.http.edge_port:
        return for_operators
    for_edges = _for_any_origin(_application(shared))

    async def by_port(scope: Scope, receive: Receive, send: Send) -> None:
        public = scope["server"][1] == config.http.edge_port  # the socket's, not the Host header's
        await (for_edges if public else for_operators)(scope, receive, send)

    return by_port


def _application(routes: list[BaseRoute]) -> Starlette:
    handlers: dict[Any, Any] = {HTTPException: _refused, ClientDisconnect: _gone, 500: _failed}
    app = Starlette(routes=routes, exception_handlers=handlers)
    app.router.redirect_slashes = False
    return app


async def _refused(request: Request, error: HTTPException) -> Response:
    routing = {
        "Not Found": "there is no such path",
        "Method Not Allowed": f"this path does not take {request.method}",
    }
    message = routing.get(error.detail, error.detail)
    return error_response(error.status_code, message, error.headers or {})


async def _gone(_: Request, __: ClientDisconnect) -> Response:
    """Nobody reads this. It keeps a traceback out of the log."""
    return error_response(400, "the request ended before its body did")


async def _failed(_: Request, __: Exception) -> Response:
    return error_response(500, "banditd failed to answer; its log has the cause")


def _for_any_origin(app: ASGIApp) -> ASGIApp:
    """Starlette's CORS needs an Origin header, so a cache could keep a reply that lacks it."""

    async def with_cors(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_cors(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_CORS]
            await send(message)

        await (Response() if scope["method"] == "OPTIONS" else app)(scope, receive, send_with_cors)

    return with_cors
