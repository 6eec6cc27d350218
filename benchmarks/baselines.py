"""Other ways to run Thompson sampling, on binary rewards, for the simulator to play."""

import numpy as np

from banditd.model.best import prob_best
from banditd.model.distributions import Beta, Normal
from banditd_schemas.durations import milliseconds


class Textbook:
    """Beta(1,1) on all counts so far; for values, a normal curve around each arm's plain mean."""

    takes_turns = False

    def __init__(self, world):
        self.scenario = world.scenario

    def merged(self, history, now_ms):
        return history.keeping(np.array([0]))

    def split(self, history, present, now_ms):
        shown, converted, reward, squares, _ = np.moveaxis(
            history.counts.sum(axis=1)[:, present], -1, 0
        )
        if self.scenario.reward == "binary":
            return prob_best(Beta(1 + converted, 1 + shown - converted))
        # One imagined order of the usual size, or an arm with no sale would have no variance.
        usual = (squares.sum(axis=1, keepdims=True) + 1) / (
            converted.sum(axis=1, keepdims=True) + 1
        )
        mean = reward / (shown + 1)
        return prob_best(Normal(mean, ((squares + usual) / (shown + 1) - mean**2) / (shown + 1)))


class WaitsOutTheWindow(Textbook):
    """Counts an impression only once its window has closed, as Statsig documents."""

    def __init__(self, world):
        super().__init__(world)
        window_ms = self.scenario.window * milliseconds(self.scenario.duration)
        self.wait_ms = window_ms if world.mean_delays.any() else 0

    def merged(self, history, now_ms):
        open_windows = np.flatnonzero(history.starts_ms >= now_ms - self.wait_ms)
        return history.keeping(np.union1d([0], open_windows))

    def split(self, history, present, now_ms):
        return super().split(history.before(now_ms - self.wait_ms), present, now_ms)


class PeriodWeighted:
    """After GrowthBook: weights change once a period, with a floor of 1% an arm.

    An arm's period means are averaged, each weighted by its period's share of all traffic.
    """

    takes_turns = False

    def __init__(self, refreshes_per_period, world):
        self.length = refreshes_per_period
        self.step = 0

    def merged(self, history, now_ms):
        opens_a_period = (self.step - 1) % self.length == 0
        return history.keeping(np.arange(len(history.starts_ms) - (not opens_a_period)))

    def split(self, history, present, now_ms):
        if self.step % self.length == 0:
            self.weights = self.reweigh(history.counts[:, :, present])
        self.step += 1
        return self.weights

    def reweigh(self, counts):
        runs, periods, arms, _ = counts.shape
        if not periods:
            return np.full((runs, arms), 1 / arms)
        shown, converted = counts[..., 0], counts[..., 1]
        share = shown.sum(axis=2, keepdims=True) * (shown > 0)
        share /= np.maximum(share.sum(axis=1, keepdims=True), 1)
        mean = (share * converted / np.maximum(shown, 1)).sum(axis=1)
        # The arm's overall rate gives the variance: a thin period's own would often be 0.
        rate = (converted.sum(axis=1) + 1) / (shown.sum(axis=1) + 2)
        variance = rate * (1 - rate) * (share**2 / np.maximum(shown, 1)).sum(axis=1)
        return 0.01 + (1 - 0.01 * arms) * prob_best(
            Normal(mean, np.where(variance > 0, variance, 1))
        )
