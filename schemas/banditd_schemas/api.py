"""The bodies of the routes under `/v1/experiments`. A definition is an `Experiment`."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from banditd_schemas.allocation import State
from banditd_schemas.experiment import Experiment
from banditd_schemas.status import ExperimentStatus


class Summary(Struct):
    """An experiment's definition, and what has been decided about it."""

    name: str
    state: State | Literal["archived"]
    winner: str | None
    ends: Annotated[datetime | None, Meta(description="The definition's `ends`, as a time")]
    definition: Experiment


class Detail(Summary):
    """With its present status; or with its result, once it is archived."""

    status: Annotated[ExperimentStatus | None, Meta(description="Null if it cannot be read")]


class Listing(Struct):
    experiments: dict[str, Summary]


class Conclusion(Struct, forbid_unknown_fields=True):
    arm: Annotated[str, Meta(description="the name of one of the experiment's arms")]


class Problem(Struct):
    error: str
    key: Annotated[str | None, Meta(description="The key at fault, if it is one key")] = None
