"""Reads which segment each impression is in."""

from collections.abc import Callable
from typing import Any

import numpy as np

from banditd.counting.table import Numbers
from banditd.experiments.entry import Entry
from banditd.model.counts import Ints
from banditd_schemas.names import folded
from banditd_schemas.segments import spelled

_MOST_SPELLINGS = 10_000  # of one attribute; strangers' values are among them
_LONGEST_SPELLING = 300


class _Codes(dict[str | None, int]):
    """A number for each value that some experiment declares, and 0 for any other."""

    def __init__(self, declared: set[str]) -> None:
        self.by_name = {name: code for code, name in enumerate(declared, 1)}

    def of(self, column: list[Any]) -> Ints:
        if len(self) > _MOST_SPELLINGS:
            self.clear()
        try:
            return np.fromiter(map(self.__getitem__, column), np.int64, len(column))
        except TypeError:
            return self.of(list(map(spelled, column)))

    def __missing__(self, value: str | None) -> int:
        if not (value is None or type(value) is str):
            raise TypeError("only text is a key: true and 1 would be one")
        code = self.by_name.get(folded(value or ""), 0)
        if len(value or "") <= _LONGEST_SPELLING:
            self[value] = code
        return code


class Attributes:
    def __init__(self, entries: list[Entry]) -> None:
        segmented = sorted((e for e in entries if e.definition.segments), key=lambda e: e.number)
        self._numbers = np.array([entry.number for entry in segmented])
        steps: dict[str, dict[tuple[int, str], int]] = {}
        for place, entry in enumerate(segmented):
            each = entry.definition.segmentation
            for name, values, stride in zip(
                each.attributes, each.values, each.strides, strict=True
            ):
                own = {(place, folded(value)): i * stride for i, value in enumerate(values)}
                steps.setdefault(name, {}).update(own)
        self._codes = {name: _Codes({value for _, value in each}) for name, each in steps.items()}
        # By attribute, (experiment, code): what the value adds to the number of the segment.
        self._steps = {}
        for name, codes in self._codes.items():
            self._steps[name] = np.zeros((len(segmented), len(codes.by_name) + 1), np.uint16)
            for (place, value), step in steps[name].items():
                self._steps[name][place, codes.by_name[value]] = step

    @property
    def names(self) -> list[str]:
        return list(self._codes)

    def segments(
        self, column: Callable[[str], list[Any]], records: Ints, experiments: Numbers
    ) -> Numbers:
        """`column` gives an attribute's value in every record, and the rest are by impression."""
        segments = np.zeros(len(records), np.uint16)
        own = np.flatnonzero(np.isin(experiments, self._numbers)) if self._codes else records[:0]
        if len(own):
            places = self._numbers.searchsorted(experiments[own])
            for name, codes in self._codes.items():
                segments[own] += self._steps[name][places, codes.of(column(name))[records[own]]]
        return segments
