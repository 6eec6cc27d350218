"""A shop's customers, and the events that they cause. Seeded, with no clock and no daemon."""

import math
import random
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from banditd_schemas.events import Conversion, Event, Identify, Impression, Refund
from banditd_sim.truth.scenario import Arm, Habits, Scenario

DAY_MS = 86_400_000
LEAST_REMEMBER_DAYS = 4  # longer than any wait within a trial

# The longest waits, in days. Each wait is drawn evenly from 1 ms up to its longest.
_TO_LOG_IN = 0.01
_TO_ORDER = 0.1
_TO_REFUND = 2  # from the order
_TO_RETURN = 3  # so two returns in three come after a window of one day
_TO_COME_BACK = 14  # beyond `remember`; in real days, half of these people have been forgotten
_TO_RESEND = 0.01

ChooseArm = Callable[[str], str]  # from the id that an edge knows


@dataclass
class Books:
    """What really happened on one arm."""

    trials: int = 0
    buyers: int = 0
    cents: int = 0  # net of refunds


@dataclass(slots=True)
class _Person:
    user: str
    device: str
    has_logged_in: bool = False  # on this device
    borrows_device: bool = False


class Shop:
    """An experiment's counts equal `books` if its reward is "value", its window is at least
    `day_ms`, and its `remember` is `remember_ms`: 30 days unless given."""

    def __init__(
        self,
        scenario: Scenario,
        experiment: str,
        *,
        seed: int,
        day_ms: float = DAY_MS,
        remember_ms: int | None = None,
        prefix: str = "",
    ) -> None:
        self._arms, self._habits = scenario.arms, scenario.shop or Habits()
        self._experiment, self._prefix = experiment, prefix or f"shop{seed}"
        self._day_ms, self._remember_ms = day_ms, remember_ms or math.ceil(30 * day_ms)
        self._rng = random.Random(seed)
        self._random = self._rng.random
        self._ids = 0
        self._last_login: tuple[int, str] | None = None  # its time and device
        self.books = {arm: Books() for arm in scenario.arms}

    def events(
        self, arrivals_ms: Iterable[int], choose_arm: ChooseArm, closes_ms: float = math.inf
    ) -> Iterator[Event]:
        """All that one new person for each arrival will ever do: by person, and not by time.

        Nobody comes back for another trial after `closes_ms`, but trials run to their end.
        """
        for arrival_ms in arrivals_ms:
            for event in self._life(arrival_ms, choose_arm, closes_ms):
                yield event
                if self._random() < self._habits.resends:
                    yield self._resent(event)

    def _life(self, at_ms: int, choose_arm: ChooseArm, closes_ms: float) -> list[Event]:
        person = _Person(self._new_id("user"), self._new_id("device"))
        if self._last_login and self._random() < self._habits.shared_devices:
            login_ms, device = self._last_login
            if login_ms <= at_ms + 1 + _TO_LOG_IN * self._day_ms:
                # After the owner's login, or the device would become the borrower's.
                at_ms = max(at_ms, login_ms + 1)
                person = _Person(person.user, device, has_logged_in=True, borrows_device=True)
        events: list[Event] = []
        while True:
            last_visit_ms = self._trial(person, at_ms, choose_arm, events)
            at_ms = self._after(last_visit_ms + self._remember_ms, _TO_COME_BACK)
            if self._random() >= self._habits.comebacks or at_ms > closes_ms:
                return events

    def _trial(
        self, person: _Person, at_ms: int, choose_arm: ChooseArm, events: list[Event]
    ) -> int:
        """Adds a trial's visits to `events`, and returns the time of the last."""
        shown = choose_arm(person.user if person.borrows_device else person.device)
        arm, books = self._arms[shown], self.books[shown]
        will_order = self._random() < arm.rate
        books.trials += 1
        books.buyers += will_order
        logs_in = will_order or person.has_logged_in or self._random() < self._habits.logins
        while True:
            # On a device of their own, people are anonymous whenever a page is shown.
            user = person.user if person.borrows_device else None
            events.append(Impression(self._experiment, shown, user, at_ms, person.device))
            if logs_in and not person.has_logged_in:
                events.append(self._log_in(person, at_ms))
            if self._random() >= self._habits.returns:
                if will_order:
                    books.cents += self._order(person, arm, at_ms, events)
                if not will_order or self._random() >= arm.repeats:
                    return at_ms
            at_ms = self._after(at_ms, _TO_RETURN)
            if logs_in and self._random() < self._habits.second_devices:
                person.device = self._new_id("device")
                person.has_logged_in = person.borrows_device = False
                shown = choose_arm(person.device)  # they still act as their first arm led them to

    def _log_in(self, person: _Person, visit_ms: int) -> Identify:
        at_ms = self._after(visit_ms, _TO_LOG_IN)
        person.has_logged_in, self._last_login = True, (at_ms, person.device)
        return Identify(person.user, person.device, at_ms)

    def _order(self, person: _Person, arm: Arm, visit_ms: int, events: list[Event]) -> int:
        """Adds an order and any refund, as a server sends them. Returns the cents kept."""
        mean = arm.value or 1
        log_variance = math.log1p((arm.spread / mean) ** 2)
        price = self._rng.lognormvariate(math.log(mean) - log_variance / 2, log_variance**0.5)
        cents, at_ms = round(100 * price), self._after(visit_ms, _TO_ORDER)
        name, user, value = self._experiment, person.user, cents / 100
        events.append(Conversion(name, user, at_ms, value, event_id=self._new_id("order")))
        if self._random() >= arm.refunds:
            return cents
        at_ms = self._after(at_ms, _TO_REFUND)
        events.append(Refund(value, name, user, at_ms, event_id=self._new_id("refund")))
        return 0

    def _resent(self, event: Event) -> Event:
        """A server stamps its retry anew, so only `event_id` shows it to be one."""
        if isinstance(event, Conversion | Refund):
            return replace(event, timestamp=self._after(time_of(event), _TO_RESEND))
        return event

    def _after(self, at_ms: int, longest_days: float) -> int:
        return at_ms + 1 + int(self._random() * longest_days * self._day_ms)

    def _new_id(self, kind: str) -> str:
        self._ids += 1
        return f"{self._prefix}-{kind}-{self._ids}"


def time_of(event: Event) -> int:
    """Of an event from a shop."""
    assert isinstance(event.timestamp, int)
    return event.timestamp
