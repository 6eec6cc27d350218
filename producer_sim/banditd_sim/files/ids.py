"""Reads a column of ids, which spreadsheets and data frames like to take for numbers."""

import re
from functools import cached_property

from banditd_sim.files.sheet import BLANKS, BadCell, Sheet

_CHANGED = re.compile(
    r'(-?\d+)[.,]00?|="(.*)"|-?\d(?:[.,]\d+)?[eE]\+\d+|(\d{15}0+)|#[A-Z/0]+[!?]|#N/A|##+'
)
_EXACT_IN_A_FLOAT = 2**53
_EXCEL_DIGITS = 15
_ENOUGH_LONG_IDS = 5  # by chance, each ends in a zero one time in ten


class Ids:
    def __init__(self, sheet: Sheet, field: str) -> None:
        self._sheet, self._field = sheet, field

    def read(self, cell: str) -> str | None:
        if cell in BLANKS:
            return None
        if not (changed := _CHANGED.fullmatch(cell)):
            return cell
        whole, quoted, ends_in_zeros = changed.groups()
        if quoted is not None:
            return quoted or None
        if whole and len(whole) < 18 and abs(int(whole)) < _EXACT_IN_A_FLOAT:
            return whole
        if ends_in_zeros and not self._all_cut_short:
            return cell
        if cell.startswith("#"):
            raise BadCell(f"the id {cell[:40]!r} is a spreadsheet's error")
        raise BadCell(
            f"the id {cell[:40]!r} was rounded as a number, so different ids may look the same:"
            f" export {self._sheet.heading(self._field)!r} again as text"
        )

    @cached_property
    def _all_cut_short(self) -> bool:
        seen: set[str] = set()
        for cell in self._sheet.column(self._field):
            if len(cell) > _EXCEL_DIGITS and cell.isdigit():
                if cell[_EXCEL_DIGITS:].strip("0"):
                    return False
                if len(seen) < _ENOUGH_LONG_IDS:
                    seen.add(cell)
        return len(seen) == _ENOUGH_LONG_IDS
