"""What a batch of rows adds to the counts: tally(old + new) - tally(old), over its people."""

from collections import Counter
from dataclasses import replace

import numpy as np

from banditd.counting.counts import HOUR_MS, Counts, Tally
from banditd.counting.identity import first_links
from banditd.counting.people import People
from banditd.counting.rows import Impressions, Keyed, Links, Rows
from banditd.counting.rules import Rules
from banditd.counting.shortcuts import plain_repeats, strangers
from banditd.counting.table import combined, distinct, find, firsts, numbered
from banditd.counting.tally import first_impressions, tally
from banditd.model.counts import IMPRESSIONS, Ints, changes_of_split

# A batch from a backlog spans hours. Its trials share rows that are at most this share of their
# age wide, on a power-of-two grid, so a row always lies within one of the model's periods.
_WIDTH_PER_AGE = 1 / 64
_SEGMENTED_WIDTH_PER_AGE = 1 / 4  # each segment has rows of its own, so fewer are affordable
_FEW_ROWS = 1000  # of one experiment: these are not worth coarsening
# A backlog that is spread thinly over many experiments would have a row for each trial.
_MANY_ROWS, _BACKLOG_MS, _THIN_WIDTH_MS = 10_000, 120_000, 30_000
MOST_LINKED_IDS = 10_000  # weaker ids for one stronger id


def prepare(people: People, new: Rows, rules: Rules, arrived_ms: int) -> Rows:
    """The batch as it will be remembered."""
    new = rules.relevant(new).each(Keyed.by_id)
    links, backlinks = _links(people, new.links)
    # An old log that is being sent would be forgotten as it came, between one event and the next.
    past_ms = arrived_ms - rules.shortest_silence_ms
    tables = new.impressions, new.conversions
    held = distinct(np.concatenate([table.id[table.time_ms < past_ms] for table in tables]))
    holds = Keyed.of(len(held), id=held, time_ms=arrived_ms)
    return replace(new, links=links, backlinks=backlinks, holds=holds)


def difference(people: People, new: Rows, rules: Rules, now_ms: int) -> Tally:
    """`new` is prepared, and not yet among `people`."""
    links, impressions = new.backlinks.reversed(), new.impressions
    others = np.concatenate([new.conversions.id, links.id, links.other])
    old = rules.relevant(people.related(distinct(np.concatenate([impressions.id, others]))))

    alone = strangers(old, impressions, others)
    started, impressions = impressions[alone], impressions[~alone]
    again, old = plain_repeats(old, impressions, others, rules)
    outcomes = Counter(
        impression=int(rules.reported[rules.places(started.experiment)].sum()),
        duplicate=int(rules.reported[rules.places(impressions.experiment[again])].sum()),
    )
    rest = Rows(impressions[~again], new.conversions, links)
    change = tally(Rows.joined([old, rest]), rules) + -tally(old, rules)
    change += Tally(_started(started, rules), outcomes)
    return replace(change, counts=_coarsened(change.counts, rules, now_ms))


def _links(people: People, links: Links) -> tuple[Links, Links]:
    """Those to remember; and reversed, those that are now the first of their weaker id."""
    first = first_links(links)
    known = people.links_of(first.id)
    positions, beaten = find(known.id, first.id)
    beaten[beaten] = known.time_ms[positions[beaten]] < first.time_ms[beaten]
    first = first[~beaten]
    # An id such as "guest" would otherwise gather everyone, and each batch would tally them all.
    owners = np.concatenate([people.backlinks_of(distinct(first.other)).id, first.other])
    owners, sizes = np.unique(owners, return_counts=True)
    refused = find(owners[sizes > MOST_LINKED_IDS], first.other)[1]
    links = links[~find(first.id[refused], links.id)[1]]
    return links, first[~refused].reversed().by_id()


def _started(first: Impressions, rules: Rules) -> Counts:
    """Summed here, while a trial is a few bytes and not a whole row of counts."""
    ticks = first.time_ms // rules.tick_ms[rules.places(first.experiment)]
    keys = combined(ticks, first.experiment, first.arm.astype(np.uint32) << 16 | first.segment)
    cells, heads = numbered(keys)
    return first_impressions(first[heads], np.bincount(cells))


def _coarsened(counts: Counts, rules: Rules, now_ms: int) -> Counts:
    counts = counts.floored(rules.tick_ms[rules.places(counts.experiment)])
    places = rules.places(counts.experiment)
    # A row with no impression keeps its tick, to find its side of a change seen in another batch.
    shown = (counts.amounts[:, IMPRESSIONS] > 0) & (rules.tick_ms[places] > 1)
    crowded = np.flatnonzero(np.bincount(places[shown]) > _FEW_ROWS)
    times_ms = counts.time_ms.copy()
    if shown.sum() > _MANY_ROWS:
        thin = shown & ~np.isin(places, crowded) & (times_ms < now_ms - _BACKLOG_MS)
        times_ms[thin] -= times_ms[thin] % _THIN_WIDTH_MS
    elif not len(crowded):
        return counts
    for place in crowded:
        own = shown & (places == place)
        times_ms[own] = _row_starts_ms(counts[own], now_ms)
    return replace(counts, time_ms=times_ms).summed(times_ms)


def _row_starts_ms(shown: Counts, now_ms: int) -> Ints:
    """No row spans a change of the split, or two hours."""
    places, heads = numbered(shown.time_ms)
    times_ms = shown.time_ms[heads]
    width_per_age = _SEGMENTED_WIDTH_PER_AGE if shown.segment.any() else _WIDTH_PER_AGE
    widest_ms = np.maximum((min(times_ms[-1], now_ms) - times_ms) * width_per_age, 1)
    shifts = np.log2(widest_ms).astype(np.int64)
    starts = firsts(times_ms >> shifts << shifts) | firsts(times_ms // HOUR_MS)
    starts |= changes_of_split(shown.of_metric(0), shown.arm_count, times_ms)
    starts_ms: Ints = times_ms[starts][starts.cumsum() - 1][places]
    return starts_ms
