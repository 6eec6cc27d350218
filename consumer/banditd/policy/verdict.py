"""Whether the test is over: every arm is set against the one that leads."""

from dataclasses import dataclass

import numpy as np

from banditd.model.counts import Floats, Ints, Mask
from banditd.model.lift import Contrast, contrast
from banditd_schemas.experiment import Better

RISK = 0.05  # that an interval ever misses the truth; and that a wrong arm is ever the winner


@dataclass(frozen=True)
class Standing:
    """Arrays have the axes (..., arm)."""

    leader: Ints  # (...)
    rivals: Mask  # the other arms that may win
    against: Contrast  # each arm against the leader
    behind: Floats  # by how many standard errors; 0 if it is not
    risk: float

    @property
    def unbeaten(self) -> Mask:
        return self.rivals & (self.behind**2 <= self.against.boundary(self.risk))

    @property
    def has_winner(self) -> Mask:
        won: Mask = self.unbeaten.sum(axis=-1) == 0
        return won

    def unsettled(self, margin: float) -> Mask:
        """The rivals that are neither beaten nor shown to be within the margin of the leader."""
        lower, upper = self.against.interval(self.risk)
        return self.unbeaten & ((lower < 1 - margin) | (upper > 1 + margin))

    def impressions_needed(self, margin: float, shares: Floats) -> Floats:
        """To settle each rival, if the gaps are as they look and traffic stays split so."""
        against = self.against
        level = np.abs(against.own + against.reference) / 2
        gap = np.abs(against.own - against.reference)
        gap = np.maximum(gap, margin * level - gap)
        leaders = np.take_along_axis(shares, self.leader[..., None], axis=-1)
        with np.errstate(divide="ignore", invalid="ignore"):
            growth = against.boundary(self.risk) * sum(against.variance) / gap**2 - 1
            needed = growth.clip(min=0) * against.overlap * (1 / shares + 1 / leaders)
        return np.where(self.unsettled(margin), needed, 0)


def standing(
    counts: Floats,
    merit: Floats,
    eligible: Mask,
    better: Better,
    risk: float = RISK,
    *,
    stratified: bool = False,
) -> Standing:
    """`merit` says which arm leads, and more of it is better. The tests are valid for any."""
    leader = np.where(eligible, merit, -np.inf).argmax(axis=-1)
    against = contrast(counts, leader, stratified=stratified)
    behind = np.maximum(-against.z if better == "higher" else against.z, 0)
    rivals = eligible & (np.arange(len(eligible)) != leader[..., None])
    # A wrong winner has to beat the best arm, and each arm has one chance to, on one side.
    return Standing(leader, rivals, against, behind, 2 * risk / max(int(eligible.sum()), 2))
