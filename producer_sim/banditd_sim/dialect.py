"""Writes events the way that a configuration's mapping reads them."""

from typing import Any

import msgspec

from banditd.events.fields import HEADER, attribute_field, paths_of
from banditd_schemas.config import Config, Events
from banditd_schemas.events import Conversion, Event, Impression, Refund


class Dialect:
    def __init__(self, config: Config) -> None:
        mapping = config.events
        self._goals = {name: each.goal for name, each in config.experiments.items()}
        self._refunds = {name: each.refunds for name, each in config.experiments.items()}
        self._native = mapping == Events()
        paths = paths_of(mapping, mapping.attributes)
        self._paths = {field: first for field, (first, *_) in paths.items()}
        self.has_anonymous_id = len(paths["unit_id"]) > 1
        if self.has_anonymous_id:
            self._paths["anonymous_id"] = paths["unit_id"][1]
        self._impression = next(iter(mapping.impressions), "impression")
        self._conversion = next(iter(mapping.conversions), "conversion")

    def write(self, event: Event) -> tuple[bytes, dict[str, Any] | None]:
        """The record's value and headers."""
        if self._native and not isinstance(event, Refund):  # an experiment may rename refunds
            return msgspec.json.encode(event), None
        fields = msgspec.to_builtins(event)
        if isinstance(event, Impression):
            fields["type"] = self._impression
        elif isinstance(event, Conversion):
            fields["type"] = self._goals.get(event.experiment) or self._conversion
        elif isinstance(event, Refund) and event.experiment in self._refunds:
            fields["type"] = self._refunds[event.experiment]
        fields |= {attribute_field(k): v for k, v in fields.pop("attributes", {}).items()}
        document: dict[str, Any] = {}
        headers = {}
        for field, value in fields.items():
            if (path := self._paths.get(field, field)).startswith(HEADER):
                headers[path.removeprefix(HEADER)] = str(value)
                continue
            *parents, last = path.split(".")
            branch = document
            for key in parents:
                branch = branch.setdefault(key, {})
            branch[last] = value
        return msgspec.json.encode(document), headers
