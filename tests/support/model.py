"""Native events, for tests to send."""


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
