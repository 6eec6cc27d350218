"""Writes events the way that a configuration's mapping reads them."""

from functools import cache
from typing import Any

import msgspec

from banditd.events.fields import attribute_field, paths_of
from banditd_schemas.config import Config, Events
from banditd_schemas.events import Conversion, Event, Impression, Refund
from banditd_schemas.names import folded
from banditd_schemas.paths import HEADER, parse_path

Headers = dict[str, Any] | None

_steps = cache(parse_path)


class Dialect:
    def __init__(self, config: Config) -> None:
        mapping = config.events
        self._goals = {folded(name): each.goal for name, each in config.experiments.items()}
        self._refunds = {name: each.refunds for name, each in config.experiments.items()}
        self._native = mapping == Events()
        paths = paths_of(mapping, mapping.attributes)
        self._paths = {field: first for field, (first, *_) in paths.items()}
        self.has_anonymous_id = len(paths["unit_id"]) > 1
        if self.has_anonymous_id:
            self._paths["anonymous_id"] = paths["unit_id"][1]
        self._in_place = {
            field for field, path in self._paths.items() if path == field and "." not in path
        }
        self.impression_type = next(iter(mapping.impressions), "impression")
        self._conversion = next(iter(mapping.conversions), "conversion")

    def conversion_type(self, experiment: str | None) -> str:
        return self._goals.get(folded(experiment or "")) or self._conversion

    def write(self, event: Event) -> tuple[bytes, Headers]:
        """The record's value and headers."""
        if self._native and not isinstance(event, Refund):  # an experiment may rename refunds
            return msgspec.json.encode(event), None
        fields = msgspec.to_builtins(event)
        if isinstance(event, Impression):
            fields["type"] = self.impression_type
        elif isinstance(event, Conversion):
            fields["type"] = self.conversion_type(event.experiment)
        elif isinstance(event, Refund) and event.experiment in self._refunds:
            fields["type"] = self._refunds[event.experiment]
        fields |= {attribute_field(k): v for k, v in fields.pop("attributes", {}).items()}
        return self.write_fields(fields)

    def write_fields(self, fields: dict[str, Any]) -> tuple[bytes, Headers]:
        """As `write`, for an event of any type. Each attribute is a field of its own."""
        if fields.keys() <= self._in_place:
            return msgspec.json.encode(fields), None
        document: dict[str, Any] = {}
        headers = {}
        for field, value in fields.items():
            if (path := self._paths.get(field, field)).startswith(HEADER):
                headers[path.removeprefix(HEADER)] = str(value)
            else:
                _put(document, _steps(path), value)
        return msgspec.json.encode(document), headers or None


def _put(branch: Any, steps: tuple[str | int, ...], value: Any) -> Any:
    """The branch, made if there is none, with the value at the end of the steps."""
    if not steps:
        return value
    step = steps[0]
    if isinstance(step, int):
        branch = branch if isinstance(branch, list) else []
        branch += [None] * (max(step + 1, -step) - len(branch))
        branch[step] = _put(branch[step], steps[1:], value)
    else:
        branch = branch if isinstance(branch, dict) else {}
        branch[step] = _put(branch.get(step), steps[1:], value)
    return branch
