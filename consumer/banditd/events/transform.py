"""Runs the operator's jq program, which makes any number of events from one record."""

from contextlib import nullcontext, suppress

import jq
import msgspec

from banditd.errors import BadRecord, UserError
from banditd_schemas.limits import MAX_TRANSFORM_BYTES, MAX_TRANSFORM_EVENTS

# The environment holds secrets, so it is hidden. As text, integers past 2^53 come out exact.
_WRAPPER = "{{}} as $ENV | def env: {{}}; ({}\n) | tojson"
_check_json = msgspec.json.Decoder(msgspec.Raw).decode


class Transform:
    def __init__(self, program: str) -> None:
        try:
            jq.compile(program)  # by itself first, for an error that points into the user's text
            self._program = jq.compile(_WRAPPER.format(program))
        except ValueError as error:
            cause = str(error).splitlines()[0].removeprefix("jq: error: ").rstrip(":")
            raise UserError(f"events.transform: {cause}") from None

    def __call__(self, record: bytes) -> list[str]:
        """Each event as JSON. A null is no event."""
        events, size = [], 0
        try:
            for event in self._program.input_text(_as_json(record)):
                events.append(event)
                size += len(event)
                if len(events) > MAX_TRANSFORM_EVENTS or size > MAX_TRANSFORM_BYTES:
                    limits = f"{MAX_TRANSFORM_EVENTS:,} events or {MAX_TRANSFORM_BYTES >> 20} MiB"
                    raise BadRecord("too_large", f"the transform made over {limits} of the record")
        except ValueError as error:
            raise BadRecord("transform_failed", str(error)[:200]) from None
        return [event for event in events if event != "null"]


def _as_json(record: bytes) -> str:
    """A record that is not JSON reaches the program as a string, unless it is a broken object."""
    try:
        text = record.decode()
        with nullcontext() if text.lstrip().startswith("{") else suppress(msgspec.DecodeError):
            _check_json(record)
            return text
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadRecord("malformed", f"neither JSON nor text: {error}") from None
    except RecursionError:
        raise BadRecord("too_deep", "the record is nested too deeply") from None
    return msgspec.json.encode(text.rstrip("\r\n")).decode()
