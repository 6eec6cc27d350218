"""Workloads in which people come back, and a plain reading of the rules that counts them."""

import time
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from benchmarks.sending import hex_ids, partitions_of
from benchmarks.workload import DAY_MS, WINDOW_MS, Workload

SIGNUP_WINDOW_MS = 2 * WINDOW_MS
_SKEW_MS = 5000
_IMPRESSION, _ORDER, _REFUND, _SIGNUP, _IDENTIFY = range(5)
_NO_ID = -1
# The Java peers' parser has the same names, and numbers their cells in this order.
_ARMS = "a0", "a1", "a2"
_DEVICES = "mobile", "desktop", "tablet"
_COUNTRIES = "US", "DE", "BR", "IN"
_SHAPE = len(_ARMS), len(_DEVICES) + 1, len(_COUNTRIES) + 1


class Events(NamedTuple):
    """Columns. Devices and users are numbered in one series, and `message` is the event's id."""

    kind: np.ndarray
    time_ms: np.ndarray
    user: np.ndarray
    device: np.ndarray = _NO_ID
    arm: np.ndarray = 0
    device_type: np.ndarray = 0
    country: np.ndarray = 0
    cents: np.ndarray = 0
    message: np.ndarray = 0

    def at(self, rows):
        return Events(*(column[rows] for column in np.broadcast_arrays(*self)))


