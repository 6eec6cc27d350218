"""What the counts say about each experiment, computed for similar experiments together."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from banditd.experiments.entry import Entry
from banditd.model.counts import IMPRESSIONS, Floats, History
from banditd.model.lift import contrast, largest_share
from banditd.model.posterior import posterior
from banditd.model.regret import estimate_regret, expected_loss
from banditd.policy.decide import Decision, Evidence, decide
from banditd.policy.guardrails import Guardrails, check_guardrails, lifts
from banditd.policy.horizon import remaining_impressions
from banditd.policy.policies import shares
from banditd_schemas.status import Interval, Regret, Verdict

# Enough to spread NumPy's cost per call, and few enough for the arrays to stay in cache.
_ARMS_PER_STACK = 320
_STARVED = 0.2  # of an even share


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


@dataclass(frozen=True)
class _Case:
    entry: Entry
    history: History
    guardrails: Guardrails | None
    breached: frozenset[str]


def assess(experiments: list[tuple[Entry, list[History]]], now_ms: int) -> dict[str, Assessment]:
    """Each experiment has a history for its own reward, and then one for each other metric."""
    alike = defaultdict(list)
    for entry, (history, *others) in experiments:
        each, slots = entry.definition, entry.active_slots
        guardrails = check_guardrails(each, others, slots[0], now_ms) if others else None
        barred = np.flatnonzero(guardrails.breached.any(axis=0)).tolist() if guardrails else []
        case = _Case(entry, history, guardrails, frozenset(entry.slots[i] for i in barred))
        model = each.reward, each.better, each.prior, each.policy, each.half_life, each.margin
        alike[len(entry.slots), tuple(slots), tuple(barred), *model].append(case)
    assessments: dict[str, Assessment] = {}
    for (arm_count, *_), group in alike.items():
        size = max(1, _ARMS_PER_STACK // arm_count)
        for start in range(0, len(group), size):
            assessments.update(_assess_alike(group[start : start + size], now_ms))
    return assessments


def _assess_alike(group: list[_Case], now_ms: int) -> Iterator[tuple[str, Assessment]]:
    entry = group[0].entry
    model, active = entry.definition, np.isin(np.arange(len(entry.slots)), entry.active_slots)
    eligible = active & [arm not in group[0].breached for arm in entry.slots]
    each = [Evidence.of(case.entry.definition, case.history, now_ms) for case in group]
    counts = _stacked([evidence.counts for evidence in each])
    recent = _stacked([evidence.recent for evidence in each]) if model.half_life else counts
    remaining = [
        remaining_impressions(case.entry.definition, case.history, now_ms)
        for case in (group if model.policy == "horizon" else ())
    ]
    comparable = _stacked([evidence.comparable for evidence in each])
    decision = decide(model, Evidence(counts, recent, comparable), eligible, np.array(remaining))

    losses = np.zeros((len(group), len(active)))
    losses[:, active] = expected_loss(decision.posterior.cautious.only(active))
    fitted = posterior(model, counts) if model.half_life else decision.posterior
    found = estimate_regret(fitted, counts[..., IMPRESSIONS])
    regret = np.stack([found.estimate, found.lower, found.upper, found.even_split], axis=-1)
    saved = np.stack([found.saved, found.saved_lower, found.saved_upper], axis=-1)
    if not all(np.isfinite(each).all() for each in (decision.preferred, losses, regret, saved)):
        raise FloatingPointError("a result is not a finite number")
    over_control = lifts(contrast(comparable, entry.active_slots[0]))
    means, largest = decision.posterior.reward.mean, largest_share(counts)
    maturing = (comparable != counts).any(axis=(1, 2, 3))
    for i, (case, verdict) in enumerate(zip(group, _verdicts(group, decision), strict=True)):
        assessment = Assessment(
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
        yield case.entry.name, assessment


def _verdicts(group: list[_Case], decision: Decision) -> Iterator[Verdict]:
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
