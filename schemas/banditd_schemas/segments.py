"""A segment is one value of each attribute that an experiment declares."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

from banditd_schemas.limits import MAX_ATTRIBUTE_VALUES, MAX_ATTRIBUTES, MAX_SEGMENTS
from banditd_schemas.names import check_names, folded

OTHER = "other"  # any value that is not declared, or none

AttributeValue = str | bool | int
Declared = Mapping[str, Sequence[AttributeValue]]


def spelled(value: object) -> str:
    """An attribute's value as text: `true`, `1` and `1.0` are as JSON would have them."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, str | int | float) else ""


class Segmentation(NamedTuple):
    """Stored counts go by segments' numbers, so those do not depend on the order in the file."""

    attributes: tuple[str, ...]
    values: tuple[tuple[str, ...], ...]  # `other` comes first

    @classmethod
    def of(cls, declared: Declared) -> Self:
        attributes = tuple(sorted(declared))
        named = ([v for v in map(spelled, declared[a]) if folded(v) != OTHER] for a in attributes)
        return cls(attributes, tuple((OTHER, *sorted(each, key=folded)) for each in named))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.values))

    @property
    def strides(self) -> list[int]:
        """What one step in each attribute's values adds to a segment's number."""
        return [math.prod(self.shape[after:]) for after in range(1, len(self.values) + 1)]

    def when(self, number: int) -> dict[str, str]:
        when = {}
        for attribute, values in zip(self.attributes[::-1], self.values[::-1], strict=True):
            number, place = divmod(number, len(values))
            when[attribute] = values[place]
        return dict(reversed(when.items()))


def check_segments(declared: Declared) -> None:
    if len(declared) > MAX_ATTRIBUTES:
        raise ValueError(f"must have at most {MAX_ATTRIBUTES} attributes, not {len(declared)}")
    check_names(list(declared))
    for attribute, values in declared.items():
        if attribute.startswith("$") or "." in attribute:  # SDKs read these as operators and paths
            raise ValueError(f"{attribute!r} must have no dot and not start with $")
        if len(values) > MAX_ATTRIBUTE_VALUES:
            raise ValueError(f"{attribute!r} must have at most {MAX_ATTRIBUTE_VALUES} values")
        check_names(list(map(spelled, values)))
    segmentation = Segmentation.of(declared)
    sizes = [size - 1 for size in segmentation.shape]
    if 0 in sizes:
        raise ValueError(
            f"{segmentation.attributes[sizes.index(0)]!r} must list at least one value"
        )
    if (count := math.prod(sizes)) > MAX_SEGMENTS:
        raise ValueError(
            f"its values make {count:,} combinations, and the limit is {MAX_SEGMENTS:,};"
            f' leave rare values out, and they count as "{OTHER}"'
        )
