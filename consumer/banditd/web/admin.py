"""The routes that manage experiments, and the OpenAPI description."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import cache
from typing import Protocol

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from banditd.errors import Unavailable
from banditd.experiments.entry import Entry
from banditd.web.admin_requests import (
    Conditions,
    Refusal,
    authorize,
    decode_body,
    decode_name,
)
from banditd.web.responses import ALWAYS, encoded_response, json_response
from banditd_schemas.api import Conclusion, Detail, Listing, Problem, Summary
from banditd_schemas.experiment import Experiment
from banditd_schemas.openapi import render_openapi
from banditd_schemas.status import ExperimentStatus

_ALL = "/v1/experiments"
_METHODS = ["GET", "PUT", "POST", "DELETE", "PATCH"]  # PATCH, to say what to use in its place
_THREADS = 8  # of its own, so that calls that wait for Redis hold up no other route
_UNCACHED = ALWAYS | {"cache-control": "no-store"}
_WITH_STATUS = {
    401: {"www-authenticate": "Bearer"},
    503: {"retry-after": "1"},
}


class Experiments(Protocol):
    """Each method may block, and may raise Refusal or Unavailable."""

    def listed(self) -> list[Entry]: ...
    def read(self, name: str) -> tuple[Entry, ExperimentStatus | None]: ...
    def put(self, name: str, new: Experiment, conditions: Conditions) -> tuple[Entry, bool]: ...
    def pause(self, name: str, conditions: Conditions) -> Entry: ...
    def resume(self, name: str, conditions: Conditions) -> Entry: ...
    def conclude(self, name: str, arm: str, conditions: Conditions) -> Entry: ...
    def delete(self, name: str, conditions: Conditions) -> None: ...


def admin_routes(token: str | None, experiments: Experiments) -> list[BaseRoute]:
    threads, description = ThreadPoolExecutor(_THREADS, "api"), cache(render_openapi)

    async def in_thread(work: Callable[[], Response]) -> Response:
        return await asyncio.get_running_loop().run_in_executor(threads, work)

    async def manage(request: Request) -> Response:
        try:
            authorize(request, token)
            body = await request.body()  # the server limits its size
            return await in_thread(lambda: _answer(experiments, request, body))
        except Refusal as refusal:
            return _json(Problem(str(refusal), refusal.key), refusal.status)
        except Unavailable as error:
            return _json(Problem(str(error)), 503)

    async def describe(_: Request) -> Response:
        return await in_thread(lambda: encoded_response(description(), 200, _UNCACHED))

    return [
        Route(_ALL, manage, methods=_METHODS),
        Route(_ALL + "/{name:path}", manage, methods=_METHODS),
        Route("/openapi.json", describe),
    ]


def etag_of(entry: Entry) -> str:
    return f'"{entry.revision}"'


def _answer(experiments: Experiments, request: Request, body: bytes) -> Response:
    # The path as it was sent, in which a name's own slash can be told from the one before "pause".
    stray, *rest = request.scope["raw_path"].removeprefix(_ALL.encode()).split(b"/")
    if stray:
        raise Refusal(404, "there is no such path")
    method, conditions = request.method, Conditions.of(request)
    if not rest:
        if method not in ("GET", "HEAD"):
            return _not_allowed("GET, HEAD", f"to create an experiment, PUT it at {_ALL}/NAME")
        return _json(Listing({entry.name: _summary(entry) for entry in experiments.listed()}))
    action = rest.pop() if method == "POST" and len(rest) > 1 else None
    name = decode_name(b"/".join(rest))
    match method, action:
        case "GET" | "HEAD", _:
            entry, status = experiments.read(name)
            detail = Detail(**msgspec.structs.asdict(_summary(entry)), status=status)
            return _json(detail, etag=etag_of(entry))
        case "PUT", _:
            entry, created = experiments.put(name, decode_body(body, Experiment), conditions)
            return _json(_summary(entry), 201 if created else 200, etag=etag_of(entry))
        case "DELETE", _:
            experiments.delete(name, conditions)
            return Response(None, 204, _UNCACHED)
        case "POST", b"pause":
            entry = experiments.pause(name, conditions)
        case "POST", b"resume":
            entry = experiments.resume(name, conditions)
        case "POST", b"conclude":
            entry = experiments.conclude(name, decode_body(body, Conclusion).arm, conditions)
        case _:
            hint = "PUT the whole definition, or POST to NAME/pause, NAME/resume or NAME/conclude"
            return _not_allowed("GET, HEAD, PUT, DELETE", hint)
    return _json(_summary(entry), etag=etag_of(entry))


def _summary(entry: Entry) -> Summary:
    ends = datetime.fromtimestamp(ms / 1000, UTC) if (ms := entry.ends_ms) else None
    return Summary(
        entry.name,
        "archived" if entry.archived_ms else entry.state,
        entry.winner,
        ends,
        entry.definition,
    )


def _not_allowed(methods: str, hint: str) -> Response:
    return _json(Problem(f"this method is not allowed here: {hint}"), 405, allow=methods)


def _json(body: msgspec.Struct, status: int = 200, **headers: str) -> Response:
    return json_response(body, status, headers | _UNCACHED | _WITH_STATUS.get(status, {}))
