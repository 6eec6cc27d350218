"""What is made of counts by segment."""

from functools import partial

import msgspec
import numpy as np
import pytest

from banditd.experiments.entry import Entry
from banditd.model.counts import COLUMNS, History
from banditd.model.segments import Segments
from banditd.policy.allocate import next_allocation
from banditd.policy.segment_assessment import assess_segmented
from banditd.report.segments import who_wins_where
from banditd_schemas.experiment import Experiment, Metric
from banditd_schemas.limits import MAX_ALLOCATED_SEGMENTS
from banditd_schemas.status import ExperimentStatus
from banditd_sim.truth.scenario import load_scenario
from banditd_sim.truth.world import World
from banditd_sim.virtual.compare import experiments_of
from banditd_sim.virtual.play import play
from banditd_sim.virtual.strategy import Banditd
from benchmarks.segments import ClaimRecorder

DECLARED = {"device": ["desktop", "mobile"], "plan": ["free", "paid"]}


def entry_of(arms="AB", segments=DECLARED, **keys):
    return Entry("e", Experiment(tuple(arms), segments=segments, **keys), tuple(arms), ())


def counted(entry, trials, rates, value=1):
    """Both are functions of a segment's attributes, by arm. There is no luck in the counts."""
    segmentation = entry.definition.segmentation
    every = {n: segmentation.when(n) for n in range(np.prod(segmentation.shape))}
    whens = {n: when for n, when in every.items() if "other" not in when.values()}
    counts = np.zeros((len(whens), 1, len(entry.slots), COLUMNS))
    for cell, when in zip(counts[:, 0], whens.values(), strict=True):
        cell[:, 0] = trials(**when)
        cell[:, 1:4] = np.outer(cell[:, 0] * rates(**when), [1, value, value**2])
    return Segments(segmentation.shape, np.array(list(whens)), History(np.zeros(1, int), counts))


def by_device(mobile, desktop):
    return lambda device, **_: np.array(mobile if device == "mobile" else desktop)


def opposed(entry, trials=(20_000, 20_000), value=1):
    return counted(entry, by_device(trials, trials), by_device([0.1, 0.13], [0.13, 0.1]), value)


def allocated(entry, segments, previous=None):
    return next_allocation(entry, assess_segmented(entry, [segments], 1), previous, 1)


@pytest.mark.parametrize(
    ("keys", "value", "mobile_arm"),
    [
        ({}, 1, "B"),
        ({"reward": "value"}, 40, "B"),
        ({"reward": "value"}, -40, "A"),
        ({"reward": "count", "better": "lower"}, 2, "A"),
        ({"policy": "horizon", "horizon": 10**6, "half_life": "1d"}, 1, "B"),
    ],
)
def test_traffic_is_split_on_the_attribute_that_matters_and_on_no_other(keys, value, mobile_arm):
    entry = entry_of(floor=0.04, **keys)
    allocation = allocated(entry, opposed(entry, value=value))
    shares = {each.when["device"]: each.weights[mobile_arm] for each in allocation.segments}
    assert shares == {("desktop",): 0.02, ("mobile",): 0.98}
    assert allocation.attributes == {"device": ("desktop", "mobile")}


def test_findings_and_regret_go_by_each_segment_s_best_arm():
    entry = entry_of()
    found = assess_segmented(entry, [opposed(entry)], 1)
    assert (found.verdict.kind, found.verdict.differs_by_segment) == ("undecided", True)
    assert found.regret.estimate == pytest.approx(80_000 * 0.03, rel=0.1)
    assert found.saved.estimate == pytest.approx(0, abs=1)
    status = ExperimentStatus("thompson", "running", None, {}, found.regret)
    status.segment_findings = found.segments
    assert list(who_wins_where(status)) == [
        "The arms' effects depend on device.",
        "They are not shown to depend on plan.",
        "A wins where device is desktop (50% of people).",
        "B wins where device is mobile (50% of people).",
    ]


def test_regret_does_not_take_the_gain_from_splitting_for_drift():
    entry, rates = entry_of(), by_device([0.1, 0.3], [0.3, 0.1])
    early = counted(entry, lambda **_: [100, 100], rates)
    late = counted(entry, by_device([2, 198], [198, 2]), rates)
    counts = np.concatenate([early.history.counts] * 5 + [late.history.counts] * 15, axis=1)
    segments = Segments(early.shape, early.numbers, History(np.arange(20), counts))
    found = assess_segmented(entry, [segments], 20)
    assert found.regret.estimate == pytest.approx(4 * (500 + 30) * 0.2, rel=0.08)


