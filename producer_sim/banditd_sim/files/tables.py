"""Headings and rows of text, from a CSV file as spreadsheets save it or from flat JSON."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import islice, product
from pathlib import Path
from typing import Any

import msgspec

from banditd.errors import UserError
from banditd_sim.files.records import Records
from banditd_sim.files.text import lines, open_text

_HEADER_WITHIN_LINES = 20
_MAX_JSON_KEYS = 1000

csv.field_size_limit(16 << 20)  # the default of 128 KiB is too little for a column of JSON


def heading_key(heading: str) -> str:
    return re.sub(r"[\s_.-]+", "", heading).casefold()


class CsvTable:
    unit = "line"

    def __init__(self, path: Path, wanted: Iterable[str]) -> None:
        """Titles may come first, so the header is the line with most of the wanted headings."""
        self.path = path
        self.headings: list[str] = []
        self.delimiter, self._header_line = ",", 0
        keys, best = set(map(heading_key, wanted)), (0, 0)
        with open_text(path) as file:
            head = list(islice(file, _HEADER_WITHIN_LINES))
            declared = re.match(r'"?sep=(.)', "".join(head[:1]), re.IGNORECASE)
            delimiters = declared[1] if declared else ",;\t|"
            for titles, delimiter in product(range(len(head)), delimiters):
                reader = csv.reader(head[titles:], delimiter=delimiter, skipinitialspace=True)
                cells = next(reader, [])
                if (score := (len(keys & set(map(heading_key, cells))), len(cells))) > best:
                    best, self.delimiter, self._header_line = (
                        score,
                        delimiter,
                        titles + reader.line_num,
                    )
                    self.headings = [cell.strip() for cell in cells]

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        width, line = len(self.headings), self._header_line
        with open_text(self.path) as file:
            body = islice(lines(file), self._header_line, None)
            reader = csv.reader(body, delimiter=self.delimiter, skipinitialspace=True, strict=True)
            try:
                for row in reader:
                    line, cells = self._header_line + reader.line_num, [*map(str.strip, row)]
                    if len(cells) != width:
                        if any(cells[width:]):
                            raise UserError(
                                f"{self.path}, line {line}: there are more cells than headings"
                            )
                        cells = (cells + [""] * width)[:width]
                    if any(cells) and cells != self.headings:
                        yield line, cells
            except csv.Error as error:
                raise UserError(
                    f"{self.path}, line {line + 1}: not valid CSV ({error}); check its quotes"
                ) from None


class JsonTable:
    delimiter = ","  # like a comma between cells, JSON implies a decimal point

    def __init__(self, records: Records) -> None:
        self._records, self.path, self.unit = records, records.path, records.unit
        keys: dict[str, Any] = {}
        for _, row in self._objects():
            keys |= row
            if len(keys) > _MAX_JSON_KEYS:
                raise UserError(f"{self.path} is no table: it has over {_MAX_JSON_KEYS:,} keys")
        self.headings = list(keys)

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        for number, row in self._objects():
            values = map(row.get, self.headings)
            yield number, ["" if value is None else str(value).strip() for value in values]

    def _objects(self) -> Iterator[tuple[int, dict[str, Any]]]:
        decoder = msgspec.json.Decoder(dict[str, Any])
        for number, record in self._records:
            try:
                yield number, decoder.decode(record)
            except (msgspec.DecodeError, RecursionError) as error:
                raise UserError(f"{self.path}, {self.unit} {number}: {error}") from None


Table = CsvTable | JsonTable
