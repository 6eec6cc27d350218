"""What the counts say about each experiment, computed for similar experiments together."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from banditd.experiments.entry import Entry
from banditd.model.counts import CONVERSIONS, IMPRESSIONS, Floats, History, Mask
from banditd.model.lift import contrast, largest_share
from banditd.model.posterior import posterior
from banditd.model.regret import RegretEstimate, estimate_regret, expected_loss
from banditd.policy.decide import Decision, Observations, decide
from banditd.policy.guardrails import Guardrails, check_guardrails, lifts
from banditd.policy.horizon import remaining_impressions
from banditd.policy.policies import shares
from banditd_schemas.status import Interval, Regret, SegmentFindings, Verdict

# Enough to spread NumPy's cost per call, and few enough for the arrays to stay in cache.
_ARMS_PER_STACK = 320
_STARVED = 0.2  # of an even share


class SegmentSplit(NamedTuple):
    when: dict[str, str]
    preferred: Floats


@dataclass(frozen=True)
class Assessment:
    """Arrays are by slot: they include retired arms."""

    mean: Floats
    prob_best: Floats
    preferred: Floats  # the split that a learning policy wants, before any floor
    expected_loss: Floats
    lifts: Floats
    largest_share: Floats
    regret: Regret
    saved: Interval
    verdict: Verdict
    guardrails: Guardrails | None
    breached: frozenset[str]
    maturing: bool  # time alone will change it
    splits: Sequence[SegmentSplit] = ()  # for the segments that get weights of their own
    segments: SegmentFindings | None = None


@dataclass(frozen=True)
class Case:
    entry: Entry
    history: History
    guardrails: Guardrails | None
    breached: frozenset[str]
    remaining: float

    @classmethod
    def of(cls, entry: Entry, history: History, others: list[History], now_ms: int) -> "Case":
        each, control = entry.definition, entry.active_slots[0]
        guardrails = check_guardrails(each, others, control, now_ms) if others else None
        barred = np.flatnonzero(guardrails.breached.any(axis=0)).tolist() if guardrails else []
        remaining = remaining_impressions(entry, history, now_ms) if each.policy == "horizon" else 0
        return cls(entry, history, guardrails, frozenset(entry.slots[i] for i in barred), remaining)

    @property
    def active(self) -> Mask:
        return np.isin(np.arange(len(self.entry.slots)), self.entry.active_slots)

    @property
    def eligible(self) -> Mask:
        return self.active & [arm not in self.breached for arm in self.entry.slots]


def assess(experiments: list[tuple[Entry, list[History]]], now_ms: int) -> dict[str, Assessment]:
    """Each experiment has a history for its own reward, and then one for each other metric."""
    alike = defaultdict(list)
    for entry, (history, *others) in experiments:
        each, case = entry.definition, Case.of(entry, history, others, now_ms)
        barred = tuple(sorted(map(entry.slots.index, case.breached)))
        model = each.reward, each.better, each.prior, each.policy, each.half_life, each.margin
        alike[len(entry.slots), tuple(entry.active_slots), barred, *model].append(case)
    assessments: dict[str, Assessment] = {}
    for (arm_count, *_), cases in alike.items():
        size = max(1, _ARMS_PER_STACK // arm_count)
        for group in (cases[start : start + size] for start in range(0, len(cases), size)):
            names = (case.entry.name for case in group)
            assessments.update(zip(names, _assess_alike(group, now_ms), strict=True))
    return assessments


def _assess_alike(group: list[Case], now_ms: int) -> Iterator[Assessment]:
    model = group[0].entry.definition
    each = [Observations.of(case.entry.definition, case.history, now_ms) for case in group]
    counts = _stacked([observed.counts for observed in each])
    recent = _stacked([observed.recent for observed in each]) if model.half_life else counts
    comparable = _stacked([observed.comparable for observed in each])
    remaining = np.array([case.remaining for case in group])
    decision = decide(model, Observations(counts, recent, comparable), group[0].eligible, remaining)
    fitted = posterior(model, counts) if model.half_life else decision.posterior
    return assess_cases(group, decision, estimate_regret(fitted, counts[..., IMPRESSIONS]))


def assess_cases(
    group: list[Case], decision: Decision, found: RegretEstimate
) -> Iterator[Assessment]:
    """The arrays have a leading axis, with a place for each case."""
    observed, active, control = decision.observed, group[0].active, group[0].entry.active_slots[0]
    losses = np.zeros((len(group), len(active)))
    losses[:, active] = expected_loss(decision.posterior.cautious.only(active))
    regret = np.stack([found.estimate, found.lower, found.upper, found.even_split], axis=-1)
    saved = np.stack([found.saved, found.saved_lower, found.saved_upper], axis=-1)
    if not all(np.isfinite(each).all() for each in (decision.preferred, losses, regret, saved)):
        raise FloatingPointError("a result is not a finite number")
    over_control = lifts(contrast(observed.comparable, control, stratified=observed.stratified))
    means, largest = decision.posterior.reward.mean, largest_share(observed.counts)
    compared, counted = (
        each[..., CONVERSIONS].reshape(len(group), -1).sum(axis=-1)
        for each in (observed.comparable, observed.counts)
    )
    maturing = ~np.isclose(compared, counted)
    for i, (case, verdict) in enumerate(zip(group, _verdicts(group, decision), strict=True)):
        yield Assessment(
            mean=means[i],
            prob_best=decision.chances[i],
            preferred=decision.preferred[i],
            expected_loss=losses[i],
            lifts=over_control[i],
            largest_share=largest[i],
            regret=Regret(*regret[i].tolist()),
            saved=Interval(*saved[i].tolist()),
            verdict=verdict,
            guardrails=case.guardrails,
            breached=case.breached,
            maturing=bool(maturing[i] or (case.guardrails and case.guardrails.maturing)),
        )


def _verdicts(group: list[Case], decision: Decision) -> Iterator[Verdict]:
    standing, model = decision.standing, decision.experiment
    split, slots = np.zeros_like(decision.preferred), group[0].entry.active_slots
    for row, preferred, case in zip(split, decision.preferred, group, strict=True):
        row[slots] = shares(case.entry.definition, preferred[slots], case.breached)
    unsettled = standing.unsettled(model.margin)
    needed = standing.impressions_needed(model.margin, split).max(axis=-1).tolist()
    starved = (
        unsettled & (split < _STARVED / len(slots)) & (model.policy in ("thompson", "horizon"))
    )
    won = standing.has_winner.tolist()
    for i, case in enumerate(group):
        leader = case.entry.slots[standing.leader[i]]
        if won[i]:
            yield Verdict("winner", leader, leader)
        elif not unsettled[i].any():
            yield Verdict("no_difference", leader=leader)
        elif not len(case.history.starts_ms):
            yield Verdict()
        else:
            known = 0 < needed[i] < 1e15 and not case.entry.winner
            rough = int(float(f"{math.ceil(needed[i]):.2g}")) if known else None
            yield Verdict(leader=leader, impressions_needed=rough, starved=bool(starved[i].any()))


def _stacked(histories: list[Floats]) -> Floats:
    """Empty periods pad the shorter ones, and change nothing."""
    stack = np.zeros((len(histories), max(1, *map(len, histories)), *histories[0].shape[1:]))
    for padded, counts in zip(stack, histories, strict=True):
        padded[: len(counts)] = counts
    return stack
