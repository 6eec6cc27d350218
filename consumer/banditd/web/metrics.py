"""The metrics. Those that come from Redis are the same on every replica: aggregate with max."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain

import msgspec
from prometheus_client import generate_latest

from banditd.web.view import View
from banditd.web.vitals import Vitals
from banditd_schemas.status import ExperimentStatus, Interval

_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})
_REGRET = {
    "estimate": "Reward given up against always playing the best arm (posterior mean)",
    "lower": "Lower end of the regret's 90% interval",
    "upper": "Upper end of the regret's 90% interval",
    "even_split": "What an even split would have given up",
}
_ARM = {
    "impressions": "Trials of the arm",
    "conversions": "Trials of the arm that converted",
    "reward": "Total reward of the arm",
    "mean": "Posterior mean of reward per impression",
    "prob_best": "Chance that the arm is the best",
    "expected_loss": "Reward per impression expected to be lost by choosing the arm for good",
    "weight": "Published share of traffic",
}
_METRIC = {
    "conversions": "Trials of the arm that converted on this metric",
    "reward": "Total of this metric on the arm",
}


@dataclass(frozen=True)
class Scrape:
    view: View
    vitals: Vitals
    ends: dict[str, int]

    def render(self) -> bytes:
        families = chain(self._experiments(), self._answers(), self._pipeline())
        return "".join(families).encode() + generate_latest(self.vitals.registry)

    @cached_property
    def _live(self) -> list[tuple[str, ExperimentStatus]]:
        return [(n, e) for n, e in self.view.status.experiments.items() if e.state != "archived"]

    def _experiments(self) -> Iterator[str]:
        experiments = self._live
        for field, meaning in _REGRET.items():
            samples = (([name], getattr(each.regret, field)) for name, each in experiments)
            yield _gauge(f"regret_{field}", meaning, ["experiment"], samples)
        arms = [([name, arm], a) for name, each in experiments for arm, a in each.arms.items()]
        for field, meaning in _ARM.items():
            samples = ((labels, getattr(arm, field)) for labels, arm in arms)
            yield _gauge(f"arm_{field}", meaning, ["experiment", "arm"], samples)
        measured = [
            ([name, metric, arm], counts)
            for name, each in experiments
            for metric, by_arm in each.metrics.items()
            for arm, counts in by_arm.arms.items()
        ]
        for field, meaning in _METRIC.items():
            samples = ((labels, getattr(counts, field)) for labels, counts in measured)
            yield _gauge(f"metric_{field}", meaning, ["experiment", "metric", "arm"], samples)
        yield _gauge(
            "switched_trials",
            "Trials that have seen more than one arm",
            ["experiment"],
            (([name], each.switched) for name, each in experiments),
        )
        yield _gauge(
            "history_records_left",
            "Earlier records still to be read, for `starts` or a recount",
            ["experiment"],
            (
                ([n], e.history.records - e.history.records_read)
                for n, e in experiments
                if e.history
            ),
        )
        yield _gauge(
            "experiment_info",
            "The experiment's policy and state",
            ["experiment", "policy", "state"],
            (([name, each.policy, each.state], 1) for name, each in experiments),
        )
        yield _gauge(
            "allocation_age_seconds",
            "Time since the allocation last changed",
            ["experiment"],
            (([name], _age_s(made_s)) for name, made_s in self.view.allocated_s.items()),
        )

    def _answers(self) -> Iterator[str]:
        """A figure that is unknown or cannot matter has no series, which keeps scrapes small."""
        experiments = self._live
        by_arm, by_metric = ["experiment", "arm"], ["experiment", "metric", "arm"]
        yield from _intervals(
            "saved",
            "Reward gained over an even split, with a 90% interval",
            ["experiment"],
            (([name], each.saved) for name, each in experiments),
        )
        yield from _intervals(
            "arm_lift",
            "Relative change against the control, with an always valid 95% interval",
            by_arm,
            (([name, arm], a.lift) for name, each in experiments for arm, a in each.arms.items()),
        )
        measured = [
            ([name, metric_name, arm], metric, counts)
            for name, each in experiments
            for metric_name, metric in each.metrics.items()
            for arm, counts in metric.arms.items()
        ]
        yield from _intervals(
            "metric_lift",
            "Relative change of this metric against the control, with an always valid 95% interval",
            by_metric,
            ((labels, counts.lift) for labels, _, counts in measured),
        )
        yield _gauge(
            "metric_breached",
            "1 if the arm is shown to be past this metric's guardrail",
            by_metric,
            ((labels, c.breached) for labels, of, c in measured if of.guardrail is not None),
        )
        yield _gauge(
            "verdict_info",
            "The verdict's kind, and the winner if there is one",
            ["experiment", "kind", "arm"],
            (([name, each.verdict.kind, each.verdict.arm or ""], 1) for name, each in experiments),
        )
        needed = (([name], each.verdict.impressions_needed) for name, each in experiments)
        yield _gauge(
            "verdict_impressions_needed",
            "Roughly how many more impressions a verdict needs, at today's split",
            ["experiment"],
            ((labels, count) for labels, count in needed if count is not None),
        )
        yield _gauge(
            "arm_largest_share",
            "Share of the arm's reward that came from one trial, where rewards are not binary",
            by_arm,
            (
                ([name, arm], a.largest_share)
                for name, each in experiments
                if each.reward != "binary"
                for arm, a in each.arms.items()
            ),
        )
        yield _gauge(
            "unmatched_share",
            "Share of the goal's events that found no impression",
            ["experiment"],
            (([name], each.unmatched_share) for name, each in experiments),
        )

    def _pipeline(self) -> Iterator[str]:
        view, vitals, memory = self.view, self.vitals, self.view.status.memory
        # Gauges, because an earlier impression that arrives late moves events between outcomes.
        outcomes = msgspec.structs.asdict(view.status.events)
        yield _gauge("events", "Events so far, by outcome", ["outcome"], _by_label(outcomes))
        reasons = _by_label(view.status.rejected_by_reason)
        yield _gauge("rejected_events", "Rejected events so far, by reason", ["reason"], reasons)
        yield _gauge(
            "consumer_lag",
            "Offsets not yet counted, in the partitions that this replica owns",
            ["topic", "partition"],
            (
                (partition.split(":"), max(self.ends[partition] - offset, 0))
                for partition, offset in vitals.offsets.items()
                if partition in self.ends
            ),
        )
        for name, meaning, value in (
            (
                "staleness_seconds",
                "Age of the oldest record that may not be counted yet",
                _age_s(view.counted_s),
            ),
            (
                "halted_partitions",
                "Partitions of this replica that wait for skip-lost",
                vitals.halted,
            ),
            (
                "remembered_bytes",
                "Rows that shards' owners keep in memory",
                memory.remembered_bytes,
            ),
            ("redis_used_bytes", "Memory used on the fullest Redis primary", self._fullest()[0]),
            ("redis_max_bytes", "That primary's maxmemory; 0 if it has none", self._fullest()[1]),
        ):
            yield _gauge(name, meaning, [], [([], value)])
        days = {"replica": 0 if memory.replica_full else memory.replica_days_left}
        days["redis"] = memory.redis_days_left
        yield _gauge(
            "memory_days_left",
            "Days until growth fills it; +Inf if growth will level off in time",
            ["of"],
            (([of], math.inf if left is None else left) for of, left in days.items()),
        )
        meaning, failures = "Records that could not be written", _by_label(vitals.unwritten)
        yield _family("kafka_write_failures_total", "counter", meaning, ["topic"], failures)

    def _fullest(self) -> tuple[int, int]:
        nodes = [(n.get("used_memory", 0), n.get("maxmemory", 0)) for n in self.view.redis_memory]
        return max(nodes, key=lambda node: node[0] / (node[1] or 2**60), default=(0, 0))


Samples = Iterable[tuple[Sequence[str], float]]


def _age_s(moment_s: float) -> float:
    return round(time.monotonic() - moment_s, 3)


def _by_label(counts: dict[str, int]) -> Samples:
    return (([label], count) for label, count in counts.items())


def _intervals(
    name: str, meaning: str, labels: list[str], samples: Iterable[tuple[list[str], Interval | None]]
) -> Iterator[str]:
    known = [(values, interval) for values, interval in samples if interval]
    for part in ("estimate", "lower", "upper"):
        numbers = ((values, getattr(interval, part)) for values, interval in known)
        yield _gauge(f"{name}_{part}", f"{meaning}: {part}", labels, numbers)


def _gauge(name: str, meaning: str, labels: list[str], samples: Samples) -> str:
    return _family(name, "gauge", meaning, labels, samples)


def _family(name: str, kind: str, meaning: str, labels: list[str], samples: Samples) -> str:
    """In Prometheus's text format. Its client takes a second to write a thousand experiments."""
    name, names = f"banditd_{name}", tuple(labels)
    lines = [f"{name}{_labels(names, *values)} {number + 0.0!r}\n" for values, number in samples]
    text = "".join(lines).replace(" inf\n", " +Inf\n")
    return f"# HELP {name} {meaning}\n# TYPE {name} {kind}\n{text}"


@lru_cache(1 << 15)
def _labels(names: tuple[str, ...], *values: str) -> str:
    pairs = sorted(zip(names, values, strict=True))
    text = ",".join(f'{name}="{value.translate(_ESCAPES)}"' for name, value in pairs)
    return f"{{{text}}}" if text else ""
