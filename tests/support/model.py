"""Native events, for tests to send."""

from collections import Counter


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


def observed(status):
    """A status's counts by arm, and its events by outcome."""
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
