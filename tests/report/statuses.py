"""Status documents made by hand."""

from banditd.report.content import build_report
from banditd_schemas.status import (
    ArmStatus,
    ExperimentStatus,
    Interval,
    MetricArm,
    MetricStatus,
    Regret,
)
from tests.support.direct import T0


def arm(lift=None, people=10_000, conversions=1000, reward=None, loss=0.0, **more):
    reward = float(conversions) if reward is None else reward
    mean, lift = reward / max(people, 1), lift and Interval(*lift)
    return ArmStatus(people, conversions, reward, mean, 0.5, loss, 0.5, False, lift, **more)


def experiment(arms=None, policy="thompson", state="running", winner=None, **more):
    arms = arms or {"A": arm(), "B": arm((0.2, 0.05, 0.36), conversions=1200)}
    more = {"control": next(iter(arms)), "margin": 0.02} | more
    return ExperimentStatus(policy, state, winner, arms, Regret(9, 1, 20, 30), **more)


def quits(breached=(), guardrail=0.1, **lifts):
    """The control, A, has 200."""
    arms = {"A": MetricArm(200, 200.0)}
    for name, lift in lifts.items():
        arms[name] = MetricArm(300, 300.0, lift and Interval(*lift), name in breached)
    return {"quits": MetricStatus("lower", arms, guardrail=guardrail)}


def report_of(status, name="checkout", timeline=None):
    return build_report(name, status, [], timeline, T0)


def said(status):
    """Each answer as one text."""
    return {key: " ".join(each.sentences) for key, each in report_of(status).answers.items()}
