"""One `[experiments.NAME]` table. A field's description is also its error message."""

import math
from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, ValidationError, convert
from msgspec.structs import force_setattr

from banditd_schemas.durations import Duration, is_duration, milliseconds
from banditd_schemas.limits import MAX_ARMS, MAX_METRICS, MAX_SEGMENT_COUNTS, MAX_TIME_MS
from banditd_schemas.names import check_names, folded
from banditd_schemas.segments import AttributeValue, Segmentation, check_segments

Policy = Literal["thompson", "top-two", "horizon", "etc", "fixed"]
Reward = Annotated[
    Literal["binary", "value", "count", "first_value"],
    Meta(description='"binary", "value", "count" or "first_value"'),
]
VALUED = ("value", "first_value")  # the rewards that need a value, and that refunds reduce
Better = Annotated[Literal["higher", "lower"], Meta(description='"higher" or "lower"')]
EventName = Annotated[str, Meta(min_length=1, description="an event name")]
Moment = Annotated[
    datetime, Meta(tz=True, description="a time with its zone, such as 2027-03-01T18:00:00Z")
]

Count = Annotated[int, Meta(ge=1, le=10**15, description="a whole number, 1 or more")]
Positive = Annotated[float, Meta(ge=1e-12, le=1e12, description="a number above 0")]
PriorCount = Annotated[float, Meta(ge=0.1, le=1e9)]

_ENDS = 'a time with its zone, such as 2027-03-01T18:00:00Z, or a duration such as "6h"'
_LATEST_START_MS = MAX_TIME_MS // 2  # in 2109
_USUAL_REMEMBER_MS = milliseconds("30d")
_LEARNING = {"thompson", "top-two", "horizon"}
_POLICY_KEYS = {
    "explore": {"etc"},
    "horizon": {"etc", "horizon"},
    "half_life": _LEARNING,
    "gap": {"etc"},
    "noise": {"etc"},
    "weights": {"fixed"},
    "min_weights": _LEARNING,
}


def _check_window(window: str) -> None:
    if not 0 < milliseconds(window) <= milliseconds("400d"):
        raise ValueError("window: must be from 1ms to 400d")


