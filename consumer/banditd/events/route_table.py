"""Keeps the route of each distinct set of names, so that a batch is routed by array look-ups."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from banditd.counting.table import Hashes, Numbers, Table, column
from banditd.errors import BadRecord
from banditd.events.routes import Names, Router, Target
from banditd.events.spelling import texts
from banditd.model.counts import Ints, Mask
from banditd_schemas.names import folded

T = TypeVar("T", bound=Table)

# Strangers' names are kept too, so the table must be able to start again.
_MAX_CHARACTERS = 4_000_000


@dataclass(frozen=True)
class Routes(Table):
    number: Ints = column("i8")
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


class RouteTable(dict[Names, int]):
    def __init__(self, router: Router, earlier: "RouteTable | None" = None) -> None:
        """It starts with the routes of `earlier` that still hold."""
        self._router = router
        self._start_again()
        if earlier and (changed := router.differences(earlier._router)) is not None:
            self._take_over(earlier, changed)

    def _start_again(self) -> None:
        self.clear()
        self.faults: dict[int, BadRecord] = {}
        self._routes, self._targets = Routes.empty(), Targets.empty()
        self._new_routes: list[tuple[Any, ...]] = []
        self._new_targets: list[Target] = []
        self._by_experiment: dict[str, list[Names]] = {}
        self._characters = 0

    def _take_over(self, earlier: "RouteTable", changed: set[str]) -> None:
        self.update(earlier)
        self.faults, self._characters = dict(earlier.faults), earlier._characters
        self._routes, self._targets = earlier._routes, earlier._targets
        self._by_experiment = {name: list(keys) for name, keys in earlier._by_experiment.items()}
        for name in changed:
            for names in self._by_experiment.pop(name, ()):
                del self[names]

    def look_up(self, *columns: list[Any]) -> tuple[Routes, Targets]:
        """The route of each event, and the targets that routes refer to."""
        if self._characters > _MAX_CHARACTERS:
            self._start_again()
        try:
            numbers = self._numbers(columns)
        except TypeError:
            numbers = self._numbers(map(texts, columns))
        self._routes = _extended(self._routes, self._new_routes)
        self._targets = _extended(self._targets, self._new_targets)
        return self._routes[numbers], self._targets

    def _numbers(self, columns: Iterable[list[Any]]) -> Ints:
        return np.fromiter(map(self.__getitem__, zip(*columns, strict=True)), np.int64)

    def __missing__(self, names: Names) -> int:
        if not all(name is None or type(name) is str for name in names):
            raise TypeError("only text is a key: true, 1 and 1.0 would be one")
        route = self._router.route(names)
        number = self[names] = len(self._routes) + len(self._new_routes)
        self._by_experiment.setdefault(folded(names[1] or ""), []).append(names)
        targets = len(route.targets), len(self._targets) + len(self._new_targets)
        needs = any(route.needs_value), all(route.needs_value)
        self._new_routes.append((number, *targets, route.goal, *needs, route.fault is not None))
        self._new_targets += route.targets
        if route.fault:
            self.faults[number] = route.fault
        self._characters += 30 + sum(len(name or "") for name in names)
        return number


def _extended(table: T, rows: list[Any]) -> T:
    """Moves the rows into the table."""
    if rows:
        columns = dict(zip(table.dtypes(), zip(*rows, strict=True), strict=True))
        table = table.joined([table, table.of(len(rows), **columns)])
        rows.clear()
    return table
