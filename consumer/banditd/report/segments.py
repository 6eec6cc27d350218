"""Which attributes matter, and who wins where."""

from collections.abc import Iterator

from banditd.report.wording import listed, quantity
from banditd_schemas.segments import OTHER
from banditd_schemas.status import ExperimentStatus, SegmentLeader


def who_wins_where(experiment: ExperimentStatus) -> Iterator[str]:
    if not (findings := experiment.segment_findings):
        return
    if not findings.matter:
        yield f"The arms' effects are not shown to depend on {listed(findings.attributes, 'or')}."
        if experiment.verdict.differs_by_segment:
            yield "Some segments look better off with another arm, but that could still be chance."
    else:
        yield f"The arms' effects depend on {listed(findings.matter)}."
        if others := [each for each in findings.attributes if each not in findings.matter]:
            yield f"They are not shown to depend on {listed(others, 'or')}."
    for wins, claim in ((True, "wins"), (False, "looks best, though that could be chance,")):
        leaders = [each for each in findings.leaders if each.wins == wins]
        for arm in dict.fromkeys(each.arm for each in leaders):
            own = [each for each in leaders if each.arm == arm]
            share = sum(each.share for each in own)
            yield f"{arm} {claim} where {_places(own)} ({share:.0%} of people)."
    for attribute in findings.attributes if experiment.segments else ():
        if all(each.when[attribute] == OTHER for each in experiment.segments):
            yield (
                f"No impression has a declared value of {attribute}. `banditd check` shows what"
                " is read."
            )


def dividing_attributes(experiment: ExperimentStatus) -> tuple[str, ...]:
    """Those that the best arm seems to depend on, which takes less evidence than a finding."""
    if not (findings := experiment.segment_findings):
        return ()
    if findings.matter or not experiment.verdict.differs_by_segment:
        return findings.matter
    split_on = tuple(each for each in findings.attributes if _moves_weights(experiment, each))
    return split_on or findings.attributes


def _moves_weights(experiment: ExperimentStatus, attribute: str) -> bool:
    """Whether two segments that differ in nothing else have different weights."""
    seen: dict[tuple[str, ...], list[float]] = {}
    for segment in experiment.segments:
        rest = tuple(value for name, value in segment.when.items() if name != attribute)
        weights = [arm.weight for arm in segment.arms.values()]
        if seen.setdefault(rest, weights) != weights:
            return True
    return False


def place(when: dict[str, str]) -> str:
    return " and ".join(f"{attribute} is {value}" for attribute, value in when.items())


def _places(leaders: list[SegmentLeader]) -> str:
    named = [place(each.when) for each in leaders[:3]]
    more = f"; and in {quantity(len(leaders) - 3, 'more segments')}" if len(leaders) > 3 else ""
    return "; where ".join(named) + more
