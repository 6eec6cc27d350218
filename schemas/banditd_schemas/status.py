"""What `GET /v1/status` and `banditd status --json` answer."""

from msgspec import Struct

from banditd_schemas.allocation import State
from banditd_schemas.experiment import Policy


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


class Regret(Struct, gc=False):
    """Reward given up against always playing the best arm, with a 90% interval."""

    estimate: float
    lower: float
    upper: float
    even_split: float


class ExperimentStatus(Struct):
    policy: Policy
    state: State
    winner: str | None
    arms: dict[str, ArmStatus]
    regret: Regret


class EventCounts(Struct):
    """Events by outcome, over all experiments."""

    impression: int = 0
    conversion: int = 0
    duplicate: int = 0
    conflict: int = 0
    late: int = 0
    waiting: int = 0
    unmatched: int = 0
    ignored: int = 0
    rejected: int = 0


class Status(Struct):
    experiments: dict[str, ExperimentStatus]
    events: EventCounts
    rejected_by_reason: dict[str, int]
    notices: list[str]