class Metric(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Something else to measure on an experiment's trials. It does not steer traffic."""

    goal: EventName
    reward: Reward = "binary"
    window: Duration | None = None  # default: the experiment's
    refunds: EventName | None = None
    cap: Positive | None = None
    better: Better = "higher"
    guardrail: Annotated[float, Meta(ge=0, le=1000, description="a share such as 0.1")] | None = (
        None
    )

    def __post_init__(self) -> None:
        if self.window:
            _check_window(self.window)
        if self.refunds and folded(self.refunds) == folded(self.goal):
            raise ValueError("refunds: must differ from the goal")


class Experiment(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The arms, what counts as reward, and how traffic follows it."""

    arms: Annotated[
        tuple[str, ...],
        Meta(min_length=2, max_length=MAX_ARMS, description=f"a list of 2 to {MAX_ARMS} names"),
    ]
    policy: Annotated[
        Policy, Meta(description='"thompson", "top-two", "horizon", "etc" or "fixed"')
    ] = "thompson"
    reward: Reward = "binary"
    window: Duration = "24h"
    clock_skew: Duration = "5s"
    goal: EventName | None = None
    refunds: EventName = "refund"
    cap: Positive | None = None
    better: Better = "higher"
    remember: Duration | None = None
    starts: Moment | None = None
    metrics: Annotated[
        dict[str, Metric],
        Meta(max_length=MAX_METRICS, description=f"up to {MAX_METRICS} metric tables"),
    ] = {}
    prior: Annotated[
        tuple[PriorCount, PriorCount],
        Meta(description="[alpha, beta] of a Beta prior, each from 0.1 to 1e9"),
    ] = (1.0, 1.0)
    floor: Annotated[float, Meta(ge=0, le=1, description="a share from 0 to 1")] = 0.01
    min_weights: Annotated[
        dict[str, Annotated[float, Meta(ge=0, le=1)]],
        Meta(description="a table of arm = share from 0 to 1"),
    ] = {}
    weights: Annotated[
        dict[str, Annotated[float, Meta(ge=0, le=1e12)]],
        Meta(description="a table of arm = relative weight, 0 or more"),
    ] = {}
    half_life: Duration | None = None
    explore: Count | None = None
    horizon: Count | None = None
    ends: Annotated[Any, Meta(description=_ENDS, extra_json_schema={"type": "string"})] = None
    gap: Positive | None = None
    noise: Positive | None = None
    margin: Annotated[float, Meta(gt=0, lt=1, description="a share above 0 and below 1")] = 0.02
    auto_conclude: Annotated[bool, Meta(description="true or false")] = False
    segments: Annotated[
        dict[str, tuple[AttributeValue, ...]],
        Meta(description='a table such as { device = ["mobile", "desktop"] }'),
    ] = {}

    @property
    def learns(self) -> bool:
        """Whether weights follow the counts from moment to moment."""
        return self.policy in _LEARNING

    @property
    def window_ms(self) -> int:
        return milliseconds(self.window)

    @property
    def clock_skew_ms(self) -> int:
        return milliseconds(self.clock_skew)

    @property
    def measured(self) -> dict[str, Metric]:
        """The metrics by name, in the order by which stored counts refer to them."""
        return dict(sorted(self.metrics.items()))

    @property
    def every_metric(self) -> list["Experiment | Metric"]:
        """The experiment's own reward is metric 0."""
        return [self, *self.measured.values()]

    @property
    def segmentation(self) -> Segmentation:
        return Segmentation.of(self.segments)

    @property
    def longest_window_ms(self) -> int:
        windows = (metric.window for metric in self.metrics.values() if metric.window)
        return max(map(milliseconds, (self.window, *windows)))

    @property
    def remember_ms(self) -> int:
        if self.remember:
            return milliseconds(self.remember)
        return max(_USUAL_REMEMBER_MS, 2 * self.longest_window_ms)

    @property
    def starts_ms(self) -> int:
        return max(round(self.starts.timestamp() * 1000), 0) if self.starts else 0

    def ends_ms(self, applied_ms: int) -> int | None:
        """A duration runs from `starts`, or else from when the experiment was first applied."""
        if isinstance(self.ends, str):
            return (self.starts_ms or applied_ms) + milliseconds(self.ends)
        return round(self.ends.timestamp() * 1000) if self.ends else None

    @property
    def half_life_ms(self) -> int | None:
        return milliseconds(self.half_life) if self.half_life else None

    def __post_init__(self) -> None:
        for key in ("arms", "metrics"):
            try:
                check_names(list(getattr(self, key)))
            except ValueError as error:
                raise ValueError(f"{key}: {error}") from None
        _check_window(self.window)
        if not self.longest_window_ms <= self.remember_ms <= milliseconds("800d"):
            raise ValueError("remember: must be at least the longest window, and at most 800d")
        if self.clock_skew_ms > milliseconds("1d"):
            raise ValueError("clock_skew: must be at most 1d")
        for key, policies in _POLICY_KEYS.items():
            if getattr(self, key) and self.policy not in policies:
                raise ValueError(f"{key}: needs policy {' or '.join(sorted(policies))}")
        if self.half_life_ms == 0:
            raise ValueError("half_life: must be above 0")
        if self.policy == "horizon" and not (self.horizon or self.ends):
            raise ValueError('horizon: policy "horizon" needs horizon (impressions) or ends')
        if self.ends is not None:
            self._check_end()
        self._check_shares()
        if self.segments:
            self._check_segments()
        if self.policy == "etc":
            self._check_exploration()

    def _check_end(self) -> None:
        # In JSON a time and a duration are both text, so one type cannot tell them apart.
        if not (isinstance(self.ends, str) and is_duration(self.ends)):
            try:
                force_setattr(self, "ends", convert(self.ends, Moment))
            except ValidationError:
                raise ValueError(f"ends: must be {_ENDS}") from None
        if (self.ends_ms(0) or 0) <= self.starts_ms:
            raise ValueError("ends: must be after the experiment starts")
        if (self.ends_ms(_LATEST_START_MS) or 0) > MAX_TIME_MS:
            raise ValueError("ends: must be before the year 2248")

    def _check_segments(self) -> None:
        try:
            check_segments(self.segments)
        except ValueError as error:
            raise ValueError(f"segments: {error}") from None
        sizes = math.prod(self.segmentation.shape), len(self.arms), len(self.every_metric)
        if math.prod(sizes) > MAX_SEGMENT_COUNTS:
            raise ValueError(
                'segments: {:,} segments (with "other") x {} arms x {} metrics'.format(*sizes)
                + f" is over the limit of {MAX_SEGMENT_COUNTS:,}"
            )

    def _check_shares(self) -> None:
        for key in ("weights", "min_weights"):
            for arm in getattr(self, key).keys() - set(self.arms):
                raise ValueError(f"{key}: {arm!r} is not one of the arms {list(self.arms)}")
        if self.weights and (len(self.weights) < len(self.arms) or not any(self.weights.values())):
            raise ValueError("weights: must list every arm, and give at least one more than 0")
        even = self.floor / len(self.arms)
        if sum(max(even, self.min_weights.get(arm, 0)) for arm in self.arms) > 1 + 1e-9:
            raise ValueError("min_weights: must add up to at most 1, with the other arms' floor")

    def _check_exploration(self) -> None:
        if self.explore and (self.horizon or self.gap or self.noise):
            raise ValueError("explore: give either explore, or horizon and gap, not both")
        if not self.explore and not (self.horizon and self.gap):
            raise ValueError('explore: policy "etc" needs explore, or horizon and gap')
        if not self.explore and len(self.arms) > 2:
            raise ValueError("explore: horizon and gap work for two arms; for more, give explore")
