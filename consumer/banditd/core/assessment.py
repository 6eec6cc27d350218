"""What the counts say about each experiment, computed for similar experiments together."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from banditd.core.best import prob_best
from banditd.core.catalog import Entry
from banditd.core.counts import Floats, History
from banditd.core.posterior import posterior
from banditd.core.regret import estimate_regret, expected_loss
from banditd_schemas.status import Regret

# Enough to spread NumPy's cost per call, and few enough for the arrays to stay in cache.
_ARMS_PER_STACK = 320


@dataclass(frozen=True)
class Assessment:
    """Arrays are by slot: they include retired arms."""

    totals: Floats
    mean: Floats
    prob_best: Floats
    expected_loss: Floats
    regret: Regret


def assess(experiments: list[tuple[Entry, History]]) -> dict[str, Assessment]:
    alike = defaultdict(list)
    for entry, history in experiments:
        definition = entry.definition
        key = (len(entry.slots), tuple(entry.active_slots), definition.reward, definition.prior)
        alike[key].append((entry, history))
    assessments: dict[str, Assessment] = {}
    for (arm_count, *_), group in alike.items():
        size = max(1, _ARMS_PER_STACK // arm_count)
        for start in range(0, len(group), size):
            assessments.update(_assess_alike(group[start : start + size]))
    return assessments


def _assess_alike(group: list[tuple[Entry, History]]) -> Iterator[tuple[str, Assessment]]:
    model = group[0][0]
    periods = max(len(history.starts_ms) for _, history in group)
    counts = np.zeros((len(group), max(periods, 1), len(model.slots), 4))
    for stacked, (_, history) in zip(counts, group, strict=True):
        stacked[: len(history.counts)] = history.counts
    active = np.isin(np.arange(len(model.slots)), model.active_slots)

    totals = counts.sum(axis=1)
    belief = posterior(model.definition, counts)
    chances, losses = np.zeros((2, *belief.mean.shape))
    chances[:, active] = prob_best(belief.only(active))
    losses[:, active] = expected_loss(belief.only(active))
    regret = estimate_regret(belief, totals[..., 0])
    figures = np.stack([regret.estimate, regret.lower, regret.upper, regret.even_split], axis=-1)
    means = belief.mean
    for i, (entry, _) in enumerate(group):
        yield (
            entry.name,
            Assessment(totals[i], means[i], chances[i], losses[i], Regret(*figures[i].tolist())),
        )
