"""Turns the rows of a table into the records that a producer would have sent."""

import re
from collections.abc import Iterator

from banditd_schemas.config import Config
from banditd_schemas.names import folded
from banditd_sim.files.sheet import BLANKS, BadCell, Sheet
from banditd_sim.live.dialect import Dialect
from banditd_sim.replay.columns import MOST_NAMES, Options, column_remarks, settle_columns
from banditd_sim.replay.forecast import Outgoing
from banditd_sim.replay.rows import Event, RowReader, name_key

_YES = "1 1.0 1,0 1.00 1,00 true t yes y wahr vrai verdadero verdadeiro vero waar ja oui sí"
_NO = "0 0.0 0,0 0.00 0,00 false f no n falsch faux falso onwaar nein non"
_ANSWERS = dict.fromkeys(_YES.split(), True) | dict.fromkeys([*_NO.split(), *BLANKS], False)
_NONZERO = re.compile("[1-9]")


class Log:
    """A row is a trial, with a column that says if it converted; or an event, with its type."""

    def __init__(self, sheet: Sheet, config: Config, options: Options) -> None:
        self.sheet = sheet
        self._dialect = Dialect(config)
        settle_columns(sheet, options.columns, has_anonymous_id=self._dialect.has_anonymous_id)
        self._places = sheet.places
        self._rows = RowReader(sheet, config, options)
        self._remarks = self._rows.remarks
        self._impressions = {folded(name) for name in config.events.impressions}
        self._conversions = {folded(name) for name in config.events.conversions}
        metrics = [m for each in config.experiments.values() for m in each.every_metric]
        self._goals = {folded(name) for m in metrics for name in (m.goal, m.refunds) if name}

    def __iter__(self) -> Iterator[Outgoing]:
        read = self._event if "type" in self._places else self._trial
        write = self._dialect.write_fields
        for number, cells in self.sheet.table:
            try:
                for is_impression, event in read(number, cells):
                    value, headers = write(event)
                    yield number, value, headers, is_impression
            except BadCell as cause:
                raise self.sheet.refusal(number, cause) from None

    def remarks(self) -> list[str]:
        """What the user should know of the rows that were read."""
        of_rows = (f"{what}: {rows:,} rows" for what, rows in self._remarks.items())
        return [*of_rows, *column_remarks(self.sheet)]

    def _trial(self, number: int, cells: list[str]) -> Iterator[tuple[bool, Event]]:
        if (event := self._rows.common(number, cells)) is None:
            return
        yield True, self._rows.impression(event, cells, self._dialect.impression_type)
        if "converted" in self._places:
            cell = cells[self._places["converted"]]
            if (converted := _ANSWERS.get(cell if cell in _ANSWERS else cell.casefold())) is None:
                raise BadCell(f"{cell[:40]!r} is not 1, 0, true, false, yes or no")
        else:
            converted = bool(self._rows.value(cells))
        if converted:
            kind = self._dialect.conversion_type(event.get("experiment"))
            yield False, self._rows.conversion(event, cells, kind)
        elif "value" in self._places and _NONZERO.search(cells[self._places["value"]]):
            self._remarks["an amount without a conversion is left out"] += 1

    def _event(self, number: int, cells: list[str]) -> Iterator[tuple[bool, Event]]:
        kind = cells[self._places["type"]]
        key = name_key(kind)
        converts = key in self._goals or key in self._conversions
        shown = key in self._impressions or (key == "impression" and not converts)
        if not (shown or converts or key == "conversion"):
            if self._rows.has_both_ids(cells):
                if link := self._rows.common(number, cells):
                    yield False, link | {"type": kind or "identify"}
            else:
                named = f"the type {kind[:40]!r}"
                remark = f"{named} is no impression, goal or refund, and is left out"
                many = len(self._remarks) > MOST_NAMES and remark not in self._remarks
                self._remarks["other types are left out" if many else remark] += 1
        elif (event := self._rows.common(number, cells)) is None:
            return
        elif shown:
            self.sheet.require("arm")
            kind = kind if key in self._impressions else self._dialect.impression_type
            yield True, self._rows.impression(event, cells, kind)
        else:
            kind = kind if converts else self._dialect.conversion_type(event.get("experiment"))
            yield False, self._rows.conversion(event, cells, kind)
