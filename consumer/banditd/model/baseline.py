"""Separates what the arms do from what time does: rate = the period's baseline x the arm's effect.

The log of the baseline is a trend plus a jump of each period's own. Either part is kept only if the
counts show it, so with no drift and no delay the result is the plain totals. Fitting is Newton's
method on a Poisson model whose Gamma-distributed jumps are integrated out.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from banditd.model.counts import Floats, Mask

_JUMP_VARIANCES = np.array([0, 1e-5, 1e-4, 1e-3, 0.003, 0.01, 0.03, 0.1, 0.3, 1])
_ODDS_OF_NO_JUMPS = 3
# Jumps that are there are hardly shrunk: what is left of one would be taken for an arm's effect.
_JUMP_ALLOWANCE = 10
# Late conversions bend the youngest baselines away from any trend, and many old periods that fit it
# can hide that. This is what `delayed` shows when they do not, and leaves baselines all but free.
_LEAST_JUMPS_UNDER_DELAY = 0.1
# A baseline that moves in step with the split passes for an arm's effect, and shows no jumps. Only
# comparing within periods reveals it. Chance alone gets this far about once in 16,000 looks.
_CONTRADICTION_Z = 4
_FREE_JUMPS = 100
_TREND_Z = 2.5
_TREND_PRECISION = 0.25
# Unknown baselines cost evidence. Weights overlook this much of the cost, since paying for all of
# it buys more exploration than it repays; regret and expected loss overlook none.
_TOLERATED_LOSS = 0.5


@dataclass(frozen=True)
class Comparison:
    baselines: Floats  # (..., period); they average 1 over the trials
    kept: Floats  # (..., arm): the share of its evidence that not knowing the baselines leaves

    @property
    def confidence(self) -> Floats:
        """What an arm's counts are scaled by. Below 1 only if it seldom ran beside the others."""
        return np.minimum(self.kept / (1 - _TOLERATED_LOSS), 1)

    def exposure(self, trials: Floats) -> Floats:
        """Each arm's trials, counted by how favourable their periods were."""
        return _weighted(self.baselines, trials)


def compare(
    trials: Floats, successes: Floats, noise: Floats, delayed: Mask | bool = False
) -> Comparison:
    """Counts are (..., period, arm), and the rest (..., 1).

    `noise` is successes' variance over their mean. `delayed` is whether they follow their trials.
    """
    baselines = np.ones(trials.shape[:-1])
    kept = np.ones(trials.shape[:-2] + trials.shape[-1:])
    if trials.shape[-2] < 2:
        return Comparison(baselines, kept)
    fit = _Fit(trials, successes)
    fit.improve(steps=2)
    jumps = np.where(fit.is_contradicted(noise), _FREE_JUMPS, fit.likeliest_jumps(noise))
    trending = fit.slope**2 > _TREND_Z**2 * fit.covariance[..., -1, -1:] * noise
    drifting = (trending | (jumps > 0))[..., 0]
    if drifting.any():
        jumps = np.maximum(jumps, _LEAST_JUMPS_UNDER_DELAY * delayed)
        fit = _Fit(trials[drifting], successes[drifting], jumps[drifting] * _JUMP_ALLOWANCE)
        fit.improve(steps=4)
        baselines[drifting], kept[drifting] = fit.baselines(), fit.kept()
    return Comparison(baselines, kept)


