"""The five questions of an experiment's owner, each answered in sentences."""

from collections.abc import Iterator

from banditd.report.comparison import PEOPLE, Comparison, Row
from banditd.report.headline import leader_of, people_in
from banditd.report.wording import (
    UNITS,
    amount,
    change,
    listed,
    percent,
    quantity,
    roughly,
    signed,
    span,
)
from banditd_schemas.status import ExperimentStatus

_ARMS_IN_WORDS = 3  # tables have the others


def which_arm_won(experiment: ExperimentStatus) -> Iterator[str]:
    verdict = experiment.verdict
    if verdict.kind == "winner":
        control = ", the control," if verdict.arm == experiment.control else ""
        yield f"{verdict.arm}{control} won."
    elif verdict.kind == "no_difference":
        margin = percent(experiment.margin)
        yield f"None: among the best arms, any difference is within the margin of {margin}."
    elif verdict.differs_by_segment:
        yield "No one arm: some segments look better off with one, and some with another."
    elif not people_in(experiment):
        yield "None yet: nobody has been counted."
    elif leader := leader_of(experiment):
        yield f"None yet. {leader} looks best, but that could still be chance."
    else:
        yield "None yet."
    if breached := list(breaches(experiment)):
        yield f"{listed(breached)} cannot win, having breached a guardrail."


def by_how_much(own: Comparison) -> Iterator[str]:
    known = [row for row in own.others if row.lift]
    if not known:
        yield f"There is too little data to compare any arm with {own.control.arm}, the control."
    for row in known[:_ARMS_IN_WORDS]:
        if row.shown_better or row.shown_worse:
            finding = "is better than" if row.shown_better else "is worse than"
        else:
            finding = "cannot be told from"
        yield f"{row.arm} {finding} {own.control.arm}: {_size(own, row)}."


def can_we_stop(name: str, experiment: ExperimentStatus) -> Iterator[str]:
    verdict = experiment.verdict
    if experiment.winner:
        yield f"It has stopped: all traffic goes to {experiment.winner}."
        if verdict.kind == "undecided":
            yield "The data do not show that this is the best arm."
            yield _expected_loss(experiment, experiment.winner, "Staying with")
        elif verdict.kind == "winner" and verdict.arm != experiment.winner:
            yield f"The data favour {verdict.arm} instead."
    elif verdict.kind == "winner":
        yield f"Yes. Conclude {name} on {verdict.arm}, with `banditd conclude`."
    elif verdict.kind == "no_difference":
        yield "Yes. More traffic is unlikely to show a difference that matters."
    elif verdict.differs_by_segment:
        yield "Leave it running. Concluding would give every segment the same arm."
    else:
        yield f"Not yet. {_traffic_needed(experiment)}"
        if verdict.starved:
            yield starvation(experiment)
        if leader := leader_of(experiment):
            yield _expected_loss(experiment, leader, "Concluding now on")


def what_did_it_earn(experiment: ExperimentStatus) -> Iterator[str]:
    saved = experiment.saved
    if saved is None or not people_in(experiment):
        yield "Nothing can be said yet."
        return
    size = amount(abs(saved.estimate))
    worse = saved.estimate < 0 and size != "0"
    verb = "gained" if experiment.better == "higher" else "avoided"
    if worse:
        verb = "lost" if experiment.better == "higher" else "added"
    # The interval is of the figure as the verb gives it.
    low, high = (-saved.upper, -saved.lower) if worse else (saved.lower, saved.upper)
    yield (
        f"Against an even split of the same {quantity(people_in(experiment), 'people')},"
        f" it {verb} about {quantity(size, UNITS[experiment.reward])}"
        f" (90% interval: {amount(low)} to {amount(high)})."
    )
    if saved.lower <= 0 <= saved.upper:
        yield "That cannot be told from nothing."


def did_it_hurt(own: Comparison, metrics: list[Comparison]) -> Iterator[str]:
    if worse := [row.arm for row in own.others if row.shown_worse]:
        yield f"On the experiment's own reward, {listed(worse)} did worse than {own.control.arm}."
    if not metrics:
        yield "No other metric is measured, so harm elsewhere would not be seen."
    for metric in metrics:
        yield f"{metric.metric}: {' '.join(_harm(metric))}"


def starvation(experiment: ExperimentStatus) -> str:
    cure = 'For an answer sooner, set `policy = "top-two"`.'
    if experiment.state != "paused" and experiment.policy in ("thompson", "horizon"):
        sampling = "Thompson sampling" if experiment.policy == "thompson" else "The horizon policy"
        cause = "gives losing arms so little traffic that it may never reach a verdict."
        return f"{sampling} {cause} {cure}"
    cause = "The arms that stand in the way of a verdict get too little traffic to be judged."
    if experiment.state == "paused":
        return f"{cause} The weights are paused."
    return cause if experiment.policy == "top-two" else f"{cause} {cure}"


def breaches(experiment: ExperimentStatus) -> dict[str, list[str]]:
    """By arm, the metrics whose guardrail it is past."""
    found: dict[str, list[str]] = {}
    for name, metric in experiment.metrics.items():
        for arm in (arm for arm, each in metric.arms.items() if each.breached):
            found.setdefault(arm, []).append(name)
    return found


def _size(comparison: Comparison, row: Row) -> str:
    assert row.lift
    size = f"{change(row.lift.estimate)} ({span(row.lift, change)})"
    if not (scaled := row.per_thousand):
        return size
    gain = quantity(signed(scaled.estimate), UNITS[comparison.reward])
    return f"{size}, or {gain} per 1,000 people ({span(scaled, signed)})"


def _traffic_needed(experiment: ExperimentStatus) -> str:
    needed = experiment.verdict.impressions_needed
    if needed is None:
        return "There is no telling how much more traffic a verdict needs."
    return f"At today's split, a verdict needs roughly {quantity(roughly(needed), 'more people')}."


def _expected_loss(experiment: ExperimentStatus, arm: str, choosing: str) -> str:
    loss = quantity(amount(PEOPLE * experiment.arms[arm].expected_loss), UNITS[experiment.reward])
    return (
        f"{choosing} {arm} has an expected loss of {loss} per 1,000 people, against the best arm."
    )


def _harm(metric: Comparison) -> Iterator[str]:
    harmed = [row for row in metric.others if row.breached or row.shown_worse]
    harmed.sort(key=lambda row: not row.breached)
    limit = f"the guardrail of {percent(metric.guardrail or 0)}"
    for row in harmed[:_ARMS_IN_WORDS]:
        finding = f"breached {limit}" if row.breached else f"is worse than {metric.control.arm}"
        yield f"{row.arm} {finding}: {_size(metric, row)}." if row.lift else f"{row.arm} {finding}."
    for finding, breached in (("Also in breach", True), ("Also worse", False)):
        if more := [row.arm for row in harmed[_ARMS_IN_WORDS:] if row.breached == breached]:
            yield f"{finding}: {listed(more)}."
    if not any(row.lift or row.breached for row in metric.others):
        yield "there is too little data to tell."
        return
    if not harmed:
        yield f"no arm is shown to be worse than {metric.control.arm}."
    if metric.guardrail is not None:
        standing = [row for row in metric.others if not (row.breached or row.retired)]
        if safe := [row.arm for row in standing if metric.within_guardrail(row)]:
            yield f"Shown to be within {limit}: {listed(safe)}."
        if unsure := [row.arm for row in standing if not metric.within_guardrail(row)]:
            yield f"A breach of {limit} is not ruled out for {listed(unsure)}."
