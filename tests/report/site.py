"""The page's routes over real Redis and real HTTP, with a View that a test refreshes by hand."""

import socket
import time
from threading import Thread
from types import SimpleNamespace
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import uvicorn
from msgspec.structs import replace
from starlette.applications import Starlette

from banditd.clock import now_ms
from banditd.commands.pages import page_routes
from banditd.policy.allocate import next_allocation
from banditd.publish.results import make_result
from banditd.store.archive import write_results
from banditd.store.catalog import change_catalog, read_catalog, remove_counts, remove_lapsed
from banditd.web.view import View
from tests.support.direct import DAY, HOUR, T0, Direct
from tests.support.model import conversion, impression


def visits(name, hour, arms, **more):
    """`arms` has each one's people, and how many in 100 of them convert."""
    for arm, (people, converting) in arms.items():
        for i in range(people):
            unit, at = f"{hour}{arm}{more}{i}", T0 + hour * HOUR
            yield impression(unit, arm, at, name, **more)
            if i % 100 < converting:
                yield conversion(unit, at + 1, experiment=name)


class Site:
    def __init__(self, redis_url, experiments):
        self.direct = Direct(redis_url, experiments)
        self.refresh()
        self._app, self._port = Starlette(routes=page_routes(self.direct, lambda: self.view)), 0

    def __enter__(self):
        listener = socket.create_server(("127.0.0.1", self._port))
        self._port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self._port}/"
        self._server = uvicorn.Server(uvicorn.Config(self._app, log_config=None, ws="none"))
        self._thread = Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._server.should_exit = True
        self._thread.join()

    def feed(self, events):
        self.direct.feed(list(events), T0 + 10 * HOUR)
        self.refresh()

    def refresh(self):
        live = read_catalog(self.direct.store, self.direct.catalog).live
        allocations = {entry.name: next_allocation(entry, None, None, T0) for entry in live}
        self.view = View(self.direct.status(), allocations, {}, time.monotonic(), {}, [])

    def list(self, experiments):
        """Statuses made by hand take the place of the real ones."""
        status = replace(self.view.status, experiments=experiments)
        self.view = View(status, {}, {}, time.monotonic(), {}, [])

    def archive(self, name, lapse=False):
        store, archived_ms = self.direct.store, now_ms() - (8 * DAY if lapse else 0)
        entry = replace(self.direct.catalog.find(name), winner="B", archived_ms=archived_ms)
        status = replace(self.view.status.experiments[name], winner="B")
        write_results(store, {name: make_result(store, entry, status, archived_ms).encode()})
        catalog = change_catalog(store, self.direct.catalog, lambda _: [entry])
        remove_counts(store, [entry])
        if lapse:
            remove_lapsed(store, catalog, [catalog.find(name)])
        self.refresh()

    def get(self, path="", **query):
        try:
            response = build_opener(ProxyHandler({})).open(f"{self.url}{path}?{urlencode(query)}")
        except HTTPError as error:
            response = error
        with response:
            text = response.read().decode()
        return SimpleNamespace(code=response.status, text=text, headers=response.headers)
