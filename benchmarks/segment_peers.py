"""Other ways to choose arms by segment, for the simulator to play. Each has one setting.

They go by the totals so far, and know nothing of delay or drift.
"""

import numpy as np

from banditd.model.best import prob_best
from banditd.model.distributions import Beta
from benchmarks.baselines import oldest_merged


def _overall_rate(shown, converted):
    return ((converted.sum(axis=(1, 2)) + 1) / (shown.sum(axis=(1, 2)) + 2))[:, None, None]


class _Peer:
    takes_turns = False

    def __init__(self, setting, world):
        self.setting, population = setting, world.population
        places = np.unravel_index(population.numbers, population.segmentation.shape)
        # (segment, value of any attribute)
        self.features = np.concatenate([p[:, None] == np.unique(p) for p in places], axis=1) * 1.0

    def merged(self, history, now_ms):
        return oldest_merged(history, len(history.starts_ms))

    def split(self, history, present, now_ms):
        totals = history.counts.sum(axis=2)
        return self.choose(totals[..., 0], totals[..., 1])


class BanditPerSegment(_Peer):
    """Thompson sampling in each, from a prior at the overall rate that is worth so many trials."""

    SETTINGS = (2, 30, 100, 300, 1000)

    def choose(self, shown, converted):
        prior = self.setting * _overall_rate(shown, converted)
        return prob_best(Beta(converted + prior, shown - converted + self.setting - prior))


class GreedyTree(_Peer):
    """After GrowthBook: a tree with so many leaves, and Thompson sampling in each.

    Each split takes one value away from the rest, where that most reduces the squared error of
    the arms' means.
    """

    SETTINGS = (2, 4, 8, 12)

    def choose(self, shown, converted):
        runs, arms = np.arange(len(shown)), shown.shape[-1]
        counts = np.concatenate([shown, converted], axis=-1)
        leaves = np.zeros(shown.shape[:2], dtype=int)
        gains = np.zeros((len(runs), self.setting, self.features.shape[1]))
        gains[:, 0] = self.gains(counts)
        for new in range(1, self.setting):
            leaf, value = np.divmod(gains.reshape(len(runs), -1).argmax(axis=1), gains.shape[2])
            leaves[(leaves == leaf[:, None]) & (self.features.T[value] > 0)] = new
            for each in (leaf, np.full(len(runs), new)):
                gains[runs, each] = self.gains(counts * (leaves == each[:, None])[..., None])
        totals = (leaves[:, None] == np.arange(self.setting)[:, None]) @ counts
        shown, converted = totals[..., :arms], totals[..., arms:]
        return prob_best(Beta(1 + converted, 1 + shown - converted))[runs[:, None], leaves]

    def gains(self, counts):
        def explained(totals):
            shown, converted = np.split(totals, 2, axis=-1)
            return (converted**2 / np.maximum(shown, 1)).sum(axis=-1)

        within, whole = self.features.T @ counts, counts.sum(axis=1, keepdims=True)
        return explained(within) + explained(whole - within) - explained(whole)


class LinUcb(_Peer):
    """After Statsig: a ridge regression for each arm, and the highest upper bound wins.

    The setting is that bound's distance in standard errors. Statsig documents 1.96.
    """

    SETTINGS = (0.5, 1, 1.5, 1.96, 3)

    def choose(self, shown, converted):
        features = np.column_stack([np.ones(len(self.features)), self.features])
        weighted = features.T * shown.swapaxes(1, 2)[:, :, None]
        spread = features @ np.linalg.inv(weighted @ features + np.eye(features.shape[1]))
        means = (spread @ (converted.swapaxes(1, 2) @ features)[..., None])[..., 0]
        rate = _overall_rate(shown, converted)
        variances = (spread * features).sum(axis=-1) * rate * (1 - rate)
        bounds = (means + self.setting * np.sqrt(variances)).swapaxes(1, 2)
        best = bounds == bounds.max(axis=-1, keepdims=True)
        return best / best.sum(axis=-1, keepdims=True)


class VowpalWabbit(_Peer):
    """The real library, with SquareCB. It learns every trial, in random order within a refresh.

    The setting is its `--gamma_scale` and its learning rate. Conversions must not be delayed.
    """

    SETTINGS = ((10, 0.5), (10, 0.05), (100, 0.05), (10, 0.01), (100, 0.01), (1000, 0.01))

    def __init__(self, setting, world):
        from vowpalwabbit import Workspace

        super().__init__(setting, world)
        runs, arms = world.first_rates.shape
        options = "--cb_explore_adf --squarecb --gamma_scale {} -l {} -q UA --quiet"
        self.models = [Workspace(options.format(*setting)) for _ in range(runs)]
        self.examples = [self.parsed(model, arms) for model in self.models]
        self.learned, self.rng = 0, np.random.default_rng(0)

    def parsed(self, model, arms):
        """For each segment: its question, and a trial for each arm and outcome."""

        def example(values, chosen=None, cost=0):
            labels = [f"0:{cost}:1 " * (arm == chosen) for arm in range(arms)]
            user = "shared |U " + " ".join(f"v{value}" for value in np.flatnonzero(values))
            return model.parse([user, *(f"{label}|A a{i}" for i, label in enumerate(labels))])

        trials = [
            example(values, arm, cost)
            for values in self.features
            for arm in range(arms)
            for cost in (0, -1)
        ]
        return [example(values) for values in self.features], trials

    def choose(self, shown, converted):
        outcomes = np.stack([shown - converted, converted], axis=-1).astype(int)
        new, self.learned = outcomes - self.learned, outcomes
        splits = []
        for model, (questions, trials), counts in zip(self.models, self.examples, new, strict=True):
            for trial in self.rng.permutation(np.arange(counts.size).repeat(counts.ravel())):
                model.learn(trials[trial])
            splits.append([model.predict(question) for question in questions])
        return np.array(splits)
