"""A simulated world, as a TOML file describes it. Times are shares of the run, from 0 to 1."""

from importlib.resources import as_file, files
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from banditd.errors import UserError
from banditd.settings import read_toml, validate
from banditd_schemas.durations import Duration
from banditd_schemas.experiment import Experiment, Reward
from banditd_schemas.limits import MAX_ARMS
from banditd_schemas.names import check_names
from banditd_schemas.segments import check_segments

Share = Annotated[float, Meta(ge=0, le=1, description="a number from 0 to 1")]
Again = Annotated[float, Meta(ge=0, le=0.9, description="a number from 0 to 0.9")]
Factor = Annotated[float, Meta(gt=0, le=1000, description="a number above 0, up to 1000")]
Size = Annotated[int, Meta(ge=1, le=10**9, description="a whole number from 1 to 1e9")]

_BUILT_IN = files(__package__) / "scenarios"
_MAX_REFRESHES = 100_000


class Arm(Struct, frozen=True, forbid_unknown_fields=True):
    rate: Share = 1.0
    later_rate: Share | None = None  # from half time on
    value: Annotated[float, Meta(ge=-1e9, le=1e9, description="a number within ±1e9")] | None = None
    spread: Annotated[float, Meta(ge=0, le=1e9, description="a standard deviation")] = 0.0
    delay: Share | None = None
    joins: Share = 0.0
    repeats: Again = 0.0  # of orders, the share that another follows
    refunds: Share = 0.0  # of orders

    @property
    def mean_total(self) -> float:
        """What one buyer brings in."""
        value = 1.0 if self.value is None else self.value
        return value * (1 - self.refunds) / (1 - self.repeats)


class Spell(Struct, frozen=True, forbid_unknown_fields=True):
    """A stretch of the run that is unlike the rest, such as a sale. Overlapping ones multiply."""

    starts: Share
    ends: Share = 1.0
    baseline: Factor = 1.0  # on all rates
    traffic: Factor = 1.0  # on the pace at which visitors arrive

    def __post_init__(self) -> None:
        if self.ends <= self.starts:
            raise ValueError("ends: must be after starts")


class Habits(Struct, frozen=True, forbid_unknown_fields=True):
    """How a shop's customers behave, whatever their arm."""

    logins: Share = 0.2  # of people who buy nothing; every buyer logs in
    shared_devices: Share = 0.03  # of people
    returns: Again = 0.3  # of visits, the share with no order that another follows
    second_devices: Share = 0.2  # of the return visits of people who log in
    comebacks: Again = 0.05  # of trials, the share that another follows after `remember`
    resends: Share = 0.03  # of events


class Attribute(Struct, frozen=True, forbid_unknown_fields=True):
    """Spreads are standard deviations of the log of a rate, from value to value."""

    values: Annotated[dict[str, Factor], Meta(description="a table of value = relative share")]
    base_spread: Share = 0.0  # for all arms alike
    effect_spread: Share = 0.0  # for each arm by itself


class Segment(Struct, frozen=True, forbid_unknown_fields=True):
    """Visitors for whom some arms have other rates. Of several that fit, the last applies."""

    when: Annotated[dict[str, str], Meta(description="a table of attribute = value")]
    rates: Annotated[dict[str, Share], Meta(description="a table of arm = rate")]


