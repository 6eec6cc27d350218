"""The join: a set of rows in, their counts out. The order of the rows changes nothing."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from banditd.counting.condense import copies, excess
from banditd.counting.counts import DAY_MS, SWITCHED, Counts, Tally
from banditd.counting.identity import first_links
from banditd.counting.pairing import Pairs, pair_up
from banditd.counting.rows import Conversions, Impressions, Rows
from banditd.counting.rules import MetricRules, Rules
from banditd.counting.table import break_ties, combined, firsts, numbered, repeats, sort_order
from banditd.model.counts import (
    CONVERSIONS,
    DELAYS,
    IMPRESSIONS,
    MILLION,
    REWARD,
    SQUARES,
    Floats,
    Ints,
    Mask,
    millionths,
)

# A conversion that several experiments or metrics take has the last of the outcomes that it met.
_OUTCOMES = ("waiting", "unmatched", "late", "duplicate", "refund", "conversion")
_WAITING, _UNMATCHED, _LATE, _RESEND, _REFUND, _CONVERSION = range(len(_OUTCOMES))
_NEVER = 1 << 62


@dataclass(frozen=True)
class _Trials:
    """Times here are on the axis of `Spells.line_up`."""

    shown_at: Ints  # every impression, in order
    ends_at: Ints  # by impression: when its trial ends, if it is the last
    trial_of: Ints
    spell_of: Ints
    started_at: Ints  # by trial
    first: Impressions
    conflicts: Ints  # how many other arms it has seen


def tally(rows: Rows, rules: Rules) -> Tally:
    """Every row must be one that `rules.relevant` keeps."""
    impressions, conversions = rows.impressions, rows.conversions
    if not len(impressions) + len(conversions):
        return Tally()
    repeated = copies(conversions)
    outcomes = Counter(duplicate=int((repeated & rules.reports(conversions)).sum()))
    conversions = conversions[~repeated]
    surplus = excess(conversions)
    outcomes["excess"] = int((surplus & rules.reports(conversions)).sum())
    conversions = conversions[~surplus]

    met, counts = np.full(len(conversions), _WAITING), []
    if shown := len(impressions):
        pairs, spells = pair_up(impressions, conversions, first_links(rows.links), rules)
        at = spells.line_up(np.concatenate([impressions.time_ms, pairs.conversions.time_ms]))
        trials = _trials(impressions, at[:shown], spells.of[:shown], rules)
        counts = [first_impressions(trials.first), _switches(trials)]
        outcomes.update(_impression_outcomes(trials, rules))
        for metric in range(len(rules.metrics) if len(pairs.source) else 0):
            rewards, results = _credit(trials, pairs, at[shown:], spells.of[shown:], rules, metric)
            counts.append(rewards)
            np.maximum.at(met, pairs.source, results * rules.reported[pairs.experiment])

    reported = rules.reports(conversions)
    totals = np.bincount(met[reported], minlength=len(_OUTCOMES)).tolist()
    outcomes.update(dict(zip(_OUTCOMES[1:], totals[1:], strict=True)))
    outcomes.update(_by_goal(conversions, met == _WAITING))
    days = conversions.time_ms[reported & (met == _WAITING)] // DAY_MS
    days, sizes = np.unique(days, return_counts=True)
    waiting = Counter(dict(zip(days.tolist(), sizes.tolist(), strict=True)))
    return Tally(Counts.joined(counts), outcomes, waiting)


def goal_counters(experiment: int, goal: int) -> tuple[str, str]:
    """The names under which a goal's events are totalled: all, and those with no impression."""
    return f"events {experiment} {goal:x}", f"alone {experiment} {goal:x}"


def first_impressions(first: Impressions, trials: Ints | int = 1) -> Counts:
    counts = _blank(first, 0)
    counts.amounts[:, IMPRESSIONS] = trials
    return counts


def _trials(impressions: Impressions, at: Ints, spell: Ints, rules: Rules) -> _Trials:
    order = sort_order(at)
    ends_ms = rules.trial_ends_ms(rules.places(impressions.experiment), impressions.time_ms)
    ends_at = (at + ends_ms - impressions.time_ms)[order]
    at, arms = at[order], impressions.arm[order]
    opens = np.ones(len(at), dtype=bool)
    opens[1:] = at[1:] >= ends_at[:-1]
    starts, trial_of = np.flatnonzero(opens), opens.cumsum() - 1
    # Of impressions in the same millisecond, the lowest arm and segment is taken as the first.
    cells = arms.astype(np.int64) << 16 | impressions.segment[order]
    cells = np.minimum.reduceat(np.where(at == at[starts][trial_of], cells, _NEVER), starts)
    first = impressions[order[starts]]
    first.arm[:], first.segment[:] = cells >> 16, cells & 0xFFFF
    other_arms = np.unique((trial_of << 16 | arms)[arms != first.arm[trial_of]])
    conflicts = np.bincount(other_arms >> 16, minlength=len(starts))
    return _Trials(at, ends_at, trial_of, spell[order], at[starts], first, conflicts)


