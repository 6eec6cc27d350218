"""Allocations as features that GrowthBook's SDKs evaluate on their own."""

import re
import unicodedata
import zlib
from collections.abc import Collection, Iterable
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec

from banditd.policy.allocate import rfc3339
from banditd_schemas.allocation import POINTS, Allocation, Range
from banditd_schemas.segments import OTHER

# Where OpenFeature's providers put the targeting key: JavaScript's, and Python's.
_PROVIDER_ATTRIBUTES = ("targetingKey", "id")


class _Built(NamedTuple):
    allocation: Allocation
    id_attribute: str
    feature: dict[str, Any]
    checksum: int


_last_built: dict[str, _Built] = {}  # replaced whole and never changed, so threads may share it


def features(
    allocations: Iterable[Allocation], id_attribute: str = "id", revision: int = 0
) -> dict[str, Any]:
    """The SDKs' payload. It shares its parts with earlier ones, so do not change it."""
    global _last_built
    _last_built = built = {
        each.experiment: _built(each, id_attribute)
        for each in sorted(allocations, key=attrgetter("experiment"))
    }
    return {
        "status": 200,
        "features": {name: each.feature for name, each in built.items()},
        "dateUpdated": _date_updated(built.values(), revision),
    }


def _built(allocation: Allocation, id_attribute: str) -> _Built:
    last = _last_built.get(allocation.experiment)
    if last and (last.allocation, last.id_attribute) == (allocation, id_attribute):
        return last
    feature = _feature(allocation, id_attribute)
    checksum = zlib.crc32(msgspec.json.encode({allocation.experiment: feature}))
    return _Built(allocation, id_attribute, feature, checksum)


def _date_updated(built: Collection[_Built], revision: int) -> str:
    """The time of the last change, with a checksum of the features as its nanoseconds.

    JavaScript's SDK ignores a payload with the date that it has, and Go's refuses an earlier one.
    A removal's time is the catalog's revision. Every replica comes to the same date.
    """
    newest = max([rfc3339(revision), *(each.allocation.updated_at for each in built)])
    checksum = sum(each.checksum for each in built) % 1_000_000
    return f"{newest.removesuffix('Z')}{checksum:06}Z"


def _feature(allocation: Allocation, id_attribute: str) -> dict[str, Any]:
    # Users with no id get the first arm, by convention the control, until there is a winner.
    default = next(arm for arm, weight in allocation.weights.items() if weight)
    if allocation.archived:
        return {"defaultValue": default}
    rules = [
        _rule(allocation, each.ranges) | {"condition": _condition(allocation, each.when)}
        for each in allocation.segments
    ]
    rules.append(_rule(allocation, allocation.ranges))
    # An SDK skips a rule whose attribute the user lacks. `fallbackAttribute` would be shorter,
    # but SDKs read it only when they have a sticky bucket service.
    attributes = dict.fromkeys((id_attribute, *_PROVIDER_ATTRIBUTES))
    return {
        "defaultValue": default,
        "rules": [rule | {"hashAttribute": name} for name in attributes for rule in rules],
    }


def _rule(allocation: Allocation, ranges: tuple[Range, ...]) -> dict[str, Any]:
    concluded = allocation.state == "concluded"
    if not concluded:
        # A sticky user keeps their arm only if `meta` lists it, if only with an empty range.
        served = {arm for arm, _, _ in ranges}
        ranges = (*ranges, *((arm, 0, 0) for arm in allocation.weights if arm not in served))
    if len(ranges) == 1:  # an SDK tracks no impressions for a rule with one variation
        ranges = (ranges[0][0], 0, POINTS // 2), (ranges[0][0], POINTS // 2, POINTS)
    rule = {
        "key": allocation.experiment,
        "seed": allocation.experiment,
        "hashVersion": 2,
        "phase": str(allocation.version),
        "variations": [arm for arm, _, _ in ranges],
        "meta": [{"key": arm} for arm, _, _ in ranges],
        "weights": [(end - start) / POINTS for _, start, end in ranges],
        "ranges": [[start / POINTS, end / POINTS] for _, start, end in ranges],
    }
    # If the winner were stored over users' arms, they would all keep it after a `resume`.
    return rule | {"disableStickyBucketing": True} if concluded else rule


def _condition(allocation: Allocation, when: dict[str, tuple[str, ...]]) -> dict[str, Any]:
    parts = []
    for name, values in when.items():
        if OTHER in values:
            unlisted = tuple(each for each in allocation.attributes[name] if each not in values)
            parts.append({"$nor": _any_of(name, unlisted)})
        else:
            parts.append({"$or": _any_of(name, values)})
    return {"$and": parts}


@lru_cache(maxsize=4096)  # weights change twice a second, and conditions hardly ever
def _any_of(attribute: str, values: tuple[str, ...]) -> list[dict[str, Any]]:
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
