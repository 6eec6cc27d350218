"""The configuration file. A field's description is also its error message."""

import re
from typing import Annotated

from msgspec import Meta, Struct

from banditd_schemas.experiment import Experiment
from banditd_schemas.limits import MAX_EXPERIMENTS, MAX_IDS, MAX_SHARDS
from banditd_schemas.names import check_names, folded
from banditd_schemas.paths import parse_path

Text = Annotated[str, Meta(min_length=1, description="text")]
Port = Annotated[int, Meta(ge=1, le=65535, description="a port from 1 to 65535")]
Topic = Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]{1,249}(?!\n)$")]
Names = Annotated[tuple[Text, ...], Meta(description="a list of event names")]
Paths = Annotated[
    Text | Annotated[tuple[Text, ...], Meta(min_length=1)],
    Meta(description='a path such as "properties.revenue", or a list of paths to try in order'),
]

FIELDS = ("type", "experiment", "arm", "unit_id", "event_id", "timestamp", "value")

# librdkafka settings that exact counting depends on, or that have a key of their own.
RESERVED_CLIENT_SETTINGS = frozenset(
    {
        "auto.offset.reset",
        "bootstrap.servers",
        "enable.auto.commit",
        "enable.idempotence",
        "enable.partition.eof",
        "group.id",
        "isolation.level",
        "metadata.broker.list",
        "transactional.id",
    }
)


class Section(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Kafka(Section, frozen=True):
    brokers: Annotated[Text, Meta(description='"host:port", or several with commas between')]
    topics: Annotated[
        Topic | Annotated[tuple[Topic, ...], Meta(min_length=1)],
        Meta(description="a topic name, or a list of them"),
    ]
    group: Text | None = None  # default: follows the namespace
    client: Annotated[
        dict[str, str | int | float | bool], Meta(description="a table of librdkafka settings")
    ] = {}
    msk_iam_region: (
        Annotated[
            str,
            Meta(
                pattern=r"^[a-z]+(-[a-z0-9]+)+(?!\n)$", description='a region such as "eu-west-1"'
            ),
        ]
        | None
    ) = None

    @property
    def topic_list(self) -> list[str]:
        return [self.topics] if isinstance(self.topics, str) else list(dict.fromkeys(self.topics))

    def __post_init__(self) -> None:
        for key in sorted(RESERVED_CLIENT_SETTINGS & self.client.keys()):
            raise ValueError(f"client.{key}: is set by banditd; any other setting is allowed")


class Redis(Section, frozen=True):
    url: Annotated[
        str, Meta(pattern=r"^(rediss?|unix)://", description="a redis://, rediss:// or unix:// URL")
    ]
    sentinels: Annotated[
        tuple[Annotated[str, Meta(pattern=r"^(rediss?)://")], ...],
        Meta(description="a list of redis:// or rediss:// URLs"),
    ] = ()
    shards: (
        Annotated[int, Meta(ge=1, le=MAX_SHARDS, description=f"a number from 1 to {MAX_SHARDS}")]
        | None
    ) = None


class Http(Section, frozen=True):
    host: Text = "127.0.0.1"
    port: Port = 8080
    edge_host: Text | None = None  # default: `host`
    edge_port: Port | None = None  # serves allocations alone, with CORS
    admin_token: (
        Annotated[
            str, Meta(pattern=r"^[!-~]*(?!\n)$", description="printable ASCII, with no spaces")
        ]
        | None
    ) = None  # without it, HTTP changes nothing
    id_attribute: Text = (
        "id"  # the user's id, among the attributes that GrowthBook's SDKs are given
    )


class SchemaRegistry(Section, frozen=True):
    url: Annotated[str, Meta(pattern=r"^https?://", description="an http:// or https:// URL")]
    client: Annotated[
        dict[str, str | int | float | bool], Meta(description="a table of the client's settings")
    ] = {}


class Events(Section, frozen=True):
    """Where each field is in an event. The defaults are the native format."""

    type: Paths = "type"
    experiment: Paths = "experiment"
    arm: Paths = "arm"
    unit_id: Paths = ("unit_id", "anonymous_id")  # from the strongest id to the weakest
    event_id: Paths = "event_id"
    timestamp: Paths = "timestamp"
    value: Paths = "value"
    impressions: Names = ("impression",)
    conversions: Names = ("conversion",)
    transform: Annotated[str, Meta(min_length=1, description="a jq program")] | None = None
    attributes: Annotated[
        dict[str, Paths], Meta(description='a table such as { device = "context.device.type" }')
    ] = {}

    def __post_init__(self) -> None:
        for name in set(map(folded, self.impressions)) & set(map(folded, self.conversions)):
            raise ValueError(f"conversions: {name!r} is among the impressions too")
        if not isinstance(self.unit_id, str) and len(self.unit_id) > MAX_IDS:
            raise ValueError(f"unit_id: must list at most {MAX_IDS} paths")
        attributes = {f"attributes.{name}": paths for name, paths in self.attributes.items()}
        for key, given in ({key: getattr(self, key) for key in FIELDS} | attributes).items():
            for path in [given] if isinstance(given, str) else given:
                try:
                    parse_path(path)
                except ValueError as error:
                    raise ValueError(f"{key}: {error}") from None


class Config(Section, frozen=True):
    """A banditd configuration file."""

    kafka: Kafka
    redis: Redis
    http: Http = Http()
    events: Events = Events()
    schema_registry: SchemaRegistry | None = None
    experiments: Annotated[
        dict[str, Experiment],
        Meta(max_length=MAX_EXPERIMENTS, description=f"up to {MAX_EXPERIMENTS} experiment tables"),
    ] = {}
    namespace: Annotated[
        str,
        Meta(pattern=r"^[A-Za-z0-9_-]{1,64}(?!\n)$", description="1 to 64 letters, digits, _ or -"),
    ] = "banditd"
    memory_mb: Annotated[int, Meta(ge=200, description="a number of MB, 200 or more")] | None = None

    @property
    def allocations_topic(self) -> str:
        return f"{self.namespace}.allocations"

    @property
    def dead_letters_topic(self) -> str:
        return f"{self.namespace}.dead-letters"

    def __post_init__(self) -> None:
        try:
            check_names(list(self.experiments))
        except ValueError as error:
            raise ValueError(f"experiments: {error}") from None
        for name in self.experiments:
            # A brace would choose the Redis Cluster slot; a dot segment cannot be in a URL.
            if re.search(r"[{}]|^\.\.?$", name):
                raise ValueError(f"experiments: {name!r} must have no braces and not be . or ..")
        if {self.allocations_topic, self.dead_letters_topic} & set(self.kafka.topic_list):
            raise ValueError("kafka.topics: must not include the topics that banditd writes")
