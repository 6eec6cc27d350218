"""A fleet of edges in real time: read the weights, assign visitors, send what happened."""

import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from banditd.clock import now_ms
from banditd.errors import Unavailable, UserError
from banditd.store.allocations import read_allocations
from banditd.store.connection import Store
from banditd_schemas.allocation import Allocation
from banditd_schemas.events import Conversion, Impression
from banditd_sim.live.sender import Sender
from banditd_sim.truth.scenario import Scenario
from banditd_sim.truth.world import World

_STEP_S = 0.05
_PATIENCE_S = 15


class Fleet:
    def __init__(
        self, scenario: Scenario, experiment: str, store: Store, sender: Sender, seed: int
    ) -> None:
        self._world = World.of(scenario, 1, seed)
        population = self._world.population
        self._shares = population.shares if population else np.ones(1)
        self._attributes: list[dict[str, Any]] = (
            [population.attributes(i) for i in range(len(self._shares))] if population else [{}]
        )
        self._arms = list(scenario.arms)
        self._experiment, self._store, self._sender = experiment, store, sender
        # An arm's nth visitor has the same luck whenever they come, so timing changes little.
        self._rng, *self._luck = np.random.default_rng(seed).spawn(1 + len(self._arms))
        self._prefix = secrets.token_hex(4)
        self._allocation = self._first_allocation()
        self.shown = np.zeros(len(self._arms), dtype=np.int64)
        self.conversions = 0
        self.regret = 0.0  # expected, from the true rates
        self.even_split_regret = 0.0

    def run(self, rate: float) -> Iterator[int]:
        """Yields the number of visitors served, step by step. `rate` is the run's average."""
        total, started_s = self._world.scenario.visitors, time.monotonic()
        served = 0
        while served < total:
            due_s = started_s + self._world.progress_at(served / total) * total / rate
            time.sleep(max(0, due_s - time.monotonic()))
            with suppress(Unavailable):  # an edge keeps its last good weights
                self._allocation = self._read_allocation() or self._allocation
            count = min(max(1, round(min(rate * _STEP_S, 10_000))), total - served)
            self._serve(served, count, total / rate)
            self._sender.release()
            served += count
            yield count
        self._sender.finish()

    def _serve(self, first: int, count: int, run_s: float) -> None:
        world, time_ms = self._world, now_ms()
        progress = world.progress_at((first + count / 2) / world.scenario.visitors)
        units = [f"{self._prefix}-{number}" for number in range(first, first + count)]
        segments = self._rng.choice(len(self._shares), count, p=self._shares)
        slots = np.empty(count, dtype=np.int64)
        for i, (unit, segment) in enumerate(zip(units, segments.tolist(), strict=True)):
            user = self._attributes[segment]
            arm = self._allocation.arm_of(unit, user)
            self._sender.send(Impression(self._experiment, arm, unit, time_ms, attributes=user))
            slots[i] = self._arms.index(arm)
        shown = np.bincount(slots, minlength=len(self._arms))
        rates, gaps = (
            each.reshape(len(self._shares), -1)
            for each in (world.rates(progress), world.gaps(progress))
        )

        luck = np.empty(count)
        for slot, rng in enumerate(self._luck):
            luck[slots == slot] = rng.random(shown[slot])
        lucky = np.flatnonzero(luck < rates[segments, slots])
        values = world.draw_values(self._rng, slots[lucky]).tolist()
        delays_s = (world.draw_delays(self._rng, slots[lucky]) * run_s).tolist()
        for i, value, delay_s in zip(lucky.tolist(), values, delays_s, strict=True):
            at_ms = time_ms + round(delay_s * 1000)
            self._sender.send(Conversion(self._experiment, units[i], at_ms, value), delay_s)

        self.shown += shown
        self.conversions += len(lucky)
        self.regret += float(gaps[segments, slots].sum())
        self.even_split_regret += count * float(gaps[segments][:, world.present(progress)].mean())

    def _read_allocation(self) -> Allocation | None:
        document = read_allocations(self._store, [self._experiment]).get(self._experiment)
        if not document:
            return None
        allocation = msgspec.json.decode(document, type=Allocation)
        for arm in allocation.weights.keys() - set(self._arms):
            raise UserError(f"{self._experiment!r} has the arm {arm!r}, and the scenario does not")
        return allocation

    def _first_allocation(self) -> Allocation:
        deadline_s = time.monotonic() + _PATIENCE_S
        while not (allocation := self._read_allocation()):
            if time.monotonic() > deadline_s:
                raise UserError(
                    f"{self._experiment!r} has no allocation: is `banditd run` running?"
                )
            time.sleep(0.1)
        return allocation
