"""Decides, from an event's type, experiment and arm, which experiments it counts in."""

from dataclasses import dataclass

from banditd.errors import BadRecord
from banditd.experiments.catalog import Entry
from banditd_schemas.config import Events
from banditd_schemas.experiment import folded

CONVERSION = -1  # in place of an arm

Names = tuple[str | None, str | None, str | None]  # type, experiment, arm


@dataclass(frozen=True)
class Route:
    experiments: tuple[int, ...] = ()  # positions in the list of entries
    arm: int = CONVERSION
    fault: BadRecord | None = None
    unwanted: str = ""  # why the event is none of ours


class Router:
    def __init__(self, mapping: Events, entries: list[Entry]) -> None:
        # A native event always has a type and an experiment; on a shared topic many do not.
        self._native = mapping == Events()
        self._impressions = {folded(name) for name in mapping.impressions}
        self._conversions = {folded(name) for name in mapping.conversions}
        self._positions = {folded(entry.name): i for i, entry in enumerate(entries)}
        self._arms = [{folded(arm): i for i, arm in enumerate(entry.slots)} for entry in entries]
        self._goals = [folded(entry.definition.goal or "") for entry in entries]
        self._by_goal: dict[str, list[int]] = {}
        for position, goal in enumerate(self._goals):
            if goal:
                self._by_goal.setdefault(goal, []).append(position)

    def route(self, names: Names) -> Route:
        kind, experiment, arm = (folded(name or "") for name in names)
        if not kind:
            cause = "the event has no type"
            return _refused("missing_type", cause) if self._native else Route(unwanted=cause)
        is_impression = kind in self._impressions
        if not (is_impression or kind in self._conversions or kind in self._by_goal):
            return Route(unwanted=f"{names[0]!r} is not an impression, a conversion or a goal")
        if not experiment:
            if is_impression or (self._native and kind not in self._by_goal):
                return _refused("missing_experiment", "the event names no experiment")
            if kind not in self._by_goal:
                return Route(unwanted=f"it names no experiment, and none has the goal {names[0]!r}")
            return Route(tuple(self._by_goal[kind]))
        position = self._positions.get(experiment)
        if position is None:
            return Route(unwanted=f"banditd does not run the experiment {names[1]!r}")
        if not is_impression:
            goal = self._goals[position]
            if kind in (goal, "conversion") if goal else kind in self._conversions:
                return Route((position,))
            return Route(unwanted=f"{names[0]!r} is not the goal of {names[1]!r}")
        if not arm:
            return _refused("missing_arm", "the impression names no arm")
        if arm not in self._arms[position]:
            return _refused("unknown_arm", f"{str(names[2])[:60]!r} is not an arm of {names[1]!r}")
        return Route((position,), self._arms[position][arm])


def _refused(reason: str, detail: str) -> Route:
    return Route(fault=BadRecord(reason, detail))
