"""Other ways to run Thompson sampling, for the simulator to play.

All but the textbook have one setting, and `SETTINGS` lists the values to try, in order.
"""

import numpy as np

from banditd.model.best import prob_best
from banditd.model.counts import History
from banditd.model.distributions import Beta, Normal
from banditd_schemas.durations import milliseconds


class Textbook:
    """Beta(1,1) on all counts so far; for values, a normal curve around each arm's plain mean."""

    takes_turns = False

    def __init__(self, world):
        self.scenario = world.scenario

    def merged(self, history, now_ms):
        return oldest_merged(history, len(history.starts_ms))

    def split(self, history, present, now_ms):
        shown, converted, reward, squares, _ = _columns(history.counts.sum(axis=1)[:, present])
        shown = np.maximum(shown, converted)  # a late conversion can outlast a discounted trial
        if self.scenario.reward == "binary":
            return prob_best(Beta(1 + converted, 1 + shown - converted))
        # One imagined order of the usual size, or an arm with no sale would have no variance.
        usual, mean = _usual_square(converted, squares), reward / (shown + 1)
        return prob_best(Normal(mean, ((squares + usual) / (shown + 1) - mean**2) / (shown + 1)))


class WaitsOutTheWindow(Textbook):
    """Counts an impression only once its window has closed, as Statsig documents.

    A user who knows that most conversions come early would wait for only a share of the window.
    """

    SETTINGS = (0.01, 0.03, 0.1, 0.3, 1)

    def __init__(self, share_of_window, world):
        super().__init__(world)
        self.wait_ms = share_of_window * self.scenario.window * milliseconds(self.scenario.duration)

    def merged(self, history, now_ms):
        return oldest_merged(history, np.searchsorted(history.starts_ms, now_ms - self.wait_ms))

    def split(self, history, present, now_ms):
        return super().split(history.before(now_ms - self.wait_ms), present, now_ms)


class Discounted(Textbook):
    """Counts fade steadily from when they arrive. The half-life is a share of the run."""

    SETTINGS = (1, 0.3, 0.1, 0.03)

    def __init__(self, half_life, world):
        super().__init__(world)
        self.discount = 0.5 ** (self.scenario.refresh / self.scenario.visitors / half_life)

    def merged(self, history, now_ms):
        history.counts[:, :-1] *= self.discount
        return super().merged(history, now_ms)


class PeriodWeighted:
    """After GrowthBook: weights change once a period, with a floor of 1% an arm.

    An arm's period means are averaged, each weighted by its period's share of all traffic.
    """

    SETTINGS = (30, 10, 3, 1)
    takes_turns = False

    def __init__(self, refreshes_per_period, world):
        self.length = refreshes_per_period
        self.binary = world.scenario.reward == "binary"
        self.step = 0

    def merged(self, history, now_ms):
        if (self.step - 1) % self.length == 0:
            return history
        history.counts[:, -2] += history.counts[:, -1]
        return history.before(now_ms)

    def split(self, history, present, now_ms):
        if self.step % self.length == 0:
            self.weights = self.reweigh(history.counts, present)
        self.step += 1
        return self.weights

    def reweigh(self, counts, present):
        shown, _, reward, _, _ = _columns(counts)
        sizes = np.einsum("rpa->rp", shown)
        per_trial = 1 / np.maximum(shown, 1)
        ran = shown > 0
        total = np.maximum(_over_periods(sizes, ran), 1)
        mean = _over_periods(sizes, reward * per_trial) / total
        # The arm's overall spread gives the variance: a thin period's own would often be 0.
        spread, untried = self.spread(np.einsum("rpac->rac", counts))
        variance = spread * _over_periods(sizes**2, ran * per_trial) / total**2
        belief = Normal(mean, np.where(variance > 0, variance, untried)).only(present)
        return 0.01 + (1 - 0.01 * present.sum()) * prob_best(belief)

    def spread(self, totals):
        """The variance of a trial's reward, and that of the belief in an arm with no trial."""
        shown, converted, reward, squares, _ = _columns(totals)
        if self.binary:
            rate = (converted + 1) / (shown + 2)
            return rate * (1 - rate), 1
        usual = _usual_square(converted, squares)
        return (squares + usual) / (shown + 1) - (reward / (shown + 1)) ** 2, usual


def oldest_merged(history, count):
    """Makes one period of the first `count`, in place."""
    if count < 2:
        return history
    history.counts[..., count - 1, :, :] += history.counts[..., : count - 1, :, :].sum(axis=-3)
    starts_ms = np.delete(history.starts_ms, np.s_[1:count])
    return History(starts_ms, history.counts[..., count - 1 :, :, :])


def _columns(counts):
    return np.moveaxis(counts, -1, 0)


def _over_periods(weights, values):
    return (weights[:, None, :] @ values)[:, 0]


def _usual_square(converted, squares):
    return (squares.sum(axis=1, keepdims=True) + 1) / (converted.sum(axis=1, keepdims=True) + 1)
