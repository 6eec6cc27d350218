"""Plays a strategy against a world in virtual time, many runs at once."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from banditd.model.counts import COLUMNS, IMPRESSIONS, Floats, History, Ints
from banditd_schemas.durations import milliseconds
from banditd_sim.truth.world import World
from banditd_sim.virtual.strategy import Strategy

_START_MS = 1_767_225_600_000
_ARMS_PER_PART = 750  # keeps the arrays in cache
_CONVERSIONS_PER_PART = 5_000_000


@dataclass(frozen=True)
class Outcome:
    regret: Floats  # by run: expected reward given up, so free of luck in the rewards
    regret_over_time: Floats  # by step: the mean over runs, so far
    shares_over_time: Floats  # (step, arm): the mean over runs
    histories: list[History]  # what the strategy could see at the end, part by part


def play(
    world: World,
    new_strategy: Callable[[World], Strategy],
    seed: int,
    advance: Callable[[float], object] = lambda runs: None,
) -> Outcome:
    runs, arms = world.first_rates.shape
    conversions = float(world.visitors.max() * world.first_rates.max()) + 1
    arms *= 1 + len(world.population.numbers) // 10 if world.population else 1
    size = max(1, int(min(_ARMS_PER_PART / arms, _CONVERSIONS_PER_PART / conversions)))
    rng = np.random.default_rng(seed)
    worlds = (world.part(slice(start, start + size)) for start in range(0, runs, size))
    parts = [_play_part(part, new_strategy(part), rng, advance) for part in worlds]
    sizes = [len(part.regret) for part in parts]
    return Outcome(
        np.concatenate([part.regret for part in parts]),
        np.average([part.regret_over_time for part in parts], axis=0, weights=sizes),
        np.average([part.shares_over_time for part in parts], axis=0, weights=sizes),
        [part.histories[0] for part in parts],
    )


def even_split_regret(world: World) -> Floats:
    """By run: the expectation of what `play` gives for an even split."""
    steps = _steps(world)
    regret = np.zeros(len(world.visitors))
    for step, visitors in enumerate(np.diff(world.arrivals(steps), axis=0)):
        gaps = world.gaps((step + 0.5) / steps)[..., world.present(step / steps)].mean(axis=-1)
        regret += visitors * (gaps @ world.population.shares if world.population else gaps)
    return regret


def end_ms(world: World) -> int:
    """The time at which an outcome's histories were seen."""
    return _START_MS + _steps(world) * _step_ms(world)


def _steps(world: World) -> int:
    return math.ceil(world.scenario.visitors / world.scenario.refresh)


def _step_ms(world: World) -> int:
    return max(milliseconds(world.scenario.duration) // _steps(world), 1)


def _play_part(
    world: World, strategy: Strategy, rng: np.random.Generator, advance: Callable[[float], object]
) -> Outcome:
    *groups, arms = world.rates(0).shape  # runs, and any segments
    runs, steps = groups[0], _steps(world)
    times_ms = _START_MS + np.arange(steps) * _step_ms(world)
    history = History(times_ms[:0], np.zeros((*groups, 0, arms, COLUMNS)))
    arrivals, pending = world.arrivals(steps), _Pending(world, steps, rng)
    regret, regret_over_time, shares_over_time = np.zeros(runs), [], []
    for step, now_ms in enumerate(times_ms.tolist()):
        present, midway = world.present(step / steps), (step + 0.5) / steps
        split = np.zeros((*groups, arms))
        split[..., present] = strategy.split(history, present, now_ms)
        before, after = arrivals[step : step + 2]
        if population := world.population:
            visitors = rng.multinomial(after - before, population.shares)
            shown = rng.multinomial(visitors, split / split.sum(axis=-1, keepdims=True))
            split = population.shares @ split
        elif strategy.takes_turns:
            shown = _in_turn(split > 0, after) - _in_turn(split > 0, before)
        else:
            shown = rng.multinomial(after - before, split / split.sum(axis=1, keepdims=True))
        history = _extended(history, now_ms, shown, strategy)
        pending.add(step, rng.binomial(shown, world.rates(midway)))
        pending.deliver(step, history, times_ms)

        regret += (shown * world.gaps(midway)).reshape(runs, -1).sum(axis=1)
        regret_over_time.append(regret.mean())
        shares_over_time.append(split.mean(axis=0))
        advance(runs / steps)
    return Outcome(regret, np.array(regret_over_time), np.array(shares_over_time), [history])


def _in_turn(playing: np.ndarray, visitors: Ints) -> Ints:
    """How many of the first `visitors` each playing arm gets in a rotation."""
    count = playing.sum(axis=1, keepdims=True)
    turns: Ints = playing * ((visitors[:, None] + count - playing.cumsum(axis=1)) // count)
    return turns


def _extended(history: History, now_ms: int, shown: Ints, strategy: Strategy) -> History:
    newest = np.zeros((*shown.shape[:-1], 1, shown.shape[-1], COLUMNS))
    newest[..., 0, :, IMPRESSIONS] = shown
    starts_ms = np.append(history.starts_ms, now_ms)
    counts = np.concatenate([history.counts, newest], axis=-3)
    return strategy.merged(History(starts_ms, counts), now_ms)


class _Pending:
    """Conversions that have been decided, until the step in which they are reported."""

    def __init__(self, world: World, steps: int, rng: np.random.Generator) -> None:
        self._world, self._steps, self._rng = world, steps, rng
        self._due: defaultdict[int, list[Floats]] = defaultdict(list)

    def add(self, step: int, converted: Ints) -> None:
        cells = np.repeat(np.arange(converted.size), converted.ravel())
        runs, arms = np.divmod(cells, converted.shape[-1])
        values = self._world.draw_values(self._rng, arms)
        delays = self._world.draw_delays(self._rng, arms)
        rows = np.stack([runs, np.full(len(runs), step), arms, values, delays], axis=1)
        if not delays.any():
            self._due[step].append(rows)
            return
        within_step = self._rng.random(len(arms))
        waits = (within_step + delays * self._steps).astype(int)
        order = np.argsort(waits)
        distinct, firsts = np.unique(waits[order], return_index=True)
        rows, bounds = rows[order], pairwise([*firsts.tolist(), len(rows)])
        for wait, (first, end) in zip(distinct.tolist(), bounds, strict=True):
            self._due[step + wait].append(rows[first:end])

    def deliver(self, step: int, history: History, times_ms: Ints) -> None:
        rows = np.concatenate([np.zeros((0, 5)), *self._due.pop(step, [])])
        (runs, steps, arms), values = rows[:, :3].T.astype(int), rows[:, 3]
        periods = np.searchsorted(history.starts_ms, times_ms[: step + 1], side="right") - 1
        delays_ms = rows[:, 4] * milliseconds(self._world.scenario.duration)
        cells: tuple[Any, ...] = (
            *np.unravel_index(runs, history.counts.shape[:-3]),
            periods[steps],
            arms,
        )
        for column, amounts in enumerate((np.ones_like(values), values, values**2, delays_ms), 1):
            np.add.at(history.counts[..., column], cells, amounts)
