"""The two kinds of impression whose effect is plain without a tally. Most are one or the other.

`old` is all that is remembered of a batch's people, and `others` the ids on its other rows.
"""

import numpy as np

from banditd.counting.identity import first_links, households
from banditd.counting.rows import Impressions, Rows
from banditd.counting.rules import Rules
from banditd.counting.table import Hashes, distinct, find, firsts, lasts, numbered
from banditd.model.counts import Mask


def strangers(old: Rows, new: Impressions, others: Hashes) -> Mask:
    """Each is all that is known of its person, and so starts a trial. `new` is in order of id."""
    starts = firsts(new.id)
    alone = starts & lasts(starts)
    known = distinct(np.concatenate([others, *(table.id for table in old.tables)]))
    positions, found = find(new.id, known)
    alone[positions[found]] = False
    return alone


def plain_repeats(old: Rows, new: Impressions, others: Hashes, rules: Rules) -> tuple[Mask, Rows]:
    """Each repeats an impression of a trial that is open, after all else that its person did.

    Those change no count. Also returns what is left of `old` for a tally to look at.
    """
    shown, bought, links = old.impressions, old.conversions, first_links(old.links)
    if not (len(shown) and len(new)):
        return np.zeros(len(new), dtype=bool), old
    count, (of_new, of_others, *of_old) = households(
        links, new.id, others, shown.id, bought.id, links.id
    )
    latest_ms = np.zeros(count, dtype=np.int64)
    times_ms = shown.time_ms, bought.time_ms + rules.skew_ms.max() + 1, links.time_ms
    np.maximum.at(latest_ms, np.concatenate(of_old), np.concatenate(times_ms))

    kind_of, kinds = numbered(np.concatenate([shown.kinds(), new.kinds()]))
    last_shown_ms = np.full(len(kinds), -1)
    np.maximum.at(last_shown_ms, kind_of[: len(shown)], shown.time_ms)
    like_ms = last_shown_ms[kind_of[len(shown) :]]
    plain = (like_ms >= 0) & (new.time_ms >= latest_ms[of_new])
    plain &= new.time_ms < rules.trial_ends_ms(rules.places(new.experiment), like_ms)

    unsettled = np.zeros(count, dtype=bool)
    unsettled[of_new.compress(~plain)] = unsettled[of_others] = True
    shown_at, bought_at, linked_at = (unsettled[of] for of in of_old)
    return ~unsettled[of_new], Rows(shown[shown_at], bought[bought_at], links[linked_at])
