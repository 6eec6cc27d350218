"""Gets schemas from the registry. Only its own word condemns a record: all else is an outage."""

from dataclasses import dataclass
from typing import Any
from uuid import UUID

from confluent_kafka.schema_registry import SchemaRegistryClient, SchemaRegistryError

from banditd.errors import BadRecord, Unavailable, UserError
from banditd_schemas.config import SchemaRegistry

_SCHEMA_NOT_FOUND = 40403


@dataclass(frozen=True)
class Schema:
    id: int | UUID
    format: str
    text: str  # of Protobuf, a file descriptor in base64
    references: dict[str, str]  # their texts by name, each after those that it needs


class Schemas:
    def __init__(self, settings: SchemaRegistry) -> None:
        try:
            # No retries here: the ingest loop has its own, and goes on polling meanwhile.
            defaults = {"url": settings.url, "timeout": 5, "max.retries": 0}
            self._client = SchemaRegistryClient(defaults | settings.client)
        except (ValueError, TypeError, OSError) as error:
            raise UserError(f"schema_registry: {str(error).replace(settings.url, 'url')}") from None

    def get(self, schema_id: int | UUID, topic: str) -> Schema:
        try:
            if found := self._find(schema_id, topic, None):
                return self._complete(schema_id, topic, found)
        except SchemaRegistryError as error:
            raise _outage(schema_id, f"HTTP {error.http_status_code}") from None
        except Exception as error:  # the client passes on its HTTP library's errors as they are
            raise _outage(schema_id, type(error).__name__) from None
        raise BadRecord("unknown_schema", f"the registry has no schema {schema_id}")

    def _complete(self, schema_id: int | UUID, topic: str, found: Any) -> Schema:
        schema_format, form = found.schema_type or "AVRO", None
        if schema_format == "PROTOBUF":  # its text would need a compiler
            found = self._find(schema_id, topic, form := "serialized")
        references: dict[str, str] = {}
        if schema_format != "JSON":
            self._follow(found, form, references)
        return Schema(schema_id, schema_format, found.schema_str, references)

    def _find(self, schema_id: int | UUID, topic: str, form: str | None) -> Any:
        self._client.clear_caches()  # they do not tell one form of a schema from another
        if isinstance(schema_id, UUID):
            try:
                return self._client.get_schema_by_guid(str(schema_id), form)
            except SchemaRegistryError as error:
                if error.http_status_code != 404:
                    raise
                # A registry from before GUIDs says 404 as a lost proxy does, but answers this.
                if error.error_code != _SCHEMA_NOT_FOUND:
                    self._client.get_schema_types()
                return None
        # The subject picks the context. Subjects that are named after records have no topic.
        for subject in (f"{topic}-value", None):
            try:
                return self._client.get_schema(schema_id, subject, form)
            except SchemaRegistryError as error:
                if error.error_code != _SCHEMA_NOT_FOUND:
                    raise
        return None

    def _follow(self, schema: Any, form: str | None, texts: dict[str, str]) -> None:
        for reference in schema.references or ():
            if reference.name not in texts:
                found: Any = self._client.get_version(
                    reference.subject, reference.version, deleted=True, fmt=form
                ).schema
                self._follow(found, form, texts)
                texts[reference.name] = found.schema_str


def _outage(schema_id: int | UUID, cause: str) -> Unavailable:
    return Unavailable(f"cannot get schema {schema_id} from the schema registry: {cause}")
