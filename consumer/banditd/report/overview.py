"""The status in few words, for when there are many experiments."""

from collections.abc import Iterator
from heapq import nlargest

import msgspec
from rich.cells import cell_len

from banditd.report.answers import breaches
from banditd.report.headline import people_in
from banditd.report.wording import percent, quantity, roughly, state_of
from banditd_schemas.status import ExperimentStatus, Status

MOST_IN_FULL = 5
MOST_ARCHIVED = 10
_MOST_NOTICES = 20
_WIDEST = 48  # a longer name pushes its own line out, and not every line


def overview(status: Status, archived_ms: dict[str, int]) -> str:
    latest = nlargest(MOST_ARCHIVED, archived_ms, archived_ms.__getitem__)
    earlier = archived_ms.keys() - latest
    lines = [*_table({n: e for n, e in status.experiments.items() if n not in earlier}), ""]
    if earlier:
        verb = "was" if len(earlier) == 1 else "were"
        lines.append(f"{len(earlier):,} more {verb} archived earlier")
    return "\n".join([*lines, "`banditd status NAME` shows one in full", *pipeline_lines(status)])


def pipeline_lines(status: Status) -> Iterator[str]:
    counts = msgspec.structs.asdict(status.events)
    yield "events: " + ", ".join(f"{count:,} {outcome}" for outcome, count in counts.items())
    yield from (f"rejected as {why}: {n:,}" for why, n in status.rejected_by_reason.items() if n)
    yield from (f"notice: {notice}" for notice in status.notices[:_MOST_NOTICES])
    if (more := len(status.notices) - _MOST_NOTICES) > 0:
        yield f"and {quantity(more, 'more notices')}; --json has them all"


def _table(experiments: dict[str, ExperimentStatus]) -> Iterator[str]:
    """Padded here, as Rich takes a second to lay out a thousand rows."""
    rows = [("experiment", "state", "impressions", "conversions", "verdict")]
    for name, each in experiments.items():
        conversions = sum(arm.conversions for arm in each.arms.values())
        verdict = verdict_in_brief(each) + ("; a guardrail is breached" if breaches(each) else "")
        state = state_of(each.state, each.winner)
        rows.append((name, state, f"{people_in(each):,}", f"{conversions:,}", verdict))
    widths = [min(max(map(cell_len, column)), _WIDEST) for column in zip(*rows, strict=True)]
    for name, state, shown, converted, verdict in rows:
        left = (
            text + " " * (w - cell_len(text))
            for text, w in zip((name, state), widths[:2], strict=True)
        )
        yield "  ".join([*left, shown.rjust(widths[2]), converted.rjust(widths[3]), verdict])


def verdict_in_brief(experiment: ExperimentStatus) -> str:
    verdict = experiment.verdict
    if verdict.kind == "winner":
        return f"{verdict.arm} is the winner"
    if verdict.kind == "no_difference":
        return f"no difference, within {percent(experiment.margin)}"
    if verdict.differs_by_segment:
        return "undecided; the best arm differs by segment"
    if verdict.impressions_needed is None or experiment.winner:
        return "undecided"
    needed = quantity(roughly(verdict.impressions_needed), "more people")
    return f"undecided; roughly {needed} needed"