class Scenario(Struct, frozen=True, forbid_unknown_fields=True):
    arms: Annotated[
        dict[str, Arm],
        Meta(min_length=2, max_length=MAX_ARMS, description="two or more [arms.NAME] tables"),
    ]
    visitors: Size = 30_000
    refresh: Size = 100  # visitors between changes of weights
    duration: Duration = "7d"
    delay: Share = 0.0  # the mean, before delays are cut off at the window
    delays: Annotated[
        Literal["exponential", "lognormal"], Meta(description='"exponential" or "lognormal"')
    ] = "exponential"
    window: Share = 0.5
    baseline: Annotated[
        tuple[Factor, Factor], Meta(description="[first, last] factors on all rates, each above 0")
    ] = (1.0, 1.0)
    cycles: Annotated[float, Meta(ge=0, le=1e6, description="a number of cycles")] = 0.0
    swing: Share = 0.5
    spells: Annotated[dict[str, Spell], Meta(description="[spells.NAME] tables")] = {}
    values: Annotated[
        Literal["normal", "lognormal"], Meta(description='"normal" or "lognormal"')
    ] = "normal"
    policies: Annotated[
        dict[str, dict[str, Any]], Meta(description="[policies.NAME] tables of experiment keys")
    ] = {}
    shop: Habits | None = None
    attributes: Annotated[dict[str, Attribute], Meta(description="[attributes.NAME] tables")] = {}
    segments: Annotated[dict[str, Segment], Meta(description="[segments.NAME] tables")] = {}

    @property
    def declared(self) -> dict[str, list[str]]:
        """As an experiment's `segments` key."""
        return {name: list(each.values) for name, each in self.attributes.items()}

    @property
    def reward(self) -> Reward:
        return "binary" if all(arm.value is None for arm in self.arms.values()) else "value"

    def experiment(self, keys: dict[str, Any], source: str) -> Experiment:
        if keys.get("policy") == "horizon":
            keys = {"horizon": self.visitors} | keys
        if keys.get("segments"):
            raise UserError(f"{source}.segments: can only be {{}}, to ignore the attributes")
        keys = {"segments": self.declared} | keys
        return validate(
            {**keys, "arms": list(self.arms), "reward": self.reward}, Experiment, source
        )

    def __post_init__(self) -> None:
        check_names(list(self.arms))
        if self.visitors > self.refresh * _MAX_REFRESHES:
            raise ValueError(f"refresh: must give at most {_MAX_REFRESHES} refreshes in a run")
        if sum(not arm.joins for arm in self.arms.values()) < 2:
            raise ValueError("arms: at least two must be there from the start")
        for name, arm in self.arms.items():
            if self.reward == "value" and arm.value is None:
                raise ValueError(f"arms.{name}.value: is missing, and other arms have one")
            if self.values == "lognormal" and (arm.value or 0) <= 0:
                raise ValueError(f"arms.{name}.value: must be above 0 for lognormal values")
            if not self.shop and (arm.repeats or arm.refunds):
                raise ValueError(f"arms.{name}: repeats and refunds need a [shop] table")
            if self.shop and (arm.joins or arm.later_rate is not None):
                raise ValueError(f"arms.{name}: a shop takes neither joins nor later_rate")
        drifts = self.cycles or self.spells or self.baseline != (1, 1)
        if self.shop and (self.values != "lognormal" or drifts):
            raise ValueError('shop: needs values = "lognormal", and no baseline, cycles or spells')
        if self.attributes or self.segments:
            self._check_segments()

    def _check_segments(self) -> None:
        try:
            check_segments(self.declared)
        except ValueError as error:
            raise ValueError(f"attributes: {error}") from None
        if self.shop or not all(arm.rate for arm in self.arms.values()):
            raise ValueError("attributes: need every arm's rate above 0, and no [shop] table")
        for name, segment in self.segments.items():
            for arm in segment.rates.keys() - self.arms.keys():
                raise ValueError(f"segments.{name}.rates: {arm!r} is not one of the arms")
            for attribute, value in segment.when.items():
                if value not in self.declared.get(attribute, ()):
                    raise ValueError(f"segments.{name}.when: no {attribute!r} is {value!r}")


def built_in_names() -> list[str]:
    return sorted(file.name.removesuffix(".toml") for file in _BUILT_IN.iterdir())


def load_scenario(name: str) -> Scenario:
    """A built-in scenario, or a file."""
    if name in built_in_names():
        with as_file(_BUILT_IN / f"{name}.toml") as path:
            return validate(read_toml(path), Scenario, name)
    if not Path(name).exists():
        raise UserError(f"{name!r} is neither a file nor one of {', '.join(built_in_names())}")
    return validate(read_toml(Path(name)), Scenario, name)
