"""A fleet of edges whose visitors are a shop's customers."""

import numpy as np

from banditd.clock import now_ms
from banditd.errors import UserError
from banditd.store.connection import Store
from banditd_schemas.config import Config
from banditd_schemas.durations import milliseconds
from banditd_sim.live.dialect import Dialect
from banditd_sim.live.fleet import Fleet
from banditd_sim.live.sender import Sender
from banditd_sim.truth.scenario import Scenario
from banditd_sim.truth.shop import DAY_MS, LEAST_REMEMBER_DAYS, Shop, time_of


class ShopFleet(Fleet):
    """`shown` counts trials, so someone who comes back after `remember` is in it twice."""

    def __init__(
        self,
        scenario: Scenario,
        experiment: str,
        store: Store,
        sender: Sender,
        seed: int,
        *,
        config: Config,
        rate: float,
    ) -> None:
        if not Dialect(config).has_anonymous_id:
            raise UserError("events.unit_id: a shop needs two paths, a user's and a device's")
        super().__init__(scenario, experiment, store, sender, seed)
        definition = config.experiments.get(experiment) or scenario.experiment({}, experiment)
        run_ms, remember_ms = 1000 * scenario.visitors / rate, definition.remember_ms
        days = max(milliseconds(scenario.duration) / DAY_MS, 1)
        # A longer day would make orders late or split trials, and the true means would not hold.
        day_ms = min(run_ms / days, definition.window_ms, remember_ms / LEAST_REMEMBER_DAYS)
        self._closes_ms = now_ms() + run_ms
        self._shop = Shop(
            scenario,
            experiment,
            seed=seed,
            day_ms=day_ms,
            remember_ms=remember_ms,
            prefix=self._prefix,
        )

    def _serve(self, first: int, count: int, run_s: float) -> None:
        time_ms = now_ms()
        for event in self._shop.events([time_ms] * count, self._allocation.arm_of, self._closes_ms):
            self._sender.send(event, (time_of(event) - time_ms) / 1000)
        books, gaps = self._shop.books.values(), self._world.gaps(0)[0]
        self.shown = np.array([each.trials for each in books])
        self.conversions = sum(each.buyers for each in books)
        self.regret = float(self.shown @ gaps)
        self.even_split_regret = float(self.shown.sum() * gaps.mean())
