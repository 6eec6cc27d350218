"""An experiment in a few words, for a row of the list and the top of its page."""

from typing import NamedTuple

from banditd_schemas.status import ExperimentStatus


class Label(NamedTuple):
    text: str
    tone: str  # its name in the style sheet


def people_in(experiment: ExperimentStatus) -> int:
    return sum(arm.impressions for arm in experiment.arms.values())


def leader_of(experiment: ExperimentStatus) -> str | None:
    """Before anyone has converted, the arm that looks best is an accident."""
    converted = any(arm.conversions for arm in experiment.arms.values())
    return experiment.verdict.arm or (experiment.verdict.leader if converted else None)


def verdict_of(experiment: ExperimentStatus) -> Label:
    verdict = experiment.verdict
    if verdict.kind == "winner":
        return Label("Winner", "good")
    if verdict.kind == "no_difference":
        return Label("No difference", "settled")
    if verdict.differs_by_segment:
        return Label("Differs by segment", "settled")
    return Label("Undecided" if people_in(experiment) else "No data", "open")
