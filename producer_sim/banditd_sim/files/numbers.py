"""Reads a column of amounts or counts. The whole column decides what `1.250` means."""

import re
import unicodedata
from functools import cached_property

from banditd_sim.files.sheet import BLANKS, BadCell, Sheet

_PLAIN = re.compile(r"-?\d{1,15}(\.(\d\d?|\d{4,}))?")
_ACCOUNTANTS_ZERO = re.compile(r"[$€£¥]\s*-|-\s*[$€£¥]")
_TWO_WAYS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_PARTS = re.compile(
    r"((?:[^\d.,]|(?<=[a-z])\.)*)"  # the dot of "Rs.500" is no decimal point
    r"([\d.,](?:[\d.,'\u2019\s]*\d)?(?:[eE][+-]?\d{1,3})?)"
    r"(?:[.,][-\u2013]+)?"  # and the dash of "CHF 500.-" is no minus
    r"(\D*)"
)
_CURRENCY_NAME = re.compile(r"[A-Z]{3}|kr|zł|Kč|Ft|Fr|Rs|Rp|lei|R|円|元")
_OTHER_MARK = {".": ",", ",": "."}
# By decimal mark. Groups of two digits are India's.
_GRAMMARS = {
    mark: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}([{other}'\u2019\s])(?:\d{{3}}\2)*\d{{3}}|[1-9]\d?(?:,\d\d)+,\d{{3}})"
        rf"(?:[{mark}](\d+))?([eE][+-]?\d+)?"
    )
    for mark, other in _OTHER_MARK.items()
}


class Amounts:
    def __init__(self, sheet: Sheet, field: str, decimal: str | None) -> None:
        self._sheet, self._field, self._decimal = sheet, field, decimal
        self._currency = ""

    def read(self, cell: str) -> float | None:
        if cell in BLANKS:
            return None
        if self._decimal != "," and _PLAIN.fullmatch(cell):
            return float(cell)
        if _ACCOUNTANTS_ZERO.fullmatch(cell):
            return 0.0
        sign, digits, currency = self._split(cell)
        self._currency = self._currency or currency
        if currency and currency != self._currency:
            raise BadCell(
                f"{cell[:40]!r} is in another currency than the {self._currency} before it:"
                " convert the amounts to one"
            )
        mark = self._decimal or (self._mark_of(digits) if _TWO_WAYS.fullmatch(digits) else ".,")
        if not mark:
            raise BadCell(
                f"{cell[:40]!r} can be read two ways, with a mark for thousands or for decimals:"
                " give --decimal point or --decimal comma"
            )
        for each in mark:
            if match := _GRAMMARS[each].fullmatch(digits):
                whole = re.sub(r"\D", "", match[1])
                return sign * float(f"{whole}.{match[3] or 0}{match[4] or ''}")
        raise self._unreadable(cell)

    def _mark_of(self, digits: str) -> str | None:
        """The decimal mark of a number that could have either."""
        if self._marks_shown:
            return next(iter(self._marks_shown)) if len(self._marks_shown) == 1 else None
        # Commas between cells suggest a decimal point, but prices seldom have three decimals.
        is_price = self._currency and "." in digits
        return "." if self._sheet.table.delimiter == "," and not is_price else None

    @cached_property
    def _marks_shown(self) -> set[str]:
        found = (_PARTS.fullmatch(cell) for cell in self._sheet.column(self._field))
        return {mark for parts in found if parts and (mark := self._mark_shown(parts[2]))}

    def _mark_shown(self, digits: str) -> str | None:
        marks = [mark for mark, grammar in _GRAMMARS.items() if grammar.fullmatch(digits)]
        return marks[0] if len(marks) == 1 else None

    def _split(self, cell: str) -> tuple[int, str, str]:
        """The sign, the digits and the currency."""
        if "%" in cell:
            raise BadCell(f"{cell[:40]!r} is a percentage: choose the column that it was made from")
        if not (parts := _PARTS.fullmatch(cell)):
            raise self._unreadable(cell)
        around = (parts[1] + parts[3]).replace("\u2212", "-")
        signs, currency = re.sub(r"[^-+()]", "", around), re.sub(r"[-+().\s]", "", around)
        symbol = currency.lstrip("ABCHKMNRSTUXZ")  # as in US$ and R$
        is_symbol = len(symbol) == 1 and unicodedata.category(symbol) == "Sc"
        # "5K $" is scaled, and "5 US$" is not.
        is_scaled = parts[3].strip()[:1].isalpha() and currency not in parts[3]
        known = not currency or (is_symbol and not is_scaled) or _CURRENCY_NAME.fullmatch(currency)
        if signs not in ("", "+", "-", "()") or not known:
            raise self._unreadable(cell)
        return -1 if signs in ("-", "()") else 1, parts[2], currency

    def _unreadable(self, cell: str) -> BadCell:
        mark = f" with the decimal mark {self._decimal!r}" if self._decimal else ""
        return BadCell(f"{cell[:40]!r} is not a number{mark}")


class Counts(Amounts):
    """A count is whole, so a mark before three digits is for thousands, unless they are zeros."""

    def count(self, cell: str) -> int | None:
        if (number := self.read(cell)) is None:
            return None
        if self._currency or not (number.is_integer() and 0 <= number < 1e12):
            raise self._unreadable(cell)
        return int(number)

    def _mark_of(self, digits: str) -> str | None:
        if not digits.endswith(".000"):
            return "," if "." in digits else "."
        return next(iter(self._marks_shown)) if len(self._marks_shown) == 1 else None

    def _mark_shown(self, digits: str) -> str | None:
        if (match := _TWO_WAYS.fullmatch(digits)) and not digits.endswith("000"):
            return _OTHER_MARK[match[1]]
        return super()._mark_shown(digits)

    def _unreadable(self, cell: str) -> BadCell:
        return BadCell(f"{cell[:40]!r} is not a whole number of up to 12 digits")
