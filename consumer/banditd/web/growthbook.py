"""Allocations as features that GrowthBook's SDKs evaluate on their own."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

from banditd_schemas.allocation import POINTS, Allocation, Range
from banditd_schemas.segments import OTHER


def features(allocations: Iterable[Allocation]) -> dict[str, Any]:
    return {"status": 200, "features": {each.experiment: _feature(each) for each in allocations}}


def _feature(allocation: Allocation) -> dict[str, Any]:
    rules = [
        _rule(allocation, each.ranges) | {"condition": _condition(allocation, each.when)}
        for each in allocation.segments
    ]
    # Users with no id get the first arm, by convention the control, until there is a winner.
    default = next(arm for arm, weight in allocation.weights.items() if weight)
    return {"defaultValue": default, "rules": [*rules, _rule(allocation, allocation.ranges)]}


def _rule(allocation: Allocation, ranges: tuple[Range, ...]) -> dict[str, Any]:
    if len(ranges) == 1:  # an SDK tracks no impressions for a rule with one variation
        ranges = (ranges[0][0], 0, POINTS // 2), (ranges[0][0], POINTS // 2, POINTS)
    return {
        "key": allocation.experiment,
        "seed": allocation.experiment,
        "hashAttribute": "id",
        "hashVersion": 2,
        "phase": str(allocation.version),
        "variations": [arm for arm, _, _ in ranges],
        "meta": [{"key": arm} for arm, _, _ in ranges],
        "weights": [(end - start) / POINTS for _, start, end in ranges],
        "ranges": [[start / POINTS, end / POINTS] for _, start, end in ranges],
    }


def _condition(allocation: Allocation, when: dict[str, tuple[str, ...]]) -> dict[str, Any]:
    parts = []
    for name, values in when.items():
        if OTHER in values:
            unlisted = [each for each in allocation.attributes[name] if each not in values]
            parts.append({"$nor": _any_of(name, unlisted)})
        else:
            parts.append({"$or": _any_of(name, values)})
    return {"$and": parts}


def _any_of(attribute: str, values: Iterable[str]) -> list[dict[str, Any]]:
    """Text matches in any letter case and with outer spaces, as it does when it is counted."""
    patterns = "|".join("".join(map(_in_any_case, _composed(each))) for each in values)
    tests: list[dict[str, Any]] = [{"$regex": rf"^\s*(?:{patterns})\s*$"}]
    for value in map(_composed, values):
        if value.lower() in ("true", "false"):
            tests.append({"$eq": value.lower() == "true"})
        elif re.fullmatch(r"-?[1-9][0-9]{0,14}|0", value):
            tests.append({"$eq": int(value)})
    return [{attribute: test} for test in tests]


def _composed(value: str) -> str:
    return unicodedata.normalize("NFC", value.strip())


def _in_any_case(character: str) -> str:
    """As a pattern that every SDK's language reads alike."""
    if len(cases := sorted({character, character.lower(), character.upper()})) > 1:
        return f"[{''.join(cases)}]" if character.isascii() else f"(?:{'|'.join(cases)})"
    return f"\\{character}" if character in "\\^$.|?*+()[]{}" else character
