"""An experiment's periods, spread over equal steps of time for plotting."""

from dataclasses import replace

import msgspec
import numpy as np
from msgspec import Struct

from banditd.counting.counts import Counts
from banditd.experiments.entry import Entry
from banditd.model.counts import IMPRESSIONS, REWARD, Floats, History, gather
from banditd.model.maturity import matured
from banditd.model.posterior import posterior
from banditd.model.regret import regret_by_period
from banditd_schemas.status import Regret

_STEPS = 48
_MOST_GROUPS = 32  # of segments with a best arm of their own; smaller ones are taken together


class Timeline(Struct):
    """Running totals. Within a stored period, they are taken to grow evenly."""

    times_ms: list[int]
    people: dict[str, list[float]]
    reward: dict[str, list[float]]  # by when people first saw the arm
    regret: list[float] | None = None  # judged by all that is known now
    even_split: list[float] | None = None  # its regret


def timeline_from(
    entry: Entry, counts: Counts, dividing: tuple[str, ...], now_ms: int
) -> Timeline | None:
    """`dividing` has the attributes that the best arm depends on."""
    rows = counts.of_metric(0)
    history = gather(rows, len(entry.slots), now_ms)
    if not len(history.starts_ms):
        return None
    end_ms, regrets = min(int(rows.shown_ms()[-1]), now_ms), None
    # An archived ledger has no segments, so it cannot say who had their own best arm when.
    if not (dividing and entry.archived_ms):
        groups = _by_group(entry, counts, dividing, history) if dividing else history.counts[None]
        definition, judged_ms = entry.definition, entry.archived_ms or now_ms
        scaled, _ = matured(History(history.starts_ms, groups), definition.window_ms, judged_ms)
        fitted = posterior(definition, scaled.counts)
        regrets = np.sum(regret_by_period(fitted, scaled.counts[..., IMPRESSIONS]), axis=1)
    return timeline_of(history, list(entry.slots), end_ms, regrets)


def timeline_of(
    history: History, arms: list[str], end_ms: int, regrets: Floats | None = None
) -> Timeline | None:
    """`end_ms` is the time of the last impression. Later periods are from clocks that run ahead.

    `regrets` has two rows by period: the experiment's, and an even split's.
    """
    history = history.before(end_ms + 1)
    if not len(history.starts_ms) or history.starts_ms[0] == end_ms:
        return None
    edges_ms = np.append(history.starts_ms, end_ms + 1)
    times_ms = np.unique(np.linspace(edges_ms[0], edges_ms[-1], _STEPS + 1).round())

    def running(by_period: Floats) -> list[float]:
        totals = np.append(0, by_period[: len(history.starts_ms)].cumsum())
        steps: list[float] = np.interp(times_ms, edges_ms, totals).round(6).tolist()
        return steps

    people, reward = (
        dict(zip(arms, map(running, history.counts[..., column].T), strict=True))
        for column in (IMPRESSIONS, REWARD)
    )
    curves = () if regrets is None else map(running, regrets)
    return Timeline(times_ms.astype(np.int64).tolist(), people, reward, *curves)


def ending_at(timeline: Timeline, regret: Regret) -> Timeline:
    """Scaled to the status, which was made at another moment, and pools segments more finely."""

    def scaled(totals: list[float] | None, end: float) -> list[float] | None:
        return [end * (each / totals[-1]) for each in totals] if totals and totals[-1] > 0 else None

    return msgspec.structs.replace(
        timeline,
        regret=scaled(timeline.regret, regret.estimate),
        even_split=scaled(timeline.even_split, regret.even_split),
    )


def _by_group(entry: Entry, counts: Counts, dividing: tuple[str, ...], history: History) -> Floats:
    """(group, period, arm, column). A group's segments agree in the dividing attributes."""
    counts, segmentation = counts.nonzero(), entry.definition.segmentation
    numbers, segment_of_row = np.unique(counts.segment, return_inverse=True)
    places = [[segmentation.when(n).get(name, "") for name in dividing] for n in numbers.tolist()]
    groups = np.unique(places, axis=0, return_inverse=True)[1].ravel()[segment_of_row]
    people = np.bincount(groups, counts.amounts[:, IMPRESSIONS] * (counts.metric == 0))
    ranks = np.minimum(np.argsort(np.argsort(-people)), _MOST_GROUPS).astype(numbers.dtype)
    grouped = replace(counts, segment=ranks[groups])
    return grouped.by_segment(0, np.unique(ranks), len(entry.slots), history.starts_ms)
