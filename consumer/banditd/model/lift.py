"""How much one arm earns for each unit that another does, valid however often one looks.

Arms are compared only within periods, so the split, the baseline and the share of conversions that
have arrived may all change. If an arm earns r times what the reference does, then

    score(r) = sum over periods of (y n' - r y' n) / (n + n')

has mean zero, where y and n are the arm's reward and trials, and y' and n' the reference's. That is
Mantel and Haenszel's estimator. The interval holds every r whose score has not left a boundary
that it ever crosses with the stated chance alone (Robbins's normal mixture).
"""

from dataclasses import dataclass

import numpy as np

from banditd.model.counts import CONVERSIONS, IMPRESSIONS, REWARD, SQUARES, Floats, Ints, Mask

# The boundary is tightest for lifts of about these sizes. Any choice is valid; these suit the usual
# test, and let a great harm be seen soon.
_LIFT_SIZES = np.array([0.1, 0.5])
_SHARES_OF_RISK = np.array([0.8, 0.2])
# One huge order must widen the interval of its own arm, and that of an arm which has missed such
# orders. So the variance is part observed and part expected, in the shares of Delyon's inequality.
_OBSERVED = 1 / 3
_UNSEEN_FAILURES = 4  # or an arm whose few trials all converted would have no variance


@dataclass(frozen=True)
class Contrast:
    """Each arm against one reference. Arrays have the axes (..., arm)."""

    own: Floats  # score(r) = own - r reference
    reference: Floats
    variance: tuple[Floats, Floats, Floats]  # of score(r): the terms in 1, |r| and r squared
    information: Floats  # how many conversions the comparison is worth
    overlap: Floats  # and how many trials
    signed: Mask  # whether a reward can be negative

    @property
    def ratio(self) -> Floats:
        """NaN where the reference has earned nothing."""
        return self.own / np.where(self.reference > 0, self.reference, np.nan)

    @property
    def z(self) -> Floats:
        """By how many standard errors the arm earns more."""
        z: Floats = (self.own - self.reference) / np.sqrt(np.maximum(sum(self.variance), 1e-300))
        return z

    def boundary(self, risk: float) -> Floats:
        """The squared z that chance alone ever reaches, on either side, with this probability."""
        spread = np.maximum(self.information, 1e-9)[..., None] * _LIFT_SIZES**2
        each = (1 + 1 / spread) * (np.log1p(spread) - 2 * np.log(risk * _SHARES_OF_RISK))
        least: Floats = each.min(axis=-1)
        return least

    def interval(self, risk: float) -> tuple[Floats, Floats]:
        """For the ratio. The upper end is infinite until the reference has clearly earned."""
        limit = self.boundary(risk)
        constant, linear, square = (limit * term for term in self.variance)
        curvature = self.reference**2 - square
        bounded = (curvature > 0) & (self.reference > 0)
        curvature = np.where(bounded, curvature, 1)

        def root(side: int, sign: int) -> Floats:
            """Where score(r) meets the boundary, if r has this sign there."""
            middle, rest = self.own * self.reference + sign * linear / 2, self.own**2 - constant
            width = np.sqrt(np.maximum(middle**2 - curvature * rest, 0))
            found: Floats = (middle + side * width) / curvature
            return found

        lower, upper = (np.where(root(s, 1) >= 0, root(s, 1), root(s, -1)) for s in (-1, 1))
        lower = np.where(bounded, lower, -np.inf)
        return np.where(self.signed, lower, lower.clip(min=0)), np.where(bounded, upper, np.inf)

    def is_past(self, ratio: Floats | float, direction: Floats | int, risk: float) -> Mask:
        """Whether the whole interval is above (1) or below (-1) this ratio."""
        constant, linear, square = self.variance
        score = (self.own - ratio * self.reference) * direction
        variance = constant + np.abs(ratio) * linear + ratio**2 * square
        past: Mask = (score > 0) & (score**2 > self.boundary(risk) * variance)
        return past


