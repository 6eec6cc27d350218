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
    found = decide_by_segment(definition, stack, case.eligible, np.array([case.remaining]), now_ms)

    likely = found.interactions.favoured(_LIKELY_LOG_ODDS)
    groups = _Groups(refitted(found, likely, now_ms) if likely else found, likely)
    overall = groups.averaged() if groups.attributes else found.overall
    if strata:
        comparable = matured(own.by(strata).history, definition.window_ms, now_ms).comparable
        observed = replace(overall.observed, comparable=comparable[None], stratified=True)
        overall = replace(overall, observed=observed)
    (assessment,) = assess_cases([case], overall, groups.regret())

    verdict, dissent = assessment.verdict, groups.leaders != overall.standing.leader[0]
    if groups.shares[dissent].sum() > _NOTICEABLE_SHARE:
        verdict = Verdict(leader=verdict.leader, differs_by_segment=True)
    names = definition.segmentation.attributes
    shown = found.interactions.favoured(found.interactions.log_odds_needed(RISK))
    findings = SegmentFindings(
        attributes=names,
        matter=tuple(names[i] for i in shown),
        leaders=list(_leaders(entry, own, _Groups(found, shown), strata, now_ms)) if shown else [],
    )
    split = _Groups(found, found.interactions.favoured(0))
    own_splits = found.preferred[0, split.heads]
    # Edges that know nothing of segments do best with the arm that is best for everybody.
    preferred = assessment.preferred if groups.attributes else split.shares @ own_splits
    splits = _splits(entry, split, own_splits, preferred) if split.attributes else []
    return replace(
        assessment, preferred=preferred, splits=splits, verdict=verdict, segments=findings
    )


class _Groups:
    """The segments, put together where they differ in none of some attributes."""

    def __init__(self, found: SegmentedDecision, attributes: Attributes) -> None:
        self.found, self.attributes = found, attributes
        _, self.heads, self.of = np.unique(
            found.segments.numbers_by(attributes), return_index=True, return_inverse=True
        )
        people = found.segments.trials[0].clip(min=0).sum(axis=(-1, -2)) + 1e-9
        self.shares = np.bincount(self.of, people) / people.sum()
        self._sizes = people * found.baselines[0, :, 0]

    def when(self, segmentation: Segmentation, group: int) -> dict[str, str]:
        number = int(self.found.segments.numbers[self.heads[group]])
        items = list(segmentation.when(number).items())
        return dict(items[i] for i in self.attributes)

    @property
    def deviations(self) -> Normal:
        """(group, arm)"""
        found, sizes = self.found.interactions, self._sizes[:, None]
        shift, variance = (
            self.found.segments.of_grid(each)[0]
            for each in (found.shift, found.variance(self.attributes))
        )
        return Normal(self._sum(shift * sizes) / self._sum(sizes), variance[self.heads])

    @property
    def merits(self) -> Floats:
        """(group, arm), where more is better."""
        overall = self.found.overall
        means = overall.posterior.reward.mean + (self.deviations.mean if self.attributes else 0)
        return means if overall.experiment.better == "higher" else -means

    @property
    def leaders(self) -> Ints:
        leaders: Ints = np.where(self.found.overall.eligible, self.merits, -np.inf).argmax(axis=-1)
        return leaders

    def averaged(self) -> Decision:
        """For showing one arm to everybody."""
        overall, own = self.found.overall, self.deviations
        shares, reward = self._sum(self._sizes) / self._sizes.sum(), overall.posterior.reward
        belief = Normal(reward.mean + shares @ own.mean, reward.variance + shares**2 @ own.variance)
        return replace(overall, posterior=replace(overall.posterior, reward=belief))

    def regret(self) -> RegretEstimate:
        overall, found = self.found.overall, self.found
        model, counts = overall.experiment, overall.observed.counts
        fitted = posterior(model, counts) if model.half_life else overall.posterior
        if not self.attributes:
            return estimate_regret(fitted, counts[..., IMPRESSIONS])
        exposure = self._sum(found.segments.trials[0].clip(min=0) * found.baselines[0, :, None])
        return estimate_segment_regret(fitted, self.deviations, exposure[None])

    def _sum(self, by_segment: Floats) -> Floats:
        sums = np.zeros((len(self.heads), *by_segment.shape[1:]))
        np.add.at(sums, self.of, by_segment)
        return sums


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
    definition, overall = entry.definition, groups.found.overall
    merits = groups.merits
    finer = own.by(tuple({*strata, *groups.attributes}))
    comparable = matured(finer.history, definition.window_ms, now_ms).comparable
    _, group_of = np.unique(finer.numbers_by(groups.attributes), return_inverse=True)
    # The groups share the risk of a false winner, and the two steps of the claim do too.
    risk = RISK / 2 / len(groups.heads)
    for group in _largest(groups.shares, _NAMED_LEADERS):
        counts, merit = comparable[group_of == group], merits[group]
        found = standing(counts, merit, overall.eligible, definition.better, risk, stratified=True)
        arm, share = entry.slots[found.leader], float(groups.shares[group])
        yield SegmentLeader(
            groups.when(definition.segmentation, group), arm, bool(found.has_winner), share
        )


def _largest(values: Floats, count: int) -> Ints:
    return np.argsort(-values, kind="stable")[:count]
