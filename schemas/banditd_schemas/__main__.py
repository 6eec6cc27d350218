"""`python -m banditd_schemas FOLDER` writes the JSON Schema files and the OpenAPI description."""

import sys
from pathlib import Path

import msgspec

from banditd_schemas.allocation import Allocation
from banditd_schemas.config import Config
from banditd_schemas.events import Event
from banditd_schemas.openapi import render_openapi
from banditd_schemas.status import Status

TYPES = {"event": Event, "allocation": Allocation, "status": Status, "config": Config}


def render(name: str) -> bytes:
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    schema |= msgspec.json.schema(TYPES[name])
    return msgspec.json.format(msgspec.json.encode(schema), indent=2) + b"\n"


if __name__ == "__main__":
    for name in TYPES:
        Path(sys.argv[1], f"{name}.schema.json").write_bytes(render(name))
    Path(sys.argv[1], "openapi.json").write_bytes(render_openapi())
