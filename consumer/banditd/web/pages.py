"""The page for people. Its handlers are plain functions, which Starlette runs in threads."""

import time
from collections.abc import Callable
from importlib.resources import files
from typing import Any, NamedTuple

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import BaseRoute, Route

from banditd.clock import now_ms
from banditd.report.cautions import notices_about
from banditd.report.content import build_report
from banditd.report.listing import ORDERS, STATES, Query, list_experiments
from banditd.report.page import TEMPLATES
from banditd.report.timeline import Timeline
from banditd.web.view import View
from banditd_schemas.status import ExperimentStatus

_BEHIND_S = 15  # well past the few seconds that counting and a slow refresh take together
_ASSETS = {"style.css": "text/css", "live.js": "text/javascript", "icon.svg": "image/svg+xml"}
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
        " connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-cache",
}


class Stored(NamedTuple):
    """What Redis has of an experiment, and the View has not."""

    timeline: Timeline | None = None
    lapsed: ExperimentStatus | None = None
    current: bool = True  # false if Redis did not answer, and this is what it last said


class Pages:
    def __init__(
        self, namespace: str, view: Callable[[], View], stored: Callable[[str], Stored]
    ) -> None:
        self._namespace, self._view, self._stored = namespace, view, stored

    def routes(self) -> list[BaseRoute]:
        """All are at one level and link relatively, so that a proxy may put a prefix before them.

        A name goes in the query, as a browser would resolve one like "a/../b" in a path.
        """
        pages = {"/": self._overview, "/experiment": self._experiment}
        assets = (_asset(name, media_type) for name, media_type in _ASSETS.items())
        return [*(Route(path, handler) for path, handler in pages.items()), *assets]

    def _overview(self, request: Request) -> Response:
        view = self._view()
        try:
            query = _query(request)
        except ValueError as error:
            return self._message(view, 400, "This address is not valid", str(error))
        page, states = list_experiments(view.status.experiments, query)
        return self._render(view, "overview.html", query=query, page=page, states=states)

    def _experiment(self, request: Request) -> Response:
        name = request.query_params.get("name", "")
        try:
            query = _query(request)
        except ValueError as error:
            return self._message(self._view(), 400, "This address is not valid", str(error))
        stored, view = self._stored(name), self._view()
        notices = notices_about(name, view.status.notices, view.allocations)
        if status := view.status.experiments.get(name) or stored.lapsed:
            report = build_report(name, status, notices, stored.timeline, now_ms())
            return self._render(view, "experiment.html", report=report, query=query, stored=stored)
        if name in view.allocations:
            return self._message(view, 200, name, "It is served, and has no figures yet.", *notices)
        if not stored.current:
            reason = f"“{name}” is not listed, and Redis, which keeps older ones, does not answer."
            return self._message(view, 503, "Cannot look that up now", reason)
        reason = f"Nothing is named “{name}”. It may have been deleted."
        return self._message(view, 404, "No such experiment", reason)

    def _message(self, view: View, code: int, heading: str, *sentences: str) -> Response:
        return self._render(view, "message.html", code, heading=heading, sentences=sentences)

    def _render(self, view: View, template: str, code: int = 200, **values: Any) -> Response:
        age_s = time.monotonic() - view.counted_s
        text = TEMPLATES.get_template(template).render(
            values,
            namespace=self._namespace,
            status=view.status,
            age_s=age_s,
            behind=age_s > _BEHIND_S,
        )
        return HTMLResponse(text, code, _HEADERS)


def _query(request: Request) -> Query:
    given = request.query_params
    state, sort, page = given.get("state", ""), given.get("sort", "newest"), given.get("page", "1")
    if state and state not in STATES:
        raise ValueError(f"state must be one of: {', '.join(STATES)}.")
    if sort not in ORDERS:
        raise ValueError(f"sort must be one of: {', '.join(ORDERS)}.")
    if not (page.isdecimal() and len(page) <= 6 and int(page)):
        raise ValueError("page must be a number from 1 to 999999.")
    return Query(given.get("q", ""), state, sort, int(page))


def _asset(name: str, media_type: str) -> Route:
    body = (files("banditd.report") / "templates" / name).read_bytes()
    return Route(f"/{name}", lambda _: Response(body, headers=_HEADERS, media_type=media_type))
