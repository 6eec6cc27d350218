"""What `GET /v1/status` and `banditd status --json` answer."""

from datetime import datetime
from typing import Literal

from msgspec import Struct, field

from banditd_schemas.allocation import State
from banditd_schemas.experiment import Better, Policy, Reward


class Interval(Struct, gc=False):
    estimate: float
    lower: float
    upper: float


class ArmStatus(Struct, gc=False):
    """Counts are exact. `mean` is the posterior mean of reward per impression."""

    impressions: int
    conversions: int
    reward: float
    mean: float
    prob_best: float
    expected_loss: float
    weight: float
    retired: bool
    lift: Interval | None = None  # over the control; 95%, however often one looks
    largest_share: float = 0  # of the arm's reward, from one trial


class Regret(Struct, gc=False):
    """Reward given up against always playing the best arm, with a 90% interval."""

    estimate: float
    lower: float
    upper: float
    even_split: float


class MetricArm(Struct, gc=False):
    """Exact counts, over the same trials as the arm's own reward."""

    conversions: int
    reward: float
    lift: Interval | None = None
    breached: bool = False  # shown to be past the guardrail


class MetricStatus(Struct):
    better: Better
    arms: dict[str, MetricArm]
    reward: Reward = "binary"
    guardrail: float | None = None


class Verdict(Struct):
    kind: Literal["undecided", "winner", "no_difference"] = "undecided"
    arm: str | None = None  # the winner
    leader: str | None = None  # the arm that looks best, among those within their guardrails
    # While undecided: roughly, if traffic stays split as it is. Null if there is no telling.
    impressions_needed: int | None = None
    starved: bool = False  # the arms that stand in the way get too little traffic to be judged
    differs_by_segment: bool = False  # some segments prefer another arm, so no one arm can win


class SegmentArm(Struct, gc=False):
    impressions: int
    conversions: int
    reward: float
    weight: float


class SegmentStatus(Struct):
    """Exact counts of one segment that has had traffic."""

    when: dict[str, str]
    arms: dict[str, SegmentArm]


class SegmentLeader(Struct):
    when: dict[str, str]  # only the attributes that matter
    arm: str
    wins: bool  # shown to beat every other arm there; if not, it only looks best
    share: float  # of the people


class SegmentFindings(Struct):
    attributes: tuple[str, ...]
    matter: tuple[str, ...]  # shown to change the arms' effects, however often one looks
    leaders: list[SegmentLeader]


class HistoryStatus(Struct):
    """How far the reading of earlier records has come, for `starts` or a recount."""

    recount: bool
    records_read: int
    records: int


class ExperimentStatus(Struct):
    policy: Policy
    state: State | Literal["archived"]
    winner: str | None
    arms: dict[str, ArmStatus]
    regret: Regret
    switched: int = 0  # trials that have seen more than one arm
    metrics: dict[str, MetricStatus] = {}
    history: HistoryStatus | None = None
    saved: Interval | None = None  # reward gained over an even split, with a 90% interval
    verdict: Verdict = field(default_factory=Verdict)
    control: str = ""
    reward: Reward = "binary"
    better: Better = "higher"
    margin: float = 0
    unmatched_share: float = 0  # of its goal's events, those that found no impression
    ends: datetime | None = None
    segments: list[SegmentStatus] = []
    segment_findings: SegmentFindings | None = None


class EventCounts(Struct):
    """Events by outcome, over all experiments."""

    impression: int = 0
    conversion: int = 0
    duplicate: int = 0
    conflict: int = 0
    late: int = 0
    waiting: int = 0
    unmatched: int = 0
    refund: int = 0
    excess: int = 0
    link: int = 0
    ignored: int = 0
    rejected: int = 0


class Memory(Struct):
    """Days are null where growth will level off in time."""

    remembered_bytes: int = 0
    replica_full: bool = False
    replica_days_left: float | None = None
    redis_days_left: float | None = None


class Status(Struct):
    experiments: dict[str, ExperimentStatus]
    events: EventCounts
    rejected_by_reason: dict[str, int]
    notices: list[str]
    memory: Memory = field(default_factory=Memory)
