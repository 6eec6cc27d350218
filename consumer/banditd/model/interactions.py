"""How each arm's effect differs between segments.

An arm's effect in a segment is a part shared by all, plus one term for each attribute and for each
pair of them. A term has a normal deviation for each value and arm, whose spread is unknown and may
be 0. Arms are compared only within segments. Terms are fitted in turn, each to what the others
leave, and each is averaged over a grid of spreads.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import special

from banditd.model.counts import IMPRESSIONS, REWARD, SQUARES, Floats
from banditd.model.segments import Attributes, Level

_SPREADS = np.array([0.05, 0.1, 0.2, 0.4])  # as shares of the reward
# These four were tuned on the four segments-* scenarios, with no delay or drift. A readier prior
# finds a corner sooner, and costs more where segments are alike.
_SPREAD_PRIOR = np.array([0.15, 0.4, 0.35, 0.1])
_MAIN_ODDS = 0.55  # that a term's spread is not 0
_PAIR_ODDS = 0.16
_HEREDITY = 0.3  # what each attribute that matters adds to the odds of its pairs
_SWEEPS = 2
_TINY = 1e-9


@dataclass(frozen=True)
class Term:
    """Arrays are (..., *shape, arm), with one value for each attribute that is not the term's."""

    attributes: Attributes
    deviation: Floats
    variance: Floats
    chance: Floats  # that its spread is not 0
    log_evidence: Floats  # the Bayes factor for that


@dataclass(frozen=True)
class Interactions:
    """Arrays are (..., *shape, arm), in the reward's own unit."""

    shift: Floats  # to add to the means that ignore segments
    unit: Floats  # of the terms
    terms: list[Term]

    @property
    def attributes(self) -> Attributes:
        return tuple(term.attributes[0] for term in self.terms if len(term.attributes) == 1)

    def variance(self, attributes: Attributes) -> Floats:
        """What the terms in these attributes add to the means' variances."""
        own = (t.variance for t in self.terms if set(t.attributes) <= set(attributes))
        variance: Floats = sum(own, np.zeros_like(self.shift)) * self.unit**2
        return variance

    def log_evidence(self, attribute: int) -> Floats:
        """That the attribute matters: the most that any of its terms has."""
        each = [term.log_evidence for term in self.terms if attribute in term.attributes]
        most: Floats = np.max(each, axis=0)
        return most

    def favoured(self, log_odds: float) -> Attributes:
        """In one experiment, the attributes that have more evidence than this."""
        return tuple(a for a in self.attributes if self.log_evidence(a).item() > log_odds)

    def log_odds_needed(self, risk: float) -> float:
        """For an attribute to be shown to matter, however often one looks.

        With no true difference, a Bayes factor ever reaches 1 / r with a chance of at most r
        (Ville's inequality). The terms share the risk.
        """
        return float(np.log(len(self.terms) / risk))


def fit_interactions(totals: Floats, baselines: Floats, attributes: int) -> Interactions:
    """`totals` is (..., *shape, arm, column), with trials counted by their periods' baselines."""
    fit = _Fit(totals, baselines, attributes)
    plain = fit.shared(np.zeros_like(fit.weights))
    singles = [(attribute,) for attribute in range(attributes)]
    terms: dict[Attributes, Term] = {}
    deviations = np.zeros_like(fit.weights)
    for _ in range(_SWEEPS):
        for own in [*singles, *combinations(range(attributes), 2)]:
            if own in terms:
                deviations = deviations - terms[own].deviation
            terms[own] = fit.term(own, deviations, _prior_odds(own, terms))
            deviations = deviations + terms[own].deviation

    shift = fit.shared(deviations) + deviations - plain
    shift -= shift.mean(axis=-1, keepdims=True)
    return Interactions(shift * fit.unit, fit.unit, list(terms.values()))


def _prior_odds(own: Attributes, terms: dict[Attributes, Term]) -> Floats | float:
    """A pair is likelier to matter where its attributes do."""
    if len(own) == 1:
        return _MAIN_ODDS
    odds: Floats = _PAIR_ODDS + _HEREDITY * (terms[own[:1]].chance + terms[own[1:]].chance)
    return odds


