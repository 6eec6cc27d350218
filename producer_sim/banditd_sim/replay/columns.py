"""Settles what a log's columns are for, before any row is read."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from banditd.errors import UserError
from banditd_schemas.names import folded
from banditd_sim.files.conventions import Dates, Decimal
from banditd_sim.files.headings import LIKELY
from banditd_sim.files.sheet import BLANKS, Chosen, Sheet
from banditd_sim.files.times import CLOCK

MOST_NAMES = 20  # that are listed in a message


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


def settle_columns(sheet: Sheet, chosen: Chosen, *, has_anonymous_id: bool) -> None:
    """Where two columns could serve one purpose, leaves one in `sheet.places`."""
    places = sheet.places
    if "converted" in places:
        places.pop("converted" if chosen.get("type") else "type", None)
    if "anonymous" in places and not has_anonymous_id:
        places.setdefault("unit", places.pop("anonymous"))
    if "type" not in places:
        sheet.require("arm")
    has_ids = "unit" in places or "anonymous" in places
    if not (has_ids if "type" in places else "converted" in places or chosen.get("value")):
        raise UserError(
            f"{sheet.table.path}: give --converted-column or --value-column for rows that are"
            " trials, or --type-column and --unit-column for rows that are events; there are"
            f" {sheet.table.headings[:MOST_NAMES]}"
        )
    # A date serves as the time, or completes a time of day.
    if "date" in places and not (
        "timestamp" in places and _is_clock(next(sheet.column("timestamp"), ""))
    ):
        date = places.pop("date")
        if chosen.get("timestamp") is None:
            places.setdefault("timestamp", date)


def settle_experiment(sheet: Sheet, given: str | None, experiments: Collection[str]) -> str | None:
    """The experiment of the rows that name none."""
    if "experiment" in sheet.places:
        names = _distinct(sheet.column("experiment")) if given else []
        if given and len(names) == 1:
            del sheet.places["experiment"]
        elif given and names and folded(given) not in map(folded, sheet.column("experiment")):
            raise UserError(
                f"--experiment {given!r} would merge the file's experiments {names}: name one"
                " of them, or give --experiment-column '' to merge them"
            )
        return given
    if not given and len(experiments) != 1 and "arm" in sheet.places:
        raise UserError(f"{sheet.table.path}: no experiment is named: give --experiment")
    return given or (next(iter(experiments)) if len(experiments) == 1 else None)


def column_remarks(sheet: Sheet) -> Iterator[str]:
    """What the user should know of columns that are missing or unused."""
    has_ids = "unit" in sheet.places or "anonymous" in sheet.places
    if not has_ids:
        yield "no column of ids, so each row is a person"
    if "timestamp" not in sheet.places:
        yield "no column of times, so events are dated when they are sent"
    for place, heading in sheet.unused.items():
        for name, pattern in LIKELY.items():
            taken = has_ids if name == "unit" else name in sheet.places
            if not taken and re.search(pattern, heading, re.IGNORECASE):
                option = f"--{name.replace('_', '-')}-column"
                yield f"if {heading!r} is the {name}, give {option}"
        if "value" in sheet.places and "currency" in heading.casefold():
            currencies = (cells[place] for _, cells in sheet.table)
            if len(found := _distinct(currencies)) > 1:
                yield f"amounts in {', '.join(found)} are added without conversion"


def _is_clock(cell: str) -> bool:
    return ":" in cell and bool(CLOCK.fullmatch(cell))


def _distinct(cells: Iterator[str]) -> list[str]:
    names: dict[str, str] = {}
    for cell in cells:
        if cell not in BLANKS and len(names) < MOST_NAMES:
            names.setdefault(folded(cell), cell[:40])
    return list(names.values())
