"""Reads Avro, Protobuf and JSON Schema records through a Confluent-compatible registry."""

from banditd.events.registry.records import Registry

__all__ = ["Registry"]
