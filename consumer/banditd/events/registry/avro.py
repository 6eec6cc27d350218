"""Reads Avro records, with their schemas from a Confluent-compatible registry."""

import io
import json
import time
from functools import lru_cache
from typing import Any

import fastavro
from confluent_kafka.schema_registry import SchemaRegistryClient, SchemaRegistryError

from banditd.errors import BadRecord, Unavailable, UserError
from banditd_schemas.config import SchemaRegistry

_SCHEMA_NOT_FOUND = 40403
_ASK_AGAIN_S = 10


class Registry:
    def __init__(self, settings: SchemaRegistry) -> None:
        try:
            # No retries here: the ingest loop has its own, and goes on polling meanwhile.
            defaults = {"url": settings.url, "timeout": 5, "max.retries": 0}
            self._client = SchemaRegistryClient(defaults | settings.client)
        except (ValueError, TypeError, OSError) as error:
            raise UserError(f"schema_registry: {str(error).replace(settings.url, 'url')}") from None
        self._known: dict[int, Any] = {}
        self._look_up = lru_cache(1024)(self._fetch)

    def is_avro(self, schema_id: int) -> bool:
        """As against JSON."""
        if schema_id not in self._known:
            found = self._look_up(schema_id, time.monotonic() // _ASK_AGAIN_S)
            if isinstance(found, BadRecord):
                raise BadRecord(found.reason, found.detail)
            self._known[schema_id] = found
        return self._known[schema_id] is not None

    def decode(self, schema_id: int, payload: bytes) -> Any:
        try:
            return fastavro.schemaless_reader(io.BytesIO(payload), self._known[schema_id], None)
        except Exception:  # damaged bytes raise whatever they happen to trip
            raise BadRecord("malformed", f"not Avro of schema {schema_id}") from None

    def _fetch(self, schema_id: int, _period: float) -> Any:
        """Only the registry's own word condemns a record. Any other failure is an outage."""
        try:
            schema = self._client.get_schema(schema_id)
            if schema.schema_type == "JSON":
                return None
            if schema.schema_type not in (None, "AVRO"):
                return BadRecord("unknown_schema", f"schema {schema_id} is not Avro or JSON")
            return self._parse(schema, {})
        except SchemaRegistryError as error:
            if error.error_code == _SCHEMA_NOT_FOUND:
                return BadRecord("unknown_schema", f"the registry has no schema {schema_id}")
            cause = f"HTTP {error.http_status_code}"
        except (fastavro.schema.SchemaParseException, fastavro.schema.UnknownType):
            return BadRecord("unknown_schema", f"schema {schema_id} is not valid Avro")
        except Exception as error:  # the client passes on its HTTP library's errors as they are
            cause = type(error).__name__
        raise Unavailable(f"cannot get schema {schema_id} from the schema registry: {cause}")

    def _parse(self, schema: Any, named: dict[str, Any]) -> Any:
        for reference in schema.references or ():
            if reference.name not in named:
                self._parse(
                    self._client.get_version(reference.subject, reference.version).schema, named
                )
        return fastavro.parse_schema(json.loads(schema.schema_str), named)
