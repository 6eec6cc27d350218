"""Which rows are one person's.

A weaker id belongs to the first stronger id seen with it. A person's events in an experiment fall
into spells, with a long silence between one and the next. Nothing in one spell bears on another,
and a link moves no spell that was over before it. So a spell that is over can be forgotten whole,
and no count depends on whether it has been yet.
"""

from dataclasses import dataclass

import numpy as np

from banditd.counting.rows import Links
from banditd.counting.table import Hashes, Numbers, combined, find, firsts, in_time_order, lasts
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
    if len(links) < 2:
        return links
    order = link_order(links)
    return links[order[firsts(links.id[order])]]


def link_order(links: Links) -> Ints:
    """By weaker id, and then from the first. In one millisecond, the lower hash comes first."""
    return np.lexsort((links.other_rank, links.other, links.time_ms, links.id))


def households(ids: Hashes, links: Links) -> Hashes:
    """For each id, one that stands for all those joined to it by `links`."""
    if not len(links):
        return ids
    # Only the join needs these, and every command would wait for them to load.
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    linked, ends = np.unique(np.concatenate([links.id, links.other]), return_inverse=True)
    edges = coo_array((np.ones(len(links)), ends.reshape(2, -1)), (len(linked), len(linked)))
    count, groups = connected_components(edges, directed=False)
    heads = np.empty(count, dtype=np.uint64)
    heads[groups] = linked
    positions, found = find(linked, ids)
    return np.where(found, heads[groups[positions]], ids)


def spells(sightings: Sightings, links: Links) -> Spells:
    """`links` are first links. Spells move to stronger ids rank by rank, from the weakest."""
    ids, ranks, starts_ms = sightings.id.copy(), sightings.rank.copy(), sightings.time_ms.copy()
    ends_ms = sightings.end_ms.copy()
    for rank in range(int(ranks.max(initial=0)) if len(links) else 0, 0, -1):
        chosen = np.flatnonzero(ranks == rank)
        positions, found = find(links.id, ids[chosen])
        found &= links.other_rank[positions] < rank
        chosen, link = chosen[found], links[positions[found]]
        keys = combined(ids[chosen], sightings.experiment[chosen])
        own = _merged(keys, starts_ms[chosen], ends_ms[chosen])
        ends_ms[chosen] = own.ends_ms[own.of]
        going = ends_ms[chosen] > link.time_ms
        chosen, link = chosen[going], link[going]
        ids[chosen], ranks[chosen] = link.other, link.other_rank
        starts_ms[chosen] = np.maximum(starts_ms[chosen], link.time_ms)
    return _merged(combined(ids, sightings.experiment), starts_ms, ends_ms)


def _merged(keys: Hashes, starts_ms: Ints, ends_ms: Ints) -> Spells:
    """Merges the overlapping intervals of each key."""
    order, opens = in_time_order(keys, starts_ms)
    closings_ms = ends_ms[order]
    if (~opens[1:] & (closings_ms[1:] < closings_ms[:-1])).any():
        closings_ms = ends_ms[in_time_order(keys, ends_ms)[0]]
    # With starts and ends each in order, a gap is where as many have ended as have started.
    opens[1:] |= starts_ms[order[1:]] >= closings_ms[:-1]
    of = np.empty_like(order)
    of[order] = opens.cumsum() - 1
    return Spells(of, closings_ms[lasts(opens)])
