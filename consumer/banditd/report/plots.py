"""Where marks go in a plot, in percent of its width and height. Templates draw them."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from banditd.model.counts import Floats
from banditd.report.comparison import PEOPLE, Comparison
from banditd.report.timeline import Timeline
from banditd.report.wording import amount

_COLOURS = 7  # in the style sheet
_WIDEST_LIFT = 1.0  # an interval is cut off this far beyond the estimates
_SHORT_MS = 600_000  # a plot of less time than this is labelled in seconds
_SETTLED_PEOPLE = 100  # a rate over fewer would set the scale with noise


@dataclass(frozen=True)
class Scale:
    low: float
    high: float

    def at(self, value: float) -> float:
        return round(100 * min(max((value - self.low) / (self.high - self.low), 0), 1), 1)


@dataclass(frozen=True)
class Series:
    label: str
    colour: str  # its name in the style sheet
    points: list[tuple[float, float]]


@dataclass(frozen=True)
class Plot:
    series: list[Series]
    levels: list[str]  # labels, from top to bottom
    times: list[str]


def lift_scale(comparison: Comparison) -> Scale:
    lifts = [row.lift for row in comparison.rows if row.lift]
    marks = [0, comparison.guardrail_lift or 0, *(lift.estimate for lift in lifts)]
    ends = [*marks, *(end for lift in lifts for end in (lift.lower, lift.upper))]
    low, high = max(min(ends), min(marks) - _WIDEST_LIFT), min(max(ends), max(marks) + _WIDEST_LIFT)
    room = (high - low) / 25 or 0.01
    return Scale(low - room, high + room)


def share_plot(timeline: Timeline, first: list[str]) -> Plot:
    """Stacked bands. They close up where nobody came."""
    drawn = _drawn(timeline, first)
    arrivals = np.diff([timeline.people[arm] for arm in drawn]).clip(0)
    everyone = np.diff(list(timeline.people.values())).clip(0).sum(axis=0)
    bands = [(arm, str(colour)) for colour, arm in enumerate(drawn)]
    if others := len(timeline.people) - len(drawn):
        bands.append((f"{others} more", "rest"))
        arrivals = np.vstack([arrivals, everyone - arrivals.sum(axis=0)])
    shares = arrivals / np.where(everyone > 0, everyone, 1)
    levels = np.pad(shares.cumsum(axis=0), ((1, 0), (0, 0))).repeat(2, axis=1)
    across = _across(timeline).repeat(2)[1:-1]
    edges = [_points(across, level, Scale(0, 1)) for level in levels]
    series = [Series(*band, edges[i + 1] + edges[i][::-1]) for i, band in enumerate(bands)]
    return Plot(series, ["100%", "50%", "0%"], _times(timeline))


def rate_plot(timeline: Timeline, first: list[str]) -> Plot | None:
    """Reward per 1,000 people so far."""
    lines = []
    for colour, arm in enumerate(_drawn(timeline, first)):
        people, reward = np.array(timeline.people[arm]), np.array(timeline.reward[arm])
        if (settled := people >= _SETTLED_PEOPLE).sum() > 1:
            rates = PEOPLE * reward[settled] / people[settled]
            lines.append((arm, str(colour), _across(timeline)[settled], rates))
    if not lines:
        return None
    every = np.concatenate([rates for *_, rates in lines])
    scale = _round_scale(float(every.min()), float(every.max()))
    series = [Series(arm, colour, _points(x, rates, scale)) for arm, colour, x, rates in lines]
    levels = [amount(level) for level in (scale.high, (scale.high + scale.low) / 2, scale.low)]
    return Plot(series, levels, _times(timeline))


def regret_plot(timeline: Timeline) -> Plot | None:
    if not (timeline.regret and timeline.even_split):
        return None
    lines = (
        ("this experiment", "own", timeline.regret),
        ("an even split", "even", timeline.even_split),
    )
    scale, across = _round_scale(0, max(*timeline.regret, *timeline.even_split)), _across(timeline)
    series = [
        Series(f"{label}: {amount(totals[-1])}", colour, _points(across, np.array(totals), scale))
        for label, colour, totals in lines
    ]
    return Plot(series, [amount(scale.high), amount(scale.high / 2), "0"], _times(timeline))


def _drawn(timeline: Timeline, first: list[str]) -> list[str]:
    """In the experiment's order, so that an arm keeps its colour when the lead changes."""
    busiest = sorted(timeline.people, key=lambda arm: -timeline.people[arm][-1])
    chosen = [arm for arm in dict.fromkeys([*first, *busiest]) if arm in timeline.people][:_COLOURS]
    return [arm for arm in timeline.people if arm in chosen]


def _round_scale(low: float, high: float) -> Scale:
    spread = max(high - low, abs(high) / 10) or 1
    step = 10.0 ** math.floor(math.log10(spread / 2))
    return Scale(math.floor(low / step) * step, (math.floor(high / step) + 1) * step)


def _across(timeline: Timeline) -> Floats:
    times_ms = np.array(timeline.times_ms, float)
    across: Floats = 100 * (times_ms - times_ms[0]) / (times_ms[-1] - times_ms[0])
    return across


def _points(across: Floats, values: Floats, scale: Scale) -> list[tuple[float, float]]:
    pairs = zip(across.tolist(), values.tolist(), strict=True)
    return [(round(x, 1), round(100 - scale.at(value), 1)) for x, value in pairs]


def _times(timeline: Timeline) -> list[str]:
    ends_ms = timeline.times_ms[0], timeline.times_ms[-1]
    clock = "%H:%M:%S" if ends_ms[1] - ends_ms[0] < _SHORT_MS else "%H:%M"
    start, end = (datetime.fromtimestamp(ms // 1000, UTC) for ms in ends_ms)
    last_day = "" if end.date() == start.date() else f"{end:%Y-%m-%d} "
    return [f"{start:%Y-%m-%d} {start:{clock}}", f"{last_day}{end:{clock}} UTC"]
