"""The records that every contender reads, and the counts that it must reach."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from benchmarks import formats
from benchmarks.sending import hex_ids, partitions_of, send

DAY_MS = 86_400_000
PARTITIONS = 6
WINDOW_MS = 300_000


@dataclass(frozen=True)
class Workload:
    """First visits: nobody comes back."""

    topic: str
    records: int = 5_000_000
    experiments: int = 1
    arms: int = 3
    windows: float = 10  # the records span this many
    partitions: int = PARTITIONS
    segmented: bool = False
    transform: bool = False
    encode: Callable = formats.native

    def events(self):
        """Columns in time order: 88% impressions, 10% conversions and 2% repeats of either."""
        rng = np.random.default_rng(0)
        units, converted = int(self.records * 0.88), int(self.records * 0.10)
        span_ms = int(self.windows * WINDOW_MS)
        shown_ms = np.linspace(0, span_ms, units).astype(int)
        buyers = rng.choice(units, converted, replace=False)
        delays_ms = rng.uniform(0, min(WINDOW_MS, span_ms / 10) / 2, converted).astype(int)
        unit = np.concatenate([np.arange(units), buyers])
        time_ms = np.concatenate([shown_ms, shown_ms[buyers] + delays_ms])
        repeats = rng.choice(len(unit), self.records - len(unit), replace=False)
        order = np.concatenate([np.arange(len(unit)), repeats])
        order = order[np.argsort(time_ms[order], kind="stable")]
        experiment, arm = (
            rng.integers(self.experiments, size=units),
            rng.integers(self.arms, size=units),
        )
        time_ms += int(time.time() * 1000) - time_ms.max()
        unit = unit[order]
        return order >= units, experiment[unit], arm[unit], unit, time_ms[order]

    def expected(self):
        """(experiment, arm) -> [impressions, conversions]"""
        is_conversion, experiment, arm, unit, _ = self.events()
        cells = np.full((unit.max() + 1, 2), -1)
        cells[unit, is_conversion.astype(int)] = experiment * self.arms + arm
        shown, converted = (
            np.bincount(column[column >= 0], minlength=self.experiments * self.arms).tolist()
            for column in cells.T
        )
        return {
            (f"e{cell // self.arms}", f"a{cell % self.arms}"): list(pair)
            for cell, pair in enumerate(zip(shown, converted, strict=True))
        }

    def settings(self):
        experiment = {"arms": [f"a{i}" for i in range(self.arms)], "window": f"{WINDOW_MS}ms"}
        experiment |= {"segments": formats.SEGMENTS} if self.segmented else {}
        return {"experiments": {f"e{i}": experiment for i in range(self.experiments)}}

    def send(self, brokers):
        send(brokers, self, self.events())

    def encoded(self, is_conversion, experiment, arm, unit, time_ms):
        """Values, keys, partitions and times of some of the events, keyed by person."""
        ids, times = hex_ids(unit), time_ms.tolist()
        keys, fields = ids.tolist(), (each.tolist() for each in (is_conversion, experiment, arm))
        values = map(self.encode, *fields, keys, times)
        return values, keys, partitions_of(ids, self.partitions), times
