"""Sets each person's conversions beside their impressions, experiment by experiment."""

from dataclasses import dataclass

import numpy as np

from banditd.counting.identity import Sightings, Spells, households, spells
from banditd.counting.rows import ANY_EXPERIMENT, Conversions, Impressions, Links
from banditd.counting.rules import Rules
from banditd.counting.table import distinct, spread
from banditd.model.counts import Ints, Mask


@dataclass(frozen=True)
class Pairs:
    """Conversions, each repeated for every experiment that takes it and has shown its person."""

    source: Ints  # the position that it had among the conversions
    conversions: Conversions
    experiment: Ints  # a place in the rules

    def taken_by(self, rules: Rules, metric: int) -> tuple[Mask, Mask]:
        """Which are this metric's conversions, and which its refunds."""
        rule, rows = rules.metrics[metric], self.conversions
        usable = ~(rule.valued[self.experiment] & np.isnan(rows.value))
        converts = (rows.goal == rule.goal[self.experiment]) | (rows.own & (metric == 0))
        return usable & converts, usable & ~converts & (rows.goal == rule.refunds[self.experiment])


def pair_up(
    impressions: Impressions, conversions: Conversions, links: Links, rules: Rules
) -> tuple[Pairs, Spells]:
    """The spells are those of the impressions, and then of the pairs."""
    shown_in = rules.places(impressions.experiment)
    source, experiment = _candidates(impressions, shown_in, conversions, links, rules)
    pairs = Pairs(source, conversions[source], experiment)
    kinds = [mask for metric in range(len(rules.metrics)) for mask in pairs.taken_by(rules, metric)]
    timely = pairs.conversions.time_ms >= (rules.starts_ms - rules.skew_ms)[experiment]
    taken = np.any(kinds, axis=0) & timely
    pairs = Pairs(source[taken], pairs.conversions[taken], experiment[taken])

    experiments = np.concatenate([shown_in, pairs.experiment])
    times_ms = np.concatenate([impressions.time_ms, pairs.conversions.time_ms])
    sightings = Sightings(
        np.concatenate([impressions.id, pairs.conversions.id]),
        np.concatenate([impressions.rank, pairs.conversions.rank]),
        times_ms,
        experiments,
        rules.spell_ends_ms(experiments, times_ms),
    )
    return pairs, spells(sightings, links)


def _candidates(
    impressions: Impressions, shown_in: Ints, conversions: Conversions, links: Links, rules: Rules
) -> tuple[Ints, Ints]:
    """Work grows with the experiments that a person is in, and not with those that share a goal."""
    named = np.flatnonzero(conversions.experiment != ANY_EXPERIMENT)
    shared = np.flatnonzero(conversions.experiment == ANY_EXPERIMENT)
    sources, experiments = [named], [rules.places(conversions.experiment[named])]
    if len(shared):
        count, (viewers, buyers) = households(links, impressions.id, conversions.id[shared])
        enrolments = distinct(viewers << 32 | shown_in)
        sizes = np.bincount(enrolments >> 32, minlength=count)
        buyer, enrolment = spread((sizes.cumsum() - sizes)[buyers], sizes[buyers])
        sources.append(shared[buyer])
        experiments.append(enrolments[enrolment] & 0xFFFF_FFFF)
    return np.concatenate(sources), np.concatenate(experiments)
