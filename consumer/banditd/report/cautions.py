"""Reasons not to take an experiment's figures at face value."""

import re
from collections.abc import Collection, Iterator

from banditd.report.headline import people_in
from banditd.report.wording import listed
from banditd_schemas.status import ExperimentStatus

_LARGE_SHARE = 0.1
_HANDFUL = 20  # among fewer conversions, one of only twice the usual size is over a tenth
_MOST = 0.5
_MANY_SWITCHED = 0.05  # differences then look up to about a twentieth smaller than they are


def cautions(experiment: ExperimentStatus) -> Iterator[str]:
    if history := experiment.history:
        progress = f"{history.records_read:,} of {history.records:,} records"
        if history.recount:
            yield f"A recount is under way ({progress}): these are the old counts."
        else:
            yield f"History is still being read ({progress}): these counts are partial."
    yield from _large_shares(experiment)
    if experiment.unmatched_share > _MOST:
        yield (
            f"{experiment.unmatched_share:.0%} of the goal's events found no impression. That is"
            " right if most people who convert never see this experiment. If they do see it, their"
            " ids do not match and conversions are being missed: compare them with `banditd check`."
        )
    people = people_in(experiment)
    if experiment.switched > _MANY_SWITCHED * people > 0:
        yield (
            f"{experiment.switched / people:.0%} of people saw more than one arm. Each counts for"
            " their first, so the arms may differ by more than is shown. To prevent it, turn on"
            " your SDK's sticky bucketing, or store each person's first arm at the edge."
        )


def notices_about(name: str, notices: list[str], names: Collection[str]) -> list[str]:
    """A notice that starts with an experiment's name is about that one. Others concern all."""

    def subject(notice: str) -> str:
        starts = (notice[: gap.start()] for gap in re.finditer("(?=:? )", notice))
        named = (each for each in starts if each == name or each in names)
        return max(named, key=len, default=name)

    return [notice for notice in notices if subject(notice) == name]


def _large_shares(experiment: ExperimentStatus) -> Iterator[str]:
    shares = {
        name: arm.largest_share
        for name, arm in experiment.arms.items()
        if arm.largest_share > _LARGE_SHARE and arm.conversions >= _HANDFUL
    }
    if shares:
        largest_first = sorted(shares, key=lambda arm: -shares[arm])
        parts = [f"{shares[arm]:.0%} of the reward of {arm}" for arm in largest_first]
        yield (
            f"One person is {listed(parts)}. Set `cap` to limit what one person can add, and run"
            " `banditd recount`."
        )
