"""What the counts say about an experiment that has segments."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from banditd.experiments.entry import Entry
from banditd.model.counts import IMPRESSIONS, Floats, Ints
from banditd.model.distributions import Normal
from banditd.model.maturity import matured
from banditd.model.posterior import posterior
from banditd.model.regret import RegretEstimate, estimate_regret, estimate_segment_regret
from banditd.model.segments import Attributes, Segments, imbalanced
from banditd.policy.assessment import Assessment, Case, SegmentSplit, assess_cases
from banditd.policy.by_segment import SegmentedDecision, decide_by_segment, refitted
from banditd.policy.decide import Decision
from banditd.policy.verdict import RISK, standing
from banditd_schemas.limits import MAX_ALLOCATED_SEGMENTS
from banditd_schemas.segments import Segmentation
from banditd_schemas.status import SegmentFindings, SegmentLeader, Verdict

_LIKELY_LOG_ODDS = 2  # below this, what is reported takes an attribute not to matter
_NAMED_LEADERS = 24  # the segments with the most people
_NOTICEABLE_SHARE = 0.01  # of the people


def assess_segmented(entry: Entry, metrics: list[Segments], now_ms: int) -> Assessment:
    """The experiment's own reward comes first."""
    definition, (own, *others) = entry.definition, metrics
    # Where segments have had different splits, arms are compared within each, and then averaged.
    strata = imbalanced(own)
    stratified = [each.by(strata).history for each in others]
    case = Case.of(entry, own.whole, stratified, now_ms)
    stack = replace(own, history=replace(own.history, counts=own.history.counts[None]))
    decided = decide_by_segment(
        definition, stack, case.eligible, np.array([case.remaining]), now_ms
    )

    likely = decided.interactions.favoured(_LIKELY_LOG_ODDS)
    reported = _Groups(refitted(decided, likely, now_ms) if likely else decided, likely)
    overall = reported.averaged() if likely else decided.overall
    if strata:
        overall = _compared_within(overall, own.by(strata), now_ms)
    (assessment,) = assess_cases([case], overall, reported.regret())

    # Traffic is split on less evidence than a report needs.
    served = _Groups(decided, decided.interactions.favoured(0))
    by_group = decided.preferred[0, served.heads]
    # Edges that know nothing of segments do best with the arm that is best for everybody.
    preferred = assessment.preferred if likely else served.shares @ by_group
    return replace(
        assessment,
        preferred=preferred,
        splits=_splits(entry, served, by_group, preferred) if served.attributes else [],
        verdict=_verdict(assessment.verdict, overall, reported),
        segments=_findings(entry, own, decided, strata, now_ms),
    )


class _Groups:
    """The segments, put together where they differ in none of some attributes."""

    def __init__(self, decided: SegmentedDecision, attributes: Attributes) -> None:
        self.decided, self.attributes = decided, attributes
        # The first segment of each group, and the group of each segment.
        _, self.heads, self.group_of = np.unique(
            decided.segments.numbers_by(attributes), return_index=True, return_inverse=True
        )
        people = decided.segments.trials[0].clip(min=0).sum(axis=(-1, -2)) + 1e-9
        self.shares = np.bincount(self.group_of, people) / people.sum()
        self._sizes = people * decided.baselines[0, :, 0]

    def when(self, segmentation: Segmentation, group: int) -> dict[str, str]:
        number = int(self.decided.segments.numbers[self.heads[group]])
        items = list(segmentation.when(number).items())
        return dict(items[i] for i in self.attributes)

    @property
    def deviations(self) -> Normal:
        """(group, arm)"""
        interactions, sizes = self.decided.interactions, self._sizes[:, None]
        shift, variance = (
            self.decided.segments.of_grid(each)[0]
            for each in (interactions.shift, interactions.variance(self.attributes))
        )
        return Normal(self._sum(shift * sizes) / self._sum(sizes), variance[self.heads])

    @property
    def merits(self) -> Floats:
        """(group, arm), where more is better."""
        overall = self.decided.overall
        means = overall.posterior.reward.mean + (self.deviations.mean if self.attributes else 0)
        return means if overall.experiment.better == "higher" else -means

    @property
    def leaders(self) -> Ints:
        leaders: Ints = np.where(self.decided.overall.eligible, self.merits, -np.inf).argmax(
            axis=-1
        )
        return leaders

    def averaged(self) -> Decision:
        """For showing one arm to everybody."""
        overall, own = self.decided.overall, self.deviations
        shares, reward = self._sum(self._sizes) / self._sizes.sum(), overall.posterior.reward
        belief = Normal(reward.mean + shares @ own.mean, reward.variance + shares**2 @ own.variance)
        return replace(overall, posterior=replace(overall.posterior, reward=belief))

    def regret(self) -> RegretEstimate:
        overall, decided = self.decided.overall, self.decided
        model, counts = overall.experiment, overall.observed.counts
        fitted = posterior(model, counts) if model.half_life else overall.posterior
        if not self.attributes:
            return estimate_regret(fitted, counts[..., IMPRESSIONS])
        exposure = self._sum(decided.segments.trials[0].clip(min=0) * decided.baselines[0, :, None])
        return estimate_segment_regret(fitted, self.deviations, exposure[None])

    def _sum(self, by_segment: Floats) -> Floats:
        sums = np.zeros((len(self.heads), *by_segment.shape[1:]))
        np.add.at(sums, self.group_of, by_segment)
        return sums


