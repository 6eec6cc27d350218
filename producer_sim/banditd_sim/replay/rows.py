"""Reads the cells of a log's row as the fields of an event."""

import re
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from xxhash import xxh3_64

from banditd.events.fields import attribute_field
from banditd_schemas.config import Config
from banditd_schemas.names import folded
from banditd_sim.files.conventions import Dates
from banditd_sim.files.ids import Ids
from banditd_sim.files.numbers import Amounts
from banditd_sim.files.sheet import BLANKS, Sheet
from banditd_sim.files.text import open_text
from banditd_sim.files.times import Times
from banditd_sim.replay.columns import Options, settle_experiment

Event = dict[str, Any]  # by the native format's fields
name_key = lru_cache(4096)(folded)  # a column repeats a few names


class RowReader:
    def __init__(self, sheet: Sheet, config: Config, options: Options) -> None:
        self._sheet = sheet
        self._places = places = sheet.places
        self._ids = [
            (name, places[column], Ids(sheet, column).read)
            for column, name in (("unit", "unit_id"), ("anonymous", "anonymous_id"))
            if column in places
        ]
        self._digest = "" if self._ids else self._file_digest()
        self._event_ids = Ids(sheet, "event_id")
        self._amounts = Amounts(sheet, "value", options.decimal.mark if options.decimal else None)
        day_first = options.dates is Dates.DAY_FIRST if options.dates else None
        self._times = Times(sheet, "date" if "date" in places else "timestamp", day_first)
        self._attributes = [
            (f, at) for f, at in places.items() if f.startswith(attribute_field(""))
        ]
        self._name = _name_reader(config)
        self._default_experiment = settle_experiment(sheet, options.experiment, config.experiments)
        self.remarks = Counter[str]()  # with the rows that each applies to

    def has_both_ids(self, cells: list[str]) -> bool:
        return len(self._ids) > 1 and all(cells[at] not in BLANKS for _, at, _ in self._ids)

    def common(self, number: int, cells: list[str]) -> Event | None:
        """Who, when and in which experiment. None if `--experiment` asks for another."""
        event: Event = {}
        places, experiment = self._places, self._default_experiment
        if "experiment" in places and (cell := cells[places["experiment"]]) not in BLANKS:
            if experiment and name_key(cell) != name_key(experiment):
                self.remarks["other experiments are left out"] += 1
                return None
            experiment = self._name(cell)
        if experiment:
            event["experiment"] = experiment
        for name, place, read in self._ids:
            if value := read(cells[place]):
                event[name] = value
        if not self._ids:  # sending the file again repeats the same units
            event["unit_id"] = f"{self._digest}-{number}"
        if "timestamp" in places:
            cell = cells[places["timestamp"]]
            if "date" in places:
                cell = f"{cells[places['date']]} {cell}".strip()
            if (time := self._times.read(cell)) is None:
                self.remarks["an event with no time is dated when it is sent"] += 1
            else:
                event["timestamp"] = time
        return event

    def impression(self, common: Event, cells: list[str], kind: str) -> Event:
        event = {"type": kind, "arm": self._name(cells[self._places["arm"]]), **common}
        for name, place in self._attributes:
            event[name] = self._name(cells[place])
        return event

    def conversion(self, common: Event, cells: list[str], kind: str) -> Event:
        event = {"type": kind, **common}
        if (value := self.value(cells)) is not None:
            event["value"] = value
        place = self._places.get("event_id")
        if place is not None and (event_id := self._event_ids.read(cells[place])):
            event["event_id"] = event_id
        return event

    def value(self, cells: list[str]) -> float | None:
        return self._amounts.read(cells[self._places["value"]]) if "value" in self._places else None

    def _file_digest(self) -> str:
        digest = xxh3_64()
        with open_text(self._sheet.table.path) as file:
            while text := file.read(1 << 20):
                digest.update(text.encode())
        return digest.hexdigest()


def _name_reader(config: Config) -> Callable[[str], str]:
    """pandas writes the arm 1 as 1.0 if its column has empty cells."""
    declared = set(config.experiments)
    for experiment in config.experiments.values():
        declared.update(experiment.arms, *experiment.segmentation.values)

    @lru_cache(4096)
    def read(cell: str) -> str:
        whole = re.fullmatch(r"(\d+)[.,]0", cell)
        return whole[1] if whole and cell not in declared else cell

    return read
