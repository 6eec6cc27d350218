"""What the counts should be: a plain, slow reading of the rules. It imports none of the product."""

import math
import re
from bisect import bisect_right
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

UNIT_MS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 604_800_000}
NO_ID = {"", "undefined", "null", "none", "nan", "anonymous"}
NO_ID |= {"00000000-0000-0000-0000-000000000000"}
BEST_FIRST = ["conversion", "refund", "repeat", "late", "unmatched"]


def milliseconds(duration):
    parts = re.findall(r"([\d.]+) ?(ms|[smhdw])", duration)
    return round(sum(float(size) * UNIT_MS[unit] for size, unit in parts))


def as_id(value):
    return None if value is None or str(value).lower() in NO_ID else str(value)


def exact(value):
    return Fraction(str(value))


class Impression(NamedTuple):
    time: int
    arm: int  # its position in `arms`
    id: str
    rank: int


class Action(NamedTuple):
    """Any other event: a measure may take it as a conversion or as a refund."""

    time: int
    has_own_time: bool
    id: str
    rank: int
    type: str
    experiment: str | None
    value: float | None
    event_id: str | None


class Link(NamedTuple):
    time: int
    id: str
    rank: int


def link_order(link):
    """Of two in the same millisecond, the stronger id with the lower hash is the first."""
    return link.time, xxh3_64_intdigest(link.id.encode()), link.rank


class Spell(NamedTuple):
    """Events of one person, with no long silence between them."""

    start: int
    end: int
    events: list


@dataclass
class Result:
    arms: dict = field(default_factory=dict)  # (experiment, arm): (trials, converted, reward)
    metrics: dict = field(default_factory=dict)  # (experiment, metric, arm): (converted, reward)
    switched: dict = field(default_factory=dict)
    outcomes: Counter = field(default_factory=Counter)


class Measure:
    """An experiment's own reward, or one of its metrics."""

    def __init__(self, experiment, table, *, is_own):
        self.reward = table.get("reward", "binary")
        self.window = milliseconds(table["window"])
        self.cap = table.get("cap")
        self.needs_value = self.reward in ("value", "first_value")
        refunds = table.get("refunds", "refund" if is_own else None)
        self.roles = {}  # (type, named experiment): what it is to this measure
        for named in (experiment, None):
            if refunds and self.needs_value:
                self.roles[refunds, named] = "refund"
            if table.get("goal"):
                self.roles[table["goal"], named] = "conversion"
        if is_own:
            self.roles["conversion", experiment] = "conversion"

    def role(self, action):
        if self.needs_value and action.value is None:
            return None
        return self.roles.get((action.type, action.experiment))

    def total(self, conversions, refunds):
        """A trial's reward. There is at least one conversion, and the earliest is first."""
        if self.reward == "binary":
            total = 1
        elif self.reward == "count":
            total = len(conversions)
        else:
            counted = conversions[:1] if self.reward == "first_value" else conversions
            gross = sum(exact(each.value) for each in counted)
            total = gross - min(sum(abs(exact(each.value)) for each in refunds), max(gross, 0))
        return total if self.cap is None else min(total, exact(self.cap))


class Rules:
    """One experiment's table, with its defaults filled in."""

    def __init__(self, name, table):
        table = {"window": "24h", "clock_skew": "5s"} | table
        self.arms = list(table["arms"])
        self.skew = milliseconds(table["clock_skew"])
        self.starts = round(table["starts"].timestamp() * 1000) if "starts" in table else 0
        self.measures = {None: Measure(name, table, is_own=True)}
        for metric, keys in table.get("metrics", {}).items():
            self.measures[metric] = Measure(name, {"window": table["window"]} | keys, is_own=False)
        longest = max(measure.window for measure in self.measures.values())
        usual = max(milliseconds("30d"), 2 * longest)
        self.remember = milliseconds(table["remember"]) if "remember" in table else usual
        self.silence = self.remember + milliseconds("7d")


