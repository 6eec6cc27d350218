"""Reads a column of times. The whole column decides whether the day or the month comes first."""

import re
from datetime import UTC, datetime
from functools import cached_property, lru_cache

from banditd_sim.files.sheet import BLANKS, BadCell, Sheet

CLOCK = re.compile(
    r"(\d\d?)[:.](\d\d)(?:[:.](\d\d)([.,]\d+)?)?\s*(?:([AP])\.?M\.?)?"
    r"\s*(?:Z|UTC|GMT)?\s*([+-]\d\d(?::?\d\d)?)?",
    re.IGNORECASE,
)
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z| UTC|[+-][\d:]+)?)?")
_DATE = re.compile(
    r"(?:(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? )?"
    r"(\d{1,4}|[A-Z]{3,9})([-/. ]) ?(\d\d?|[A-Z]{3,9}),?[-/. ] ?(\d{4}|\d\d?)(?:,?[\sT]+(.+))?"
)
_MONTH_NAMES = (
    "JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER"
)
_MONTHS = {n[:size]: i for i, n in enumerate(_MONTH_NAMES.split(), 1) for size in (3, 4, 9)}
_NUMBER = re.compile(r"\d+([.,]\d+)?([eE]\+?\d\d?)?")
_COMPACT = re.compile(r"((?:19|20)\d\d[01]\d[0-3]\d)([0-2]\d(?:[0-5]\d){0,2})?(?:\.0)?")
_ROUNDED = re.compile(r"\d([.,]\d{1,8})?E\+\d+")
# Subtracting these is several times quicker than `timestamp()`.
_START, _NAIVE_START = datetime(1970, 1, 1, tzinfo=UTC), datetime(1970, 1, 1)
_SERIAL_OF_1970 = 25_569  # spreadsheets count days from 30 December 1899
_SERIALS = 32_874, 73_051  # 1990 to 2100
_FIRST_EPOCH = 1e8  # 1973: a smaller number is a year, a week or a duration


class Times:
    def __init__(self, sheet: Sheet, field: str, day_first: bool | None) -> None:
        self._sheet, self._field, self._day_first = sheet, field, day_first
        self._iso_date = lru_cache(4096)(self._as_iso_date)

    def read(self, cell: str) -> float | None:
        """An epoch, in any unit that the daemon reads. A time with no zone is in UTC."""
        if cell in BLANKS:
            return None
        try:
            if _ISO.fullmatch(cell):
                return _epoch(cell)
            if _NUMBER.fullmatch(cell):
                return self._from_number(cell)
            # Python's own reader comes last, as it takes "13.30" for 0.3 s past 13:00.
            return _epoch(self._as_iso(cell) or cell)
        except (ValueError, OverflowError):
            raise BadCell(
                f"{cell[:40]!r} is neither an epoch nor a date, with any zone as UTC or an offset"
            ) from None

    def _from_number(self, cell: str) -> float:
        compact = _COMPACT.fullmatch(cell)
        # With the hour alone it has ten digits, as an epoch has.
        if compact and (len(compact[2] or "") != 2 or self._all_compact):
            return _epoch(f"{compact[1]}T{compact[2] or '00'}")
        if _ROUNDED.fullmatch(cell):
            raise BadCell(f"a spreadsheet has rounded the time {cell!r}: export it again as text")
        number = float(cell.replace(",", "."))
        if _SERIALS[0] <= number < _SERIALS[1]:
            return round((number - _SERIAL_OF_1970) * 86_400, 3)
        if number < _FIRST_EPOCH:
            raise BadCell(
                f"{cell[:40]!r} is too small for an epoch, and is no spreadsheet's date:"
                " --timestamp-column names another column, or '' for none"
            )
        return number

    def _as_iso(self, cell: str) -> str | None:
        if not (date := _DATE.fullmatch(cell.upper())):
            return None
        clock = _iso_clock(date[5] or "0:00")
        return clock and f"{self._iso_date(*date.group(1, 2, 3, 4))}T{clock}"

    def _as_iso_date(self, first: str, mark: str, second: str, third: str) -> str:
        date = mark.join((first, second, third))
        if first.isdigit() and len(first) == 4:
            year, month, day = first, second, third
        elif first in _MONTHS or not (second in _MONTHS or self._is_day_first(date, mark)):
            month, day, year = first, second, third
        else:
            day, month, year = first, second, third
        if len(year) == 1:
            raise ValueError
        year, number = year if len(year) == 4 else f"20{year}", _MONTHS.get(month) or int(month)
        return f"{year}-{number:02}-{int(day):02}"

    def _is_day_first(self, date: str, mark: str) -> bool:
        if self._day_first is not None:
            return self._day_first
        if len(self._orders_shown) == 1:
            return True in self._orders_shown
        if self._orders_shown:
            raise BadCell("some dates in this column have the day first, and others the month")
        if mark == ".":  # no locale puts the month first between dots
            return True
        raise BadCell(
            f"{date!r} can be read two ways: give --dates day-first or --dates month-first"
        )

    @cached_property
    def _orders_shown(self) -> set[bool]:
        """For each date that can be read only one way, whether its day is first."""
        dates = filter(None, map(_DATE.fullmatch, self._sheet.column(self._field)))
        pairs = {(int(d[1]), int(d[3])) for d in dates if (d[1] + d[3]).isdigit()}
        return {first > 12 for first, second in pairs if 12 < max(first, second) <= 31}

    @cached_property
    def _all_compact(self) -> bool:
        return all(map(_COMPACT.fullmatch, self._sheet.column(self._field)))


def _iso_clock(text: str) -> str | None:
    if not (clock := CLOCK.fullmatch(text)):
        return None
    hours, minutes, seconds, fraction, half, offset = clock.groups("")
    hour = int(hours) % 12 + 12 * (half == "P") if half and int(hours) <= 12 else int(hours)
    return f"{hour:02}:{minutes}:{seconds or '00'}{fraction}{offset}"


def _epoch(iso: str) -> float:
    time = datetime.fromisoformat(iso.removesuffix(" UTC"))
    if not 1970 <= time.year < 2248:
        raise BadCell(f"{iso[:40]!r} is not from 1970 to 2248")
    return (time - (_START if time.tzinfo else _NAIVE_START)).total_seconds()
