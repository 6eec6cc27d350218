"""Each arm against the control on one metric. The experiment's own reward is one of them."""

import math

from msgspec import Struct

from banditd_schemas.experiment import Better, Reward
from banditd_schemas.status import ArmStatus, ExperimentStatus, Interval, MetricArm

PEOPLE = 1000
_MOST_ROWS = 20  # more are not read; JSON has them all


class Row(Struct):
    arm: str
    people: int
    conversions: int
    reward: float
    lift: Interval | None
    per_thousand: Interval | None  # the lift in the metric's unit, at the control's rate so far
    shown_better: bool
    shown_worse: bool
    breached: bool
    retired: bool


class Comparison(Struct):
    metric: str | None  # null for the experiment's own reward
    reward: Reward
    better: Better
    guardrail: float | None
    control: Row
    others: list[Row]  # the best first

    @property
    def rows(self) -> list[Row]:
        """As many as a table can hold: any breaches and the best, in order."""
        kept = {row.arm for row in sorted(self.others, key=lambda r: not r.breached)[:_MOST_ROWS]}
        return [self.control, *(row for row in self.others if row.arm in kept)]

    @property
    def left_out(self) -> int:
        return max(len(self.others) - _MOST_ROWS, 0)

    @property
    def guardrail_lift(self) -> float | None:
        """The lift at which an arm is on the guardrail."""
        return None if self.guardrail is None else -_direction(self.better) * self.guardrail

    def remarks(self, row: Row) -> list[str]:
        holds = {
            "control": row is self.control,
            "better": row.shown_better,
            "worse": row.shown_worse and not row.breached,
            "breached": row.breached,
            "retired": row.retired,
        }
        return [remark for remark in holds if holds[remark]]

    def within_guardrail(self, row: Row) -> bool:
        if self.guardrail is None or row.lift is None:
            return False
        return _gains(row.lift, self.better)[0] >= -self.guardrail


def compare(experiment: ExperimentStatus, metric: str | None = None) -> Comparison:
    measured = experiment if metric is None else experiment.metrics[metric]
    control, better = experiment.control, measured.better
    people = experiment.arms[control].impressions
    base = PEOPLE * abs(measured.arms[control].reward) / people if people else 0

    def row(arm: str, counts: ArmStatus | MetricArm) -> Row:
        lift = None if arm == control else counts.lift
        least, most = _gains(lift, better) if lift else (0, 0)
        return Row(
            arm,
            experiment.arms[arm].impressions,
            counts.conversions,
            counts.reward,
            lift,
            per_thousand=_scaled(lift, base) if lift and base else None,
            shown_better=least > 0,
            shown_worse=most < 0,
            breached=isinstance(counts, MetricArm) and counts.breached,
            retired=experiment.arms[arm].retired,
        )

    # A starved arm's estimate is wild, so the leader goes first whatever the estimates say.
    leader = (experiment.verdict.arm or experiment.verdict.leader) if metric is None else None

    def rank(row: Row) -> tuple[bool, bool, float]:
        loss = -_direction(better) * row.lift.estimate if row.lift else math.inf
        return row.arm != leader, row.retired, loss

    rows = {arm: row(arm, counts) for arm, counts in measured.arms.items()}
    guardrail = None if metric is None else experiment.metrics[metric].guardrail
    first = rows.pop(control)
    others = sorted(rows.values(), key=rank)
    return Comparison(metric, measured.reward, better, guardrail, first, others)


def _direction(better: Better) -> int:
    return 1 if better == "higher" else -1


def _gains(lift: Interval, better: Better) -> list[float]:
    """The interval's ends, turned so that more is better."""
    return sorted(_direction(better) * end for end in (lift.lower, lift.upper))


def _scaled(lift: Interval, factor: float) -> Interval:
    return Interval(lift.estimate * factor, lift.lower * factor, lift.upper * factor)