class Oracle:
    """Takes native events, with times in milliseconds. `ids` goes from strongest to weakest."""

    def __init__(self, experiments, ids=("unit_id", "anonymous_id")):
        self.events = 0
        self._rules = {name: Rules(name, table) for name, table in experiments.items()}
        self._ids = ids
        self._links = {}  # weak id: its first link
        self._impressions = defaultdict(list)  # by experiment
        self._actions = defaultdict(Counter)  # (type, named experiment): copies of each action

    def add(self, events, arrived_ms=0):
        for event in events:
            self.events += 1
            ids = [(as_id(event.get(name)), rank) for rank, name in enumerate(self._ids)]
            if ids := [(text, rank) for text, rank in ids if text]:
                self._add(event, ids, arrived_ms)
        return self

    def _add(self, event, ids, arrived_ms):
        has_own_time = event.get("timestamp") is not None
        time = event["timestamp"] if has_own_time else arrived_ms
        (own, rank), *weaker = ids
        for weak, _ in weaker:
            link = Link(time, own, rank)
            if weak != own:
                self._links[weak] = min(link, self._links.get(weak, link), key=link_order)
        kind, named = event.get("type"), event.get("experiment")
        if kind != "impression":
            value, event_id = event.get("value"), as_id(event.get("event_id"))
            action = Action(time, has_own_time, own, rank, kind, named, value, event_id)
            self._actions[kind, named][action] += 1
            return
        rules, arm = self._rules.get(named), event.get("arm")
        if rules and arm in rules.arms and time >= rules.starts:
            self._impressions[named].append(Impression(time, rules.arms.index(arm), own, rank))

    def result(self):
        result, best = Result(), {}
        for name in self._rules:
            self._count(name, result, best)
        for action, outcome in best.items():
            result.outcomes[outcome] += 1
            result.outcomes["repeat"] += self._actions[action.type, action.experiment][action] - 1
        result.outcomes = +result.outcomes
        return result

    def _count(self, name, result, best):
        """Adds an experiment to `result`, and keeps each action's best outcome in `best`."""
        rules = self._rules[name]
        actions = self._actions_taken(rules)
        for action in actions:
            best.setdefault(action, "unmatched")
        trials, converted, reward, switched = Counter(), Counter(), Counter(), 0
        events = self._impressions[name] + actions
        for spell in spells(events, self._links, len(self._ids), rules.silence):
            person = Person(rules, spell.events)
            trials.update(arms[0] for arms in person.trials)
            switched += sum(len(set(arms)) > 1 for arms in person.trials)
            if not (person.trials and person.actions):
                continue
            for metric, measure in rules.measures.items():
                rewards, outcomes = person.measured(measure)
                for arm, total in rewards:
                    converted[metric, arm] += 1
                    reward[metric, arm] += total
                for action, outcome in outcomes.items():
                    best[action] = min(best[action], outcome, key=BEST_FIRST.index)

        for arm, count in trials.items():
            result.arms[name, arm] = count, converted[None, arm], float(reward[None, arm])
        for (metric, arm), count in converted.items():
            if metric is not None:
                result.metrics[name, metric, arm] = count, float(reward[metric, arm])
        if switched:
            result.switched[name] = switched
        result.outcomes["impression"] += trials.total()
        result.outcomes["repeat"] += len(self._impressions[name]) - trials.total()

    def _actions_taken(self, rules):
        measures = rules.measures.values()
        return [
            action
            for key in dict.fromkeys(key for measure in measures for key in measure.roles)
            for action in self._actions.get(key, ())
            if action.time >= rules.starts - rules.skew
            and any(measure.role(action) for measure in measures)
        ]