def contrast(counts: Floats, reference: Ints | int, *, stratified: bool = False) -> Contrast:
    """`counts` is (..., period, arm, column), and `reference` an arm for each (...).

    If they are `stratified`, an axis of strata comes before the periods.
    """
    if stratified:
        people = counts[..., IMPRESSIONS].clip(min=0).sum(axis=(-1, -2))
        return _averaged(contrast(counts, np.asarray(reference)[..., None]), people)
    arms = np.broadcast_to(reference, counts.shape[:-3])[..., None, None, None]
    other = np.take_along_axis(counts, arms, axis=-2)
    trials, others_trials = (
        counts[..., IMPRESSIONS].clip(min=0),
        other[..., IMPRESSIONS].clip(min=0),
    )
    together = np.maximum(trials + others_trials, 1e-9)
    own_weight, others_weight = others_trials / together, trials / together
    balance = own_weight * others_weight

    def summed(column: int, weight: Floats, of: Floats = counts) -> Floats:
        values = np.broadcast_to(of[..., column], weight.shape)
        total: Floats = np.einsum("...pa,...pa->...a", values, weight)
        return total

    own_scatter, others_scatter = _scatter(counts), _scatter(other)
    scatter = np.maximum(own_scatter, others_scatter)
    expected = summed(SQUARES, balance) + summed(SQUARES, balance, other)
    variance = (
        _OBSERVED * own_scatter * summed(SQUARES, own_weight**2).clip(min=0),
        (1 - _OBSERVED) * scatter * expected.clip(min=0),
        _OBSERVED * others_scatter * summed(SQUARES, others_weight**2, other).clip(min=0),
    )
    return Contrast(
        summed(REWARD, own_weight),
        summed(REWARD, others_weight, other),
        variance,
        (summed(CONVERSIONS, balance) + summed(CONVERSIONS, balance, other)) / scatter,
        summed(IMPRESSIONS, own_weight),
        counts[..., REWARD].min(axis=(-1, -2), initial=0)[..., None] < 0,
    )


def _averaged(each: Contrast, people: Floats) -> Contrast:
    """Each stratum counts by its people, however much or little its arms ran side by side."""
    weights = people[..., None] / np.where(each.overlap > 1e-6, each.overlap, np.inf)

    def total(values: Floats, power: int = 1) -> Floats:
        sums: Floats = (values * weights**power).sum(axis=-2)
        return sums

    def worth(counts: Floats) -> Floats:
        """Kish's effective size."""
        return total(counts) ** 2 / np.maximum(total(counts, 2), 1e-300)

    constant, linear, square = (total(term, 2) for term in each.variance)
    return Contrast(
        total(each.own),
        total(each.reference),
        (constant, linear, square),
        worth(each.information),
        worth(each.overlap),
        np.asarray(each.signed.any(axis=-2)),
    )


def largest_share(counts: Floats) -> Floats:
    """By arm: about how much of its reward the largest trial makes up.

    A period whose rewards scatter more than all other periods' do is taken to hold one large one.
    """
    sales, reward = counts[..., CONVERSIONS], counts[..., REWARD]
    mean, freedom = reward / np.maximum(sales, 1), np.maximum(sales - 1, 0)
    scatter = np.maximum(counts[..., SQUARES] - reward * mean, 0)
    elsewhere = (each.sum(axis=(-1, -2), keepdims=True) - each for each in (scatter, freedom))
    usual = next(elsewhere) / np.maximum(next(elsewhere), 1)
    unusual = np.maximum(scatter - np.maximum(freedom - 1, 0) * usual, 0)
    largest = (mean + np.sqrt(unusual * freedom / np.maximum(sales, 1))).max(axis=-2, initial=0)
    total = reward.sum(axis=-2)
    share: Floats = np.minimum(largest / np.where(total > 0, total, np.inf), 1)
    return share


def _scatter(counts: Floats) -> Floats:
    """The variance of a trial's reward, as a share of its mean square."""
    totals = counts.sum(axis=-3)
    trials = totals[..., IMPRESSIONS].clip(min=0) + _UNSEEN_FAILURES
    squared = totals[..., REWARD] ** 2
    share = squared / np.maximum(trials * totals[..., SQUARES], squared + 1e-300)
    scatter: Floats = np.maximum(1 - share, _UNSEEN_FAILURES / trials)
    return scatter
