"""Drops rows that can never matter again. Doing so changes no later difference of tallies."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from banditd.counting.counts import DAY_MS
from banditd.counting.identity import Sightings, first_links, households, link_order, spells
from banditd.counting.pairing import pair_up
from banditd.counting.rows import Conversions, Impressions, Keyed, Links, Rows
from banditd.counting.rules import Rules
from banditd.counting.table import (
    Hashes,
    combined,
    distinct,
    find,
    firsts,
    in_time_order,
    lasts,
    repeats,
)
from banditd.model.counts import Ints, Mask
from banditd_schemas.limits import MAX_DAILY_CONVERSIONS

K = TypeVar("K", bound=Keyed)

LINK_LIFE_MS = 400 * DAY_MS  # the longest that a browser keeps a cookie


def thin(rows: Rows, rules: Rules, over: int = 1) -> Rows:
    """Drops what an id's other rows make needless, where it has `over` that many in a table.

    Tables must be in order of id, and stay so.
    """
    needed: list[Callable[[Any], Mask]] = [
        lambda impressions: _outer_impressions(impressions, rules),
        _needed_conversions,
        _outer_links,
        lambda backlinks: _latest(combined(backlinks.id, backlinks.other), backlinks.time_ms),
        lambda holds: _latest(holds.id, holds.time_ms),
    ]
    return Rows(*(_thinned(*each, over) for each in zip(rows.tables, needed, strict=True)))


def aged(rows: Rows, rules: Rules, horizon_ms: int) -> Hashes:
    """The ids of which `forget` might drop a row."""
    silence_ms = rules.shortest_silence_ms
    lives_ms = (silence_ms, silence_ms, LINK_LIFE_MS, LINK_LIFE_MS, 0)
    pairs = zip(rows.tables, lives_ms, strict=True)
    return distinct(np.concatenate([t.id[t.time_ms <= horizon_ms - life] for t, life in pairs]))


def forget(rows: Rows, rules: Rules, horizon_ms: int) -> Rows:
    """Drops what no event dated from `horizon_ms` on can reach. It needs whole households."""
    impressions, conversions, links = rows.impressions, rows.conversions, first_links(rows.links)
    holds = rows.holds[rows.holds.time_ms > horizon_ms]
    count, (viewers, buyers, holders, linkers) = households(
        links, impressions.id, conversions.id, holds.id, rows.links.id
    )
    held, in_use = np.zeros((2, count), dtype=bool)
    held[holders] = in_use[viewers] = in_use[buyers] = True

    pairs, shared = pair_up(impressions, conversions, links, rules)
    shown = len(impressions)
    shown_lately = shared.ends_ms[shared.of[:shown]] > horizon_ms
    # Conversions go after the impressions beside them, never before. One that is read again, for
    # a recount say, then finds no trial that it could count in a second time.
    bought_lately = _open_spells(conversions, links, rules, horizon_ms)
    bought_lately[pairs.source[np.isin(shared.of[shown:], shared.of[:shown])]] = True

    renewed = distinct(rows.links.id[rows.links.time_ms > horizon_ms - LINK_LIFE_MS])
    backlinks = rows.backlinks
    positions, linked = find(links.id, backlinks.other)
    linked[linked] = links.other[positions[linked]] == backlinks.id[linked]
    return Rows(
        impressions[shown_lately | held[viewers]],
        conversions[bought_lately | held[buyers]],
        rows.links[in_use[linkers] | find(renewed, rows.links.id)[1]],
        backlinks[linked],
        holds,
    )


def copies(conversions: Conversions) -> Mask:
    """All but one of each set of identical rows."""
    return repeats(_fingerprints(conversions))


def excess(conversions: Conversions) -> Mask:
    """Those past the day's limit for their id and goal, which bounds what one id can cost."""
    surplus = np.zeros(len(conversions), dtype=bool)
    if len(conversions) > MAX_DAILY_CONVERSIONS:
        day = conversions.time_ms // DAY_MS
        keys = combined(conversions.id, conversions.experiment, conversions.goal, day)
        ordered = np.sort(keys)
        if (ordered[MAX_DAILY_CONVERSIONS:] == ordered[:-MAX_DAILY_CONVERSIONS]).any():
            order = np.lexsort((_fingerprints(conversions), conversions.time_ms, keys))
            past = ordered[MAX_DAILY_CONVERSIONS:] == ordered[:-MAX_DAILY_CONVERSIONS]
            surplus[order[MAX_DAILY_CONVERSIONS:]] = past
    return surplus


def _fingerprints(rows: Conversions) -> Hashes:
    kind = rows.experiment.astype(np.uint64) << np.uint64(16) | rows.rank << 1 | rows.own
    value = rows.value.view(np.uint64)
    return combined(rows.id, rows.time_ms, kind, rows.goal, value, rows.resend_key)


def _thinned(table: K, needed: Callable[[K], Mask], over: int) -> K:
    if not (table.id[over:] == table.id[:-over]).any():
        return table
    sizes = np.diff(np.flatnonzero(firsts(table.id)), append=len(table))
    kept = np.repeat(sizes <= over, sizes)
    crowded = np.flatnonzero(~kept)
    kept[crowded] = needed(table[crowded])
    return table[kept]


def _outer_impressions(rows: Impressions, rules: Rules) -> Mask:
    """The first and the last in each stretch of one window cover all that those between do."""
    places, known = find(rules.numbers, rows.experiment)
    stretch = rows.time_ms // (rules.shortest_window_ms[places] if known.any() else 1)
    order, starts = in_time_order(rows.kinds(), rows.time_ms)
    starts |= firsts(stretch[order])
    earliest, latest = order.compress(starts), order.compress(lasts(starts))
    kept = np.zeros(len(rows), dtype=bool)
    kept[earliest] = kept[latest[rows.time_ms[latest] > rows.time_ms[earliest]]] = True
    return kept & known


def _needed_conversions(rows: Conversions) -> Mask:
    kept = ~copies(rows)
    kept[kept] = ~excess(rows[kept])
    return kept


def _outer_links(rows: Links) -> Mask:
    """The first says whose the id is, and the last how long it is remembered."""
    order = link_order(rows)
    starts = firsts(rows.id[order])
    kept = np.empty(len(rows), dtype=bool)
    kept[order] = starts | lasts(starts)
    return kept


def _latest(keys: Hashes, times_ms: Ints) -> Mask:
    order, starts = in_time_order(keys, times_ms)
    kept = np.empty(len(keys), dtype=bool)
    kept[order] = lasts(starts)
    return kept


def _open_spells(rows: Conversions, links: Links, rules: Rules, horizon_ms: int) -> Mask:
    """Whether each might yet be joined by an impression, in any experiment."""
    same, ends_ms = np.zeros(len(rows), dtype=np.int64), rules.latest_spell_ends_ms(rows.time_ms)
    own = spells(Sightings(rows.id, rows.rank, rows.time_ms, same, ends_ms), links)
    return own.ends_ms[own.of] > horizon_ms