@dataclass(frozen=True)
class TenVisits(Workload):
    """Native events. 10% are conversions, some of them late; 2% of visits show another arm."""

    def events(self):
        rng = np.random.default_rng(0)
        people = self.records // 11 + 1
        user = np.repeat(np.arange(people), 10)
        gaps_ms = 1 + rng.exponential(WINDOW_MS, (people, 10)).astype(int)
        time_ms = (rng.integers(DAY_MS // 4, size=(people, 1)) + gaps_ms.cumsum(axis=1)).ravel()
        arm = (rng.integers(3, size=people)[user] + (rng.random(len(user)) < 0.02)) % 3
        visits = Events(_IMPRESSION, time_ms, user, arm=arm)
        orders = _after(rng, visits.at(rng.integers(len(user), size=people)), _ORDER)
        return _earliest(_numbered(visits, orders), self.records)

    def expected(self):
        return counts_of(read_plainly(self.events()), in_full=False)

    def encoded(self, *columns):
        events = Events(*columns)
        experiment = np.zeros_like(events.arm)
        return super().encoded(events.kind, experiment, events.arm, events.user, events.time_ms)


@dataclass(frozen=True)
class Shop(Workload):
    """Segment's events. A browser's are keyed by `anonymousId`, and the server's by `userId`."""

    def events(self):
        rng = np.random.default_rng(0)
        people = self.records // 3
        visit_counts = rng.geometric(0.4, people)
        person = np.repeat(np.arange(people), visit_counts)
        first = (visit_counts.cumsum() - visit_counts)[person]
        number = np.arange(len(person)) - first

        def some(share):
            return rng.random(len(person)) < share

        elapsed_ms = (1 + rng.exponential(DAY_MS / 12, len(person)).astype(int)).cumsum()
        time_ms = rng.integers(3 * DAY_MS, size=people)[person] + elapsed_ms - elapsed_ms[first]
        login = rng.geometric(0.25, people)[person] - 1  # the visit at which they first log in
        # A visit from a new device starts anonymous, perhaps on another arm, and then logs in.
        is_new = (number > login) & some(0.2)
        device = people + np.where(is_new, people + np.arange(len(person)), person)
        user = np.where((number > login) & ~is_new, person, _NO_ID)
        arm, device_type = rng.integers(3, size=(2, device.max() + 1))[:, device]
        country = rng.integers(len(_COUNTRIES), size=people)[person]
        visits = Events(_IMPRESSION, time_ms, user, device, arm, device_type, country)

        logins = visits._replace(kind=_IDENTIFY, user=person, time_ms=time_ms + 20_000)
        from_server = visits._replace(user=person, device=_NO_ID)
        orders = _after(rng, from_server.at((number >= login) & some(0.4)), _ORDER)
        orders = orders._replace(cents=rng.lognormal(8, 0.6, len(orders.user)).astype(int))
        refunds = orders._replace(kind=_REFUND, time_ms=orders.time_ms + DAY_MS // 4)
        events = _numbered(
            visits,
            logins.at((number == login) | is_new),
            orders,
            refunds.at(rng.random(len(orders.user)) < 0.12),
            _after(rng, visits.at(some(0.05)), _SIGNUP),
        )
        resends = events.at((events.device == _NO_ID) & (rng.random(len(events.kind)) < 0.05))
        resends = resends._replace(time_ms=resends.time_ms + 2000)
        return _earliest(_joined(events, resends), self.records)

    def expected(self):
        return counts_of(read_plainly(self.events()), in_full=True)

    def settings(self):
        events = {
            "type": "event",
            "impressions": ["Experiment Viewed"],
            "experiment": "properties.experiment_id",
            "arm": "properties.variation_id",
            "unit_id": ["userId", "anonymousId"],
            "event_id": "messageId",
            "value": "properties.revenue",
            "attributes": {"device": "context.device.type", "country": "context.location.country"},
        }
        experiment = super().settings()["experiments"]["e0"] | {
            "goal": "Order Completed",
            "refunds": "Order Refunded",
            "reward": "value",
            "metrics": {"signups": {"goal": "Signed Up", "window": f"{SIGNUP_WINDOW_MS}ms"}},
            "segments": {"device": _DEVICES, "country": _COUNTRIES},
        }
        return {"events": events, "experiments": {"e0": experiment}}

    def encoded(self, *columns):
        events = Events(*columns)
        users, devices = hex_ids(events.user), hex_ids(events.device)
        keys = np.where(events.device == _NO_ID, users, devices)
        fields = (
            events.kind,
            np.where(events.user == _NO_ID, b"", users),
            np.where(events.device == _NO_ID, b"", devices),
            hex_ids(events.message + 2**40),
            events.time_ms.astype("datetime64[ms]").astype("S23"),
            events.device_type * len(_COUNTRIES) + events.country,
            events.arm,
            events.cents,
        )
        values = map(_segment_event, *(field.tolist() for field in fields))
        return values, keys.tolist(), partitions_of(keys, self.partitions), events.time_ms.tolist()

    def counts_in(self, status):
        """banditd's status of the experiment, in the form of `counts_of`."""
        counts = {}
        for name, arm in status.arms.items():
            signups = status.metrics["signups"].arms[name].conversions
            counts["e0", name] = [*_figures(arm), signups]
        for segment in status.segments:
            for name, arm in segment.arms.items():
                if arm.impressions:
                    counts[name, segment.when["device"], segment.when["country"]] = _figures(arm)
        return counts


def _figures(arm):
    return [arm.impressions, arm.conversions, round(arm.reward * 100)]


def counts_of(cells, in_full):
    """`cells` has trials, conversions, cents and sign-ups for each arm, device and country."""
    cells = np.reshape(cells, (*_SHAPE, 4))
    by_arm = cells.sum(axis=(1, 2))[:, : 4 if in_full else 2].tolist()
    counts = {("e0", arm): row for arm, row in zip(_ARMS, by_arm, strict=True)}
    if in_full:
        names = product(_ARMS, (*_DEVICES, "other"), (*_COUNTRIES, "other"))
        rows = cells.reshape(-1, 4)[:, :3].tolist()
        counts |= {name: row for name, row in zip(names, rows, strict=True) if row[0]}
    return counts


def read_plainly(events):
    """The events span less than `remember`, so a person has one trial; no device has two users."""
    owners = np.arange(max(events.user.max(), events.device.max()) + 1)
    links = events.at((events.user != _NO_ID) & (events.device != _NO_ID))
    owners[links.device] = links.user
    person = np.where(events.user == _NO_ID, owners[events.device], events.user)
    # One number orders events by person and then by time, with people far apart.
    moment = (person << 36) + events.time_ms - events.time_ms.min()
    impressions = np.flatnonzero(events.kind == _IMPRESSION)
    impressions = impressions[np.argsort(moment[impressions])]
    shown = np.concatenate([[-(2**36)], moment[impressions]])

    def totals(kind, window_ms):
        """For each person, the number and sum of such events that are close to an impression."""
        rows = np.flatnonzero(events.kind == kind)
        rows = rows[np.unique(events.message[rows], return_index=True)[1]]
        latest = shown[np.searchsorted(shown, moment[rows] + _SKEW_MS, side="right") - 1]
        rows = rows[moment[rows] - latest <= window_ms]
        return [np.bincount(person[rows], each, len(owners)) for each in (None, events.cents[rows])]

    orders, paid = totals(_ORDER, WINDOW_MS)
    _, refunded = totals(_REFUND, 30 * DAY_MS)
    signups, _ = totals(_SIGNUP, SIGNUP_WINDOW_MS)
    enrolled, firsts = np.unique(person[impressions], return_index=True)
    earliest = events.at(impressions[firsts])
    cell = np.ravel_multi_index((earliest.arm, earliest.device_type, earliest.country), _SHAPE)
    columns = np.ones(len(owners)), orders > 0, np.maximum(paid - refunded, 0), signups > 0
    sums = [np.bincount(cell, column[enrolled], np.prod(_SHAPE)) for column in columns]
    return np.transpose(sums).astype(int)


def _after(rng, visits, kind):
    delays_ms = rng.exponential(WINDOW_MS * 0.6, len(visits.user)).astype(int)
    return visits._replace(kind=kind, time_ms=visits.time_ms + 30_000 + delays_ms)


def _joined(*parts):
    columns = zip(*(np.broadcast_arrays(*part) for part in parts), strict=True)
    return Events(*map(np.concatenate, columns))


def _numbered(*parts):
    events = _joined(*parts)
    return events._replace(message=np.arange(len(events.kind)))


def _earliest(events, count):
    """That many of them in time order, the last one now."""
    assert len(events.kind) >= count
    events = events.at(np.argsort(events.time_ms, kind="stable")[:count])
    return events._replace(time_ms=events.time_ms + int(time.time() * 1000) - events.time_ms[-1])


_BROWSERS = [
    b'{"library":{"name":"analytics.js","version":"5.2.0"},"ip":"203.0.113.57","locale":"en-US",'
    b'"page":{"path":"/checkout","url":"https://shop.example/checkout"},'
    b'"userAgent":"Mozilla/5.0 (X11; Linux x86_64) Chrome/131.0.0.0",'
    b'"device":{"type":"%s"},"location":{"country":"%s"}}' % (device.encode(), country.encode())
    for device, country in product(_DEVICES, _COUNTRIES)
]
_SERVER = b'{"library":{"name":"analytics-python","version":"2.3.3"},"ip":"203.0.113.57"}'
_BASKET = (
    b'"currency":"EUR","payment_method":"card","products":['
    b'{"product_id":"507f1f77","sku":"45790-32","name":"Linen shirt","quantity":1},'
    b'{"product_id":"505bd767","sku":"46493-32","name":"Wool socks","quantity":2}]'
)
_BODIES = {
    _IMPRESSION: b'"type":"track","event":"Experiment Viewed",'
    b'"properties":{"experiment_id":"e0","variation_id":"a%d"}',
    _ORDER: b'"type":"track","event":"Order Completed","properties":{"revenue":%d.%02d,%s}',
    _REFUND: b'"type":"track","event":"Order Refunded","properties":{"revenue":%d.%02d,%s}',
    _SIGNUP: b'"type":"track","event":"Signed Up","properties":{"list":"newsletter"}',
    _IDENTIFY: b'"type":"identify","traits":{"plan":"standard","newsletter":false}',
}
_ENVELOPE = (
    b'{%s,"userId":%s,"anonymousId":%s,"messageId":"%s","timestamp":"%sZ","receivedAt":"%sZ",'
    b'"context":%s,"version":2}'
)


def _segment_event(kind, user, device, message, when, browser, arm, cents):
    body = _BODIES[kind]
    if kind == _IMPRESSION:
        body %= arm
    elif kind in (_ORDER, _REFUND):
        body %= (*divmod(cents, 100), _BASKET)
    context = _BROWSERS[browser] if device else _SERVER
    user, device = b'"%s"' % user if user else b"null", b'"%s"' % device if device else b"null"
    return _ENVELOPE % (body, user, device, message, when, when, context)
