"""Keeps the route of each distinct set of names, so that a batch is routed by array look-ups.

Names are known by their 64-bit hash. With thousands of arms, a dictionary of them would not fit
the processor's cache, and would take twice as long.
"""

from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from banditd.counting.table import Hashes, Numbers, Table, column, find, numbered
from banditd.errors import BadRecord
from banditd.events.routes import Names, Router, Target
from banditd.events.spelling import texts
from banditd.model.counts import Ints, Mask
from banditd_schemas.names import folded

T = TypeVar("T", bound=Table)

# Strangers' names are kept too, so the table must be able to start again.
_MOST_ROUTES = 100_000


@dataclass(frozen=True)
class Routes(Table):
    key: Ints = column("i8")  # the hash of the event's type, experiment and arm
    experiment_key: Ints = column("i8")
    targets: Ints = column("i8")
    first_target: Ints = column("i8")
    goal: Hashes = column("u8")
    some_need_value: Mask = column("?")
    all_need_value: Mask = column("?")
    refused: Mask = column("?")


@dataclass(frozen=True)
class Targets(Table):
    experiment: Numbers = column("u4")
    arm: Numbers = column("u2")
    starts_ms: Ints = column("i8")
    own: Mask = column("?")


class RouteTable:
    def __init__(self, router: Router, earlier: "RouteTable | None" = None) -> None:
        """It starts with the routes of `earlier` that still hold."""
        self._router = router
        self._start_again()
        if earlier and (changed := router.differences(earlier._router)) is not None:
            self._take_over(earlier, changed)

    def _start_again(self) -> None:
        self._routes, self._targets = Routes.empty(), Targets.empty()  # routes in order of key
        self.faults: dict[int, BadRecord] = {}  # by key
        self._learned = 0

    def _take_over(self, earlier: "RouteTable", changed: set[str]) -> None:
        outdated = np.isin(earlier._routes.experiment_key, list(map(hash, changed)))
        self._routes, self._targets = earlier._routes[~outdated], earlier._targets
        self.faults, self._learned = dict(earlier.faults), earlier._learned

    def look_up(self, *columns: list[Any]) -> tuple[Routes, Targets]:
        """The route of each event, and the targets that routes refer to."""
        if self._learned > _MOST_ROUTES:
            self._start_again()
        kinds, experiments, arms = map(texts, columns)  # true, 1 and 1.0 would have one hash
        keys = np.fromiter(map(hash, zip(kinds, experiments, arms, strict=True)), np.int64)
        places, known = find(self._routes.key, keys)
        if not known.all():
            new = np.flatnonzero(~known)
            new = new[numbered(keys[new].view(np.uint64))[1]]
            self._learn([(kinds[i], experiments[i], arms[i]) for i in new.tolist()])
            places = self._routes.key.searchsorted(keys)
        return self._routes[places], self._targets

    def _learn(self, unknown: list[Names]) -> None:
        routes, targets = [], list[Target]()
        for names in unknown:
            route, keys = self._router.route(names), (hash(names), hash(folded(names[1] or "")))
            span = len(route.targets), len(self._targets) + len(targets)
            needs = any(route.needs_value), all(route.needs_value)
            routes.append((*keys, *span, route.goal, *needs, route.fault is not None))
            targets += route.targets
            if route.fault:
                self.faults[hash(names)] = route.fault
        every = _extended(self._routes, routes)
        self._routes = every[np.argsort(every.key, kind="stable")]
        self._targets = _extended(self._targets, targets)
        self._learned += len(unknown)


def _extended(table: T, rows: list[Any]) -> T:
    if not rows:
        return table
    columns = dict(zip(table.dtypes(), zip(*rows, strict=True), strict=True))
    return table.joined([table, table.of(len(rows), **columns)])