class _Fit:
    """Weighted least squares on rewards, as shares of their segment's baseline."""

    def __init__(self, totals: Floats, baselines: Floats, attributes: int) -> None:
        self._axes = tuple(range(-1 - attributes, -1))
        self._leading = totals.shape[: -2 - attributes]
        level = Level.of(totals.reshape(*self._leading, -1, *totals.shape[-2:]))
        self.unit, variance = (
            np.expand_dims(each, (*self._axes, -1)) for each in (level.size, level.variance)
        )
        scale = self.unit / variance
        # A weight is one over the variance of a share, and a score is the share times its weight.
        self.weights = totals[..., IMPRESSIONS].clip(min=0) * baselines * self.unit * scale + _TINY
        self._scores = totals[..., REWARD] * scale
        self._shares = self.weights / self.weights.sum(axis=-1, keepdims=True)
        self._information = self.weights * (1 - self._shares)
        self._squares = totals[..., SQUARES].clip(min=0) * scale**2

        arms = totals.shape[-2]
        weights, shares = (
            x.reshape(*self._leading, -1, arms) for x in (self.weights, self._shares)
        )
        information = -weights.swapaxes(-1, -2) @ shares
        information += np.eye(arms) * (weights.sum(axis=-2)[..., None] * (1 + _TINY) + 1)
        self._covariance = np.linalg.inv(information)

    def shared(self, deviations: Floats) -> Floats:
        """The arms' shared effects, given the terms."""
        score = self._residuals(deviations).sum(axis=self._axes)
        return np.expand_dims((self._covariance @ score[..., None])[..., 0], self._axes)

    def term(self, own: Attributes, others: Floats, odds: Floats | float) -> Term:
        summed = tuple(axis for i, axis in enumerate(self._axes) if i not in own)
        residuals = self._residuals(others + self.shared(others))
        residual, weight, information, squares = (
            each.sum(axis=summed, keepdims=True)
            for each in (residuals, self.weights, self._information, self._squares)
        )
        # Adding up segments whose splits differ would claim comparisons that were never made.
        claimed = weight * (1 - weight / weight.sum(axis=-1, keepdims=True))
        kept = information.sum(axis=-1, keepdims=True) / claimed.sum(axis=-1, keepdims=True)
        # One huge order must make its own value and arm less certain.
        usual = squares.sum(axis=(*self._axes, -1), keepdims=True) + _TINY
        usual /= weight.sum(axis=(*self._axes, -1), keepdims=True)
        noise = np.maximum((2 + squares / (usual * weight)) / 3, 1)
        gaps, weight = residual / (weight * kept), weight * kept / noise

        # The first axis is now the spread.
        between = np.expand_dims(_SPREADS**2, tuple(range(1, weight.ndim + 1)))
        log_fits, gaps_left, precision = self._likelihood(gaps, weight, between)
        log_ratios = log_fits - self._likelihood(gaps, weight, between[:1] * 0)[0]
        log_ratios += np.log(_SPREAD_PRIOR).reshape(between.shape)
        log_evidence = special.logsumexp(log_ratios, axis=0)
        chance = special.expit(log_evidence + np.log(odds))
        chances = chance * np.exp(log_ratios - log_evidence)

        means, variances = between * precision * gaps_left, between * (1 - between * precision)
        mean = (chances * means).sum(axis=0)
        variance = (chances * (variances + means**2)).sum(axis=0) - mean**2
        return Term(own, mean, variance, chance, log_evidence)

    def _likelihood(
        self, gaps: Floats, weight: Floats, between: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """With each value's baseline and each arm's shared effect integrated out."""
        precision, arms = weight / (1 + weight * between), weight.shape[-1]
        by_value = precision.sum(axis=-1, keepdims=True)
        by_arm = precision.sum(axis=self._axes, keepdims=True)
        for axes, total in ((-1, by_value), (self._axes, by_arm)) * 2:
            gaps = gaps - (precision * gaps).sum(axis=axes, keepdims=True) / total
        parts = (
            precision * gaps**2 - np.log(precision),
            np.log(by_value),
            np.log(by_arm) * (arms - 1) / arms,
        )
        log_fit = -sum(each.sum(axis=(*self._axes, -1), keepdims=True) for each in parts) / 2
        return np.asarray(log_fit), gaps, precision

    def _residuals(self, effects: Floats) -> Floats:
        """Less each segment's own level, which is free."""
        residuals = self._scores - self.weights * effects
        centred: Floats = residuals - self._shares * residuals.sum(axis=-1, keepdims=True)
        return centred
