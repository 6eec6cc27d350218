"""OpenFeature's remote evaluation protocol. A flag is an experiment, and its value is the arm."""

import asyncio
import gzip
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from xxhash import xxh3_64_hexdigest

from banditd.web.latest import allocations_digest
from banditd.web.responses import VARIES, accepts_gzip, has_version, json_response, tagged
from banditd.web.view import View
from banditd_schemas.allocation import Allocation
from banditd_schemas.limits import MAX_UNIT_ID_CHARACTERS
from banditd_schemas.segments import spelled

_TURN_SECONDS = 0.001  # of bulk evaluation, before other requests get the event loop


class _Body(msgspec.Struct):
    context: dict[str, Any] | None = None


class _User(NamedTuple):
    unit_id: str  # empty if the context has none
    attributes: dict[str, Any]


class _Refused(Exception):
    def __init__(self, code: str, details: str) -> None:
        self.fields = {"errorCode": code, "errorDetails": details}


class Ofrep:
    def __init__(self, view: Callable[[], View], id_attribute: str) -> None:
        self._view = view
        self._id_keys = id_attribute, "targetingKey", "id"  # in the order of the SDKs' rules
        self._no_id = {
            "errorCode": "TARGETING_KEY_MISSING",
            "errorDetails": f"the context has no targetingKey and no {id_attribute!r}",
        }
        self._turn = asyncio.Lock()

    async def evaluate_one(self, request: Request) -> Response:
        name = request.path_params["name"]
        try:
            user = self._user(await request.body())
        except _Refused as refused:
            return json_response({"key": name} | refused.fields, 400)
        if (allocation := self._view().allocations.get(name)) is None:
            missing = {"errorCode": "FLAG_NOT_FOUND", "errorDetails": "there is no such experiment"}
            return json_response({"key": name} | missing, 404)
        flag = self._flag(allocation, user)
        return json_response(flag, 400 if "errorCode" in flag else 200)

    async def evaluate_all(self, request: Request) -> Response:
        body = await request.body()
        try:
            user = self._user(body)
        except _Refused as refused:
            return json_response(refused.fields, 400)
        view, gzipped = self._view(), accepts_gzip(request)
        # Made from all that the answer depends on, so an idle poll evaluates nothing.
        inputs = allocations_digest(view), self._id_keys, gzipped
        etag = xxh3_64_hexdigest(msgspec.json.encode(inputs) + body)
        if has_version(request, etag):
            return tagged(request, b"", etag, VARIES)
        flags = await self._in_turns(self._flag(each, user) for each in view.allocations.values())
        answer = msgspec.json.encode({"flags": flags})
        if gzipped:
            answer = gzip.compress(answer, 1, mtime=0)  # the quickest level, as it is used once
        return tagged(request, answer, etag, VARIES, gzipped)

    async def _in_turns(self, flags: Iterator[dict[str, Any]]) -> list[dict[str, Any]]:
        """However many bulk requests wait, the loop gives them one turn in each of its rounds."""
        done, ends_s = [], 0.0
        for flag in flags:
            done.append(flag)
            if time.perf_counter() >= ends_s:
                async with self._turn:
                    await asyncio.sleep(0)
                ends_s = time.perf_counter() + _TURN_SECONDS
        return done

    def _flag(self, allocation: Allocation, user: _User) -> dict[str, Any]:
        if not (user.unit_id or allocation.archived):
            return {"key": allocation.experiment} | self._no_id
        arm = allocation.arm_of(user.unit_id, user.attributes)
        return {
            "key": allocation.experiment,
            "value": arm,
            "variant": arm,
            "reason": "STATIC" if allocation.archived else "SPLIT",
            "metadata": {"version": allocation.version},
        }

    def _user(self, body: bytes) -> _User:
        try:
            context = msgspec.json.decode(body or b"{}", type=_Body).context or {}
        except msgspec.ValidationError as error:
            raise _Refused("INVALID_CONTEXT", str(error)) from None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise _Refused("PARSE_ERROR", str(error)) from None
        for key in self._id_keys:
            if isinstance(value := context.get(key), bool | dict | list):
                raise _Refused("INVALID_CONTEXT", f"{key} is not text or a number")
            if len(unit_id := spelled(value)) > MAX_UNIT_ID_CHARACTERS:
                raise _Refused(
                    "INVALID_CONTEXT", f"{key} is over {MAX_UNIT_ID_CHARACTERS} characters"
                )
            if unit_id:
                return _User(unit_id, context)
        return _User("", context)
