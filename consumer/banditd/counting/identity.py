"""Which rows are one person's.

A weaker id belongs to the first stronger id seen with it. A person's events in an experiment fall
into spells, with a long silence between one and the next. Nothing in one spell bears on another,
and a link moves no spell that was over before it. So a spell that is over can be forgotten whole,
and no count depends on whether it has been yet.
"""

from dataclasses import dataclass

import numpy as np

from banditd.counting.rows import Links
from banditd.counting.table import (
    Hashes,
    Numbers,
    break_ties,
    find,
    firsts,
    in_time_order,
    lasts,
    numbered,
    order_within,
    tagged,
)
from banditd.model.counts import Ints

_APART_MS = 1 << 37  # more than any window, skew or `remember`


@dataclass(frozen=True)
class Sightings:
    id: Hashes
    rank: Numbers
    time_ms: Ints
    experiment: Ints
    end_ms: Ints  # of the spell, if nothing follows


@dataclass(frozen=True)
class Spells:
    of: Ints  # by sighting: its spell
    ends_ms: Ints  # by spell

    def line_up(self, times_ms: Ints) -> Ints:
        """Times on one axis that has the spells far apart, so that one sort serves all people."""
        earliest_ms = self.ends_ms.copy()
        np.minimum.at(earliest_ms, self.of, times_ms)
        lengths_ms = self.ends_ms - earliest_ms + _APART_MS
        lined_up: Ints = times_ms + (lengths_ms.cumsum() - self.ends_ms)[self.of]
        return lined_up


def first_links(links: Links) -> Links:
    """The one that counts for each weaker id, ordered by that id."""
    if (links.id[1:] > links.id[:-1]).all():
        return links
    order = link_order(links)
    return links[order[firsts(links.id[order])]]


def link_order(links: Links) -> Ints:
    """By weaker id, and then from the first. In one millisecond, the lower hash comes first."""
    order, starts = in_time_order(links.id, links.time_ms)
    return break_ties(order, starts | firsts(links.time_ms[order]), links.other, links.other_rank)


def households(links: Links, *columns: Hashes) -> tuple[int, list[Ints]]:
    """How many there are, and each id's: ids that are joined by `links` have one number."""
    columns = links.id, links.other, *columns
    numbers, heads = numbered(np.concatenate(columns))
    count = len(heads)
    if len(links):
        # Only the join needs these, and every command would wait for them to load.
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        ends = numbers[: 2 * len(links)].reshape(2, -1)
        edges = coo_array((np.ones(len(links)), ends), (count, count))
        count, components = connected_components(edges, directed=False)
        numbers = components.astype(np.int64)[numbers]
    return count, np.split(numbers, np.cumsum([len(each) for each in columns[:-1]]))[2:]


def spells(sightings: Sightings, links: Links) -> Spells:
    """`links` are first links. Spells move to stronger ids rank by rank, from the weakest."""
    ids, ranks, starts_ms = sightings.id.copy(), sightings.rank.copy(), sightings.time_ms.copy()
    ends_ms = sightings.end_ms.copy()
    for rank in range(int(ranks.max(initial=0)) if len(links) else 0, 0, -1):
        chosen = np.flatnonzero(ranks == rank)
        positions, found = find(links.id, ids[chosen])
        found &= links.other_rank[positions] < rank
        chosen, link = chosen[found], links[positions[found]]
        keys = tagged(ids[chosen], sightings.experiment[chosen])
        own = _merged(keys, starts_ms[chosen], ends_ms[chosen])
        ends_ms[chosen] = own.ends_ms[own.of]
        going = ends_ms[chosen] > link.time_ms
        chosen, link = chosen[going], link[going]
        ids[chosen], ranks[chosen] = link.other, link.other_rank
        starts_ms[chosen] = np.maximum(starts_ms[chosen], link.time_ms)
    return _merged(tagged(ids, sightings.experiment), starts_ms, ends_ms)


def _merged(keys: Hashes, starts_ms: Ints, ends_ms: Ints) -> Spells:
    """Merges the overlapping intervals of each key."""
    order, opens = in_time_order(keys, starts_ms)
    closings_ms = ends_ms[order]
    closings_ms = closings_ms[order_within(opens, closings_ms)]
    # With starts and ends each in order, a gap is where as many have ended as have started.
    opens[1:] |= starts_ms[order[1:]] >= closings_ms[:-1]
    of = np.empty_like(order)
    of[order] = opens.cumsum() - 1
    return Spells(of, closings_ms.compress(lasts(opens)))
