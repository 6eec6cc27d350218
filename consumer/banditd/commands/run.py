"""One replica: ingest on the main thread; refresh, survey and HTTP beside it; the join apart."""

import logging
import signal
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Event

from banditd.commands.api import api_routes
from banditd.commands.pages import page_routes
from banditd.commands.startup import open_catalog
from banditd.errors import Unavailable
from banditd.events.fields import Fields
from banditd.ingest.loop import Ingest
from banditd.join.joiner import Joiner
from banditd.kafka.cluster import Cluster
from banditd.kafka.survey import Surveyor
from banditd.publish.loop import Refresh
from banditd.publish.newcomers import Newcomers
from banditd.report.wording import quantity
from banditd.services import Services
from banditd.store.connection import Store
from banditd.store.shared_clock import follow_redis_clock
from banditd.web.app import build_app
from banditd.web.server import listen, serving
from banditd.web.view import View
from banditd.web.vitals import Vitals
from banditd_schemas.config import Config

log = logging.getLogger(__name__)

_INTERVAL_S = 0.5
_NEWCOMERS_INTERVAL_S = 0.2
_LONGEST_INTERVAL_S = 2  # within the publisher's lease
_MAX_BUSY_SHARE = 0.25  # of a core, so that a thousand experiments leave room for ingest


def run(config: Config) -> None:
    with Joiner(config) as joiner:
        _run(config, joiner)
    log.info("stopped")


def _run(config: Config, joiner: Joiner) -> None:
    stop = Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    sys.setswitchinterval(0.001)  # Redis and edges wait whenever their threads wait for the GIL
    http = config.http
    listeners = [listen(http.host, http.port)]
    if http.edge_port:
        listeners.append(listen(http.edge_host or http.host, http.edge_port))
    store, fields = Store(config), Fields(config)
    store.refuse_eviction()
    follow_redis_clock(store)
    catalog, recovered = open_catalog(config, store, Cluster(config))
    services = _connect(
        catalog.inputs.with_topics(config) if catalog.inputs else config, store, fields
    )
    refresh, ingest = Refresh(services, catalog, recovered), Ingest(services, catalog, joiner)
    newcomers = Newcomers(store, catalog, refresh.step())

    def view() -> View:
        return newcomers.view

    operators = [*api_routes(services), *page_routes(services, view)]
    app = build_app(config, view, services.vitals, lambda: services.surveyor.latest.ends, operators)

    def refresh_view() -> None:
        with services.vitals.refresh_seconds.time():
            newcomers.refreshed(refresh.step())

    with serving(app, listeners), ThreadPoolExecutor(3) as threads:
        loops = [
            threads.submit(_repeat, refresh_view, _INTERVAL_S, stop),
            threads.submit(_repeat, services.surveyor.update, _INTERVAL_S, stop),
            threads.submit(_repeat, newcomers.step, _NEWCOMERS_INTERVAL_S, stop),
        ]
        running = quantity(len(catalog.live), "experiments")
        log.info("running %s; HTTP on %s:%d", running, http.host, http.port)
        try:
            ingest.run(stop)
        finally:
            stop.set()
    for loop in loops:
        loop.result()
    if refresh.publisher.leading:
        with suppress(Unavailable):
            refresh.step()  # or a decision of the last half second would be in Redis alone
    with suppress(Unavailable):
        refresh.publisher.resign()


def _connect(config: Config, store: Store, fields: Fields) -> Services:
    cluster = Cluster(config)
    cluster.prepare()
    cluster.create_outputs()
    surveyor = Surveyor(cluster, config.kafka.topic_list)
    return Services(config, store, cluster, surveyor, fields, Vitals())


def _repeat(step: Callable[[], None], interval_s: float, stop: Event) -> None:
    """Rides out outages. Any other failure stops the whole replica, so that it is noticed."""
    try:
        pause_s = interval_s
        while not stop.wait(pause_s):
            started_s, started_cpu_s = time.monotonic(), time.thread_time()
            try:
                step()
            except Unavailable as error:
                log.warning("%s", error)
            affordable_s = (time.thread_time() - started_cpu_s) / _MAX_BUSY_SHARE
            cycle_s = min(max(interval_s, affordable_s), _LONGEST_INTERVAL_S)
            pause_s = max(0, cycle_s - (time.monotonic() - started_s))
    finally:
        stop.set()
