"""The definitions that counting goes by, as arrays with a place for each experiment."""

from collections.abc import Iterable

import numpy as np

from banditd.counting.rows import ANY_EXPERIMENT, Conversions, Rows, goal_hash
from banditd.counting.table import Numbers, find
from banditd.experiments.entry import Entry
from banditd.model.counts import Ints, Mask
from banditd_schemas.durations import milliseconds
from banditd_schemas.experiment import VALUED, Experiment, Metric
from banditd_schemas.limits import MAX_LATENESS_MS

# Trials this close together share a row of counts. Explore-then-commit needs their exact order.
_TICK_MS = 100
# A link that comes this long after a trial ended still corrects it.
_LINK_GRACE_MS = MAX_LATENESS_MS


class MetricRules:
    """The nth metric of every experiment. Metric 0 is the experiment's own reward."""

    def __init__(self, experiments: list[Experiment], metric: int) -> None:
        given = [_nth_metric(experiment, metric) for experiment in experiments]
        rewards = np.array([each.reward if each else "" for each in given], dtype=str)
        self.counts, self.takes_first = rewards == "count", rewards == "first_value"
        self.valued = np.isin(rewards, VALUED)
        self.goal = np.array([goal_hash(e.goal if e else None) for e in given], dtype=np.uint64)
        refunds = np.array([goal_hash(e.refunds if e else None) for e in given], dtype=np.uint64)
        self.refunds = refunds * (self.valued & (refunds != self.goal))
        self.cap = np.array([(each and each.cap) or np.inf for each in given])
        self.window_ms = _ints(
            milliseconds((each and each.window) or experiment.window)
            for each, experiment in zip(given, experiments, strict=True)
        )


class Rules:
    def __init__(self, entries: list[Entry]) -> None:
        entries = sorted(entries, key=lambda entry: entry.number)
        experiments = [entry.definition for entry in entries]
        self.numbers = _ints(entry.number for entry in entries)
        # While an experiment is counted twice over, its events have their outcomes once.
        self.reported = np.array([not entry.outgoing for entry in entries], dtype=bool)
        self.starts_ms = _ints(each.starts_ms for each in experiments)
        self.skew_ms = _ints(each.clock_skew_ms for each in experiments)
        self.tick_ms = _ints(1 if each.policy == "etc" else _TICK_MS for each in experiments)
        most = max((len(each.metrics) for each in experiments), default=0)
        self.metrics = [MetricRules(experiments, metric) for metric in range(1 + most)]
        self.shortest_window_ms: Ints = np.min([each.window_ms for each in self.metrics], axis=0)
        goals = np.array([(each.goal, each.refunds) for each in self.metrics])
        self._goals, self._reported_goals = np.unique(goals), np.unique(goals[..., self.reported])

        changes = max((len(entry.remembered) for entry in entries), default=0)
        stages = np.array([_stages(entry, changes) for entry in entries], dtype=np.int64)
        self._stages = stages.reshape(len(entries), changes + 1, 2)
        self._unlike: Ints = np.unique(self._stages, axis=0, return_index=True)[1]
        remember_ms = self._stages[..., 1].ravel().tolist() or [0]
        self.shortest_silence_ms: int = min(remember_ms) + _LINK_GRACE_MS
        self.longest_silence_ms: int = max(remember_ms) + _LINK_GRACE_MS

    def trial_ends_ms(self, places: Ints, times_ms: Ints, grace_ms: int = 0) -> Ints:
        """When a trial ends if these impressions are its last, by the `remember` in force then."""
        ends_ms: Ints = times_ms + grace_ms + self._stages[:, 0, 1][places]
        for stage in range(1, self._stages.shape[1]):
            changed_ms, remember_ms = self._stages[places, stage].T
            since_ms = np.maximum(changed_ms, times_ms + grace_ms + remember_ms)
            ends_ms = np.where(ends_ms > changed_ms, since_ms, ends_ms)
        return ends_ms

    def spell_ends_ms(self, places: Ints, times_ms: Ints) -> Ints:
        return self.trial_ends_ms(places, times_ms, _LINK_GRACE_MS)

    def latest_spell_ends_ms(self, times_ms: Ints) -> Ints:
        """In whichever experiment remembers them longest."""
        ends_ms = times_ms + 1
        for place in self._unlike:
            ends_ms = np.maximum(ends_ms, self.spell_ends_ms(place, times_ms))
        return ends_ms

    def places(self, numbers: Numbers) -> Ints:
        """Where these experiments are in the arrays."""
        return self.numbers.searchsorted(numbers)

    def reports(self, conversions: Conversions) -> Mask:
        """Which of them have their outcomes added to the totals."""
        return np.where(
            conversions.experiment == ANY_EXPERIMENT,
            find(self._reported_goals, conversions.goal)[1],
            self.reported[self.places(conversions.experiment)],
        )

    def relevant(self, rows: Rows) -> Rows:
        """Less the rows of other experiments and other goals."""
        impressions, conversions = rows.impressions, rows.conversions
        wanted = np.where(
            conversions.experiment == ANY_EXPERIMENT,
            find(self._goals, conversions.goal)[1],
            find(self.numbers, conversions.experiment)[1],
        )
        known = np.isin(impressions.experiment, self.numbers)
        return Rows(impressions[known], conversions[wanted], rows.links, rows.backlinks, rows.holds)


def _stages(entry: Entry, changes: int) -> list[tuple[int, int]]:
    """From when each value of `remember` held. The last is repeated to make up the length."""
    from_ms = [0, *(until_ms for until_ms, _ in entry.remembered)]
    values_ms = [*(value_ms for _, value_ms in entry.remembered), entry.definition.remember_ms]
    stages = list(zip(from_ms, values_ms, strict=True))
    return stages + stages[-1:] * (changes + 1 - len(stages))


def _nth_metric(experiment: Experiment, metric: int) -> Experiment | Metric | None:
    metrics = experiment.every_metric
    return metrics[metric] if metric < len(metrics) else None


def _ints(values: Iterable[int]) -> Ints:
    return np.fromiter(values, np.int64)
