"""What the counts say about each experiment, computed for similar experiments together."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from banditd.experiments.entry import Entry
from banditd.model.best import prob_best
from banditd.model.counts import IMPRESSIONS, Floats, History
from banditd.model.maturity import matured
from banditd.model.posterior import posterior
from banditd.model.regret import estimate_regret, expected_loss
from banditd.policy.horizon import horizon_shares, remaining_impressions
from banditd_schemas.status import Regret

# Enough to spread NumPy's cost per call, and few enough for the arrays to stay in cache.
_ARMS_PER_STACK = 320


@dataclass(frozen=True)
class Assessment:
    """Arrays are by slot: they include retired arms."""

    mean: Floats
    prob_best: Floats
    preferred: Floats  # the split that a learning policy wants, before any floor
    expected_loss: Floats
    regret: Regret


def assess(experiments: list[tuple[Entry, History]], now_ms: int) -> dict[str, Assessment]:
    alike = defaultdict(list)
    for entry, history in experiments:
        each = entry.definition
        arms = len(entry.slots), tuple(entry.active_slots)
        model = each.reward, each.better, each.prior, each.policy, each.half_life
        alike[*arms, *model].append((entry, history))
    assessments: dict[str, Assessment] = {}
    for (arm_count, *_), group in alike.items():
        size = max(1, _ARMS_PER_STACK // arm_count)
        for start in range(0, len(group), size):
            assessments.update(_assess_alike(group[start : start + size], now_ms))
    return assessments


def _assess_alike(
    group: list[tuple[Entry, History]], now_ms: int
) -> Iterator[tuple[str, Assessment]]:
    entry = group[0][0]
    model, active = entry.definition, np.isin(np.arange(len(entry.slots)), entry.active_slots)
    evidence = [matured(history, e.definition.window_ms, now_ms) for e, history in group]
    counts = recent = _stacked([history.counts for history in evidence])
    fitted = current = posterior(model, counts)
    if model.half_life:  # weights forget; regret does not
        recent = _stacked([history.faded(model.half_life_ms, now_ms) for history in evidence])
        current = posterior(model, recent)

    belief = current.belief.only(active)
    chances, preferred, losses = np.zeros((3, len(group), len(active)))
    chances[:, active] = preferred[:, active] = prob_best(belief)
    losses[:, active] = expected_loss(current.cautious.only(active))
    if model.policy == "horizon":
        remaining = [remaining_impressions(e.definition, history, now_ms) for e, history in group]
        preferred[:, active] = horizon_shares(current, recent, active, np.array(remaining))

    regret = estimate_regret(fitted, counts[..., IMPRESSIONS])
    figures = np.stack([regret.estimate, regret.lower, regret.upper, regret.even_split], axis=-1)
    if not all(np.isfinite(each).all() for each in (preferred, losses, figures)):
        raise FloatingPointError("a result is not a finite number")
    means = current.reward.mean
    for i, (entry, _) in enumerate(group):
        yield (
            entry.name,
            Assessment(
                means[i],
                chances[i],
                preferred[i],
                losses[i],
                Regret(*figures[i].tolist()),
            ),
        )


def _stacked(histories: list[Floats]) -> Floats:
    """Empty periods pad the shorter ones, and change nothing."""
    stack = np.zeros((len(histories), max(1, *map(len, histories)), *histories[0].shape[1:]))
    for padded, counts in zip(stack, histories, strict=True):
        padded[: len(counts)] = counts
    return stack
