"""Decides, from an event's type, experiment and arm, which rows it becomes."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from banditd.counting.rows import ANY_EXPERIMENT, goal_hash
from banditd.errors import BadRecord
from banditd.experiments.entry import Entry
from banditd_schemas.config import Events
from banditd_schemas.experiment import VALUED, Experiment
from banditd_schemas.names import folded

Names = tuple[str | None, str | None, str | None]  # type, experiment, arm

# What flag services give people who are in no arm: Unleash's `disabled`, PostHog's holdouts.
_NOT_ENROLLED = re.compile(r"false|null|disabled|holdout-[0-9]+")


class Target(NamedTuple):
    """What is particular to one row. Only an experiment that is being recounted takes two."""

    experiment: int
    arm: int = 0
    starts_ms: int = 0
    own: bool = False


@dataclass(frozen=True)
class Route:
    targets: tuple[Target, ...] = ()
    goal: int = 0  # 0 for an impression
    needs_value: frozenset[bool] = frozenset()  # the answers of the metrics that take it
    fault: BadRecord | None = None
    unwanted: str = ""  # why the event is none of ours


class Router:
    def __init__(self, mapping: Events, entries: list[Entry]) -> None:
        self._mapping = mapping
        # A native event always has a type and an experiment; on a shared topic many do not.
        self._native = replace(mapping, attributes={}) in (Events(), Events(unit_id="unit_id"))
        self._impressions = {folded(name) for name in mapping.impressions}
        self._conversions = {folded(name) for name in mapping.conversions}
        self._by_name: dict[str, list[Entry]] = {}
        self._goals: dict[str, set[bool]] = {}
        for entry in entries:
            self._by_name.setdefault(folded(entry.name), []).append(entry)
            for kind, valued in goals_of(entry.definition):
                self._goals.setdefault(kind, set()).add(valued)

    def differences(self, other: "Router") -> set[str] | None:
        """The experiments whose events it routes in another way, or None if that may be all."""
        if (self._mapping, self._goals) != (other._mapping, other._goals):
            return None
        own, others = self._by_name, other._by_name
        return {name for name in own.keys() | others.keys() if own.get(name) != others.get(name)}

    def route(self, names: Names) -> Route:
        kind, experiment, arm = (folded(name or "") for name in names)
        if not kind:
            cause = "the event has no type"
            return _refused("missing_type", cause) if self._native else Route(unwanted=cause)
        is_impression = kind in self._impressions
        if not (is_impression or kind in self._conversions or kind in self._goals):
            return Route(unwanted=f"{names[0]!r} is not an impression, a conversion or a goal")
        if not experiment:
            if is_impression or (self._native and kind not in self._goals):
                return _refused("missing_experiment", "the event names no experiment")
            if kind not in self._goals:
                return Route(unwanted=f"it names no experiment, and none has the goal {names[0]!r}")
            return Route((Target(ANY_EXPERIMENT),), goal_hash(kind), frozenset(self._goals[kind]))
        if not (entries := self._by_name.get(experiment)):
            return Route(unwanted=f"banditd does not run the experiment {names[1]!r}")
        if not is_impression:
            return self._named_conversion(entries, kind, names)
        arms, arm = list(map(folded, entries[0].slots)), "null" if names[2] is None else arm
        if not arm:
            return _refused("missing_arm", "the impression names no arm")
        if arm not in arms and _NOT_ENROLLED.fullmatch(arm):
            return Route(unwanted=f"the person is not enrolled: the arm is {arm}")
        if arm not in arms:
            stranger = str(names[2])[:60]
            return _refused("unknown_arm", f"{stranger!r} is not an arm of {entries[0].name!r}")
        slot = arms.index(arm)
        return Route(tuple(Target(e.number, slot, e.definition.starts_ms) for e in entries))

    def _named_conversion(self, entries: list[Entry], kind: str, names: Names) -> Route:
        targets, needs_value = [], set()
        for entry in entries:
            experiment = entry.definition
            answers = {valued for goal, valued in goals_of(experiment) if goal == kind}
            if own := kind == "conversion" if experiment.goal else kind in self._conversions:
                answers.add(experiment.reward in VALUED)
            if answers:
                starts_ms = experiment.starts_ms - experiment.clock_skew_ms
                targets.append(Target(entry.number, starts_ms=starts_ms, own=own))
                needs_value |= answers
        if not targets:
            return Route(unwanted=f"{names[0]!r} is not a goal of {names[1]!r}")
        return Route(tuple(targets), goal_hash(kind), frozenset(needs_value))


def goals_of(experiment: Experiment) -> list[tuple[str, bool]]:
    """Each type of event that it takes by name, and whether that needs a value."""
    metrics = experiment.every_metric
    goals = [(each.goal, each.reward in VALUED) for each in metrics]
    refunds = [(each.refunds, True) for each in metrics if each.reward in VALUED]
    return [(folded(name), valued) for name, valued in goals + refunds if name]


def _refused(reason: str, detail: str) -> Route:
    return Route(fault=BadRecord(reason, detail))
