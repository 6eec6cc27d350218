"""The two shapes that a belief about an arm takes. Parameters have the axes (..., arm)."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from banditd.model.counts import Floats, Mask

# From this many successes and failures on, Paulson's formula is within 0.0002 of the Beta CDF.
_PAULSON_FROM = 15


@dataclass(frozen=True)
class Beta:
    """A conversion rate. Its integration axis is the log-odds, which is smooth at any count."""

    alpha: Floats
    beta: Floats

    @property
    def mean(self) -> Floats:
        return self.alpha / (self.alpha + self.beta)

    @property
    def variance(self) -> Floats:
        total = self.alpha + self.beta
        return self.alpha * self.beta / (total**2 * (total + 1))

    def only(self, arms: Mask) -> "Beta":
        return Beta(self.alpha[..., arms], self.beta[..., arms])

    def mirrored(self) -> "Beta":
        return Beta(self.beta, self.alpha)

    def draw(self, rng: np.random.Generator) -> Floats:
        return rng.beta(self.alpha, self.beta)

    def span(self) -> tuple[Floats, Floats]:
        """Where on the axis each arm's mass lies, but for a negligible tail."""
        mode = np.log(self.alpha / self.beta)
        spread = 4.3 * np.sqrt(1 / self.alpha + 1 / self.beta)
        return mode - spread - 5 / self.alpha, mode + spread + 5 / self.beta

    def cdf(self, points: Floats) -> Floats:
        """At `points` (..., point) of the axis, giving (..., arm, point)."""
        a, b = 1 / (9 * self.alpha[..., None]), 1 / (9 * self.beta[..., None])
        root = np.exp(points / 3)[..., None, :] * np.cbrt(a / b)
        cdf: Floats = special.ndtr(((1 - b) * root - (1 - a)) / np.sqrt(b * root**2 + a))
        few = np.minimum(self.alpha, self.beta) < _PAULSON_FROM
        at = np.broadcast_to(points[..., None, :], cdf.shape)[few]
        alpha, beta = self.alpha[few, None], self.beta[few, None]
        # Each half is computed from its own end, where a double has its precision.
        upper = at > 0
        tail = special.betainc(
            np.where(upper, beta, alpha), np.where(upper, alpha, beta), special.expit(-np.abs(at))
        )
        cdf[few] = np.where(upper, 1 - tail, tail)
        return cdf


@dataclass(frozen=True)
class Normal:
    """A mean reward."""

    mean: Floats
    variance: Floats

    def only(self, arms: Mask) -> "Normal":
        return Normal(self.mean[..., arms], self.variance[..., arms])

    def mirrored(self) -> "Normal":
        return Normal(-self.mean, self.variance)

    def draw(self, rng: np.random.Generator) -> Floats:
        return rng.normal(self.mean, np.sqrt(self.variance))

    def span(self) -> tuple[Floats, Floats]:
        spread = 4.5 * np.sqrt(self.variance)
        return self.mean - spread, self.mean + spread

    def cdf(self, points: Floats) -> Floats:
        distance = points[..., None, :] - self.mean[..., None]
        cdf: Floats = special.ndtr(distance / np.sqrt(self.variance[..., None]))
        return cdf


Belief = Beta | Normal