def spells(events, links, ranks, silence):
    """Sorts one experiment's events into people, each without a long silence."""
    covers = [defaultdict(list) for _ in range(ranks)]
    for event in events:
        covers[event.rank][event.id].append(Spell(event.time, event.time + silence, [event]))
    settled = defaultdict(list)
    for rank in reversed(range(ranks)):
        for own, own_covers in covers.pop().items():
            link = links.get(own)
            for spell in merged(own_covers):
                if link and link.rank < rank and spell.end > link.time:
                    moved = spell._replace(start=max(spell.start, link.time))
                    covers[link.rank][link.id].append(moved)
                else:
                    settled[own].append(spell)
    for own_spells in settled.values():
        yield from merged(own_spells)


def merged(covers):
    apart = []
    for cover in sorted(covers, key=lambda cover: cover.start):
        if apart and cover.start < apart[-1].end:
            start, end, events = apart.pop()
            events.extend(cover.events)
            apart.append(Spell(start, max(end, cover.end), events))
        else:
            apart.append(cover)
    return apart


class Person:
    """The trials in one spell, and what its actions add to them."""

    def __init__(self, rules, events):
        self.rules = rules
        self.actions = [event for event in events if isinstance(event, Action)]
        self.actions.sort(key=lambda action: (action.time, action.value or 0))
        self.trials = []  # for each, the arms that it saw, in order
        self.times, self.trial_of = [], []  # by impression
        for impression in sorted(event for event in events if isinstance(event, Impression)):
            if not self.times or impression.time - self.times[-1] >= rules.remember:
                self.trials.append([])
            self.trials[-1].append(rules.arms[impression.arm])
            self.times.append(impression.time)
            self.trial_of.append(len(self.trials) - 1)

    def measured(self, measure):
        """(arm, reward) of each trial that converted, and the outcome of each action taken."""
        counted = {"conversion": defaultdict(list), "refund": defaultdict(list)}
        seen, outcomes = set(), {}
        for action in self.actions:
            if not (role := measure.role(action)):
                continue
            if (key := (role, resend_key(action))) in seen:
                outcomes[action] = "repeat"
            elif (trial := self._trial_at(action.time, role, measure)) is not None:
                counted[role][trial].append(action)
                outcomes[action] = role
            else:
                outcomes[action] = "late" if self.times[0] <= action.time else "unmatched"
            seen.add(key)
        rewards = [
            (self.trials[trial][0], measure.total(conversions, counted["refund"][trial]))
            for trial, conversions in counted["conversion"].items()
        ]
        return rewards, outcomes

    def _trial_at(self, time, role, measure):
        following = bisect_right(self.times, time)
        since = time - self.times[following - 1] if following else math.inf
        until = self.times[following] - time if following < len(self.times) else math.inf
        in_time = since <= measure.window if role == "conversion" else since < self.rules.remember
        if in_time:
            return self.trial_of[following - 1]
        return self.trial_of[following] if until <= self.rules.skew else None


def resend_key(action):
    if action.event_id:
        return "id", action.event_id
    if action.has_own_time:
        return "time and value", action.time, action.value
    return "value", action.value


def observed(status):
    """A status in the shape of `Oracle.result`."""
    result = Result()
    for name, experiment in status.experiments.items():
        for arm, each in experiment.arms.items():
            if any(counts := (each.impressions, each.conversions, each.reward)):
                result.arms[name, arm] = counts
        for metric, measured in experiment.metrics.items():
            for arm, each in measured.arms.items():
                if any(counts := (each.conversions, each.reward)):
                    result.metrics[name, metric, arm] = counts
        if experiment.switched:
            result.switched[name] = experiment.switched
    events = status.events
    outcomes = {
        "impression": events.impression,
        "conversion": events.conversion,
        "refund": events.refund,
        "repeat": events.duplicate + events.conflict,
        "late": events.late,
        "unmatched": events.unmatched + events.waiting,
    }
    # Not unary plus, which would hide a count that has gone below zero.
    result.outcomes = Counter({name: count for name, count in outcomes.items() if count})
    return result
