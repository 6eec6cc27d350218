"""JSON responses, with ETags and compression."""

import gzip
import re
from collections.abc import Mapping
from typing import NamedTuple, Self

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from xxhash import xxh3_64_hexdigest

ALWAYS = {"cache-control": "no-cache", "x-content-type-options": "nosniff"}
VARIES = {"vary": "accept-encoding"}
GZIPPED = {"content-encoding": "gzip"}

_GZIP_ACCEPTED = re.compile(r"(^|,)\s*gzip\s*($|,|;\s*q=(1|0\.0*[1-9]))", re.IGNORECASE)


class Payload(NamedTuple):
    """A document that is prepared once and sent many times."""

    plain: bytes
    gzipped: bytes
    etag: str

    @classmethod
    def of(cls, document: object) -> Self:
        plain = msgspec.json.encode(document)
        return cls(plain, gzip.compress(plain, 6, mtime=0), xxh3_64_hexdigest(plain))

    def response(self, request: Request, headers: Mapping[str, str] = {}) -> Response:
        if accepts_gzip(request):
            return tagged(request, self.gzipped, f"{self.etag}-gzip", {**VARIES, **headers}, True)
        return tagged(request, self.plain, self.etag, {**VARIES, **headers})


def json_response(document: object, status: int = 200, headers: Mapping[str, str] = {}) -> Response:
    return encoded_response(msgspec.json.encode(document), status, headers)


def encoded_response(body: bytes, status: int = 200, headers: Mapping[str, str] = {}) -> Response:
    return Response(body, status, {**ALWAYS, **headers}, "application/json")


def error_response(status: int, message: str, headers: Mapping[str, str] = {}) -> Response:
    return json_response({"error": message}, status, headers)


def tagged(
    request: Request, body: bytes, etag: str, headers: Mapping[str, str] = {}, gzipped: bool = False
) -> Response:
    """The body, or 304 if the client has it."""
    headers = {**headers, "etag": f'"{etag}"'}
    if has_version(request, etag):
        return encoded_response(b"", 304, headers)
    return encoded_response(body, 200, headers | GZIPPED if gzipped else headers)


def has_version(request: Request, etag: str) -> bool:
    return f'"{etag}"' in request.headers.get("if-none-match", "")


def accepts_gzip(request: Request) -> bool:
    return bool(_GZIP_ACCEPTED.search(request.headers.get("accept-encoding", "")))
