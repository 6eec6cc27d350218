"""Each arm's lift on the other metrics, and whether that is past a guardrail."""

from dataclasses import dataclass

import numpy as np

from banditd.model.counts import Floats, History, Mask
from banditd.model.lift import Contrast, contrast
from banditd.model.maturity import matured
from banditd.policy.verdict import RISK
from banditd_schemas.durations import milliseconds
from banditd_schemas.experiment import Experiment


@dataclass(frozen=True)
class Guardrails:
    """Arrays have the axes (metric, arm)."""

    lifts: Floats  # and last: estimate, lower, upper
    breached: Mask
    suspected: Mask  # the estimate is past the guardrail, whatever the interval says
    maturing: bool  # some periods are too young to be compared


def lifts(against_control: Contrast) -> Floats:
    """(..., arm, 3). Not finite where there is no interval yet."""
    ratios: Floats = np.stack([against_control.ratio, *against_control.interval(RISK)], axis=-1)
    return ratios - 1


def check_guardrails(
    experiment: Experiment, histories: list[History], control: int, now_ms: int
) -> Guardrails:
    """There is one history for each of the experiment's metrics, and at least one.

    They may have a leading axis of strata.
    """
    metrics = list(experiment.measured.values())
    counts = [
        matured(each, milliseconds(metric.window or experiment.window), now_ms).comparable
        for metric, each in zip(metrics, histories, strict=True)
    ]
    against = contrast(np.stack(counts), control, stratified=counts[0].ndim > 3)
    worse = np.array([[1.0 if metric.better == "lower" else -1.0] for metric in metrics])
    limit = 1 + worse * np.array([[metric.guardrail or 0] for metric in metrics])
    guarded = np.array([[metric.guardrail is not None] for metric in metrics])
    guarded = guarded & (np.arange(against.own.shape[-1]) != control)
    return Guardrails(
        lifts(against),
        guarded & against.is_past(limit, worse, RISK),
        guarded & ((against.own - limit * against.reference) * worse > 0),
        any((kept != each.counts).any() for kept, each in zip(counts, histories, strict=True)),
    )
