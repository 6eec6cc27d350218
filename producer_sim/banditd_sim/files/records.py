"""Splits a file into records without rewriting them, so that 64-bit ids stay exact."""

import json
import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from banditd.errors import UserError
from banditd_schemas.limits import MAX_RECORD_BYTES
from banditd_sim.files.text import lines, open_text

_JSON_START = re.compile(r'\s*(\{|\[\s*[{\["\]])')
_BETWEEN_VALUES = re.compile(r"[\s,]*")


class Records:
    """Each record has a number: its line, or its place in an array, as `unit` says."""

    def __init__(self, path: Path, *, any_shape: bool) -> None:
        self.path, self._any_shape = path, any_shape
        with open_text(path) as file:
            head = file.read(MAX_RECORD_BYTES).strip()
        self.is_json = bool(_JSON_START.match(head))
        first, _, rest = head.partition("\n")
        ends = first[:1] + first.rstrip()[-1:]
        by_line = not self.is_json or ends == "{}" or (ends == "[]" and rest and any_shape)
        self.unit = "line" if by_line else "record"

    def __iter__(self) -> Iterator[tuple[int, str]]:
        for number, record in self._lines() if self.unit == "line" else self._values():
            if not (self._any_shape or (record[0] == "{" and record[-1] == "}")):
                raise UserError(f"{self.path}, {self.unit} {number}: not one whole JSON object")
            yield number, record

    def _lines(self) -> Iterator[tuple[int, str]]:
        with open_text(self.path) as file:
            for number, line in enumerate(lines(file), 1):
                if stripped := line.strip():
                    # In text, the tabs at either end are empty columns.
                    yield number, stripped if self.is_json else line.rstrip("\r\n")

    def _values(self) -> Iterator[tuple[int, str]]:
        """The items of an array, or objects that are spread over lines."""
        decoder, numbers = json.JSONDecoder(parse_int=str), count(1)
        text, at, in_array = "", 0, False
        with open_text(self.path) as file:
            while True:
                if len(text) - at < MAX_RECORD_BYTES and (more := file.read(MAX_RECORD_BYTES)):
                    text, at = text[at:] + more, 0
                if (gap := _BETWEEN_VALUES.match(text, at)) and gap.end() > at:
                    at = gap.end()
                elif at == len(text):
                    break
                elif text[at] == ("]" if in_array else "["):
                    at, in_array = at + 1, not in_array
                else:
                    start, number = at, next(numbers)
                    try:
                        _, at = decoder.raw_decode(text, at)
                    except (ValueError, RecursionError):
                        raise UserError(
                            f"{self.path}, record {number}: not valid JSON of up to"
                            f" {MAX_RECORD_BYTES:,} bytes"
                        ) from None
                    yield number, text[start:at]
        if in_array:
            raise UserError(f"{self.path} is cut short: its array never ends")