def _switches(trials: _Trials) -> Counts:
    counts = _blank(trials.first[trials.conflicts > 0], SWITCHED)
    counts.amounts[:, CONVERSIONS] = 1
    return counts


def _impression_outcomes(trials: _Trials, rules: Rules) -> dict[str, int]:
    reported = rules.reported[rules.places(trials.first.experiment)]
    started, conflicts = int(reported.sum()), int(trials.conflicts[reported].sum())
    repeats = int(reported[trials.trial_of].sum()) - started
    return {"impression": started, "conflict": conflicts, "duplicate": repeats - conflicts}


def _credit(
    trials: _Trials, pairs: Pairs, at: Ints, spell: Ints, rules: Rules, metric: int
) -> tuple[Counts, Ints]:
    """One metric's rewards, and the outcome of each pair."""
    rule, results = rules.metrics[metric], np.full(len(at), _WAITING)
    converts, refunds = pairs.taken_by(rules, metric)
    taken = _earliest_first(at, pairs.conversions, np.flatnonzero(converts | refunds))
    at, spell, experiment, refund = at[taken], spell[taken], pairs.experiment[taken], refunds[taken]

    after = trials.shown_at.searchsorted(at, "right")
    before, after = np.maximum(after - 1, 0), np.minimum(after, len(trials.shown_at) - 1)
    since, until = at - trials.shown_at[before], trials.shown_at[after] - at
    follows = (trials.spell_of[before] == spell) & (since >= 0)
    precedes = (trials.spell_of[after] == spell) & (until > 0)
    in_time = np.where(refund, at < trials.ends_at[before], since <= rule.window_ms[experiment])
    within = follows & in_time
    resent = repeats(combined(pairs.conversions.resend_key[taken], spell * 2 + refund))
    counted = (within | (precedes & (until <= rules.skew_ms[experiment]))) & ~resent
    results[taken] = np.select(
        [counted & ~refund, counted, ~(follows | precedes), resent, follows],
        [_CONVERSION, _REFUND, _WAITING, _RESEND, _LATE],
        _UNMATCHED,
    )

    trial = trials.trial_of[np.where(within, before, after)]
    values = millionths(pairs.conversions.value[taken])
    sales, returns = np.flatnonzero(counted & ~refund), np.flatnonzero(counted & refund)
    refunded = np.bincount(trial[returns], np.abs(values[returns]), len(trials.first))
    starts = np.flatnonzero(firsts(trial[sales]))
    earliest = sales[starts]
    converted, experiment = trial[earliest], experiment[earliest]
    rewards = _rewards(rule, experiment, values[sales], starts, refunded[converted])
    delays_ms = at[earliest] - trials.started_at[converted]

    counts = _blank(trials.first[converted], metric)
    counts.amounts[:, CONVERSIONS] = 1
    counts.amounts[:, REWARD], counts.amounts[:, SQUARES] = rewards, rewards**2
    counts.amounts[:, DELAYS] = delays_ms.clip(0, rule.window_ms[experiment])
    return counts, results


def _rewards(
    rule: MetricRules, experiment: Ints, values: Floats, starts: Ints, refunded: np.ndarray
) -> Floats:
    """By converted trial, whose `values` begin at its place in `starts`. Those are millionths."""
    sizes = np.diff(starts, append=len(values))
    gross = np.select(
        [rule.takes_first[experiment], rule.valued[experiment], rule.counts[experiment]],
        [values[starts], np.add.reduceat(values, starts), sizes * MILLION],
        MILLION,
    )
    net = gross - np.minimum(refunded, np.maximum(gross, 0))
    rewards: Floats = np.minimum(net / MILLION, rule.cap[experiment])
    return rewards


def _earliest_first(at: Ints, rows: Conversions, taken: Ints) -> Ints:
    order = taken[sort_order(at[taken])]
    return break_ties(order, firsts(at[order]), rows.value, rows.id, rows.rank)


def _by_goal(conversions: Conversions, alone: Mask) -> dict[str, int]:
    goals = np.where(conversions.own, 0, conversions.goal)
    keys = combined(goals, conversions.experiment)
    source, heads = numbered(keys)
    names = map(goal_counters, conversions.experiment[heads].tolist(), goals[heads].tolist())
    sizes = (np.bincount(each, minlength=len(heads)).tolist() for each in (source, source[alone]))
    return {
        name: size
        for pair, *counts in zip(names, *sizes, strict=True)
        for name, size in zip(pair, counts, strict=True)
    }


def _blank(first: Impressions, metric: int) -> Counts:
    return Counts.of(
        len(first),
        experiment=first.experiment,
        metric=metric,
        segment=first.segment,
        arm=first.arm,
        time_ms=first.time_ms,
    )
