"""Reads what a request to the experiments API says, or refuses it."""

import re
from hashlib import sha256
from hmac import compare_digest
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote_to_bytes

import msgspec
from starlette.requests import Request

from banditd.settings import Fault, convert

T = TypeVar("T")

# A definition shares a Kafka record of 1 MB with its saved counts, which take up to 700 KB.
_MAX_DEFINITION_BYTES = 256 << 10
_MAX_DEPTH = 8  # a definition needs 3
_JSON_TEXT = re.compile(rb'"(?:[^"\\]|\\.)*+"?')


class Refusal(Exception):
    def __init__(self, status: int, message: str, key: str | None = None) -> None:
        super().__init__(message)
        self.status, self.key = status, key


class Conditions(NamedTuple):
    """Which versions of an experiment a request may change."""

    if_match: list[str] | None
    if_none_match: list[str] | None

    @classmethod
    def of(cls, request: Request) -> "Conditions":
        given = (request.headers.getlist(name) for name in ("if-match", "if-none-match"))
        return cls(*(_tags(lines) if lines else None for lines in given))

    def check(self, etag: str | None) -> None:
        """`etag` is None if there is no such experiment."""
        matching = {"*", etag} if etag else set()
        if self.if_match is not None and matching.isdisjoint(self.if_match):
            raise Refusal(412, "If-Match: the experiment has changed or is gone; read it again")
        if matching.intersection(self.if_none_match or ()):
            raise Refusal(412, "If-None-Match: the experiment exists already")


def _tags(lines: list[str]) -> list[str]:
    """A proxy that compresses marks an ETag as weak, and it still names the same revision."""
    return [tag.strip().removeprefix("W/") for line in lines for tag in line.split(",")]


def authorize(request: Request, token: str | None) -> None:
    if not token:
        raise Refusal(403, "this API is off: set http.admin_token to turn it on")
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    # Digests, so that the time taken does not tell the token's length either.
    digests = (sha256(each.encode()).digest() for each in (given.strip(), token))
    if not (compare_digest(*digests) and scheme.lower() == "bearer"):
        raise Refusal(401, "give http.admin_token in the header `Authorization: Bearer TOKEN`")


def decode_name(quoted: bytes) -> str:
    try:
        return unquote_to_bytes(quoted).decode()
    except UnicodeDecodeError:
        raise Refusal(422, "name: must be UTF-8, percent-encoded", "name") from None


def decode_body(body: bytes, kind: type[T]) -> T:
    if len(body) > _MAX_DEFINITION_BYTES:
        raise Refusal(413, f"the body is over {_MAX_DEFINITION_BYTES >> 10} KiB")
    brackets = re.findall(rb"[][{}]", _JSON_TEXT.sub(b"", body))
    if max(accumulate(1 if each in b"[{" else -1 for each in brackets), default=0) > _MAX_DEPTH:
        raise Refusal(400, f"the body is nested more than {_MAX_DEPTH} deep")
    try:
        return convert(msgspec.json.decode(body, type=dict[str, Any]), kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Refusal(400, f"the body must be a JSON object: {error}") from None
    except Fault as fault:
        raise Refusal(422, str(fault), fault.key or None) from None