def test_base_rates_bias_neither_lift_nor_regret_nor_a_guardrail():
    """B is a fifth better everywhere, and is mostly shown where few convert and many quit."""
    entry = entry_of(metrics={"quits": Metric("quit", better="lower", guardrail=0.1)})
    trials = by_device([5000, 45_000], [45_000, 5000])
    own = counted(entry, trials, by_device([0.05, 0.06], [0.2, 0.24]))
    quits = counted(entry, trials, by_device([0.3, 0.3], [0.05, 0.05]))
    found = assess_segmented(entry, [own, quits], 1)
    assert found.lifts[1, 0] == pytest.approx(0.2)
    assert found.guardrails.lifts[0, 1, 0] == pytest.approx(0)
    assert (found.verdict.arm, found.breached, found.splits) == ("B", frozenset(), [])
    assert found.regret.estimate == pytest.approx(2 * (5000 * 0.01 + 45_000 * 0.04), rel=0.1)
    assert found.saved.estimate == pytest.approx(2 * 20_000 * (0.01 - 0.04), rel=0.1)


def test_lift_is_over_all_people_wherever_each_arm_was_shown():
    entry = entry_of()
    trials = by_device([3000, 87_000], [5000, 5000])
    found = assess_segmented(
        entry, [counted(entry, trials, by_device([0.1, 0.12], [0.12, 0.06]))], 1
    )
    assert found.lifts[1, 0] == pytest.approx((0.9 * 0.12 + 0.006) / (0.9 * 0.1 + 0.012) - 1)


def test_one_huge_order_makes_no_finding():
    entry = entry_of(reward="value")
    segments = counted(entry, lambda **_: [5000, 5000], lambda **_: np.full(2, 0.1), value=50)
    segments.history.counts[0, 0, 1, 1:4] += 1, 30_000, 30_000**2
    assert assess_segmented(entry, [segments], 1).segments.matter == ()


def test_an_arm_that_has_never_been_shown_is_explored_in_every_segment():
    entry = entry_of("ABC")
    trials = by_device([20_000, 20_000, 0], [20_000, 20_000, 0])
    allocation = allocated(entry, counted(entry, trials, by_device([0.1, 0.13, 0], [0.13, 0.1, 0])))
    assert [each.weights["C"] > 0.3 for each in allocation.segments] == [True, True]


def test_a_thousand_segments_that_all_differ_give_an_allocation_of_bounded_size():
    sizes = {"a": 5, "b": 5, "c": 5, "d": 4, "e": 2}
    entry = entry_of(segments={name: list(range(size)) for name, size in sizes.items()})

    def rates(**when):
        return np.array([0.2, 0.2 + 0.02 * sum((-1) ** int(value) for value in when.values())])

    allocation = allocated(entry, counted(entry, lambda **_: [2000, 2000], rates))
    assert len(allocation.segments) == MAX_ALLOCATED_SEGMENTS
    assert len(msgspec.json.encode(allocation)) < 30_000


def test_few_people_change_arm_as_segments_split_and_merge_again():
    entry, allocation, before, moved, unavoidable = entry_of("ABC"), None, None, 0, 0
    for gap in [*np.linspace(0, 0.03, 20), *np.linspace(0.03, 0, 20)]:
        rates = by_device([0.1, 0.1 + gap, 0.1], [0.1 + gap, 0.1, 0.1 + gap / 2])
        segments = counted(entry, lambda **_: [3000] * 3, rates)
        allocation = allocated(entry, segments, allocation) or allocation
        ranges = allocation.split_for({"device": "mobile"}).ranges
        arms = np.repeat([ord(arm) for arm, _, _ in ranges], [b - a for _, a, b in ranges])
        if before is not None:
            moved += (arms != before).sum()
            unavoidable += np.abs(np.bincount(arms) - np.bincount(before)).sum() / 2
        before = arms
    assert not allocation.segments
    assert 10_000 < unavoidable <= moved < 1.1 * unavoidable


def test_a_pause_keeps_each_segment_s_weights_and_a_winner_takes_them_all():
    entry = entry_of()
    running = allocated(entry, opposed(entry))
    paused, concluded = (
        next_allocation(msgspec.structs.replace(entry, revision=1, **change), None, running, 2)
        for change in ({"paused": True}, {"winner": "A"})
    )
    assert (paused.segments, paused.attributes) == (running.segments, running.attributes)
    assert (concluded.segments, concluded.weights) == ((), {"A": 1, "B": 0})


def test_segments_halve_regret_under_delay_and_drift_and_none_are_invented():
    changes = {"refresh": 10_000, "delay": 0.05, "baseline": (2, 0.5)}
    differing, alike = (
        msgspec.structs.replace(load_scenario(f"segments-{kind}"), **changes)
        for kind in ("device", "same")
    )
    regrets = {
        label: play(World.of(differing, 8), partial(Banditd, experiment), 0).regret.mean()
        for label, experiment in experiments_of(differing, ["thompson", "unsegmented"]).items()
    }
    assert regrets["thompson"] < regrets["unsegmented"] / 2
    claims = []
    play(World.of(alike, 20), partial(ClaimRecorder, alike.experiment({}, ""), claims), 0)
    assert np.concatenate(claims).mean() <= 0.05
