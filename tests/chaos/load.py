"""Shop traffic at a steady rate, on a calendar that runs through months of the past."""

import heapq
import itertools
import time
from contextlib import contextmanager

import msgspec

from banditd.clock import now_ms
from banditd.errors import Unavailable
from banditd.store.connection import Store
from banditd.store.progress import read_progress
from banditd_sim.truth.scenario import load_scenario
from banditd_sim.truth.shop import DAY_MS, Shop, time_of

REMEMBER_DAYS = 10  # so a person is forgotten 24 days after their last event
_BEGINS_DAYS_AGO = 1500
_BURSTS_PER_S = 10
_LOOK_S = 0.2
_DAYS_PER_BURST = 0.2
_EVENTS_PER_PERSON = 2.2  # roughly; it only sizes the bursts
_DELAYED_SHARE = 0.05
# Together, the seven days that an event may be late.
_LONGEST_DELAY_MS = 2 * DAY_MS
_LONGEST_LEAD_MS = 5 * DAY_MS


class Calendar:
    """It waits for counting: a partition stuck for seconds would otherwise be weeks late."""

    def __init__(self, config):
        self._store = Store(config)
        self._begun_ms = self.today_ms = self._counted_ms = now_ms() - _BEGINS_DAYS_AGO * DAY_MS
        self._passed = []  # (real time, the date by then)
        self._stopped = False

    @property
    def days(self):
        return (self.today_ms - self._begun_ms) // DAY_MS

    @contextmanager
    def stopped(self):
        """For a fault that undoes counting: seconds undone are days, on top of the lead."""
        self._stopped = True
        yield
        time.sleep(2 * _LOOK_S)
        self._stopped = False

    def advance(self):
        self._passed.append((now_ms(), self.today_ms))
        next_ms = self.today_ms + (0 if self._stopped else round(_DAYS_PER_BURST * DAY_MS))
        self.today_ms = max(self.today_ms, min(next_ms, self._counted_ms + _LONGEST_LEAD_MS))

    def follow_counting(self, stop):
        while not stop.wait(_LOOK_S):
            try:
                shards = read_progress(self._store)
            except Unavailable:
                self._counted_ms = self._begun_ms
                continue
            clock_ms = min(min(progress.clocks.values(), default=0) for progress, _ in shards)
            dates_ms = (date_ms for at_ms, date_ms in self._passed if at_ms <= clock_ms)
            self._counted_ms = max(dates_ms, default=self._begun_ms)


class Load:
    def __init__(self, rig, calendar, experiments, rate, rng):
        self._producer, self._topic = rig.new_producer(**{"linger.ms": 20}), rig.topic
        self._calendar, self._rate, self._rng = calendar, rate, rng
        scenario, remember_ms = load_scenario("shop"), REMEMBER_DAYS * DAY_MS
        self._arms = list(scenario.arms)
        self._shops = itertools.cycle(
            Shop(scenario, name, seed=rng.getrandbits(32), remember_ms=remember_ms)
            for name in experiments
        )
        self._coming = []  # a heap of (when it is sent, the record)
        self.sent = 0

    def flow(self, stop):
        while not stop.is_set():
            started_s, values = time.monotonic(), self._burst()
            for value in values:
                self._producer.produce(self._topic, value, timestamp=self._calendar.today_ms)
                while len(self._producer) > 50_000:
                    self._producer.poll(0.05)
            self.sent += len(values)
            self._producer.poll(0)
            stop.wait(started_s + len(values) / self._rate - time.monotonic())
        assert self._producer.flush(90) == 0

    def _burst(self):
        rng, since_ms = self._rng, self._calendar.today_ms
        self._calendar.advance()
        until_ms = self._calendar.today_ms
        people = round(self._rate / _BURSTS_PER_S / _EVENTS_PER_PERSON) + 1
        arrivals_ms = sorted(rng.randint(since_ms, until_ms) for _ in range(people))
        for event in next(self._shops).events(arrivals_ms, lambda _: rng.choice(self._arms)):
            delay_ms = rng.randrange(_LONGEST_DELAY_MS) if rng.random() < _DELAYED_SHARE else 0
            heapq.heappush(self._coming, (time_of(event) + delay_ms, msgspec.json.encode(event)))
        values = []
        while self._coming and self._coming[0][0] <= until_ms:
            values.append(heapq.heappop(self._coming)[1])
        return values
