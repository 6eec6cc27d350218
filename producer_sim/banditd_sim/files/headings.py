"""The headings under which people export each field, the likeliest first."""

from banditd.events.fields import attribute_field, paths_of
from banditd_schemas.config import Config


def _listed(**fields: str) -> dict[str, list[str]]:
    return {field: headings.split() for field, headings in fields.items()}


_EXPERIMENT = "experiment experiment_id experiment_key experiment_name test_id test_name"
_ARM = (
    "arm variant variation variation_id variant_id variation_key variant_key variation_name"
    " variant_name treatment test_group experiment_group ab_group group bucket"
)

PAST_TESTS = _listed(
    test=f"test test_id {_EXPERIMENT}",
    arm=_ARM,
    impressions="impressions visitors users unique_visitors total_users participants sessions",
    conversions="conversions clicks converted purchases orders",
    metric="metric metric_name metric_id goal goal_name kpi measure event event_name"
    " conversion_action conversion_name",
)

_LOG = _listed(
    type="type event event_name event_type",
    experiment=_EXPERIMENT,
    arm=_ARM.replace("variation_id", "variation_id item_id"),
    unit="unit_id user_id unit distinct_id customer_id person_id uid user",
    anonymous="anonymous_id user_pseudo_id visitor_id device_id client_id cookie_id domain_userid",
    event_id="event_id message_id insert_id $insert_id",
    timestamp="timestamp time event_timestamp event_time created_at occurred_at datetime ts"
    " derived_tstamp",
    date="date event_date day",
    converted="converted conversion click clicked is_converted has_converted purchased",
    value="value revenue amount spend purchase_revenue ecommerce.purchase_revenue order_value"
    " event_value total",
)

# By field: what the heading of an unknown column may contain, if it holds that field.
LIKELY = {
    "unit": r"id\b|user|visitor|customer|cookie|email",
    "timestamp": r"time|date|stamp|[_ ]at$",
    "value": r"value|revenue|amount|price|spen[dt]|total|sales",
    "event_id": r"order.?id|transaction.?id",
    "experiment": r"experiment|test",
}


def log_headings(config: Config) -> dict[str, list[str]]:
    """The mapping's own paths come first, as they would be read from JSON."""
    attributes = sorted({name for each in config.experiments.values() for name in each.segments})
    paths = paths_of(config.events, attributes)
    paths["unit"], paths["anonymous"] = paths["unit_id"][:1], paths["unit_id"][1:]
    headings = {field: paths.get(field, []) + usual for field, usual in _LOG.items()}
    for name in attributes:
        headings[attribute_field(name)] = [*paths[attribute_field(name)], name]
    return headings