def _compared_within(overall: Decision, strata: Segments, now_ms: int) -> Decision:
    comparable = matured(strata.history, overall.experiment.window_ms, now_ms).comparable
    observed = replace(overall.observed, comparable=comparable[None], stratified=True)
    return replace(overall, observed=observed)


def _verdict(for_everybody: Verdict, overall: Decision, groups: _Groups) -> Verdict:
    """No arm is the winner while a noticeable share of the people do better with another."""
    dissenting = groups.leaders != overall.standing.leader[0]
    if groups.shares[dissenting].sum() > _NOTICEABLE_SHARE:
        return Verdict(leader=for_everybody.leader, differs_by_segment=True)
    return for_everybody


def _findings(
    entry: Entry, own: Segments, decided: SegmentedDecision, strata: Attributes, now_ms: int
) -> SegmentFindings:
    """The attributes that are shown to matter, and the leading arm for their values."""
    names, interactions = entry.definition.segmentation.attributes, decided.interactions
    shown = interactions.favoured(interactions.log_odds_needed(RISK))
    leaders = _leaders(entry, own, _Groups(decided, shown), strata, now_ms) if shown else ()
    return SegmentFindings(names, tuple(names[i] for i in shown), list(leaders))


def _splits(
    entry: Entry, groups: _Groups, preferred: Floats, overall: Floats
) -> list[SegmentSplit]:
    """Past the limit, those for which the most people would change arm."""
    moved = groups.shares * np.abs(preferred - overall).sum(axis=-1)
    kept = np.sort(_largest(moved, MAX_ALLOCATED_SEGMENTS))
    segmentation = entry.definition.segmentation
    return [SegmentSplit(groups.when(segmentation, group), preferred[group]) for group in kept]


def _leaders(
    entry: Entry, own: Segments, groups: _Groups, strata: Attributes, now_ms: int
) -> Iterator[SegmentLeader]:
    definition, overall = entry.definition, groups.decided.overall
    merits = groups.merits
    finer = own.by(tuple({*strata, *groups.attributes}))
    comparable = matured(finer.history, definition.window_ms, now_ms).comparable
    _, group_of = np.unique(finer.numbers_by(groups.attributes), return_inverse=True)
    # The groups share the risk of a false winner, and the two steps of the claim do too.
    risk = RISK / 2 / len(groups.heads)
    for group in _largest(groups.shares, _NAMED_LEADERS):
        counts, merit = comparable[group_of == group], merits[group]
        lead = standing(counts, merit, overall.eligible, definition.better, risk, stratified=True)
        arm, share = entry.slots[lead.leader], float(groups.shares[group])
        yield SegmentLeader(
            groups.when(definition.segmentation, group), arm, bool(lead.has_winner), share
        )


def _largest(values: Floats, count: int) -> Ints:
    return np.argsort(-values, kind="stable")[:count]
