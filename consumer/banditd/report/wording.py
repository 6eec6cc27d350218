"""Numbers and names as they stand in a sentence."""

import math
from collections.abc import Callable, Sequence

from banditd_schemas.experiment import Reward
from banditd_schemas.status import Interval

UNITS: dict[Reward, str] = {
    "binary": "conversions",
    "count": "events",
    "value": "in value",
    "first_value": "in value",
}
_NAMES_IN_A_SENTENCE = 5
_MOST_DECIMALS = 6


def amount(number: float, sign: str = "") -> str:
    """Three significant digits, or every digit before the point."""
    if not math.isfinite(number):
        return "no limit"
    if round(number, _MOST_DECIMALS) == 0:
        return "0"
    decimals = min(max(2 - math.floor(math.log10(abs(number))), 0), _MOST_DECIMALS)
    text = f"{number:{sign},.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def signed(number: float) -> str:
    return amount(number, "+")


def quantity(number: int | str, plural: str) -> str:
    """Such as "1,200 people" or "1 person". The number may be spelled already."""
    text = number if isinstance(number, str) else f"{number:,}"
    return f"{text} {noun_for(text, plural)}"


def noun_for(number: str, plural: str) -> str:
    is_one = number.lstrip("+-") == "1"
    return plural.replace("people", "person").removesuffix("s") if is_one else plural


def percent(share: float) -> str:
    return f"{amount(100 * share)}%"


def change(share: float) -> str:
    return f"{share:+z,.1%}" if math.isfinite(share) else "no limit"


def roughly(count: int) -> str:
    return f"{round(count, 2 - len(str(count))):,}"


def span(interval: Interval, spell: Callable[[float], str]) -> str:
    return f"{spell(interval.lower)} to {spell(interval.upper)}"


def with_span(interval: Interval | None, spell: Callable[[float], str]) -> str:
    return f"{spell(interval.estimate)} ({span(interval, spell)})" if interval else "not yet known"


def listed(names: Sequence[str], conjunction: str = "and") -> str:
    if len(names) > _NAMES_IN_A_SENTENCE:
        named = _NAMES_IN_A_SENTENCE - 1
        names = [*names[:named], f"{len(names) - named} more"]
    return f"{', '.join(names[:-1])} {conjunction} {names[-1]}" if len(names) > 1 else names[0]


def state_of(state: str, winner: str | None) -> str:
    return f"{state} on {winner}" if winner else state


def duration(seconds: float) -> str:
    """In the largest unit of which there are at least two."""
    for unit, size in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:,.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"
