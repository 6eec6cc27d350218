"""Counts by segment, and what each segment's own base rate does to the arms' totals.

rate = the segment's baseline x the period's baseline x the arm's effect there
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from banditd.model.counts import IMPRESSIONS, REWARD, SQUARES, Floats, History, Ints, Mask
from banditd.model.periods import within_effects

Shape = tuple[int, ...]  # how many values each attribute has
Attributes = tuple[int, ...]  # positions in a shape

_PRIOR_CONVERSIONS = 10  # a baseline counts for half once it rests on this many
_FALSE_IMBALANCE_CHANCE = 1e-3
_TINY = 1e-12


@dataclass(frozen=True)
class Segments:
    """Only those that have had traffic. A segment's number is its flat position in `shape`."""

    shape: Shape
    numbers: Ints
    history: History  # its counts are (..., segment, period, arm, column)

    @cached_property
    def whole(self) -> History:
        return History(self.history.starts_ms, self.history.counts.sum(axis=-4))

    @property
    def trials(self) -> Floats:
        return self.history.counts[..., IMPRESSIONS]

    def over_time(self, weights: Floats) -> Floats:
        """To (..., *shape, arm, column), by `weights` of (..., period, arm, column)."""
        totals = np.einsum("...spak,...pak->...sak", self.history.counts, weights)
        grid = self.as_grid(totals.reshape(*totals.shape[:-2], -1))
        return grid.reshape(*grid.shape[:-1], *totals.shape[-2:])

    def as_grid(self, values: Floats) -> Floats:
        """From (..., segment, last) to (..., *shape, last). Segments with no traffic get 0."""
        *leading, _, last = values.shape
        grid = np.zeros((*leading, math.prod(self.shape), last))
        grid[..., self.numbers, :] = values
        return grid.reshape(*leading, *self.shape, last)

    def of_grid(self, grid: Floats) -> Floats:
        """From (..., *shape, last) to (..., segment, last)."""
        leading = grid.shape[: -1 - len(self.shape)]
        full = np.broadcast_to(grid, (*leading, *self.shape, grid.shape[-1]))
        return full.reshape(*leading, -1, grid.shape[-1])[..., self.numbers, :]

    def by(self, attributes: Attributes) -> "Segments":
        """With the other attributes added up. Those then have their first value."""
        numbers, places = np.unique(self.numbers_by(attributes), return_inverse=True)
        order = np.argsort(places, kind="stable")
        starts = np.searchsorted(places[order], np.arange(len(numbers)))
        counts = np.add.reduceat(self.history.counts.take(order, axis=-4), starts, axis=-4)
        return Segments(self.shape, numbers, History(self.history.starts_ms, counts))

    def numbers_by(self, attributes: Attributes) -> Ints:
        values = np.unravel_index(self.numbers, self.shape)
        kept = [each * (i in attributes) for i, each in enumerate(values)]
        numbers: Ints = np.ravel_multi_index(kept, self.shape)
        return numbers

    def before(self, time_ms: int) -> "Segments":
        return Segments(self.shape, self.numbers, self.history.before(time_ms))


@dataclass(frozen=True)
class Level:
    """The size and the noise of a trial's reward, over a whole experiment. Each is (...)."""

    size: Floats
    variance: Floats
    signed: Mask  # whether rewards fall below zero; baselines then do not multiply

    @classmethod
    def of(cls, totals: Floats) -> "Level":
        """`totals` is (..., segment, arm, column)."""
        trials, reward, squares = (
            totals[..., column].sum(axis=(-1, -2)) for column in (IMPRESSIONS, REWARD, SQUARES)
        )
        # One imagined conversion, or rewards that are all alike would have no noise.
        usual = np.where(squares > 0, squares / np.maximum(np.abs(reward), _TINY), 1)
        mean = reward / np.maximum(trials, 1)
        square = np.maximum(squares, 0) / np.maximum(trials, 1)
        imagined = np.minimum(usual**2, np.abs(squares) + 1) / (np.abs(trials) + 2)
        variance = np.maximum(square - mean**2, 0) + imagined
        signed = totals[..., REWARD].clip(max=0).sum(axis=(-1, -2)) < -0.01 * np.abs(reward)
        size = np.where(signed, np.sqrt(square), mean)
        return cls(np.maximum(size, _TINY), variance, signed)


def segment_baselines(totals: Floats, attributes: int) -> Floats:
    """(..., *shape, 1), averaging 1 over the trials. `totals` is (..., *shape, arm, column).

    Arms' effects come from comparing within segments. What is left is fitted attribute by
    attribute, and then segment by segment, each shrunk towards the fit so far.
    """
    leading, axes = totals.shape[: -2 - attributes], tuple(range(-1 - attributes, -1))
    flat = totals.reshape(*leading, -1, *totals.shape[-2:])
    level = Level.of(flat)
    # In these units a reward's variance equals its mean, as a count's does.
    scale = (np.where(level.signed, 0, level.size) / level.variance)[..., None, None]
    trials, successes = flat[..., IMPRESSIONS].clip(min=0), flat[..., REWARD].clip(min=0) * scale
    exposure = trials @ within_effects(trials, successes)[..., None]
    trials, seen, expected = (
        each.sum(axis=-1).reshape(*totals.shape[:-2], 1) for each in (trials, successes, exposure)
    )
    expected *= seen.sum(axis=axes, keepdims=True) / (expected.sum(axes, keepdims=True) + _TINY)
    baselines = np.ones_like(expected)
    for others in [*(tuple(set(axes) - {axis}) for axis in axes), ()]:
        above, below = (x.sum(axis=others, keepdims=True) for x in (seen, expected * baselines))
        baselines = baselines * (above + _PRIOR_CONVERSIONS) / (below + _PRIOR_CONVERSIONS)
    weighted, plain = (x.sum(axes, keepdims=True) + _TINY for x in (trials * baselines, trials))
    normalised: Floats = baselines * plain / weighted
    return normalised


def imbalanced(segments: Segments) -> Attributes:
    """The attributes whose values have had different splits at the same time, in one experiment."""
    found = []
    for attribute in range(len(segments.shape)):
        trials = segments.by((attribute,)).trials.clip(min=0)
        by_period = trials.sum(axis=0)
        shares = by_period / (by_period.sum(axis=-1, keepdims=True) + _TINY)
        expected = trials.sum(axis=-1) @ shares
        chi_square = ((trials.sum(axis=1) - expected) ** 2 / (expected + 1)).sum()
        freedom = (expected.shape[0] - 1) * (expected.shape[1] - 1)
        if freedom and special.chdtrc(freedom, chi_square) < _FALSE_IMBALANCE_CHANCE:
            found.append(attribute)
    return tuple(found)
