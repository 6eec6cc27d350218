"""What the counts should be, worked out plainly and apart from the product's code."""

from collections import Counter, defaultdict


def event(kind, unit, at=None, **more):
    """A native event of any type. Fields that are None are left out."""
    fields = {"type": kind, "unit_id": unit, "timestamp": at} | more
    return {name: value for name, value in fields.items() if value is not None}


def impression(unit, arm="A", at=None, experiment="checkout", **more):
    return event("impression", unit, at, experiment=experiment, arm=arm, **more)


def conversion(unit, at=None, value=None, experiment="checkout", **more):
    return event("conversion", unit, at, experiment=experiment, value=value, **more)


def refund(unit, at=None, value=None, experiment=None, **more):
    return event("refund", unit, at, experiment=experiment, value=value, **more)


def identify(unit, anonymous_id, at=None, **more):
    return event("identify", unit, at, anonymous_id=anonymous_id, **more)


class Tally:
    """Takes events with times in milliseconds."""

    def __init__(self, window_ms=86_400_000, skew_ms=5000):
        self.window_ms, self.skew_ms = window_ms, skew_ms
        self.shown = {}
        self.sales = defaultdict(set)
        self.events = 0

    def add(self, events):
        for event in events:
            self.events += 1
            trial, at = (event["experiment"], event["unit_id"]), event.get("timestamp", 0)
            if event["type"] == "conversion":
                self.sales[trial].add((at, event.get("value", 1)))
            elif trial not in self.shown or at < self.shown[trial][0]:
                self.shown[trial] = at, event["arm"]
        return self

    def result(self):
        """(experiment, arm) -> (impressions, conversions, reward), and events by outcome."""
        arms, outcomes = defaultdict(lambda: [0, 0, 0]), Counter()
        for trial, (shown_at, arm) in self.shown.items():
            sales = sorted(self.sales.get(trial, ()))
            first, last = shown_at - self.skew_ms, shown_at + self.window_ms
            counts = arms[trial[0], arm]
            counts[0] += 1
            if timely := [value for at, value in sales if first <= at <= last]:
                counts[1] += 1
                counts[2] += timely[0]
            outcomes["unmatched"] += sum(at < first for at, _ in sales)
            outcomes["late"] += sum(at > last for at, _ in sales)
        outcomes["unmatched"] += sum(len(s) for t, s in self.sales.items() if t not in self.shown)
        outcomes["impression"] = len(self.shown)
        outcomes["conversion"] = sum(counts[1] for counts in arms.values())
        outcomes["repeat"] = self.events - outcomes.total()
        return {key: tuple(counts) for key, counts in arms.items()}, +outcomes


def observed(status):
    """A status in the shape of `Tally.result`."""
    arms = {
        (name, arm): (each.impressions, each.conversions, each.reward)
        for name, experiment in status.experiments.items()
        for arm, each in experiment.arms.items()
        if each.impressions or each.conversions
    }
    events = status.events
    outcomes = Counter(
        impression=events.impression,
        conversion=events.conversion,
        late=events.late,
        unmatched=events.unmatched + events.waiting,
        repeat=events.duplicate + events.conflict,
    )
    return arms, Counter({name: count for name, count in outcomes.items() if count})
