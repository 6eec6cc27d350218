"""Decides which column of a table holds which field, and tells the user."""

import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from banditd.errors import UserError
from banditd.terminal import plain
from banditd_sim.files.tables import CsvTable, Table, heading_key

Usual = Mapping[str, list[str]]  # by field: its headings, the likeliest first
Chosen = Mapping[str, str | None]  # by field: the user's heading, or "" for no column

# How databases, pandas, R, spreadsheets and Google Analytics write an empty cell.
BLANKS = frozenset(
    ("", "-", "--", "NULL", "null", r"\N", "None", "NaN", "nan", "NaT", "<NA>", "NA", "(not set)")
)


def tell(remark: str) -> None:
    print(plain(remark), file=sys.stderr)


class BadCell(Exception):
    """The cause alone: whoever reads the row knows where it is."""


class Sheet:
    def __init__(self, table: Table, usual: Usual, chosen: Chosen) -> None:
        self.table, self._usual = table, usual
        self.places: dict[str, int] = {}
        keys = [*map(heading_key, table.headings)]
        for field, heading in chosen.items():
            if heading and heading in table.headings:
                self.places[field] = table.headings.index(heading)
            elif heading and heading_key(heading) in keys:
                self.places[field] = keys.index(heading_key(heading))
            elif heading:
                raise self._missing(field, heading)
        for field, headings in usual.items():
            found = (keys.index(key) for key in map(heading_key, headings) if key in keys)
            free = [place for place in found if place not in self.places.values()]
            if free and chosen.get(field) is None:
                self.places[field] = free[0]
        for field, place in self.places.items():
            exact = table.headings.count(chosen.get(field) or "") == 1
            if keys.count(keys[place]) > 1 and not exact:
                raise UserError(f"{table.path} has two columns {self.heading(field)!r}: rename one")

    @classmethod
    def of_csv(cls, path: Path, usual: Usual, chosen: Chosen) -> "Sheet":
        wanted = [heading for each in usual.values() for heading in each]
        return cls(CsvTable(path, [*wanted, *filter(None, chosen.values())]), usual, chosen)

    def require(self, *fields: str) -> None:
        for field in fields:
            if field not in self.places:
                raise self._missing(field, self._usual[field][0])

    def heading(self, field: str) -> str:
        return self.table.headings[self.places[field]]

    @property
    def unused(self) -> dict[int, str]:
        taken = set(self.places.values())
        return {at: heading for at, heading in enumerate(self.table.headings) if at not in taken}

    def column(self, field: str) -> Iterator[str]:
        """Its cells that are not blank, read afresh from the file."""
        place = self.places[field]
        return (cells[place] for _, cells in self.table if cells[place] not in BLANKS)

    def refusal(self, number: int, cause: object) -> UserError:
        return UserError(f"{self.table.path}, {self.table.unit} {number}: {cause}")

    def describe(self) -> list[str]:
        taken = ", ".join(f"{field} = {self.heading(field)!r}" for field in self.places)
        unused = ", ".join(repr(heading) for heading in self.unused.values() if heading)
        return [f"columns: {taken}", *([f"not used: {unused}"] if unused else [])]

    def _missing(self, field: str, heading: str) -> UserError:
        return UserError(
            f"{self.table.path} has no column {heading!r}: choose one of"
            f" {self.table.headings[:20]} with --{field.replace('_', '-')}-column"
        )
