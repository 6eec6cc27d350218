from types import SimpleNamespace

import pytest
from msgspec.structs import replace
from starlette.applications import Starlette
from starlette.testclient import TestClient

from banditd.clock import now_ms
from banditd.commands.api import api_routes
from banditd.commands.status import status_of
from banditd.experiments.catalog import Catalog
from banditd.kafka.survey import Survey
from banditd.publish.results import make_result
from banditd.store.archive import write_results
from banditd.store.catalog import change_catalog, read_catalog, remove_lapsed
from tests.support.direct import PARTITION, Direct

TOKEN = "open-sesame"
AB = {"arms": ["A", "B"]}


def client_of(direct, token=TOKEN, store=None):
    """As one more replica would answer."""
    survey = Survey([PARTITION], {"events": "the-id"}, {PARTITION: 700}, 0)
    services = SimpleNamespace(
        config=replace(direct.config, http=replace(direct.config.http, admin_token=token)),
        store=store or direct.store,
        surveyor=SimpleNamespace(latest=survey),
    )
    app = Starlette(routes=api_routes(services))
    return TestClient(app, headers={"Authorization": f"Bearer {TOKEN}"})


def stored(direct):
    return read_catalog(direct.store, Catalog())


def archive(direct, *names, lapse=False):
    """As the publisher does, on the first arm."""
    store, catalog, now = direct.store, stored(direct), 1 if lapse else now_ms()
    over = [replace(e, winner=e.slots[0]) for e in map(catalog.find, names)]
    statuses = status_of(store, over).experiments
    write_results(
        store, {e.name: make_result(store, e, statuses[e.name], now).encode() for e in over}
    )
    over = [replace(entry, archived_ms=now) for entry in over]
    catalog = change_catalog(store, catalog, lambda _: over)
    if lapse:
        remove_lapsed(store, catalog, [catalog.find(name) for name in names])


@pytest.fixture
def direct(redis_url):
    return Direct(redis_url)


@pytest.fixture
def api(direct):
    with client_of(direct) as client:
        yield client
