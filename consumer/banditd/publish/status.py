"""Puts findings, allocations and counters together into the status document."""

from banditd.experiments.catalog import Entry
from banditd.policy.assessment import Assessment
from banditd.publish.analysis import Finding
from banditd.store.connection import Store
from banditd.store.outcomes import read_outcomes
from banditd.store.progress import read_notices
from banditd_schemas.allocation import Allocation
from banditd_schemas.status import ArmStatus, ExperimentStatus, Status


def build_status(
    store: Store,
    entries: list[Entry],
    findings: dict[str, Finding],
    allocations: dict[str, Allocation],
) -> Status:
    experiments = {
        entry.name: _experiment(entry, findings[entry.name].assessment, allocations.get(entry.name))
        for entry in entries
        if entry.name in findings
    }
    broken = [
        f"{entry.name} keeps its last weights: its counts are unusable (the log says why)."
        for entry in entries
        if entry.name not in findings
    ]
    return Status(experiments, *read_outcomes(store), read_notices(store) + broken)


def _experiment(entry: Entry, found: Assessment, allocation: Allocation | None) -> ExperimentStatus:
    weights = allocation.weights if allocation else {}
    active = set(entry.definition.arms)
    columns = (found.totals, found.mean, found.prob_best, found.expected_loss)
    arms = {
        arm: ArmStatus(
            impressions=round(totals[0]),
            conversions=round(totals[1]),
            reward=totals[2],
            mean=mean,
            prob_best=chance,
            expected_loss=loss,
            weight=weights.get(arm, 0.0),
            retired=arm not in active,
        )
        for arm, totals, mean, chance, loss in zip(
            entry.slots, *(column.tolist() for column in columns), strict=False
        )
    }
    return ExperimentStatus(entry.definition.policy, entry.state, entry.winner, arms, found.regret)
