"""All that a report says. It is the JSON as it stands, and the terminal and the page lay it out."""

from datetime import UTC, datetime

from msgspec import Struct

from banditd.report import answers
from banditd.report.cautions import cautions
from banditd.report.comparison import Comparison, compare
from banditd.report.headline import people_in
from banditd.report.segments import who_wins_where
from banditd.report.timeline import Timeline, ending_at
from banditd.report.wording import quantity, state_of
from banditd_schemas.experiment import Reward
from banditd_schemas.status import ExperimentStatus

HOW_TO_READ = (
    "Lift is the change against the control, among people who came at the same time. Its 95%"
    " interval, in brackets, holds however often one looks. Figures per 1,000 people apply the lift"
    " to the control's rate so far."
)
_REWARDS: dict[Reward, str] = {
    "binary": "whether each person converted",
    "value": "each person's total value",
    "count": "each person's number of events",
    "first_value": "the value of each person's first conversion",
}


class Answer(Struct):
    question: str
    sentences: list[str]


class Report(Struct):
    experiment: str
    made_at: datetime
    summary: str
    cautions: list[str]
    answers: dict[str, Answer]
    reward: Comparison
    metrics: list[Comparison]
    status: ExperimentStatus
    timeline: Timeline | None


def build_report(
    name: str,
    experiment: ExperimentStatus,
    notices: list[str],
    timeline: Timeline | None,
    now_ms: int,
) -> Report:
    own, metrics = compare(experiment), [compare(experiment, each) for each in experiment.metrics]
    asked = {
        "winner": ("Which arm won?", answers.which_arm_won(experiment)),
        "lift": ("By how much?", answers.by_how_much(own)),
        "stop": ("Can we stop?", answers.can_we_stop(name, experiment)),
        "saved": ("What did it earn?", answers.what_did_it_earn(experiment)),
        "harm": ("Did it hurt?", answers.did_it_hurt(own, metrics)),
    }
    if by_segment := list(who_wins_where(experiment)):
        asked["segments"] = "Who wins where?", iter(by_segment)
    return Report(
        experiment=name,
        made_at=datetime.fromtimestamp(now_ms // 1000, UTC),
        summary=(
            f"{quantity(people_in(experiment), 'people')} on {len(experiment.arms)} arms;"
            f" policy {experiment.policy}, {state_of(experiment.state, experiment.winner)}."
        ),
        cautions=[*cautions(experiment), *notices],
        answers={key: Answer(question, list(said)) for key, (question, said) in asked.items()},
        reward=own,
        metrics=metrics,
        status=experiment,
        timeline=timeline and ending_at(timeline, experiment.regret),
    )


def caption(comparison: Comparison) -> str:
    name = comparison.metric or "The reward"
    return f"{name}: {_REWARDS[comparison.reward]}; {comparison.better} is better."
