"""Turns the rows of a table into the records that a producer would have sent."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from xxhash import xxh3_64

from banditd.errors import UserError
from banditd.events.fields import attribute_field
from banditd_schemas.config import Config
from banditd_schemas.names import folded
from banditd_sim.files.conventions import Dates, Decimal
from banditd_sim.files.headings import LIKELY
from banditd_sim.files.ids import Ids
from banditd_sim.files.numbers import Amounts
from banditd_sim.files.sheet import BLANKS, BadCell, Chosen, Sheet
from banditd_sim.files.text import open_text
from banditd_sim.files.times import CLOCK, Times
from banditd_sim.live.dialect import Dialect
from banditd_sim.replay.forecast import Outgoing

_YES = "1 1.0 1,0 1.00 1,00 true t yes y wahr vrai verdadero verdadeiro vero waar ja oui sí"
_NO = "0 0.0 0,0 0.00 0,00 false f no n falsch faux falso onwaar nein non"
_ANSWERS = dict.fromkeys(_YES.split(), True) | dict.fromkeys([*_NO.split(), *BLANKS], False)
_NONZERO = re.compile("[1-9]")
_MOST_NAMES = 20  # that are listed in a message

Event = dict[str, Any]  # by the native format's fields


@dataclass(frozen=True)
class Options:
    experiment: str | None = None
    columns: Chosen = field(default_factory=dict)
    decimal: Decimal | None = None
    dates: Dates | None = None

    @property
    def given(self) -> bool:
        named = any(heading is not None for heading in self.columns.values())
        return bool(named or self.experiment or self.decimal or self.dates)


class Log:
    """A row is a trial, with a column that says if it converted; or an event, with its type."""

    def __init__(self, sheet: Sheet, config: Config, options: Options) -> None:
        self.sheet, self._config, self._options = sheet, config, options
        self._dialect = Dialect(config)
        self._settle_columns()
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
        self._impressions = {folded(name) for name in config.events.impressions}
        self._conversions = {folded(name) for name in config.events.conversions}
        metrics = [m for each in config.experiments.values() for m in each.every_metric]
        self._goals = {folded(name) for m in metrics for name in (m.goal, m.refunds) if name}
        self._default_experiment = self._settle_experiment()
        self._remarks = Counter[str]()

    def __iter__(self) -> Iterator[Outgoing]:
        read = self._event if "type" in self._places else self._trial
        write = self._dialect.write_fields
        for number, cells in self.sheet.table:
            try:
                for is_impression, event in read(number, cells):
                    yield (number, *write(event), is_impression)
            except BadCell as cause:
                raise self.sheet.refusal(number, cause) from None

    def remarks(self) -> list[str]:
        """What the user should know of the rows that were read."""
        remarks = [f"{what}: {rows:,} rows" for what, rows in self._remarks.items()]
        if not self._ids:
            remarks.append("no column of ids, so each row is a person")
        if "timestamp" not in self._places:
            remarks.append("no column of times, so events are dated when they are sent")
        for place, heading in self.sheet.unused.items():
            for name, pattern in LIKELY.items():
                taken = bool(self._ids) if name == "unit" else name in self._places
                if not taken and re.search(pattern, heading, re.IGNORECASE):
                    option = f"--{name.replace('_', '-')}-column"
                    remarks.append(f"if {heading!r} is the {name}, give {option}")
            if "value" in self._places and "currency" in heading.casefold():
                currencies = (cells[place] for _, cells in self.sheet.table)
                if len(found := _distinct(currencies)) > 1:
                    remarks.append(f"amounts in {', '.join(found)} are added without conversion")
        return remarks

    def _settle_columns(self) -> None:
        sheet, places, chosen = self.sheet, self.sheet.places, self._options.columns
        if "converted" in places:
            places.pop("converted" if chosen.get("type") else "type", None)
        if "anonymous" in places and not self._dialect.has_anonymous_id:
            places.setdefault("unit", places.pop("anonymous"))
        if "type" not in places:
            sheet.require("arm")
        has_ids = "unit" in places or "anonymous" in places
        if not (has_ids if "type" in places else "converted" in places or chosen.get("value")):
            raise UserError(
                f"{sheet.table.path}: give --converted-column or --value-column for rows that are"
                " trials, or --type-column and --unit-column for rows that are events; there are"
                f" {sheet.table.headings[:_MOST_NAMES]}"
            )
        # A date serves as the time, or completes a time of day.
        if "date" in places and not (
            "timestamp" in places and _is_clock(next(sheet.column("timestamp"), ""))
        ):
            date = places.pop("date")
            if chosen.get("timestamp") is None:
                places.setdefault("timestamp", date)

    def _settle_experiment(self) -> str | None:
        """The experiment of the rows that name none."""
        given, experiments = self._options.experiment, self._config.experiments
        if "experiment" in self._places:
            names = _distinct(self.sheet.column("experiment")) if given else []
            if given and len(names) == 1:
                del self._places["experiment"]
            elif (
                given
                and names
                and folded(given) not in map(folded, self.sheet.column("experiment"))
            ):
                raise UserError(
                    f"--experiment {given!r} would merge the file's experiments {names}: name one"
                    " of them, or give --experiment-column '' to merge them"
                )
            return given
        if not given and len(experiments) != 1 and "arm" in self._places:
            raise UserError(f"{self.sheet.table.path}: no experiment is named: give --experiment")
        return given or (next(iter(experiments)) if len(experiments) == 1 else None)

    def _trial(self, number: int, cells: list[str]) -> Iterator[tuple[bool, Event]]:
        if (event := self._common(number, cells)) is None:
            return
        yield True, self._impression(event, cells, self._dialect.impression_type)
        if "converted" in self._places:
            cell = cells[self._places["converted"]]
            if (converted := _ANSWERS.get(cell, _ANSWERS.get(cell.casefold()))) is None:
                raise BadCell(f"{cell[:40]!r} is not 1, 0, true, false, yes or no")
        else:
            converted = bool(self._value(cells))
        if converted:
            kind = self._dialect.conversion_type(event.get("experiment"))
            yield False, self._conversion(event, cells, kind)
        elif "value" in self._places and _NONZERO.search(cells[self._places["value"]]):
            self._remarks["an amount without a conversion is left out"] += 1

    def _event(self, number: int, cells: list[str]) -> Iterator[tuple[bool, Event]]:
        kind = cells[self._places["type"]]
        key = folded(kind)
        converts = key in self._goals or key in self._conversions
        shown = key in self._impressions or (key == "impression" and not converts)
        if not (shown or converts or key == "conversion"):
            if len(self._ids) > 1 and all(cells[at] not in BLANKS for _, at, _ in self._ids):
                if link := self._common(number, cells):
                    yield False, link | {"type": kind or "identify"}
            else:
                named = f"the type {kind[:40]!r}"
                remark = f"{named} is no impression, goal or refund, and is left out"
                many = len(self._remarks) > _MOST_NAMES and remark not in self._remarks
                self._remarks["other types are left out" if many else remark] += 1
        elif (event := self._common(number, cells)) is None:
            return
        elif shown:
            self.sheet.require("arm")
            kind = kind if key in self._impressions else self._dialect.impression_type
            yield True, self._impression(event, cells, kind)
        else:
            kind = kind if converts else self._dialect.conversion_type(event.get("experiment"))
            yield False, self._conversion(event, cells, kind)

    def _common(self, number: int, cells: list[str]) -> Event | None:
        """Who, when and in which experiment. None if `--experiment` asks for another."""
        places, event = self._places, Event()
        experiment = self._default_experiment
        if "experiment" in places and (cell := cells[places["experiment"]]) not in BLANKS:
            if experiment and folded(cell) != folded(experiment):
                self._remarks["other experiments are left out"] += 1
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
                self._remarks["an event with no time is dated when it is sent"] += 1
            else:
                event["timestamp"] = time
        return event

    def _impression(self, common: Event, cells: list[str], kind: str) -> Event:
        event = {"type": kind, "arm": self._name(cells[self._places["arm"]]), **common}
        for name, place in self._attributes:
            event[name] = self._name(cells[place])
        return event

    def _conversion(self, common: Event, cells: list[str], kind: str) -> Event:
        event = {"type": kind, **common}
        if (value := self._value(cells)) is not None:
            event["value"] = value
        place = self._places.get("event_id")
        if place is not None and (event_id := self._event_ids.read(cells[place])):
            event["event_id"] = event_id
        return event

    def _value(self, cells: list[str]) -> float | None:
        return self._amounts.read(cells[self._places["value"]]) if "value" in self._places else None

    def _file_digest(self) -> str:
        digest = xxh3_64()
        with open_text(self.sheet.table.path) as file:
            while text := file.read(1 << 20):
                digest.update(text.encode())
        return digest.hexdigest()


def _is_clock(cell: str) -> bool:
    return ":" in cell and bool(CLOCK.fullmatch(cell))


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


def _distinct(cells: Iterator[str]) -> list[str]:
    names: dict[str, str] = {}
    for cell in cells:
        if cell not in BLANKS and len(names) < _MOST_NAMES:
            names.setdefault(folded(cell), cell[:40])
    return list(names.values())