class _Fit:
    def __init__(self, trials: Floats, successes: Floats, jumps: Floats | float = 0.0) -> None:
        self._trials, self._jumps = trials, jumps
        self._sizes, self._by_period = _row_sums(trials), _row_sums(successes)
        self._total = np.maximum(self._sizes.sum(axis=-1, keepdims=True), 1e-9)
        # Time is counted in trials, so that a run of any length looks the same.
        self._time = (self._sizes.cumsum(axis=-1) - self._sizes / 2) / self._total - 0.5
        # One success at the overall rate keeps an arm that has none in the model.
        self._prior_trials = (self._total + 1) / (self._by_period.sum(axis=-1, keepdims=True) + 0.5)
        every = np.ones_like(self._sizes)
        self._by_arm = _weighted(every, successes) + 1
        self._rates = self._by_arm / (_weighted(every, trials) + self._prior_trials)
        self.slope = np.zeros_like(self._total)

    def improve(self, steps: int) -> None:
        arms = np.arange(self._rates.shape[-1])
        for _ in range(steps):
            trend, expected, jump = self._periods()
            # How each period's expected successes move with each parameter: the arms, the slope.
            effects = self._trials * self._rates[..., None, :] * trend[..., None]
            effects = np.concatenate([effects, (expected * self._time)[..., None]], axis=-1)
            absorbed = jump * self._jumps / (1 + self._jumps * expected)
            information = -np.swapaxes(effects * absorbed[..., None], -1, -2) @ effects
            self._own = _weighted(jump, effects)[..., :-1] + self._rates * self._prior_trials
            with_slope = _weighted(jump * self._time, effects)
            information[..., arms, arms] += self._own
            information[..., -1, :] += with_slope
            information[..., :-1, -1] += with_slope[..., :-1]
            information[..., -1, -1] += _TREND_PRECISION
            self.covariance = np.linalg.inv(information)

            tilt = ((self._by_period - jump * expected) * self._time).sum(axis=-1, keepdims=True)
            score = np.concatenate(
                [self._by_arm - self._own, tilt - _TREND_PRECISION * self.slope], -1
            )
            step = _weighted(score, self.covariance)
            step /= np.maximum(np.abs(step).max(axis=-1, keepdims=True) / 2, 1)
            self._rates = self._rates * np.exp(step[..., :-1])
            self.slope = self.slope + step[..., -1:]

    def likeliest_jumps(self, noise: Floats) -> Floats:
        """The variance of jumps that best explains how far periods are from the trend."""
        _, expected, _ = self._periods()
        seen = self._by_period
        deviance = 2 * special.kl_div(seen, np.maximum(expected, 1e-9)) / noise
        widening = 1 + (expected / noise)[..., None, :] * _JUMP_VARIANCES[:, None]
        log_odds = -0.5 * (np.log(widening) + deviance[..., None, :] / widening).sum(axis=-1)
        log_odds[..., 0] += np.log(_ODDS_OF_NO_JUMPS)
        jumps: Floats = _JUMP_VARIANCES[log_odds.argmax(axis=-1, keepdims=True)]
        return jumps

    def is_contradicted(self, noise: Floats) -> Mask:
        """Whether some arm's share of its periods' successes is far from what the fit expects."""
        expected = self._trials * self._rates[..., None, :]
        shares = expected / np.maximum(_row_sums(expected), 1e-300)[..., None]
        surplus = self._by_arm - 1 - _weighted(self._by_period, shares)
        variance = _weighted(self._by_period, shares * (1 - shares)) + 1
        z_squared: Floats = (surplus**2 / (variance * noise)).max(axis=-1, keepdims=True)
        return z_squared > _CONTRADICTION_Z**2

    def baselines(self) -> Floats:
        trend, _, jump = self._periods()
        baselines: Floats = trend * jump
        baselines *= self._total / (baselines * self._sizes).sum(axis=-1, keepdims=True)
        return baselines

    def kept(self) -> Floats:
        """Sets each arm against the rest, with the baselines known and with them estimated."""
        itself = np.eye(self._own.shape[-1])
        rest = self._own[..., None, :] * (1 - itself)
        contrasts = itself - rest / rest.sum(axis=-1, keepdims=True)
        known = (contrasts**2 / self._own[..., None, :]).sum(axis=-1)
        estimated = (contrasts @ self.covariance[..., :-1, :-1] * contrasts).sum(axis=-1)
        kept: Floats = np.minimum(known / estimated, 1)
        return kept

    def _periods(self) -> tuple[Floats, Floats, Floats]:
        """The trend, the successes expected from it, and the jump that the rest implies."""
        trend = np.exp(self.slope * self._time)
        expected = (self._trials @ self._rates[..., None])[..., 0] * trend
        return trend, expected, (1 + self._jumps * self._by_period) / (1 + self._jumps * expected)


# As products, these two are several times faster than sums along a short axis.


def _weighted(weights: Floats, rows: Floats) -> Floats:
    return (weights[..., None, :] @ rows)[..., 0, :]


def _row_sums(rows: Floats) -> Floats:
    return rows @ np.ones(rows.shape[-1])
