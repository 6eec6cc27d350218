"""A table that has learned other names, or under other experiments, routes as a new one does."""

import random

from banditd.events import route_table
from banditd.events.route_table import RouteTable
from banditd.events.routes import Router
from banditd.experiments.catalog import Catalog, applying
from banditd_schemas.config import Events
from banditd_schemas.experiment import Experiment

KINDS = ["impression", "conversion", "other", None]
EXPERIMENTS = ["one", "ONE", "two", "three", "", None]
ARMS = ["0", "1", "true", "new", 0, 1, 1.0, True, False, "", None, [], {}]


def routed(table, events):
    routes, targets = table.look_up(*map(list, zip(*events, strict=True)))
    found = []
    for i, key in enumerate(routes.key.tolist()):
        own = targets[routes.first_target[i] : routes.first_target[i] + routes.targets[i]]
        reason = table.faults[key].reason if routes.refused[i] else None
        found.append((own.experiment.tolist(), own.arm.tolist(), routes.goal[i], reason))
    return found


def test_what_a_table_has_learned_changes_no_route(monkeypatch):
    monkeypatch.setattr(route_table, "_MOST_ROUTES", 150)
    rng, catalog, table = random.Random(0), Catalog(), None
    for changes in (
        {"one": ("0", "1"), "two": ("true", "1")},
        {"three": ("1", "0")},
        {"one": ("0", "1", "new")},
    ):
        definitions = {name: Experiment(arms) for name, arms in changes.items()}
        catalog = catalog.updated(applying(catalog, definitions), 0)
        router = Router(Events(), catalog.counted)
        table = RouteTable(router, table)
        for _ in range(3):
            events = [tuple(map(rng.choice, (KINDS, EXPERIMENTS, ARMS))) for _ in range(100)]
            events += [("impression", name, "new") for name in ("one", "ONE", "three")]
            assert routed(table, events) == [routed(RouteTable(router), [e])[0] for e in events]


def test_values_that_python_takes_for_equal_are_different_arms():
    catalog = Catalog().updated(applying(Catalog(), {"one": Experiment(("0", "1", "true"))}), 0)
    events = [("impression", "one", arm) for arm in ("", 0, False, 1, True, 1.0)]
    found = routed(RouteTable(Router(Events(), catalog.counted)), events)
    assert [reason or arms for _, arms, _, reason in found] == [
        *("missing_arm", [0], []),
        *([1], [2], [1]),
    ]
