"""Runs the operator's jq program, which makes any number of events from one record."""

from collections.abc import Sequence

import jq
import msgspec

from banditd.errors import BadRecord, UserError
from banditd_schemas.limits import MAX_TRANSFORM_BYTES, MAX_TRANSFORM_EVENTS

# The environment holds secrets, so it is hidden. As text, integers past 2^53 come out exact.
# The null, which no text can be taken for, says that another record begins.
_WRAPPER = "{{}} as $ENV | def env: {{}}; null, (({}\n) | tojson)"
_RECORDS_A_RUN = 32  # enough to share the cost of starting jq, and little to copy after a failure
_check_json = msgspec.json.Decoder(msgspec.Raw).decode


class Transform:
    def __init__(self, program: str) -> None:
        try:
            jq.compile(program)  # by itself first, for an error that points into the user's text
            self._program = jq.compile(_WRAPPER.format(program))
        except ValueError as error:
            cause = str(error).splitlines()[0].removeprefix("jq: error: ").rstrip(":")
            raise UserError(f"events.transform: {cause}") from None

    def events(
        self, records: Sequence[bytes | None], faults: dict[int, BadRecord]
    ) -> list[list[str]]:
        """Each record's events, as JSON. A record that is None or at fault has none."""
        positions, texts = [], []
        for position, record in enumerate(records):
            try:
                if record is not None:
                    texts.append(_as_json(record))
                    positions.append(position)
            except BadRecord as fault:
                faults.setdefault(position, fault.with_traceback(None))
        made: list[list[str]] = []
        while (first := len(made)) < len(texts):
            try:
                self._run(texts[first : first + _RECORDS_A_RUN], made)
            except BadRecord:
                # The last that began failed, or jq could not parse the next. Alone, it shows which.
                suspect = max(first, len(made) - 1)
                del made[suspect:]
                try:
                    self._run([texts[suspect]], made)
                except BadRecord as fault:
                    faults.setdefault(positions[suspect], fault.with_traceback(None))
                    made[suspect:] = [[]]
        by_position = dict(zip(positions, made, strict=True))
        return [by_position.get(position, []) for position in range(len(records))]

    def _run(self, texts: list[str], made: list[list[str]]) -> None:
        """Adds a list of events to `made` as each record begins."""
        count = size = 0
        try:
            for event in self._program.input_text("\n".join(texts)):
                if event is None:
                    made.append([])
                    count = size = 0
                    continue
                count, size = count + 1, size + len(event)
                if count > MAX_TRANSFORM_EVENTS or size > MAX_TRANSFORM_BYTES:
                    limits = f"{MAX_TRANSFORM_EVENTS:,} events or {MAX_TRANSFORM_BYTES >> 20} MiB"
                    raise BadRecord("too_large", f"the transform made over {limits} of the record")
                if event != "null":
                    made[-1].append(event)
        except ValueError as error:
            raise BadRecord("transform_failed", str(error)[:200]) from None


def _as_json(record: bytes) -> str:
    """A record that is not JSON reaches the program as a string, unless it is a broken object."""
    try:
        text = record.decode()
        try:
            _check_json(record)
        except msgspec.DecodeError:
            if text.lstrip().startswith("{"):
                raise
            return msgspec.json.encode(text.rstrip("\r\n")).decode()
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadRecord("malformed", f"neither JSON nor text: {error}") from None
    except RecursionError:
        raise BadRecord("too_deep", "the record is nested too deeply") from None
    return text
