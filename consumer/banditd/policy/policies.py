"""From beliefs to shares of traffic. Arrays have the axes (..., arm), in the experiment's order."""

from collections.abc import Collection

import numpy as np

from banditd.model.counts import Floats, Ints
from banditd_schemas.allocation import POINTS
from banditd_schemas.experiment import Experiment


def shares(experiment: Experiment, preferred: Floats, breached: Collection[str] = ()) -> Floats:
    """The split that the policy asks for while the experiment has no winner."""
    if experiment.learns:
        return with_minimums(experiment, preferred, breached)
    given = np.array([experiment.weights.get(arm, 1.0) for arm in experiment.arms])
    return np.broadcast_to(given / given.sum(), preferred.shape)


def with_minimums(experiment: Experiment, wanted: Floats, breached: Collection[str] = ()) -> Floats:
    """Spreads the floor evenly, then lifts arms to their own minimums at the others' cost."""
    even = experiment.floor / len(experiment.arms)
    if even:
        even = max(even, 1 / POINTS)
    own = {arm: share for arm, share in experiment.min_weights.items() if arm not in breached}
    least = np.array([max(even, own.get(arm, 0)) for arm in experiment.arms])
    above = np.maximum(even + (1 - experiment.floor) * wanted - least, 0) + 1e-15
    lifted: Floats = least + above * max(1 - least.sum(), 0) / above.sum(axis=-1, keepdims=True)
    return lifted


def to_points(split: Floats) -> Ints:
    """Rounds to whole points that sum to POINTS. The largest remainders round up."""
    exact = split / split.sum(axis=-1, keepdims=True) * POINTS
    points = np.floor(exact + 1e-6).astype(np.int64)
    rank = np.argsort(np.argsort(points - exact, axis=-1, kind="stable"), axis=-1)
    rounded: Ints = points + (rank < POINTS - points.sum(axis=-1, keepdims=True))
    return rounded
