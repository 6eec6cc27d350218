"""What edges are served after an experiment is deleted."""

import json

import pytest

from banditd.commands.changes import Changes
from banditd.policy.allocate import next_allocation
from banditd.publish.newcomers import Newcomers
from banditd.store.allocations import read_allocations
from banditd.web.view import View
from tests.support.direct import Direct
from tests.web.site import running_site

MS = len("2026-01-01T00:00:00.000")  # later digits are a checksum


@pytest.mark.parametrize("refresh_is_first", [False, True])
def test_deleting_the_experiment_with_the_newest_weights_raises_the_date(
    redis_url, refresh_is_first
):
    direct = Direct(redis_url, {name: {"arms": ["A", "B"]} for name in ("quiet", "busy")})
    store, catalog = direct.store, direct.catalog
    quiet = next_allocation(catalog.find("quiet"), None, None, catalog.revision - 1000)
    busy = next_allocation(catalog.find("busy"), None, None, catalog.revision)

    with running_site() as site:

        def view_of(*allocations):
            site.publish(*allocations)
            return site.view

        def served(replica):
            site.view = replica.view
            payload = site.edges.get("/api/features/banditd").json()
            return payload["dateUpdated"], list(payload["features"])

        replica = Newcomers(store, catalog, view_of(quiet, busy))
        seen = [served(replica)]
        catalog = Changes(store, catalog).delete("busy")
        steps = [replica.step, lambda: replica.refreshed(view_of(quiet))]
        for step in reversed(steps) if refresh_is_first else steps:
            step()
            seen.append(served(replica))

        date, names = seen[-1]
        assert names == ["quiet"]
        assert all(earlier[:MS] < date[:MS] for earlier, names in seen if "busy" in names)
        assert served(Newcomers(store, catalog, view_of(quiet))) == seen[-1]


def test_an_experiment_that_is_made_again_at_once_starts_with_weights_of_its_own(redis_url):
    direct = Direct(redis_url, {"checkout": {"arms": ["A", "B"]}})
    store, catalog = direct.store, direct.catalog
    replica = Newcomers(store, catalog, View(direct.status(), {}, {}, 0, {}, []))
    catalog = Changes(store, catalog).delete("checkout")
    Changes(store, catalog).define(direct.config.experiments)
    replica.step()
    first = json.loads(read_allocations(store, ["checkout"])["checkout"])
    assert first["weights"] == {"A": 0.5, "B": 0.5}
