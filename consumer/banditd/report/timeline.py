"""An experiment's periods, spread over equal steps of time for plotting."""

import numpy as np
from msgspec import Struct

from banditd.model.counts import IMPRESSIONS, REWARD, History

_STEPS = 48


class Timeline(Struct):
    """Running totals by arm. Within a stored period, they are taken to grow evenly."""

    times_ms: list[int]
    people: dict[str, list[float]]
    reward: dict[str, list[float]]  # by when people first saw the arm


def timeline_of(history: History, arms: list[str], end_ms: int) -> Timeline | None:
    """`end_ms` is the time of the last impression. Later periods are from clocks that run ahead."""
    history = history.before(end_ms + 1)
    if not len(history.starts_ms) or history.starts_ms[0] == end_ms:
        return None
    edges_ms = np.append(history.starts_ms, end_ms + 1)
    times_ms = np.unique(np.linspace(edges_ms[0], edges_ms[-1], _STEPS + 1).round())

    def running(column: int) -> dict[str, list[float]]:
        totals = np.pad(history.counts[..., column].cumsum(axis=0), ((1, 0), (0, 0)))
        return {
            arm: np.interp(times_ms, edges_ms, each).round(6).tolist()
            for arm, each in zip(arms, totals.T, strict=True)
        }

    return Timeline(times_ms.astype(np.int64).tolist(), running(IMPRESSIONS), running(REWARD))
